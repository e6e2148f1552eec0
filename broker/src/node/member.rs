//! What a cluster needs in order to run a node as one of its members.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use lebre_store::{QueueKey, State, Store, Uptime};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::clock::log_outage;
pub use super::clock::{WallTime, millis, span_in_words, system_time, uptime};
use super::local::LocalJournal;
pub use super::local::Mailbox;
use super::sessions::SessionEvent;
use super::shard_task::ShardTask;
use super::{Acceptor, Node, Wiring};
use crate::catalog::{Catalog, Effects};
use crate::epoch::Epoch;
use crate::handoff::{Report, SessionId, Tenure};
use crate::options::Options;
use crate::seams::{Committer, Journal, Reach, ShardEvent};
use crate::shard::{Footing, Moment, Resumption, Shard};

/// The cluster's hold on its node.
#[derive(Clone)]
pub struct Member {
    node: Arc<Node>,
    acceptor: Acceptor,
}

impl Member {
    /// The node serves nobody until `begin_service`. Cancelling `stopping` starts its shutdown.
    pub fn new(
        data_dir: &Path,
        options: Options,
        store: &Arc<Store>,
        (committer, reach): (Arc<dyn Committer>, Arc<dyn Reach>),
        stopping: CancellationToken,
    ) -> Self {
        let catalog = Catalog::default();
        let sessions = Arc::default();
        let wiring = Wiring { catalog, sessions, committer, reach, needs_lease: true, stopping };
        let node = Node::new(data_dir, options, store, wiring);
        Self { acceptor: Acceptor::new(node.clone()), node }
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub fn acceptor(&self) -> &Acceptor {
        &self.acceptor
    }

    /// Makes a catalog the current one, and tells the shards that it concerns.
    pub fn install(&self, catalog: Catalog, effects: &Effects, tell: impl Fn(u16, ShardEvent)) {
        self.node.install(catalog, effects, tell);
    }

    /// Counts what a command from this node did.
    pub fn count(&self, effects: &Effects) {
        self.node.ledger.enter_queue_churn(effects);
    }

    /// `ended` is cancelled by whoever first sees that the lease has lapsed, or to end it early.
    pub fn begin_service(&self, epoch: Epoch, until: Instant, ended: CancellationToken) {
        self.node.service.begin(epoch, until, ended);
    }

    pub fn extend_service(&self, until: Instant) {
        self.node.service.extend(until);
    }

    pub fn wall_time(&self) -> WallTime {
        self.node.wall_clock.now()
    }

    /// From now on the node's wall time runs from this, and not with the system's clock. `uptimes`
    /// are those of the other nodes' machines.
    pub fn set_wall_time(&self, now: WallTime, uptimes: Vec<Uptime>) {
        self.node.wall_clock.set(now, uptimes);
    }

    /// Has every connection look at whether it is still served.
    pub fn wake_connections(&self) {
        self.node.sessions.broadcast(|| SessionEvent::Wake);
    }

    pub fn deliver(&self, session: SessionId, report: Report) {
        self.node.sessions.send(session, SessionEvent::Report(report));
    }

    /// Has every session follow the shards whose whereabouts have changed, and returns once all
    /// have.
    pub async fn follow_shards(&self) {
        let (witness, mut dropped) = mpsc::channel(1);
        self.node.sessions.tell_all(|| SessionEvent::Moved(Some(witness.clone())));
        drop(witness);
        dropped.recv().await;
    }

    /// Runs a shard of this node's epoch, until the catalog has let go of that epoch.
    pub async fn host(
        self,
        (epoch, number): (Epoch, u16),
        store: Arc<Store>,
        mailbox: Mailbox,
        stop: CancellationToken,
    ) {
        let node = self.node;
        let resumption = Resumption::unstored(node.wall_time());
        let limits = node.options().limits;
        let open = |moment: Moment<'_>| Shard::open(number, limits, [], moment);
        let task = ShardTask::new(node, resumption, open, Box::new(LocalJournal(store)), mailbox);
        ShardTask { home: Some(epoch), ..task }.run(stop).await;
    }

    /// Runs one tenure of a mirrored shard. The mailbox must have been taking the catalog's events
    /// since before this call.
    pub async fn lead(
        self,
        (number, tenure): (u16, Tenure),
        states: Vec<(QueueKey, State)>,
        journal: Box<dyn Journal>,
        mailbox: Mailbox,
        stop: CancellationToken,
    ) {
        let node = self.node;
        let footing = Footing::of(&states);
        if stop.run_until_cancelled(node.catalog.reach(footing.catalog_index)).await.is_none() {
            return;
        }
        let resumption = node.resume(&states);
        let limits = node.options().limits;
        if let Some(outage) = resumption.outage {
            log_outage(&format!("shard {number}"), outage);
        }
        let open = |moment: Moment<'_>| Shard::lead(number, tenure, limits, states, moment);
        ShardTask::new(node, resumption, open, journal, mailbox).run(stop).await;
    }
}
