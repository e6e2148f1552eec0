//! Closing connections.

use std::thread;
use std::time::Duration;

use indicatif::ProgressIterator;
use lebre_client_common::terminal::note;

use super::items_of;
use crate::context::Context;
use crate::failure::{IfMissing, Outcome};
use crate::request::{delete, get};
use crate::terms::{connection_name, plain};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Close a connection, given its pid or name as `list_connections` shows it.
    #[command(name = "close_connection")]
    One { connection: String, explanation: String },
    /// Close a user's connections.
    #[command(name = "close_all_user_connections")]
    OfUser { user: String, explanation: String },
    /// Close the vhost's connections.
    #[command(name = "close_all_connections")]
    All(All),
}

#[derive(clap::Args)]
pub struct All {
    explanation: String,
    /// Those of every vhost.
    #[arg(long)]
    global: bool,
    /// No more than this many. 0 for all.
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    limit: usize,
    /// How long to wait after each.
    #[arg(long, value_name = "MS", default_value_t = 0)]
    per_connection_delay: u64,
}

impl Verb {
    pub fn run(&self, context: &Context) -> Outcome {
        match self {
            Self::One { connection, explanation } => {
                context.announce(format_args!(
                    "Closing connection {connection}, reason: {explanation}..."
                ));
                if !close(context, &connection_name(connection), explanation)? {
                    note("There is no such connection.");
                }
                context.done()
            }
            Self::OfUser { user, explanation } => {
                context.announce(format_args!(
                    "Closing connections of user {user}, reason: {explanation}..."
                ));
                context.remove(delete("connections/username/{}", &[user]).because(explanation))
            }
            Self::All(all) => all.close(context),
        }
    }
}

/// Returns whether the connection was still open.
fn close(context: &Context, name: &str, explanation: &str) -> Outcome<bool> {
    let request = delete("connections/{}", &[name]).because(explanation);
    Ok(context.send(request).if_present()?.is_some())
}

impl All {
    fn close(&self, context: &Context) -> Outcome {
        let Self { explanation, global, limit, .. } = self;
        let vhost = &context.vhost;
        let count = if *limit == 0 || *global { "all".to_owned() } else { limit.to_string() };
        let place = if *global {
            format!("to node {} (across all vhosts)", context.node()?)
        } else {
            format!("in vhost {vhost}")
        };
        context.announce(format_args!(
            "Closing {count} connections {place}, reason: {explanation}..."
        ));
        let open = context.read(get("connections", &[]).with("columns", "name,vhost"))?;
        let open =
            items_of(&open).iter().filter(|connection| *global || connection["vhost"] == *vhost);
        let chosen: Vec<_> = open.take(if *limit == 0 { usize::MAX } else { *limit }).collect();
        let bar = context.progress("{bar:30} {pos}/{len}")?;
        let mut closed = 0;
        bar.set_length(chosen.len() as u64);
        for connection in chosen.into_iter().progress_with(bar) {
            closed += usize::from(close(context, &plain(&connection["name"]), explanation)?);
            thread::sleep(Duration::from_millis(self.per_connection_delay));
        }
        context.output.message(format_args!("Closed {closed} connections"))
    }
}
