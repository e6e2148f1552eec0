//! Putting a node's folder back from an older copy.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::cluster::copy;
use crate::history::Node;
use crate::trial::Trial;

/// How long the other nodes get to see a later state of the folder. A node that stops before it has
/// seen one cannot tell the copy from the current folder.
const OBSERVATION_TIME: Duration = Duration::from_secs(2);
/// Enough for most shards to have confirmed something.
const CONFIRMS: u64 = 100;

/// Reverts a node's folder while the other nodes keep running.
pub fn revert(trial: &mut Trial, node: Node) -> Result<()> {
    take_copy(trial, node)?;
    await_confirms(trial)?;
    put_back(trial, node)
}

/// Messages are confirmed while `lagging` is down. Then all nodes are killed, and `node` and
/// `lagging` come back with too few others to reach a majority without `node`.
pub fn revert_beside_outage(trial: &mut Trial, node: Node, lagging: Node) -> Result<()> {
    take_copy(trial, node)?;
    trial.wait_for(OBSERVATION_TIME)?;
    let members = trial.cluster.members.clone();
    let mut others: Vec<_> =
        members.iter().copied().filter(|other| ![node, lagging].contains(other)).collect();
    let returning = others.split_off(members.len() - (members.len() / 2 + 1));
    trial.affect(&members);
    trial.cluster.host(lagging).kill();
    await_confirms(trial)?;
    trial.cluster.kill_all();
    put_back(trial, node)?;
    returning.into_iter().chain([lagging]).try_for_each(|other| trial.cluster.start(other))
}

fn take_copy(trial: &mut Trial, node: Node) -> Result<()> {
    // Damage that is still to be found would be a second lost disk, or come back with the copy.
    if let Some(damaged) = trial.cluster.damaged() {
        trial.cluster.replace_disk(damaged)?;
        trial.recover()?;
        trial.affect(&[node]);
    }
    trial.cluster.host(node).set_paused(true);
    trial.until("a node is paused", |trial| trial.cluster.hosts[&node].is_frozen())?;
    copy::take(&trial.cluster.hosts[&node].data())?;
    trial.cluster.host(node).set_paused(false);
    Ok(())
}

fn await_confirms(trial: &mut Trial) -> Result<()> {
    let confirmed = |trial: &Trial| trial.recorder.checker().counts.confirmed;
    let goal = confirmed(trial) + CONFIRMS;
    trial.until("messages are confirmed", |trial| {
        ensure!(confirmed(trial) >= goal, "{} more are awaited", goal - confirmed(trial).min(goal));
        Ok(())
    })
}

fn put_back(trial: &mut Trial, node: Node) -> Result<()> {
    trial.recorder.note(format_args!("putting the copy of {node} back"));
    let host = trial.cluster.host(node);
    host.kill();
    copy::put_back(&host.data())?;
    host.disk.is_damaged = true;
    trial.cluster.start(node)
}
