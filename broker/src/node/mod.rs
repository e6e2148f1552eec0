//! What all the tasks of a node share.

mod all_nodes;
pub mod clock;
mod lease;
mod monitoring;
pub mod paging_throttle;
mod published_catalog;
pub mod sessions;
mod traffic_stats;
pub mod web_sessions;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Instant;

use arc_swap::ArcSwap;
use lebre_engine::Error;
use lebre_engine::catalog::{Catalog, Command, CommandOutcome, Effects};
use lebre_engine::client::NodeContext;
use lebre_engine::data::{Millis, QueueKey, State};
use lebre_engine::options::Options;
use lebre_engine::seams::{Committer, ShardInput, Transport};
use lebre_engine::shard::ClockStart;
use lebre_engine::status::{Alarms, Listener, Resources};
use lebre_store::Store;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::clock::{Clock, WallClock};
use self::lease::Lease;
use self::paging_throttle::PagingThrottle;
use self::published_catalog::PublishedCatalog;
use self::sessions::Sessions;
use self::traffic_stats::TrafficStats;
use crate::node::web_sessions::WebSessions;
use crate::peers::Peers;

/// What connections, shards and the HTTP API have in common.
pub struct Node {
    pub(crate) context: Arc<NodeContext>,
    data_dir: PathBuf,
    clock: Clock,
    pub(crate) wall_clock: WallClock,
    pub(crate) catalog: PublishedCatalog,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) committer: Arc<dyn Committer>,
    pub(crate) transport: Arc<dyn Transport>,
    /// This is weak, so that the broker alone decides when the folder is free.
    store: Weak<Store>,
    /// The bytes of the bodies that all shards have in memory.
    pub(crate) shard_memory: AtomicUsize,
    pub(crate) paging_throttle: Arc<Mutex<PagingThrottle>>,
    pub(crate) traffic_stats: TrafficStats,
    resources: ArcSwap<Resources>,
    alarms_elsewhere: ArcSwap<Alarms>,
    /// Held from when the other nodes are asked how many permits they have given out until one is given
    /// out here.
    quota_lock: Arc<tokio::sync::Mutex<()>>,
    listeners: Mutex<Vec<Listener>>,
    web_sessions: Mutex<WebSessions>,
    /// This is weak, because the cluster owns the node.
    peers: OnceLock<Weak<dyn Peers>>,
    pub(crate) lease: Lease,
    pub(crate) stopping: CancellationToken,
}

/// What differs between a single node and a cluster's.
pub struct Wiring {
    pub(crate) catalog: Catalog,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) committer: Arc<dyn Committer>,
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) needs_lease: bool,
    pub(crate) stopping: CancellationToken,
}

impl Node {
    pub(crate) fn new(
        data_dir: &Path,
        options: Options,
        store: &Arc<Store>,
        wiring: Wiring,
    ) -> Arc<Self> {
        let Wiring { catalog, sessions, committer, transport, needs_lease, stopping } = wiring;
        Arc::new(Self {
            context: NodeContext::new(options),
            data_dir: data_dir.to_owned(),
            clock: Clock::showing(clock::system_time()),
            wall_clock: WallClock::new(),
            catalog: PublishedCatalog::new(catalog),
            sessions,
            committer,
            transport,
            store: Arc::downgrade(store),
            shard_memory: 0.into(),
            paging_throttle: Arc::default(),
            traffic_stats: TrafficStats::default(),
            resources: ArcSwap::default(),
            alarms_elsewhere: ArcSwap::default(),
            quota_lock: Arc::default(),
            listeners: Mutex::default(),
            web_sessions: Mutex::default(),
            peers: OnceLock::new(),
            lease: Lease::new(needs_lease),
            stopping,
        })
    }

    /// Makes a catalog the current one, and tells those whom it concerns.
    pub(crate) fn install(
        &self,
        catalog: Catalog,
        effects: &Effects,
        tell: impl Fn(u16, ShardInput),
    ) {
        let has_new_rules =
            catalog.revalidation_index() != self.catalog.borrow().revalidation_index();
        let shards: Vec<_> = effects
            .ended_leases
            .iter()
            .flat_map(|lease_id| lease_id.shards())
            .chain(catalog.shards())
            .collect();
        self.web_sessions().forget_outdated(&catalog);
        self.catalog.publish(catalog);

        for &key in &effects.changed_queues {
            tell(key.shard, ShardInput::QueueChanged(key));
        }
        for &key in &effects.removed_queues {
            tell(key.shard, ShardInput::QueueRemoved(key));
        }
        for &lease_id in &effects.ended_leases {
            for &shard in &shards {
                tell(shard, ShardInput::LeaseEnded(lease_id));
            }
        }
        if has_new_rules {
            self.sessions.wake_all();
        }
    }

    pub fn options(&self) -> &Options {
        &self.context.options
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The wall time, which people are shown. In a cluster it is the majority's. It jumps when clocks are set.
    pub fn wall_time(&self) -> Millis {
        self.wall_clock.now().time
    }

    /// The system's time at start-up, plus what has passed since. It never jumps, and means nothing
    /// to another node.
    pub fn now(&self) -> Millis {
        self.clock.now()
    }

    /// The time at which the shard with these stored states continues.
    pub(crate) fn resume(&self, states: &[(QueueKey, State)]) -> ClockStart {
        ClockStart::of(states, self.wall_clock.reading(), self.options().max_trusted_outage_ms)
    }

    pub fn started_at(&self) -> Millis {
        self.clock.started_at
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.current()
    }

    pub fn cluster_name(&self) -> String {
        self.context.cluster_name(&self.catalog())
    }

    pub async fn commit(&self, command: Command) -> Result<CommandOutcome, Error> {
        let (reply, outcome) = oneshot::channel();
        self.committer.commit(command, Box::new(|outcome| drop(reply.send(outcome))));
        outcome.await.unwrap_or_else(|_| Err(Error::stopping()))
    }

    /// Writes a consistent backup of the data folder. It blocks its thread meanwhile.
    pub fn backup(&self, out: impl io::Write) -> Result<(), lebre_store::Error> {
        let stopped = || lebre_store::Error::Failed("the store has stopped".into());
        self.store.upgrade().ok_or_else(stopped)?.backup(out)
    }

    /// False once the node has begun to stop, on request or because its store failed, and while a
    /// cluster's node has no lease.
    pub fn is_in_service(&self) -> bool {
        !self.is_stopping() && self.lease.id(Instant::now()).is_some()
    }

    /// Completes when the node has a lease, or needs none.
    pub async fn in_service(&self) {
        self.lease.begun().await;
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// Completes when the node has begun to stop.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }
}
