//! Committing this node's catalog commands, one batch at a time, so that they keep their order and
//! a batch that is proposed again is recognised.

use std::sync::Arc;

use lebre_broker::catalog::{Catalog, Command, Effects};
use lebre_broker::seams::{Committer, Reply};
use lebre_broker::{Epoch, Fault};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::machine::Verdict;
use super::{Ask, Op};
use crate::context::Context;
use crate::net;
use crate::settings::RETRY;

const MAX_BATCH: usize = 256;

type Job = (Command, Reply<Verdict>);

pub struct ClusterCommitter(UnboundedSender<Job>);

impl Committer for ClusterCommitter {
    fn commit(&self, command: Command, reply: Reply<Verdict>) {
        let _ = self.0.send((command, reply));
    }
}

pub fn channel() -> (Arc<ClusterCommitter>, UnboundedReceiver<Job>) {
    let (sender, jobs) = mpsc::unbounded_channel();
    (Arc::new(ClusterCommitter(sender)), jobs)
}

#[derive(Default)]
struct Progress {
    /// The last batch that was proposed.
    batch: (Epoch, u64),
    /// Every node with a lease has applied this.
    spread: u64,
}

pub async fn run(context: Arc<Context>, mut jobs: UnboundedReceiver<Job>) {
    let mut batch = Vec::new();
    let mut progress = Progress::default();
    while jobs.recv_many(&mut batch, MAX_BATCH).await > 0 {
        let options = &context.member.node().options().catalog;
        let configured =
            batch.drain(..).map(|(command, reply)| (options.attach_to(command), reply));
        let (commands, replies): (Vec<_>, Vec<_>) = configured.unzip();
        let mut verdicts = None;
        if let Some((epoch, ended)) = context.serving() {
            let commit = progress.commit(&context, epoch, commands);
            verdicts = ended.run_until_cancelled(commit).await.flatten();
            // The catalog came as a snapshot, so nobody here can tell what the commands did.
            if verdicts.is_none() {
                ended.cancel();
            }
        }
        let mut verdicts = verdicts.into_iter().flatten();
        for reply in replies {
            reply(verdicts.next().unwrap_or_else(|| Err(Fault::cut_off())));
        }
    }
}

impl Progress {
    async fn commit(
        &mut self,
        context: &Context,
        epoch: Epoch,
        commands: Vec<Command>,
    ) -> Option<Vec<Verdict>> {
        if let Some(verdicts) = self.without_change(context, epoch, &commands) {
            return Some(verdicts);
        }
        let serial = if self.batch.0 == epoch { self.batch.1 + 1 } else { 1 };
        self.batch = (epoch, serial);
        let ask = Ask::Propose(net::encode(&Op::Commands { epoch, serial, commands }), true);
        self.spread = loop {
            match context.ask_and_apply(&ask).await {
                Ok(index) => break index,
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        };
        let own = context.verdicts.send_replace(None).filter(|it| it.batch == self.batch)?;
        context.member.count(&own.counts);
        Some(own.each)
    }

    /// Most declares find what they ask for. If every node has that too, there is nothing to commit.
    /// A refusal is committed all the same: a shard answers a delete once its own node has applied
    /// it, so the queue that is in the way here may be one that the client has just deleted.
    fn without_change(
        &self,
        context: &Context,
        epoch: Epoch,
        commands: &[Command],
    ) -> Option<Vec<Verdict>> {
        let catalog = context.catalog();
        let state = context.state();
        if state.index < catalog.index()
            || state.changed_at > self.spread
            || commands.iter().any(Command::is_heavy)
        {
            return None;
        }
        let mut draft = Catalog::clone(&catalog);
        let mut effects = Effects::default();
        let apply = |command: &Command| {
            let verdict = draft.apply_from(epoch, command.clone(), &mut effects);
            (draft.index() == catalog.index() && verdict.is_ok()).then_some(verdict)
        };
        let verdicts = commands.iter().map(apply).collect::<Option<_>>()?;
        context.member.count(&effects);
        Some(verdicts)
    }
}
