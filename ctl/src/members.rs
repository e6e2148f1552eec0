//! Choosing among several brokers on this machine, where any node of a cluster will do.

use std::time::Duration;

use lebre_broker::peers::ClusterStatus;

use crate::client::{Client, Endpoint};
use crate::local::{self, Broker};
use crate::request::get;

const TIMEOUT: Duration = Duration::from_secs(5);

/// If several brokers are running, and all that are cluster members belong to one cluster, returns
/// one of those members. One that is in service is preferred.
pub fn any_member() -> Option<Broker> {
    let brokers = Some(local::running()).filter(|all| all.len() > 1)?;
    let ask = |broker: Broker| {
        let client = Client::new(Endpoint::Local(broker.clone()), Some(TIMEOUT)).ok()?;
        let status: ClusterStatus = client.send(get("cluster", &[])).ok()?.parsed().ok()?;
        Some((status.id?, !status.is_in_service, broker))
    };
    let mut members: Vec<_> = brokers.into_iter().filter_map(ask).collect();
    members.sort();
    let is_one_cluster = members.first()?.0 == members.last()?.0;
    is_one_cluster.then(|| members.swap_remove(0).2)
}
