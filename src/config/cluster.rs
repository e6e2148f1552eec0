//! The settings that make a node one of a cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;

use lebre_cluster::{parse_node_name, parse_peer};
use lebre_engine::data::records::Name;
use lebre_engine::options::Options;

use super::reader::Reader;
use super::values::{Parsed, number, path, text};

const DEFAULT_REPLICAS: usize = 3;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Cluster")]
#[group(id = "cluster")]
pub struct Flags {
    /// This node's name among the peers.
    #[arg(long, value_name = "NAME", value_parser = parse_node_name)]
    node: Option<Name>,
    /// The cluster's nodes, this one too, as NAME=HOST:PORT with commas between.
    #[arg(long, value_name = "LIST", value_parser = peers)]
    peers: Option<BTreeMap<Name, String>>,
    /// A file with the secret that all nodes share.
    #[arg(long, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// Where to listen for the other nodes. [default: this node's address in --peers]
    #[arg(long, value_name = "ADDR")]
    cluster_listen: Option<String>,
    /// How many nodes of a new cluster have each queue. [default: 3]
    #[arg(long, value_name = "COUNT", value_parser = |text: &str| number::<usize>(1..=255)(text))]
    replicas: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub struct Cluster {
    pub peers: BTreeMap<Name, String>,
    pub secret_file: PathBuf,
    pub listen: String,
    pub replicas: usize,
    /// The number of copies that RabbitMQ's keys ask for. An existing cluster may have fewer.
    pub min_replicas: usize,
}

fn peers(list: &str) -> Parsed<BTreeMap<Name, String>> {
    let mut peers = BTreeMap::<Name, String>::new();
    for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        let (name, address) = parse_peer(entry)?;
        if peers.contains_key(&name) || peers.values().any(|other| *other == address) {
            return Err(format!("{entry} repeats a name or an address"));
        }
        peers.insert(name, address);
    }
    if peers.is_empty() { Err("expected NAME=HOST:PORT for each node".into()) } else { Ok(peers) }
}

/// Fails on settings that do not go together, whether they came from flags or from a file.
pub fn read(reader: &mut Reader, flags: &Flags, options: &mut Options) -> Parsed<Option<Cluster>> {
    options.node_name = flags.node.clone().unwrap_or(options.node_name.clone());
    let peers = flags.peers.clone().or(reader.take("cluster.peers", peers));
    let secret_file =
        flags.cluster_secret_file.clone().or(reader.take("cluster.secret_file", path));
    let listen = flags.cluster_listen.clone().or(reader.take("cluster.listen", text));
    let replicas = flags.replicas.or(reader.take("cluster.replicas", number(1..=255)));
    let min_replicas = min_replicas(reader, replicas);
    let Some(peers) = peers else {
        if secret_file.is_some() || listen.is_some() || replicas.is_some() {
            return Err("a cluster needs --peers, or cluster.peers in the configuration".into());
        }
        return Ok(None);
    };
    let own_address = peers.get(&options.node_name).ok_or_else(|| {
        let names = peers.keys().map(|name| &**name).collect::<Vec<_>>().join(", ");
        format!("--node, or node_name in the configuration, must be one of the peers: {names}")
    })?;
    let secret_file = secret_file.ok_or(
        "a cluster needs --cluster-secret-file, or cluster.secret_file in the configuration; \
         `openssl rand -hex 32` makes a secret",
    )?;
    let listen = listen.unwrap_or(own_address.clone());
    let replicas = replicas.unwrap_or(DEFAULT_REPLICAS.max(min_replicas));
    Ok(Some(Cluster { peers, secret_file, listen, replicas, min_replicas }))
}

/// RabbitMQ's keys are for quorum queues alone, and all queues have one number of copies here. So
/// these keys can raise that number, and never lower it.
fn min_replicas(reader: &mut Reader, replicas: Option<usize>) -> usize {
    let keys = [
        "quorum_queue.initial_cluster_size",
        "quorum_queue.continuous_membership_reconciliation.target_group_size",
    ];
    let read = |key| {
        let size = reader.take(key, number(1..=255))?;
        if replicas.is_some_and(|replicas| replicas < size) {
            reader.refuse(
                key,
                "it asks for more copies than cluster.replicas gives; make them agree",
            );
        }
        Some(size)
    };
    keys.into_iter().filter_map(read).max().unwrap_or(1)
}
