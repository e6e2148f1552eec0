//! Three Rafts that call each other directly.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::network::v2::RaftNetworkV2;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{BasicNode, Config, Raft, RaftNetworkFactory};
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::fixture::{self, QUEUE, SHARD, bodies, identity, stored};
use crate::ids::{Proposal, ReplicaId, Types};
use crate::snapshot::SnapshotData;
use crate::storage::convert::Vote;
use crate::storage::{self, Disk, Limits, StateMachine};

const KEPT_BYTES: u64 = 512 * 1024;

type Node = (Raft<Types, StateMachine>, Disk);

#[derive(Clone, Default)]
struct Network {
    nodes: Arc<Mutex<BTreeMap<ReplicaId, Node>>>,
    snapshots: Arc<AtomicUsize>,
    target: ReplicaId,
}

fn down(error: impl std::error::Error + 'static) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl Network {
    fn node(&self, id: ReplicaId) -> Result<Node, Unreachable<Types>> {
        self.nodes.lock().unwrap().get(&id).cloned().ok_or_else(|| down(io::Error::other("down")))
    }

    async fn start(&self, id: ReplicaId, disk: Disk) -> JoinHandle<()> {
        let mut config = Config {
            enable_elect: false,
            election_timeout_min: 5000,
            election_timeout_max: 6000,
            ..Config::default()
        };
        storage::configure(&mut config);
        let (log, machine) = fixture::replica(&disk, SHARD, id).await;
        let config = Arc::new(config.validate().unwrap());
        let raft = Raft::new(id, config, self.clone(), log, machine).await.unwrap();
        self.nodes.lock().unwrap().insert(id, (raft.clone(), disk.clone()));
        tokio::spawn(async move {
            disk.retention()
                .maintain_log(SHARD, raft, crate::snapshot::RetentionFloor::default())
                .await;
        })
    }

    async fn stop(&self, id: ReplicaId, maintenance: JoinHandle<()>) -> Disk {
        let (raft, disk) = self.nodes.lock().unwrap().remove(&id).unwrap();
        raft.shutdown().await.unwrap();
        maintenance.await.unwrap();
        disk
    }

    async fn write(&self, written: &mut Vec<Bytes>, bodies: Vec<Bytes>) {
        for body in bodies {
            self.node(1).unwrap().0.client_write(Proposal(body.clone())).await.unwrap();
            written.push(body);
        }
    }

    /// How many entries the node's log has.
    fn kept(&self, id: ReplicaId) -> u64 {
        let metrics = self.node(id).unwrap().0.metrics().borrow_watched().clone();
        metrics.last_log_index.unwrap() - metrics.purged.unwrap().index
    }

    async fn until_stored(&self, id: ReplicaId, written: &[Bytes]) {
        until(async || stored(&self.node(id).unwrap().1, QUEUE).await == written).await;
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Self;

    async fn new_client(&mut self, target: ReplicaId, _: &BasicNode) -> Self {
        Self { target, ..self.clone() }
    }
}

impl RaftNetworkV2<Types> for Network {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(self.node(self.target)?.0.append_entries(request).await.map_err(down)?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.node(self.target)?.0.vote(request).await.map_err(down)?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        mut snapshot: SnapshotOf<Types, SnapshotData>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let (raft, disk) = self.node(self.target)?;
        let SnapshotData::Outgoing(pages) = snapshot.snapshot else { panic!("it cannot be sent") };
        snapshot.snapshot = disk.stage(SHARD, pages).await.unwrap();
        self.snapshots.fetch_add(1, Ordering::Relaxed);
        Ok(raft.install_full_snapshot(vote, snapshot).await.map_err(down)?)
    }
}

async fn until(holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds().await {
        assert!(Instant::now() < deadline, "it never came to hold");
        sleep(Duration::from_millis(10)).await;
    }
}

fn open(folder: &TempDir) -> Disk {
    let flush_age = Duration::from_millis(50);
    let period = Duration::from_millis(10);
    let limits = Limits { segment_bytes: 64 * 1024, flush_age, period, ..Limits::default() };
    Disk::open_with(folder.path(), false, limits, KEPT_BYTES, |error| panic!("{error}")).unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn replicas_catch_up_from_the_log_and_beyond_its_bound_from_a_snapshot() {
    let network = Network::default();
    let mut written = Vec::new();
    let snapshots = || network.snapshots.load(Ordering::Relaxed);
    let folders = [(); 3].map(|()| TempDir::new().unwrap());
    let [first, second, third] = folders.each_ref().map(open);
    first.found(identity(), vec![(SHARD, 1)], Vec::new()).await.unwrap();
    let leading = network.start(1, first.clone()).await;
    let leader = network.node(1).unwrap().0;
    until(async || leader.metrics().borrow_watched().last_applied.is_some_and(|id| id.index > 1))
        .await;
    network.write(&mut written, bodies(5, 100)).await;

    let mut maintenance = Vec::new();
    for (id, disk) in [(2, second.clone()), (3, third)] {
        disk.enter(identity()).await.unwrap();
        maintenance.push(network.start(id, disk).await);
        leader.add_learner(id, BasicNode::new(id), true).await.unwrap();
        network.until_stored(id, &written).await;
    }
    leader.change_membership(BTreeSet::from([1, 2, 3]), false).await.unwrap();
    assert_eq!(snapshots(), 2);
    until(async || network.kept(1) == 0).await;

    let third = network.stop(3, maintenance.pop().unwrap()).await;
    network.write(&mut written, bodies(20, 10_000)).await;
    sleep(Duration::from_millis(300)).await;
    assert!(network.kept(1) == 20 && network.kept(2) >= 20);
    maintenance.push(network.start(3, third).await);
    network.until_stored(3, &written).await;
    assert_eq!(snapshots(), 2);

    network.stop(3, maintenance.pop().unwrap()).await.close().await;
    network.write(&mut written, bodies(200, 10_000)).await;
    until(async || network.kept(1) < 70 && network.kept(2) < 70).await;
    maintenance.push(network.start(3, open(&folders[2])).await);
    network.until_stored(3, &written).await;
    assert_eq!(snapshots(), 3);

    until(async || {
        second.retention().note_match_floor(SHARD, first.retention().match_floor(SHARD).unwrap());
        let files = |at: usize| fixture::files(&folders[at].path().join("raft-log")).len();
        network.kept(1) + network.kept(2) == 0 && files(0).max(files(1)) <= 3
    })
    .await;
    assert_eq!(second.retention().match_floor(SHARD), None);
    for (id, maintenance) in (1..).zip([leading].into_iter().chain(maintenance)) {
        network.stop(id, maintenance).await.close().await;
    }
}
