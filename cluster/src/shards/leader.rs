//! Running a shard for as long as this node leads its group and serves.

use std::sync::Arc;
use std::time::Duration;

use lebre_engine::data::{Batch, Loaded, Read};
use lebre_engine::ids::LeaderEpoch;
use lebre_engine::seams::{Journal, Reply, ShardInput};
use lebre_store::Store;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::CommittedLeaderIdOf;
use tokio::sync::Notify;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, timeout_at};

use super::entry;
use crate::context::{Context, commit_as};
use crate::error::Error;
use crate::ids::Types;
use crate::net::Mesh;
use crate::settings::RETRY;
use crate::storage::Raft;

/// Batches that wait together share an entry, up to about this size.
const ENTRY_BYTES: usize = 1024 * 1024;

/// How long acks wait for a batch to share an entry with. An entry of their own would cost a sync on
/// every replica, and the next publish would have to wait for it.
const LAZY_DELAY: Duration = Duration::from_millis(2);

type Job = (Batch, Reply<()>);
type Leader = CommittedLeaderIdOf<Types>;

struct MirroredJournal {
    jobs: UnboundedSender<Job>,
    store: Arc<Store>,
    raft: Raft,
    leader: Leader,
}

impl Journal for MirroredJournal {
    fn append(&self, batch: Batch, reply: Reply<()>) {
        let _ = self.jobs.send((batch, reply));
    }

    fn read(&self, read: Read, reply: Reply<Loaded>) {
        // Once this leader is deposed, the store follows its successor, and a read would seem to
        // have lost messages.
        let raft = self.raft.clone();
        let leader = self.leader;
        self.store.read(read, move |loaded| {
            if still_leads(&raft, leader) {
                reply(loaded);
            }
        });
    }
}

/// This replica as a leader, if it is one. `Raft::as_leader` would not do: the metrics that it
/// reads change only after the server metrics have woken `lead`.
fn as_leader(raft: &Raft) -> Option<Leader> {
    let roles = raft.server_metrics();
    let role = roles.borrow_watched();
    (role.state.is_leader() && role.current_leader == Some(role.id)).then_some(role.vote.leader_id)
}

fn still_leads(raft: &Raft, leader: Leader) -> bool {
    as_leader(raft) == Some(leader)
}

/// Keeps a leader epoch in this node's heartbeat until it is dropped.
struct Announcement<'a>(&'a Context, u16);

impl Drop for Announcement<'_> {
    fn drop(&mut self) {
        self.0.leader_epochs.send_modify(|leader_epochs| _ = leader_epochs.remove(&self.1));
        self.0.heartbeat_changed.notify_one();
    }
}

/// Runs the shard whenever this replica leads and the node serves. `changes` signals each change of
/// the replica's role.
pub async fn lead(
    context: &Context,
    shard: u16,
    raft: &Raft,
    changes: &Notify,
) -> Result<(), Error> {
    let mut service = context.service.subscribe();
    loop {
        let (Some(leader), Some((_, ended))) = (as_leader(raft), context.serving()) else {
            tokio::select! {
                () = changes.notified() => {}
                _ = service.changed() => {}
            }
            continue;
        };
        let deposed = async {
            while still_leads(raft, leader) {
                changes.notified().await;
            }
        };
        tokio::select! {
            // `serve` returns when Raft refuses an entry, as Raft does until a majority has answered a new leader.
            result = serve(context, shard, raft, leader) => {
                result?;
                tokio::time::sleep(RETRY / 4).await;
            }
            () = deposed => {}
            () = ended.cancelled() => {}
        }
    }
}

async fn serve(context: &Context, shard: u16, raft: &Raft, leader: Leader) -> Result<(), Error> {
    // Once this empty entry is applied, the store has all that any earlier leader epoch will ever
    // commit.
    let Some(index) =
        commit_as(raft, leader, entry::encode(context.mesh.cluster_version(), &[])).await
    else {
        return Ok(());
    };
    let leader_epoch = LeaderEpoch(index);
    let states = context.disk.states(shard).await?;
    let mailbox = context.router.open_mailbox(shard);
    let heartbeats = context.heartbeats();
    for (lease_id, _) in
        context.catalog().leases().filter(|(_, node)| !heartbeats.contains_key(*node))
    {
        context.router.tell(shard, ShardInput::Unreachable(lease_id));
    }
    let (jobs, waiting) = mpsc::unbounded_channel();
    let journal = Box::new(MirroredJournal {
        jobs,
        store: context.disk.store().clone(),
        raft: raft.clone(),
        leader,
    });
    let stop = context.stop.child_token();
    let engine =
        context.member.clone().lead((shard, leader_epoch), states, journal, mailbox, stop.clone());
    let _stop = stop.drop_guard();
    context.tasks.spawn(engine);

    context
        .leader_epochs
        .send_modify(|leader_epochs| _ = leader_epochs.insert(shard, leader_epoch));
    context.heartbeat_changed.notify_one();
    let _announcement = Announcement(context, shard);
    tracing::debug!(shard, index, "leading");
    commit_all(&context.mesh, raft, leader, waiting).await;
    Ok(())
}

/// One entry is under way at a time. Raft can refuse one and take the next in the same term, which
/// would leave a gap in the journal.
async fn commit_all(mesh: &Mesh, raft: &Raft, leader: Leader, mut jobs: UnboundedReceiver<Job>) {
    let mut replies = Vec::new();
    let mut batches: Vec<Batch> = Vec::new();
    while let Some(first) = jobs.recv().await {
        let deadline = Instant::now() + LAZY_DELAY;
        let mut bytes = 0;
        let mut is_lazy = true;
        let mut next = Some(first);
        while let Some((batch, reply)) = next {
            bytes += batch.size();
            is_lazy &= batch.is_lazy;
            batches.push(batch);
            replies.push(reply);
            next = if bytes >= ENTRY_BYTES {
                None
            } else if is_lazy {
                timeout_at(deadline, jobs.recv()).await.ok().flatten()
            } else {
                jobs.try_recv().ok()
            };
        }
        // A batch with neither writes nor a sync only waits for those before it.
        let has_work = batches.iter().any(|batch| batch.sync || !batch.queues.is_empty());
        let proposal = has_work.then(|| entry::encode(mesh.cluster_version(), &batches));
        batches.clear();
        if let Some(proposal) = proposal
            && commit_as(raft, leader, proposal).await.is_none()
        {
            return;
        }
        replies.drain(..).for_each(|reply| reply(()));
    }
}
