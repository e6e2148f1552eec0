//! Raft groups on three nodes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_lite::StreamExt;
use lebre_conformance::Proxy;
use openraft::errors::RPCError;
use openraft::network::{NetVote, RPCOption, RaftNetworkFactory};
use openraft::raft::VoteRequest;
use openraft::{BasicNode, Config, Raft, SnapshotPolicy, Vote};
use tokio::sync::watch;

use super::memory_store::Store;
use super::{Node, TIMEOUT, eventually, soon};
use crate::ids::{Group, Proposal, ReplicaId, Types};
use crate::raft::{Guard, Rafts};
use crate::snapshot::{RetentionFloor, SnapshotData};

const NAMES: [&str; 3] = ["a", "b", "c"];
const MIB: usize = 1 << 20;

/// No log goes back in these tests.
struct SoundLogs;

impl Guard for SoundLogs {
    fn admits(&self, _: &lebre_engine::data::records::Name) -> bool {
        true
    }

    fn require_rebuild(&self, cause: String) {
        panic!("a sound replica was condemned: {cause}");
    }
}

struct Member {
    id: ReplicaId,
    node: Node,
    proxy: Proxy,
    rafts: Rafts<Store>,
    /// Snapshots are staged only while this is true.
    stages: watch::Sender<bool>,
    broken_copies: Arc<AtomicUsize>,
}

struct Replica {
    raft: Raft<Types, Store>,
    retention_floor: RetentionFloor,
    store: Store,
}

impl Member {
    async fn start(id: ReplicaId, name: &str) -> Self {
        let node = Node::start(name).await;
        let proxy = Proxy::to(&node.address);
        let (stages, gate) = watch::channel(true);
        let broken_copies = Arc::new(AtomicUsize::new(0));
        let broken = broken_copies.clone();
        let rafts = Rafts::new(node.mesh.clone(), Arc::new(SoundLogs), move |_, source| {
            let mut gate = gate.clone();
            let broken = broken.clone();
            Box::pin(async move {
                gate.wait_for(|open| *open).await.ok();
                let pages: std::io::Result<Vec<Bytes>> = source.pages.try_collect().await;
                broken.fetch_add(pages.is_err().into(), Relaxed);
                Ok(SnapshotData::Staged(Box::new(pages?)))
            })
        });
        Self { id, node, proxy, rafts, stages, broken_copies }
    }

    fn basic_node(&self) -> BasicNode {
        BasicNode::new(self.node.name())
    }

    async fn run(&self, group: Group) -> Replica {
        let config = Config {
            heartbeat_interval: 100,
            election_timeout_min: 1000,
            election_timeout_max: 2000,
            enable_pre_vote: Some(true),
            max_payload_entries: 1,
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: 0,
            ..Config::default()
        };
        let store = Store::default();
        let network = self.rafts.network(group);
        let retention_floor = network.retention_floor.clone();
        let raft = Raft::new(self.id, Arc::new(config), network, store.clone(), store.clone());
        let raft = raft.await.unwrap();
        self.rafts.insert(group, raft.clone());
        Replica { raft, retention_floor, store }
    }
}

impl Replica {
    async fn lead(&self, voters: &[Member]) {
        let nodes: BTreeMap<_, _> =
            voters.iter().map(|voter| (voter.id, voter.basic_node())).collect();
        self.raft.initialize(nodes).await.unwrap();
        self.follows(*self.raft.node_id()).await;
        self.raft.wait(Some(TIMEOUT)).applied_index_at_least(Some(1), "opens").await.unwrap();
    }

    async fn follows(&self, leader: ReplicaId) {
        self.raft.wait(Some(TIMEOUT)).current_leader(leader, "follows").await.unwrap();
    }

    async fn write(&self, count: u8, bytes: usize) {
        for byte in 0..count {
            let proposal = Proposal(vec![byte; bytes].into());
            // A new leader refuses until a majority has answered it.
            soon(async { while self.raft.client_write(proposal.clone()).await.is_err() {} }).await;
        }
    }

    async fn forget_log(&self) {
        let last = self.store.0.lock().log.values().last().unwrap().log_id;
        self.raft.trigger().snapshot().await.unwrap();
        self.raft.wait(Some(TIMEOUT)).purged(Some(last), "purges").await.unwrap();
    }

    async fn catches_up_with(&self, leader: &Self) {
        let expected = leader.store.0.lock().applied.clone();
        eventually(|| self.store.0.lock().applied.len() == expected.len()).await;
        assert!(self.store.0.lock().applied == expected);
    }
}

async fn members() -> [Member; 3] {
    let [a, b, c] = NAMES;
    let all = [Member::start(1, a).await, Member::start(2, b).await, Member::start(3, c).await];
    for member in &all {
        let peers =
            all.iter().map(|peer| (peer.node.name().clone(), peer.proxy.address().to_owned()));
        member.node.mesh.set_peers(peers.collect());
    }
    for member in &all {
        let mesh = &member.node.mesh;
        member.node.until(|| mesh.peers().values().all(|peer| peer.heartbeat.is_some())).await;
    }
    all
}

async fn group([a, b, c]: &[Member; 3], group: Group) -> [Replica; 3] {
    [a.run(group).await, b.run(group).await, c.run(group).await]
}

