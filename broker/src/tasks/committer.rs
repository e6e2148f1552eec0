//! Committing catalog commands on a single node: apply, sync, publish, and only then reply.

use std::sync::Arc;

use lebre_engine::Error;
use lebre_engine::catalog::{Catalog, Command, CommandOutcome, Effects};
use lebre_engine::data::Batch;
use lebre_engine::seams::{Committer, Reply};
use lebre_store::Store;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_util::sync::CancellationToken;

use crate::local::{self, LocalTransport};
use crate::node::Node;

/// Commands that wait together share a sync.
const MAX_GROUP: usize = 256;

type CommandResult = Result<CommandOutcome, Error>;
type Job = (Command, Reply<CommandResult>);

pub struct LocalCommitter(UnboundedSender<Job>);

pub struct CommitTask {
    pub node: Arc<Node>,
    pub jobs: UnboundedReceiver<Job>,
    pub store: Arc<Store>,
    pub shards: Arc<LocalTransport>,
}

impl LocalCommitter {
    pub fn new() -> (Self, UnboundedReceiver<Job>) {
        let (sender, jobs) = mpsc::unbounded_channel();
        (Self(sender), jobs)
    }
}

impl Committer for LocalCommitter {
    fn commit(&self, command: Command, reply: Reply<CommandResult>) {
        let _ = self.0.send((command, reply));
    }
}

impl CommitTask {
    pub async fn run(mut self, stop: CancellationToken) {
        while stop.run_until_cancelled(self.commit_group()).await.flatten().is_some() {}
    }

    /// `None` if the node cannot go on.
    async fn commit_group(&mut self) -> Option<()> {
        let mut jobs = Vec::new();
        (self.jobs.recv_many(&mut jobs, MAX_GROUP).await > 0).then_some(())?;
        let options = &self.node.options().catalog;
        let jobs = jobs.into_iter().map(|(command, reply)| (options.attach_to(command), reply));
        let (commands, replies): (Vec<_>, Vec<_>) = jobs.unzip();
        let before = self.node.catalog();
        let is_heavy = commands.iter().any(Command::is_heavy);
        let draft = Catalog::clone(&before);
        let (catalog, mut effects, results) = if is_heavy {
            tokio::task::spawn_blocking(|| apply(draft, commands)).await.ok()?
        } else {
            apply(draft, commands)
        };
        if !effects.writes.is_empty() {
            let catalog = std::mem::take(&mut effects.writes);
            local::write(&self.store, Batch { catalog, sync: true, ..Batch::default() })
                .await
                .ok()?;
        }
        self.node.traffic_stats.add_queue_churn(&effects);
        self.node.install(catalog, &effects, |shard, event| self.shards.tell(shard, event));
        replies.into_iter().zip(results).for_each(|(reply, result)| reply(result));
        if is_heavy {
            tokio::task::spawn_blocking(|| drop(before));
        }
        Some(())
    }
}

fn apply(mut catalog: Catalog, commands: Vec<Command>) -> (Catalog, Effects, Vec<CommandResult>) {
    let mut effects = Effects::default();
    let results =
        commands.into_iter().map(|command| catalog.apply(command, &mut effects)).collect();
    (catalog, effects, results)
}
