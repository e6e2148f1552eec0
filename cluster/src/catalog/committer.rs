//! Committing this node's catalog commands, one batch at a time, so that they keep their order and
//! a batch that is proposed again is recognised.

use std::sync::Arc;

use lebre_engine::Error;
use lebre_engine::catalog::{Catalog, Command, Effects};
use lebre_engine::ids::LeaseId;
use lebre_engine::seams::{Committer, Reply};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::{LeaderRequest, Op, calls};
use crate::context::{CommandResult, Context};
use crate::settings::RETRY;

const MAX_BATCH: usize = 256;

type Job = (Command, Reply<CommandResult>);

pub struct ClusterCommitter(UnboundedSender<Job>);

impl Committer for ClusterCommitter {
    fn commit(&self, command: Command, reply: Reply<CommandResult>) {
        let _ = self.0.send((command, reply));
    }
}

pub fn channel() -> (Arc<ClusterCommitter>, UnboundedReceiver<Job>) {
    let (sender, jobs) = mpsc::unbounded_channel();
    (Arc::new(ClusterCommitter(sender)), jobs)
}

#[derive(Default)]
struct Proposer {
    /// The last batch that was proposed.
    batch: (LeaseId, u64),
    /// Every node with a lease has applied the catalog's log up to this index.
    propagated: u64,
}

pub async fn run(context: Arc<Context>, mut jobs: UnboundedReceiver<Job>) {
    let mut batch = Vec::new();
    let mut proposer = Proposer::default();
    while jobs.recv_many(&mut batch, MAX_BATCH).await > 0 {
        let options = &context.member.node().options().catalog;
        let configured =
            batch.drain(..).map(|(command, reply)| (options.attach_to(command), reply));
        let (commands, replies): (Vec<_>, Vec<_>) = configured.unzip();
        let mut results = None;
        if let Some((lease_id, ended)) = context.serving() {
            let commit = proposer.commit(&context, lease_id, commands);
            results = ended.run_until_cancelled(commit).await.flatten();
            // The batch reached this node in a snapshot, so the results of its commands are
            // unknown. Ending the lease closes the clients that wait for them.
            if results.is_none() {
                ended.cancel();
            }
        }
        let mut results = results.into_iter().flatten();
        for reply in replies {
            reply(results.next().unwrap_or_else(|| Err(Error::cut_off())));
        }
    }
}

impl Proposer {
    async fn commit(
        &mut self,
        context: &Context,
        lease_id: LeaseId,
        commands: Vec<Command>,
    ) -> Option<Vec<CommandResult>> {
        if let Some(results) = self.without_change(context, lease_id, &commands) {
            return Some(results);
        }
        let serial = if self.batch.0 == lease_id { self.batch.1 + 1 } else { 1 };
        self.batch = (lease_id, serial);
        let op = Op::Commands { lease_id, serial, commands };
        let request = LeaderRequest::Propose(op.to_proposal(context.mesh.cluster_version()), true);
        self.propagated = loop {
            match calls::call_and_apply(context, &request).await {
                Ok(index) => break index,
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        };
        let own =
            context.results.send_replace(None).filter(|results| results.batch == self.batch)?;
        context.member.count(&own.counts);
        Some(own.each)
    }

    /// Returns the results of commands that change nothing, without committing them. Most declares
    /// find what they ask for, and need no commit if every node has the same catalog.
    ///
    /// A refusal is always committed. A shard answers a delete once its own node has applied it, so
    /// the queue that causes the refusal here may be one that the client has just deleted.
    fn without_change(
        &self,
        context: &Context,
        lease_id: LeaseId,
        commands: &[Command],
    ) -> Option<Vec<CommandResult>> {
        let catalog = context.catalog();
        let state = context.state();
        if state.index < catalog.index()
            || state.changed_at > self.propagated
            || commands.iter().any(Command::is_heavy)
        {
            return None;
        }
        let mut draft = Catalog::clone(&catalog);
        let mut effects = Effects::default();
        let apply = |command: &Command| {
            let result = draft.apply_from(lease_id, command.clone(), &mut effects);
            (draft.index() == catalog.index() && result.is_ok()).then_some(result)
        };
        let results = commands.iter().map(apply).collect::<Option<_>>()?;
        context.member.count(&effects);
        Some(results)
    }
}
