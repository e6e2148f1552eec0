//! Finding out that this node's data folder has gone back in time, as it does when a copy or a
//! snapshot is put back. Such a folder has forgotten votes and entries that others count on.
//!
//! The other nodes hold the evidence: see [`generations`](crate::health::generations). Until they have been heard, the
//! [`Fence`](crate::health::fence::Fence) keeps this node out of every election and commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lebre_engine::data::records::Name;
use tokio::time::{sleep, timeout};

use crate::cluster_map::ClusterMap;
use crate::context::Context;
use crate::error::Error;
use crate::health::generations::{Generation, Generations, Order};
use crate::health::heartbeat::{self, Heartbeat, Heartbeats};
use crate::raft::{Guard, left_behind};
use crate::settings::TICK;

/// The time between two generations. A copy can be recognised as old two intervals after it was
/// taken.
const INTERVAL: Duration = Duration::from_millis(500);
const LAST_ADVANCE_TIMEOUT: Duration = Duration::from_millis(500);

/// Another node that is heard and has a member's folder.
struct Peer<'a> {
    name: &'a Name,
    heartbeat: &'a Heartbeat,
    folder: u64,
    own: Generation,
    theirs: Generation,
}

impl Peer<'_> {
    /// How this node's folder compares with the peer's.
    fn order(&self) -> Order {
        self.own.compare(self.theirs)
    }
}

fn peers<'a>(node: &Name, generations: &Generations, heartbeats: &'a Heartbeats) -> Vec<Peer<'a>> {
    let peer = |(name, heartbeat): (&'a Name, &'a Heartbeat)| {
        let folder = heartbeat.folder.id().filter(|_| name != node)?;
        let theirs = heartbeat.generations.with(heartbeats.get(node)?.folder.id()?);
        Some(Peer { name, heartbeat, folder, own: generations.with(folder), theirs })
    };
    heartbeats.iter().filter_map(peer).collect()
}

/// Why this node's folder must be rebuilt, if it must.
///
/// An older copy goes unnoticed while no node that knows better is up, and may then form a majority.
/// What that majority has confirmed since has to stay, so the node that knew better gives way.
fn rebuild_reason(is_serving: bool, peers: &[Peer<'_>], cluster_size: usize) -> Option<String> {
    let serving = peers.iter().filter(|peer| peer.heartbeat.is_serving).count();
    peers.iter().find_map(|peer| match (peer.order(), is_serving, peer.heartbeat.is_serving) {
        (Order::Behind, true, false) => None,
        (Order::Behind, ..) => Some(format!(
            "the data folder has gone back in time: node {} has seen a later state of it",
            peer.name
        )),
        (Order::Ahead, false, true) if serving > cluster_size / 2 => {
            Some(left_behind(format_args!("an older copy of node {}'s data folder", peer.name)))
        }
        _ => None,
    })
}

/// Whether a majority has found this folder in step: of all the nodes, or, since some of those may
/// have yet to enter, of the ones that are known here to have entered.
fn is_checked(node: &Name, peers: &[Peer<'_>], nodes: &[&Name], cluster_map: &ClusterMap) -> bool {
    let agrees = |name: &Name| {
        name == node || peers.iter().any(|peer| peer.name == name && peer.order() == Order::InStep)
    };
    let is_majority =
        |nodes: &[&Name]| nodes.iter().filter(|name| agrees(name)).count() > nodes.len() / 2;
    let has_entered =
        |name: &&Name| cluster_map.nodes.get(*name).is_some_and(|entry| entry.folder.is_some());
    let entered: Vec<_> = nodes.iter().copied().filter(has_entered).collect();
    is_majority(nodes) || is_majority(&entered)
}

/// Checks the folder against each heartbeat, and fails once the folder is marked to be rebuilt.
pub async fn detect(context: Arc<Context>) -> Result<(), Error> {
    let fence = &context.fence;
    let mut changes = context.heartbeats.subscribe();
    let cause = loop {
        let heartbeats = changes.borrow_and_update().clone();
        // The generations come from this node's own heartbeat. The fence's may have advanced since,
        // and would seem ahead.
        let own = heartbeats.get(context.name()).cloned().unwrap_or_default();
        let peers = peers(context.name(), &own.generations, &heartbeats);
        let nodes: Vec<_> =
            heartbeat::directory(&heartbeats).unwrap_or(&own.directory.1).keys().collect();
        if let Some(cause) = rebuild_reason(own.is_serving, &peers, nodes.len()) {
            fence.require_rebuild(cause);
        } else if is_checked(context.name(), &peers, &nodes, &context.state().cluster_map) {
            fence.open();
        }
        tokio::select! {
            cause = fence.rebuild_required() => break cause,
            _ = timeout(TICK, changes.changed()) => {}
        }
    };
    context.disk.mark_damaged(cause.clone()).await?;
    Err(lebre_store::Error::Reverted(cause).into())
}

/// Advances the generations with every peer that is heard.
pub async fn advance(context: Arc<Context>) {
    let mut changes = context.heartbeats.subscribe();
    let mut is_failing = false;
    let mut linked = BTreeSet::new();
    let mut advanced_at = BTreeMap::<u64, Instant>::new();
    loop {
        let heartbeats = changes.borrow_and_update().clone();
        let heard = other_folders(&context, &heartbeats);
        // A peer that has just started may have been copied while it was stopped.
        expedite(&context, heard.difference(&linked).copied());
        linked = heard;

        let peers = peers(context.name(), &context.fence.generations(), &heartbeats);
        let steps = peers.iter().filter_map(|peer| Some((peer, peer.own.next(peer.theirs)?)));
        let is_due = |peer: &Peer<'_>| {
            peer.own.is_expedited(peer.theirs)
                || advanced_at.get(&peer.folder).is_none_or(|time| time.elapsed() >= INTERVAL)
        };
        if steps.clone().any(|(peer, _)| is_due(peer)) {
            let steps: Vec<_> = steps.map(|(peer, next)| (peer.folder, next)).collect();
            let mut stored = context.fence.generations().stored();
            stored.extend(steps.iter().copied());
            // A full disk must not stop a node that could still be asked to purge.
            if let Err(error) = context.disk.save_generations(stored).await {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("cannot record how far the other nodes have got: {error}");
                }
                sleep(INTERVAL).await;
                continue;
            }
            is_failing = false;
            for (folder, next) in steps {
                context.fence.set_generation(folder, next);
                advanced_at.insert(folder, Instant::now());
            }
            context.heartbeat_changed.notify_one();
        }
        let _ = timeout(TICK, changes.changed()).await;
    }
}

fn other_folders(context: &Context, heartbeats: &Heartbeats) -> BTreeSet<u64> {
    let others = heartbeats.iter().filter(|(name, _)| *name != context.name());
    others.filter_map(|(_, heartbeat)| heartbeat.folder.id()).collect()
}

fn expedite(context: &Context, folders: impl Iterator<Item = u64>) {
    for folder in folders {
        context.fence.expedite(folder);
        context.heartbeat_changed.notify_one();
    }
}

/// Advances before the node stops, so that it can later recognise every copy of a peer's folder
/// that exists now.
pub async fn advance_once_more(context: &Context) {
    expedite(context, other_folders(context, &context.heartbeats()).into_iter());
    let is_done = |heartbeats: &Arc<Heartbeats>| {
        let is_done = |peer: &Peer<'_>| peer.own.reached >= peer.own.goal;
        peers(context.name(), &context.fence.generations(), heartbeats).iter().all(is_done)
    };
    let _ = timeout(LAST_ADVANCE_TIMEOUT, context.heartbeats.subscribe().wait_for(is_done)).await;
}