#[tokio::test]
async fn entries_are_replicated_across_resets_and_leadership_moves() {
    let members = members().await;
    let [a, b, c] = group(&members, Group::Catalog).await;
    a.lead(&members).await;
    for bytes in [0, 100, 5000, 6 * MIB] {
        a.write(3, bytes).await;
        members[2].proxy.reset_connections();
    }
    b.catches_up_with(&a).await;
    c.catches_up_with(&a).await;

    a.raft.trigger().transfer_leader(2).await.unwrap();
    b.follows(2).await;
    a.follows(2).await;
    b.write(3, 100).await;
    a.catches_up_with(&b).await;
    c.catches_up_with(&b).await;
}

#[tokio::test]
async fn the_survivors_elect_a_leader() {
    let members = members().await;
    let [a, b, c] = group(&members, Group::Catalog).await;
    a.lead(&members).await;
    members[0].node.mesh.shut_down().await;
    let leads = |replica: &Replica| replica.raft.is_leader();
    eventually(|| leads(&b) || leads(&c)).await;
}

#[tokio::test]
async fn a_stalled_follower_gets_one_window_and_holds_up_no_other_group() {
    let members = members().await;
    let [a, _b, c] = group(&members, Group::Shard(0)).await;
    let [other_a, _other_b, other_c] = group(&members, Group::Shard(1)).await;
    a.lead(&members).await;
    other_a.lead(&members).await;
    a.write(1, 1).await;
    c.catches_up_with(&a).await;

    let before = c.store.0.lock().log.len();
    c.store.0.lock().stalled = Some(Vec::new());
    a.write(12, MIB).await;
    eventually(|| c.store.0.lock().log.len() >= before + 4).await;
    other_a.write(3, MIB).await;
    other_c.catches_up_with(&other_a).await;
    assert_eq!(c.store.0.lock().log.len(), before + 4);

    for sync in c.store.0.lock().stalled.take().unwrap() {
        sync.io_completed(Ok(()));
    }
    c.catches_up_with(&a).await;
}

#[tokio::test]
async fn a_slow_follower_does_not_pin_the_log() {
    let members = members().await;
    let [a, _b, c] = group(&members, Group::Shard(0)).await;
    a.lead(&members).await;
    a.write(1, 1).await;
    c.catches_up_with(&a).await;
    c.store.0.lock().stalled = Some(Vec::new());
    a.write(12, MIB).await;
    eventually(|| c.store.0.lock().stalled.as_ref().unwrap().len() >= 4).await;

    a.retention_floor.advance(a.store.0.lock().log.values().last().unwrap().log_id.index + 1);
    let one_sync = c.store.0.lock().stalled.as_mut().unwrap().remove(0);
    one_sync.io_completed(Ok(()));
    a.forget_log().await;

    for sync in c.store.0.lock().stalled.take().unwrap() {
        sync.io_completed(Ok(()));
    }
    c.catches_up_with(&a).await;
}

#[tokio::test]
async fn only_the_replica_that_is_named_answers() {
    let [a, b, _c] = members().await;
    let _replica = b.run(Group::Catalog).await;
    let ask = async |group, id| {
        let mut client = a.rafts.network(group).new_client(id, &b.basic_node()).await;
        let request = VoteRequest::new(Vote::new(1, 1), None);
        client.pre_vote(request, RPCOption::new(Duration::ZERO)).await
    };
    assert!(ask(Group::Catalog, 2).await.is_ok());
    assert!(matches!(ask(Group::Catalog, 7).await, Err(RPCError::Unreachable(_))));
    assert!(matches!(ask(Group::Shard(0), 2).await, Err(RPCError::Unreachable(_))));
    assert!(b.rafts.remove(Group::Catalog).is_some());
    assert!(matches!(ask(Group::Catalog, 2).await, Err(RPCError::Unreachable(_))));
}

#[tokio::test]
async fn snapshots_go_two_at_a_time_at_the_receivers_pace_and_survive_a_reset() {
    let members = members().await;
    let [a, b, _] = &members;
    b.stages.send_replace(false);
    let mut pairs = Vec::new();
    for group in (0..3).map(Group::Shard) {
        let leader = a.run(group).await;
        let learner = b.run(group).await;
        leader.lead(&members[..1]).await;
        leader.write(20, MIB / 4).await;
        leader.forget_log().await;
        leader.raft.add_learner(b.id, b.basic_node(), false).await.unwrap();
        pairs.push((leader, learner));
    }
    eventually(|| {
        let mut sent: Vec<_> = a.rafts.copies().iter().map(|copy| copy.sent_bytes).collect();
        sent.sort_unstable();
        sent == [0, 2 << 20, 2 << 20]
    })
    .await;
    assert!(
        a.rafts.copies().iter().all(|copy| &*copy.to == "b" && copy.estimated_bytes == 5 << 20)
    );

    let [leader, follower, _third] = group(&members, Group::Catalog).await;
    leader.lead(&members).await;
    leader.write(3, MIB).await;
    follower.catches_up_with(&leader).await;

    b.proxy.reset_connections();
    b.node.loses("a").await;
    b.stages.send_replace(true);
    for (leader, learner) in &pairs {
        learner.catches_up_with(leader).await;
    }
    assert_eq!(b.broken_copies.load(Relaxed), 2);
    eventually(|| a.rafts.copies().is_empty()).await;
}
