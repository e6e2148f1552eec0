//! Runs the replicas that the cluster map gives this node, and drops those that the map is done
//! with.

use std::collections::BTreeMap;
use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{disk_space, membership};
use crate::catalog::calls;
use crate::catalog::machine::CatalogMachine;
use crate::catalog::{LeaderRequest, LeaderResponse, leader};
use crate::context::Context;
use crate::error::Error;
use crate::formation;
use crate::ids::{Group, ReplicaId, Types};
use crate::settings::{self, LEASE, TICK};
use crate::shards;
use crate::shards::entry::ShardMachine;
use crate::storage::Interpreter;
use crate::storage::Raft;

struct Replicas {
    context: Arc<Context>,
    folder: u64,
    /// The id of each running replica, and its tasks.
    running: BTreeMap<Group, (ReplicaId, JoinSet<()>)>,
    /// The cluster map has been current at some time since this process started. After a crash, the
    /// stored map can be older than a replica's drop, and making that replica again would give a
    /// voter that has forgotten its votes.
    is_current: bool,
    is_refused: bool,
}

pub async fn run(context: Arc<Context>) -> Result<(), Error> {
    let identity = formation::establish(&context).await?;
    context.mesh.set_cluster(identity.cluster);
    context.member.node().set_default_cluster_name(format!("lebre-{:016x}", identity.cluster));
    let folder = identity.folder;
    let running = BTreeMap::new();
    let mut replicas = Replicas {
        context: context.clone(),
        folder,
        running,
        is_current: false,
        is_refused: false,
    };
    for (group, id) in context.disk.replicas() {
        replicas.open(group, id).await?;
    }
    context.heartbeat_changed.notify_one();
    context.spawn(disk_space::run(context.clone()));
    loop {
        if context.serving().is_none() || !replicas.is_current {
            replicas.enter().await?;
        }
        replicas.follow_cluster_map().await?;
        sleep(TICK).await;
    }
}

impl Replicas {
    fn id(&self, group: Group) -> Option<ReplicaId> {
        self.running.get(&group).map(|(id, _)| *id)
    }

    /// Asks the catalog's leader which replica of the catalog this node has. The cluster map cannot
    /// tell, since it reaches the node only through that replica.
    async fn enter(&mut self) -> Result<(), Error> {
        let context = self.context.clone();
        match timeout(
            LEASE,
            calls::call_leader(&context, &LeaderRequest::Enter { folder: self.folder }),
        )
        .await
        {
            Ok(LeaderResponse::Replica(id)) => {
                if self.id(Group::Catalog) != Some(id) {
                    self.is_current = false;
                    self.close(Group::Catalog).await;
                    self.open(Group::Catalog, id).await?;
                }
                self.is_current = self.is_current || calls::catch_up(&context).await.is_ok();
                self.is_refused = false;
            }
            Ok(LeaderResponse::Refused) if !std::mem::replace(&mut self.is_refused, true) => {
                tracing::warn!("this node is not a member; `lebre cluster join` makes it one");
            }
            _ => {}
        }
        Ok(())
    }

    async fn follow_cluster_map(&mut self) -> Result<(), Error> {
        let context = self.context.clone();
        let cluster_map = &context.state().cluster_map;
        let node = context.name();
        if !self.is_current
            || cluster_map.nodes.get(node).is_none_or(|entry| entry.folder != Some(self.folder))
        {
            return Ok(());
        }
        for group in Group::shards() {
            if self.id(group).is_some_and(|id| cluster_map.is_done_with(group, node, id)) {
                self.close(group).await;
                context.disk.drop_replica(group).await?;
            }
            if let (None, Some(id)) = (self.id(group), cluster_map.replica(group, node)) {
                self.open(group, id).await?;
            }
        }
        Ok(())
    }

    async fn open(&mut self, group: Group, id: ReplicaId) -> Result<(), Error> {
        let context = &self.context;
        let interpreter: Box<dyn Interpreter> = match group {
            Group::Catalog => Box::new(CatalogMachine(context.clone())),
            Group::Shard(_) => Box::new(ShardMachine { versions: context.mesh.versions() }),
        };
        let (log, machine) = context.disk.open_replica(group, id, interpreter).await?;
        let config = settings::raft().into();
        let network = context.rafts.network(group);
        let retention_floor = network.retention_floor.clone();
        let raft = Raft::new(id, config, network, log, machine).await;
        let raft = raft.map_err(|error| Error::Raft(group, error.to_string()))?;
        context.rafts.insert(group, raft.clone());

        let mut tasks = JoinSet::new();
        let context = context.clone();
        tasks.spawn(membership::maintain(context.clone(), group, raft.clone()));
        tasks.spawn(async move {
            let changes = Notify::new();
let duty = async {
                match group {
                    Group::Shard(shard) => shards::leader::lead(&context, shard, &raft, &changes).await,
                    Group::Catalog => {
                        leader::end_lapsed_leases(context.clone(), raft.clone()).await;
Ok(())
                    }
                }
            };
            let maintain_log = async {
                context.disk.retention().maintain_log(group, raft.clone(), retention_floor).await;
                std::future::pending::<()>().await;
            };
            tokio::select! {
                Err(error) = duty => context.failure.report(error),
                error = follow_role(&context, group, &raft, &changes) => context.failure.report(error),
                () = maintain_log => {}
            }
        });
        self.running.insert(group, (id, tasks));
        Ok(())
    }

    async fn close(&mut self, group: Group) {
        if let Some((_, mut tasks)) = self.running.remove(&group) {
            tasks.shutdown().await;
        }
        if let Some(raft) = self.context.rafts.remove(group) {
            let _ = raft.shutdown().await;
        }
    }
}

/// Passes on each change of role, and returns if the replica stops by itself.
async fn follow_role(context: &Context, group: Group, raft: &Raft, changes: &Notify) -> Error {
    let mut metrics = raft.server_metrics();
    let mut known = None::<RaftServerMetrics<Types>>;
    while metrics.changed().await.is_ok() {
        // The time of the last contact changes with every entry, and nothing here needs it.
        let role =
            RaftServerMetrics { last_leader_contact: None, ..metrics.borrow_watched().clone() };
        if known.as_ref() == Some(&role) {
            continue;
        }
        let leader = role.current_leader.and_then(|id| role.membership_config.get_node(&id));
        if let Some(leader) =
            leader.filter(|_| known.as_ref().is_none_or(|before| before.vote != role.vote))
        {
            tracing::debug!(%group, node = leader.addr, term = role.vote.leader_id.term, "a new leader");
        }
        known = Some(role);
        changes.notify_one();
        context.heartbeat_changed.notify_one();
    }
    let cause = raft.metrics().borrow_watched().running_state.clone().err();
    Error::Raft(group, cause.map_or_else(|| "it has stopped".into(), |error| error.to_string()))
}
