//! Committing catalog commands: apply, sync, publish, tell the shards, and only then reply.

use lebre_broker::Fault;
use lebre_broker::catalog::{
    Actor, Catalog, Change, Command, Effects, Outcome, QueueDeclaration, VhostRef,
};
use lebre_broker::seams::{Committer, Journal, Reply, ShardEvent};
use lebre_store::Batch;

use super::mailbox::Mailbox;
use super::shard_host::ShardHost;

type Verdict = Result<Outcome, Fault>;

pub struct SlowCommitter {
    commands: Mailbox<(Command, Reply<Verdict>)>,
    working: Catalog,
    syncing: Mailbox<(Effects, Verdict, Reply<Verdict>)>,
    synced: Mailbox<()>,
    /// All that were ever published, for shards that lag.
    versions: Vec<Catalog>,
}

impl Committer for SlowCommitter {
    fn commit(&self, command: Command, reply: Reply<Verdict>) {
        self.commands.push((command, reply));
    }
}

pub fn as_owner(change: Change) -> Command {
    Command::In(VhostRef::Name("/".into()), Actor::default(), change)
}

impl SlowCommitter {
    pub fn new(catalog: Catalog) -> Self {
        let (commands, syncing, synced) = Default::default();
        Self { commands, working: catalog.clone(), syncing, synced, versions: vec![catalog] }
    }

    pub fn latest(&self) -> &Catalog {
        self.versions.last().unwrap()
    }

    /// The oldest catalog that has reached `index`.
    pub fn oldest_at(&self, index: u64) -> &Catalog {
        &self.versions[self.versions.partition_point(|catalog| catalog.index() < index)]
    }

    pub fn has_work(&self) -> bool {
        if self.syncing.has_mail() { self.synced.has_mail() } else { self.commands.has_mail() }
    }

    pub fn step(&mut self, journal: &dyn Journal, shards: &[ShardHost]) {
        if let Some((effects, verdict, reply)) = self.syncing.pop() {
            self.synced.pop();
            self.versions.push(self.working.clone());
            let changed =
                effects.changed_queues.into_iter().map(|key| (key, ShardEvent::QueueChanged(key)));
            let removed =
                effects.removed_queues.into_iter().map(|key| (key, ShardEvent::QueueRemoved(key)));
            for (key, event) in changed.chain(removed) {
                shards[usize::from(key.shard)].tell_at(self.working.index(), event);
            }
            return reply(verdict);
        }
        let (command, reply) = self.commands.pop().unwrap();
        let mut effects = Effects::default();
        let verdict = self.working.apply(command, &mut effects);
        if effects.writes.is_empty() {
            self.synced.push(());
        } else {
            let batch = Batch {
                catalog: std::mem::take(&mut effects.writes),
                sync: true,
                ..Batch::default()
            };
            journal.append(batch, self.synced.reply(|()| ()));
        }
        effects.removed_queues.sort_unstable();
        effects.changed_queues.sort_unstable();
        self.syncing.push((effects, verdict, reply));
    }

    /// Uses up ids until the next queue to be declared will be on `shard`.
    pub fn steer_next_queue(&mut self, shard: u16) {
        let probe = as_owner(Change::DeclareQueue(QueueDeclaration {
            name: "probe".into(),
            ..QueueDeclaration::default()
        }));
        loop {
            let (mut catalog, mut effects) = (self.working.clone(), Effects::default());
            let Ok(Outcome::Queue { key, .. }) = catalog.apply(probe.clone(), &mut effects) else {
                panic!("the probe was refused");
            };
            if key.shard == shard {
                return;
            }
            catalog.apply(Command::DeleteQueue(key), &mut effects).unwrap();
            self.working = catalog;
        }
    }
}
