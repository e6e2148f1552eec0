//! `lebre cluster`: seeing how a cluster stands, and changing its nodes.

mod report;
mod waiting;

use std::process::ExitCode;

use lebre_broker::peers::{ClusterStatus, MemberState};
use lebre_engine::data::records::Name;
use serde_json::json;

pub(crate) use self::report::safety;
use crate::context::Context;
use crate::failure::Outcome;
use crate::output::{self, EVERY_VERB, Output};
use crate::request::{self, Request, delete, post, put};
use crate::target::Target;

/// See how a cluster stands, and change its nodes.
#[derive(clap::Parser)]
#[command(args_override_self = true)]
pub struct Options {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten, next_help_heading = EVERY_VERB)]
    output: Output,
    #[command(flatten, next_help_heading = "Choosing the node to ask")]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show the nodes, how many more can be lost, and what is wrong.
    Status,
    /// Add a node, and give it its share of the replicas.
    Join {
        /// Its name, and where it listens for the other nodes.
        #[arg(value_name = "NAME=HOST:PORT", value_parser = lebre_cluster::parse_peer)]
        peer: (Name, String),
        #[command(flatten)]
        wait: Wait,
    },
    /// Move a node's replicas to the others, and forget it. It may be down.
    Remove {
        name: String,
        #[command(flatten)]
        wait: Wait,
    },
    /// Have a node hand over what it leads and close its clients, until it is restarted.
    Drain {
        /// By default the node that is asked.
        name: Option<String>,
        /// Have it serve again.
        #[arg(long)]
        undo: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Spread the replicas evenly over the nodes.
    Rebalance {
        /// How many nodes should have each queue from now on.
        #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..))]
        replicas: Option<u8>,
        #[command(flatten)]
        wait: Wait,
    },
}

#[derive(clap::Args)]
struct Wait {
    /// Return once the change is decided, without waiting until it is carried out.
    #[arg(long)]
    no_wait: bool,
}

pub fn run(options: Options) -> ExitCode {
    let context = Context::new(None, options.output, options.target);
    context.conclude(options.verb.run(&context))
}

pub(crate) fn status(context: &Context) -> Outcome<ClusterStatus> {
    context.send(request::get("cluster", &[]))?.parsed()
}

fn state_of(status: &ClusterStatus, node: &str) -> Option<MemberState> {
    status.member(node).map(|member| member.state)
}

fn is_spread(status: &ClusterStatus) -> bool {
    !status.is_moving_replicas && status.is_balanced
}

impl Verb {
    fn run(&self, context: &Context) -> Outcome {
        if !matches!(self, Self::Drain { name: None, .. }) {
            context.accept_any_member();
        }
        match self {
            Self::Status => report::print(context, &status(context)?),
            Self::Join { peer: (node, address), wait } => {
                let request = put("cluster/nodes/{}", &[node]).json(&json!({ "address": address }));
                wait.request_and_wait(context, &format!("Adding node {node}"), request, |status| {
                    let is_in = matches!(
                        state_of(status, node),
                        Some(MemberState::Running | MemberState::Drained)
                    );
                    (is_in && is_spread(status)).then(|| format!("Node {node} has joined."))
                })
            }
            Self::Remove { name, wait } => {
                let request = delete("cluster/nodes/{}", &[name]);
                wait.request_and_wait(
                    context,
                    &format!("Removing node {name}"),
                    request,
                    |status| {
                        matches!(state_of(status, name), None | Some(MemberState::Removed)).then(
                            || {
                                format!(
                                    "Node {name} is removed. Stop it, and delete its data folder."
                                )
                            },
                        )
                    },
                )
            }
            Self::Drain { name, undo, wait } => {
                let node = name.clone().map_or_else(|| context.node(), Ok)?;
                if *undo { undrain(context, &node, wait) } else { drain(context, &node, wait) }
            }
            Self::Rebalance { replicas, wait } => {
                let request = post("cluster/rebalance", &[]).json(&json!({ "replicas": replicas }));
                wait.request_and_wait(context, "Rebalancing", request, |status| {
                    is_spread(status).then(|| "The replicas and leaders are spread evenly.".into())
                })
            }
        }
    }
}

fn drain(context: &Context, node: &str, wait: &Wait) -> Outcome {
    let request = put("cluster/nodes/{}/drain", &[node]);
    wait.request_and_wait(context, &format!("Draining node {node}"), request, |status| {
        let is_led =
            status.groups.iter().all(|group| group.leader.is_some() || group.tolerates_losses < 0);
        match state_of(status, node) {
            Some(MemberState::Drained) if is_led => Some(format!("Node {node} is drained.")),
            Some(MemberState::Down | MemberState::Joining) => {
                Some(format!("Node {node} is not running, and will serve once it is started."))
            }
            None => Some(format!("Node {node} has been removed.")),
            Some(_) => None,
        }
    })
}

fn undrain(context: &Context, node: &str, wait: &Wait) -> Outcome {
    let request = delete("cluster/nodes/{}/drain", &[node]);
    wait.request_and_wait(context, &format!("Ending the drain of node {node}"), request, |status| {
        let serves = state_of(status, node) == Some(MemberState::Running);
        serves.then(|| format!("Node {node} is in service."))
    })
}

impl Wait {
    /// Requests a change and waits for it. `result` returns the closing message once the change is
    /// done.
    fn request_and_wait(
        &self,
        context: &Context,
        doing: &str,
        request: Request,
        result: impl Fn(&ClusterStatus) -> Option<String>,
    ) -> Outcome {
        context.announce(format_args!("{doing} ..."));
        context.send(request)?;
        if self.no_wait {
            return context.done();
        }
        let (message, status) = waiting::until(context, result)?;
        if context.output.is_json() {
            return output::json(&json!({ "result": "ok", "message": message, "cluster": status }));
        }
        context.announce(message);
        // A node that has been removed no longer knows how safe the cluster is.
        if state_of(&status, &status.node) != Some(MemberState::Removed) {
            context.announce(safety(&status));
        }
        Ok(())
    }
}
