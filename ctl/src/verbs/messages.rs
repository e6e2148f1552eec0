//! Looking at messages, moving them, and asking where one would go.

use lebre_client_common::terminal::{note, printable};
use serde_json::json;

use super::items::{self, Items};
use super::moving::Selection;
use super::source::Source;
use super::{items_of, parse_json};
use crate::context::Context;
use crate::failure::{IfMissing, Outcome};
use crate::output;
use crate::request::{get, post};
use crate::table::{Column, Table};
use crate::terms::plain;

const PAGE: u64 = 500;
/// How much of a payload a table shows by default.
const PREVIEW_BYTES: u64 = 200;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Show a queue's or stream's messages, and leave them as they are.
    #[command(after_help = items::MESSAGES.help())]
    BrowseQueue {
        queue: String,
        #[command(flatten)]
        browse: Browse,
    },
    /// Show the messages that wait in a delayed exchange, and leave them as they are.
    #[command(after_help = items::MESSAGES.help())]
    BrowseExchange {
        exchange: String,
        #[command(flatten)]
        browse: Browse,
    },
    /// Move messages to another queue of the vhost, where they start afresh.
    MoveMessages {
        source: String,
        destination: String,
        /// The source is a delayed exchange.
        #[arg(long = "from-exchange")]
        from_exchange: bool,
        #[command(flatten)]
        selection: Selection,
    },
    /// Move dead letters back to the queues where they last died, to start afresh.
    ReplayMessages {
        queue: String,
        /// To the queues where they first died instead.
        #[arg(long)]
        first: bool,
        #[command(flatten)]
        selection: Selection,
    },
    /// Show where a message would go, and through which bindings.
    ExplainRoute {
        /// '' is the default exchange.
        exchange: String,
        #[arg(default_value = "")]
        routing_key: String,
        /// As in '{"region": "eu"}'.
        #[arg(long, value_name = "JSON")]
        headers: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Browse {
    #[command(flatten)]
    items: Items,
    /// How many to show.
    #[arg(long, default_value_t = 20)]
    count: u64,
    /// Show them all.
    #[arg(long, conflicts_with = "count")]
    all: bool,
    /// Start at this id, which in a stream is the offset.
    #[arg(long, value_name = "ID")]
    from: Option<String>,
    /// Pass over this many first.
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    skip: u64,
    /// Only those in this state.
    #[arg(long, value_parser = ["ready", "unacked", "delayed", "dead-lettered"])]
    state: Option<String>,
    /// Only those that contain this.
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    contains: Option<String>,
    /// Show this much of each payload. By default 200 in a table, and all in JSON.
    #[arg(long, value_name = "BYTES")]
    truncate: Option<u64>,
    /// With auto, a payload that is UTF-8 is shown as text.
    #[arg(long, default_value = "auto", value_parser = ["auto", "base64"])]
    encoding: String,
}

impl Verb {
    pub fn run(&self, context: &Context) -> Outcome {
        let vhost = &context.vhost;
        match self {
            Self::BrowseQueue { queue, browse } => browse.run(context, Source::Queue(queue)),
            Self::BrowseExchange { exchange, browse } => {
                browse.run(context, Source::Exchange(exchange))
            }
            Self::MoveMessages { source, destination, from_exchange, selection } => {
                let source =
                    if *from_exchange { Source::Exchange(source) } else { Source::Queue(source) };
                context.announce(format_args!(
                    "Moving messages from {source} to '{destination}' in vhost '{vhost}' ..."
                ));
                selection.send(context, source, "/move", json!({ "to": destination }))
            }
            Self::ReplayMessages { queue, first, selection } => {
                context.announce(format_args!(
                    "Replaying messages from queue '{queue}' in vhost '{vhost}' ..."
                ));
                selection.send(context, Source::Queue(queue), "/replay", json!({ "first": first }))
            }
            Self::ExplainRoute { exchange, routing_key, headers } => {
                explain(context, exchange, routing_key, headers.as_deref())
            }
        }
    }
}

impl Browse {
    fn run(&self, context: &Context, source: Source<'_>) -> Outcome {
        let items = &self.items;
        let is_json = context.output.is_json();
        let columns = if is_json && items.names.is_empty() {
            items::MESSAGES.all().collect()
        } else {
            items::MESSAGES.choose(items)?
        };
        context.announce(format_args!("Browsing {source} in vhost '{}' ...", context.vhost));
        let mut from = self.from.clone();
        let mut skip = self.skip;
        let mut wanted = if self.all { u64::MAX } else { self.count };
        let mut table = Table::new(&context.output, &columns);
        let bar = context.progress("{spinner} searching, at {msg}")?;
        while wanted > 0 {
            let request = source
                .request(context, get, "/messages")
                .with_any("state", self.state.as_ref())
                .with_any("from", from.as_ref())
                .with("skip", skip)
                .with("count", wanted.min(PAGE))
                .with_any("contains", self.contains.as_ref())
                .with_any("truncate", self.truncate.or((!is_json).then_some(PREVIEW_BYTES)))
                .with("encoding", &self.encoding);
            let page = context.read(request).if_missing(|| source.missing(context))?;
            let messages = items_of(&page["items"]);
            bar.suspend(|| {
                messages.iter().try_for_each(|message| table.push(message)).and(table.flush())
            })?;
            wanted = wanted.saturating_sub(messages.len() as u64);
            skip = skip.saturating_sub(page["skipped"].as_u64().unwrap_or(0));
            from = page["next"].as_str().map(str::to_owned);
            let Some(next) = &from else { break };
            bar.set_message(printable(next).into_owned());
        }
        drop(bar);
        table.finish()?;
        if let Some(next) = from.filter(|_| !context.output.is_quiet()) {
            note(format_args!("To go on from here, add --from {next}"));
        }
        Ok(())
    }
}

fn explain(context: &Context, exchange: &str, key: &str, headers: Option<&str>) -> Outcome {
    let vhost = &context.vhost;
    let exchange = if exchange.is_empty() { "amq.default" } else { exchange };
    context.announce(format_args!(
        "Explaining routing key '{key}' at exchange '{exchange}' in vhost '{vhost}' ..."
    ));
    let body = json!({ "routing_key": key, "headers": parse_json(headers.unwrap_or("{}"))? });
    let request = post("exchanges/{}/{}/explain", &[vhost, exchange]).json(&body);
    let answer =
        context.read(request).if_missing(|| Source::Exchange(exchange).missing(context))?;
    if context.output.is_json() {
        return output::json(&answer);
    }
    let columns = [
        "source",
        "via",
        "routing_key",
        "arguments",
        "destination_type",
        "destination",
        "by_chance",
    ];
    let columns = columns.map(Column::plain);
    let mut table = Table::new(&context.output, &columns);
    items_of(&answer["steps"]).iter().try_for_each(|step| table.push(step))?;
    table.finish()?;
    match items_of(&answer["queues"]) {
        [] => output::line("It would reach no queue"),
        _ => output::line(format_args!("It would reach {}", plain(&answer["queues"]))),
    }
}
