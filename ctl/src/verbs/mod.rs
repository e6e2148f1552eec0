//! The verbs. What they print is rabbitmqctl's wording, which scripts match.

mod backup;
mod connections;
mod definitions;
mod items;
mod limits;
mod listings;
mod messages;
mod moving;
mod node;
mod parameters;
mod permissions;
mod policies;
mod queues;
mod source;
mod status;
mod users;
mod vhosts;

use serde_json::Value;

use crate::context::Context;
use crate::failure::{Code, Outcome};

#[derive(clap::Subcommand)]
pub enum Verb {
    #[command(flatten)]
    Node(node::Verb),
    #[command(flatten)]
    Users(users::Verb),
    #[command(flatten)]
    Vhosts(vhosts::Verb),
    #[command(flatten)]
    Permissions(permissions::Verb),
    #[command(flatten)]
    Limits(limits::Verb),
    #[command(flatten)]
    Policies(policies::Verb),
    #[command(flatten)]
    Parameters(parameters::Verb),
    #[command(flatten)]
    Listings(listings::Verb),
    #[command(flatten)]
    Connections(connections::Verb),
    #[command(flatten)]
    Queues(queues::Verb),
    #[command(flatten)]
    Messages(messages::Verb),
    #[command(flatten)]
    Definitions(definitions::Verb),
    #[command(flatten)]
    Backup(backup::Verb),
}

impl Verb {
    pub fn run(&self, context: &Context, program: fn() -> clap::Command) -> Outcome {
        match self {
            Self::Node(verb) => verb.run(context, program),
            Self::Users(verb) => verb.run(context),
            Self::Vhosts(verb) => verb.run(context),
            Self::Permissions(verb) => verb.run(context),
            Self::Limits(verb) => verb.run(context),
            Self::Policies(verb) => verb.run(context),
            Self::Parameters(verb) => verb.run(context),
            Self::Listings(verb) => verb.run(context),
            Self::Connections(verb) => verb.run(context),
            Self::Queues(verb) => verb.run(context),
            Self::Messages(verb) => verb.run(context),
            Self::Definitions(verb) => verb.run(context),
            Self::Backup(verb) => verb.run(context),
        }
    }
}

fn parse_json(text: &str) -> Outcome<Value> {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        Code::Unavailable.because(format_args!("Could not parse JSON document: {error}"))
    })
}

fn items_of(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
