//! The names of the queues, streams and exchanges that workflows keep in the broker.

/// A fanout to every peer's inbox.
pub const PEERS: &str = "flow.peers";
/// A queue that never has a message. Every peer consumes it, so that the broker counts them.
pub const ROLL: &str = "flow.roll";
/// The plan of each instance that has not ended, held unacked by its supervisor.
pub const INSTANCES: &str = "flow.instances";
/// A stream of summaries.
pub const INDEX: &str = "flow.index";
/// A stream of what the streams of ended instances held.
pub const HISTORY: &str = "flow.history";
/// A stream of the names of the roles that have tasks.
pub const ROLES: &str = "flow.roles";
/// What executors ask, from every role's exchange.
pub const REQUESTS: &str = "flow.requests";
/// A direct exchange, from forwarders to instances.
pub const FORWARDING: &str = "flow.desk";
pub const STREAM_PREFIX: &str = "flow.instance.";
const ROLE_PREFIX: &str = "flow.role.";

/// The header that has the id of the instance that a message of the index or the history is about.
pub const INSTANCE_HEADER: &str = "x-stream-filter-value";
/// The header that has a summary without its result, for a reader that does not want the body.
pub const SUMMARY_HEADER: &str = "flow-summary";

pub fn stream_of(instance: &str) -> String {
    format!("{STREAM_PREFIX}{instance}")
}

pub fn worklist_of(role: &str) -> String {
    format!("flow.work.{role}")
}

pub fn exchange_of(role: &str) -> String {
    format!("{ROLE_PREFIX}{role}")
}

pub fn role_of(exchange: &str) -> Option<&str> {
    exchange.strip_prefix(ROLE_PREFIX)
}
