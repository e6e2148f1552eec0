//! The limits of users and of vhosts.

use serde_json::{Value, json};

use super::parameters::no_parameter;
use super::parse_json;
use super::users::{self, no_user};
use crate::context::{Context, no_vhost};
use crate::failure::{Code, IfMissing, Outcome};
use crate::output;
use crate::request::{delete, get, put};
use crate::table::Column;
use crate::terms::Form;

/// A vhost's limits are set as a parameter, because that replaces all of them in one step.
const OF_VHOST: &str = "parameters/vhost-limits/{}/limits";
const LIMITS: Column = Column::new("limits", "value", Form::Encoded);

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "they are the commands' names")]
pub enum Verb {
    /// Set some of a user's limits, as in '{"max-connections": 9, "max-channels": 99}'.
    SetUserLimits { user: String, definition: String },
    /// Lift one of a user's limits, or all.
    ClearUserLimits {
        user: String,
        #[arg(value_parser = ["max-connections", "max-channels", "all"])]
        limit: String,
    },
    /// Show a user's limits.
    ListUserLimits {
        #[arg(long, default_value = "guest")]
        user: String,
        /// List every user's.
        #[arg(long)]
        global: bool,
    },
    /// Replace the vhost's limits, as in '{"max-connections": 9, "max-queues": 99}'.
    SetVhostLimits { definition: String },
    /// Lift the vhost's limits.
    ClearVhostLimits,
    /// Show the vhost's limits.
    ListVhostLimits {
        /// List every vhost's.
        #[arg(long)]
        global: bool,
    },
}

impl Verb {
    pub fn run(&self, context: &Context) -> Outcome {
        let vhost = &context.vhost;
        match self {
            Self::SetUserLimits { user, definition } => {
                context.announce(format_args!(
                    "Setting user limits to \"{definition}\" for user \"{user}\" ..."
                ));
                users::update(context, user, "limits", parse_json(definition)?, Code::Unavailable)
            }
            Self::ClearUserLimits { user, limit } => clear_of_user(context, user, limit),
            Self::ListUserLimits { global: true, .. } => list_all(context, "user"),
            Self::ListUserLimits { user, .. } => {
                context.announce(format_args!("Listing limits for user \"{user}\" ..."));
                let user = users::existing(context, user, Code::Unavailable)?;
                context.output.message(&user["limits"])
            }
            Self::SetVhostLimits { definition } => {
                context.announce(format_args!(
                    "Setting vhost limits to \"{definition}\" for vhost \"{vhost}\" ..."
                ));
                let body = json!({ "value": parse_json(definition)? });
                context.change(put(OF_VHOST, &[vhost]).json(&body)).if_missing(|| no_vhost(vhost))
            }
            Self::ClearVhostLimits => {
                context.announce(format_args!("Clearing vhost \"{vhost}\" limits ..."));
                context.change(delete(OF_VHOST, &[vhost])).if_missing(|| no_parameter(context))
            }
            Self::ListVhostLimits { global: true } => list_all(context, "vhost"),
            Self::ListVhostLimits { .. } => show_of_vhost(context),
        }
    }
}

fn clear_of_user(context: &Context, user: &str, limit: &str) -> Outcome {
    let (which, limits) = match limit {
        "all" => ("all limits".to_owned(), vec!["max-connections", "max-channels"]),
        _ => (format!("\"{limit}\" limit"), vec![limit]),
    };
    context.announce(format_args!("Clearing {which} for user \"{user}\" ..."));
    for limit in limits {
        let cleared = context.send(delete("user-limits/{}/{}", &[user, limit]));
        cleared.if_missing(|| no_user(user, Code::Unavailable))?;
    }
    context.done()
}

fn list_all(context: &Context, kind: &'static str) -> Outcome {
    context.announce(format_args!("Listing limits for all {kind}s ..."));
    context.list(get(&format!("{kind}-limits"), &[]), &[Column::plain(kind), LIMITS])
}

fn show_of_vhost(context: &Context) -> Outcome {
    let vhost = &context.vhost;
    context.announce(format_args!("Listing limits for vhost \"{vhost}\" ..."));
    let listed = context.read(get("vhost-limits/{}", &[vhost])).if_missing(|| no_vhost(vhost))?;
    let limits = listed[0].get("value").map(Value::to_string);
    if context.output.is_json() {
        let limits = limits.unwrap_or_else(|| "{}".to_owned());
        return output::json(&json!({ "node": context.node()?, "result": "ok", "value": limits }));
    }
    limits.map_or(Ok(()), output::line)
}
