//! The `list_*` verbs for what clients declare and open.

use lebre_client_common::terminal::note;

use super::items::{self, ItemSet, Items, narrowed};
use crate::client::DEFAULT_TIMEOUT;
use crate::context::{Context, no_vhost};
use crate::failure::{IfMissing, Outcome};
use crate::request::get;
use crate::table::{Column, Table};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// List the vhost's queues and streams.
    #[command(name = "list_queues", after_help = items::QUEUES.help())]
    Queues {
        #[command(flatten)]
        items: Items,
        #[command(flatten)]
        filter: QueueFilter,
    },
    /// List the vhost's exchanges.
    #[command(name = "list_exchanges", after_help = items::EXCHANGES.help())]
    Exchanges(Items),
    /// List the vhost's bindings.
    #[command(name = "list_bindings", after_help = items::BINDINGS.help())]
    Bindings(Items),
    /// List the vhost's consumers.
    #[command(name = "list_consumers", after_help = items::CONSUMERS.help())]
    Consumers(Items),
    /// List all connections.
    #[command(name = "list_connections", after_help = items::CONNECTIONS.help())]
    Connections(Items),
    /// List all channels.
    #[command(name = "list_channels", after_help = items::CHANNELS.help())]
    Channels(Items),
    /// List feature flags.
    #[command(name = "list_feature_flags", after_help = items::FEATURE_FLAGS.help())]
    FeatureFlags(Items),
}

#[derive(clap::Args)]
pub struct QueueFilter {
    /// Only those that are not available, which on one node is none.
    #[arg(long)]
    offline: bool,
    /// Those that are available, which on one node is all.
    #[arg(long)]
    online: bool,
    /// Those on this node.
    #[arg(long)]
    local: bool,
}

impl Verb {
    pub fn run(&self, context: &Context) -> Outcome {
        let vhost = &context.vhost;
        let (item_set, items, route, banner) = match self {
            Self::Queues { items, filter } => return list_queues(context, items, filter),
            Self::Exchanges(chosen) => {
                (&items::EXCHANGES, chosen, "exchanges/{}", format!("exchanges for vhost {vhost} "))
            }
            Self::Bindings(chosen) => {
                (&items::BINDINGS, chosen, "bindings/{}", format!("bindings for vhost {vhost}"))
            }
            Self::Consumers(chosen) => {
                (&items::CONSUMERS, chosen, "consumers/{}", format!("consumers in vhost {vhost} "))
            }
            Self::Connections(chosen) => {
                (&items::CONNECTIONS, chosen, "connections", "connections ".into())
            }
            Self::Channels(chosen) => (&items::CHANNELS, chosen, "channels", "channels ".into()),
            Self::FeatureFlags(chosen) => {
                (&items::FEATURE_FLAGS, chosen, "feature-flags", "feature flags ".into())
            }
        };
        let columns = ItemSet::choose(item_set, items)?;
        context.announce(format_args!("Listing {banner}..."));
        let listed = context.list(narrowed(get(route, &[vhost]), &columns), &columns);
        empty_if_missing(context, listed)
    }
}

fn list_queues(context: &Context, items: &Items, filter: &QueueFilter) -> Outcome {
    let columns = items::QUEUES.choose(items)?;
    let vhost = &context.vhost;
    let timeout = context.target.timeout.unwrap_or(DEFAULT_TIMEOUT);
    if timeout != std::time::Duration::MAX {
        context.announce(format_args!("Timeout: {}.0 seconds ...", timeout.as_secs()));
    }
    context.announce(format_args!("Listing queues for vhost {vhost} ..."));
    let is_detailed = columns.iter().any(|column: &Column| column.name.ends_with("consumer_tag"));
    let request = get(if is_detailed { "queues/detailed" } else { "queues/{}" }, &[vhost]);
    let shows_online = !filter.offline || filter.online || filter.local;
    let is_wanted = |row: &serde_json::Value| shows_online && row["vhost"] == *vhost;
    empty_if_missing(context, context.list_where(narrowed(request, &columns), &columns, is_wanted))
}

/// rabbitmqctl lists a vhost that does not exist as an empty one.
fn empty_if_missing(context: &Context, listed: Outcome) -> Outcome {
    if listed.if_present()?.is_some() {
        return Ok(());
    }
    note(no_vhost(&context.vhost));
    Table::new(&context.output, &[]).finish()
}
