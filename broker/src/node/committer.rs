//! Committing catalog commands on a single node: apply, sync, publish, and only then reply.

use std::sync::Arc;

use lebre_store::{Batch, Store};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_util::sync::CancellationToken;

use super::local::{self, LocalReach};
use super::published::PublishedCatalog;
use super::sessions::{SessionEvent, Sessions};
use crate::catalog::{Command, Effects, Outcome};
use crate::fault::Fault;
use crate::seams::{Committer, Reply, ShardEvent};

/// Commands that wait together share a sync.
const MAX_GROUP: usize = 256;

type Job = (Command, Reply<Result<Outcome, Fault>>);

pub struct LocalCommitter(UnboundedSender<Job>);

pub struct CommitTask {
    jobs: UnboundedReceiver<Job>,
    store: Arc<Store>,
    published: Arc<PublishedCatalog>,
    shards: Arc<LocalReach>,
    sessions: Arc<Sessions>,
}

impl LocalCommitter {
    pub fn new(
        store: &Arc<Store>,
        published: &Arc<PublishedCatalog>,
        shards: &Arc<LocalReach>,
        sessions: &Arc<Sessions>,
    ) -> (Self, CommitTask) {
        let (sender, jobs) = mpsc::unbounded_channel();
        let task = CommitTask {
            jobs,
            store: store.clone(),
            published: published.clone(),
            shards: shards.clone(),
            sessions: sessions.clone(),
        };
        (Self(sender), task)
    }
}

impl Committer for LocalCommitter {
    fn commit(&self, command: Command, reply: Reply<Result<Outcome, Fault>>) {
        let _ = self.0.send((command, reply));
    }
}

impl CommitTask {
    pub async fn run(mut self, stop: CancellationToken) {
        let mut catalog = (*self.published.current()).clone();
        let mut jobs = Vec::new();
        while let Some(1..) =
            stop.run_until_cancelled(self.jobs.recv_many(&mut jobs, MAX_GROUP)).await
        {
            let mut effects = Effects::default();
            let apply = |(command, reply): Job| (catalog.apply(command, &mut effects), reply);
            let results: Vec<_> = jobs.drain(..).map(apply).collect();
            if !effects.writes.is_empty() {
                let batch = Batch { catalog: effects.writes, sync: true, ..Batch::default() };
                if local::write(&self.store, batch).await.is_err() {
                    return;
                }
            }
            self.published.publish(catalog.clone());
            for key in effects.removed_queues {
                self.shards.tell(key.shard, ShardEvent::QueueRemoved(key));
            }
            if !effects.removed_vhosts.is_empty() {
                self.sessions.broadcast(|| SessionEvent::Wake);
            }
            for (result, reply) in results {
                reply(result);
            }
        }
    }
}
