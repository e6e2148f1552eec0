//! How a node of a cluster is set up, and the times that it works with.

use std::collections::BTreeMap;
use std::time::Duration;

use lebre_engine::data::records::Name;
use openraft::Config;

use crate::net::Secret;

pub struct Settings {
    pub node: Name,
    /// The address of each node as `HOST:PORT`, including this one. These nodes found a new
    /// cluster. For an existing cluster they say where to look, and override the stored addresses.
    pub peers: BTreeMap<Name, String>,
    pub secret: Secret,
    /// How many nodes have each shard, in a new cluster.
    pub replicas: usize,
}

/// A lease outlasts an election, so that losing the catalog's leader closes no client.
pub const LEASE: Duration = Duration::from_secs(5);
/// Allows for clocks that run at different rates.
pub const LEASE_MARGIN: Duration = Duration::from_millis(100);
pub const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
/// How often a node looks over its groups if nothing prompts it.
pub const TICK: Duration = Duration::from_millis(100);
pub const RETRY: Duration = Duration::from_millis(20);
/// A node whose disk stalls for longer than this gives up the groups that it leads.
pub const STALL: Duration = Duration::from_secs(2);

/// These timers are the fallback. A leader whose node is no longer heard is replaced at once.
pub fn raft() -> Config {
    let mut config = Config {
        cluster_name: "lebre".into(),
        heartbeat_interval: 250,
        election_timeout_min: 1000,
        election_timeout_max: 1500,
        enable_pre_vote: Some(true),
        ..Config::default()
    };
    crate::storage::configure(&mut config);
    config
}

pub fn parse_node_name(name: &str) -> Result<Name, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
    if (1..=128).contains(&name.len()) && name.chars().all(is_plain) {
        return Ok(name.into());
    }
    Err(format!("{name:?} is no name for a node: use up to 128 letters, digits and - _ . @"))
}

/// Parses `NAME=HOST:PORT`.
pub fn parse_peer(entry: &str) -> Result<(Name, String), String> {
    let malformed = || format!("expected NAME=HOST:PORT, and found {entry:?}");
    let (name, address) = entry.split_once('=').ok_or_else(malformed)?;
    let (host, port) = address.trim().rsplit_once(':').ok_or_else(malformed)?;
    let is_host = |c: char| c.is_ascii_alphanumeric() || "-_.:[]%".contains(c);
    if !(1..=255).contains(&host.len())
        || !host.chars().all(is_host)
        || !matches!(port.parse(), Ok(1_u16..))
    {
        return Err(malformed());
    }
    Ok((parse_node_name(name.trim())?, address.trim().into()))
}
