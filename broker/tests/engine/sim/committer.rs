//! Committing catalog commands: apply, sync, publish, tell the shards, and only then reply.

use lebre_broker::Fault;
use lebre_broker::catalog::{Catalog, Command, Effects, Outcome, QueueDeclaration};
use lebre_broker::handoff::SessionId;
use lebre_broker::seams::{Committer, Journal, Reply};
use lebre_store::{Batch, QueueKey};

use super::mailbox::Mailbox;
use super::shard_host::ShardHost;

type Verdict = Result<Outcome, Fault>;

pub struct SlowCommitter {
    commands: Mailbox<(Command, Reply<Verdict>)>,
    working: Catalog,
    syncing: Mailbox<(Vec<QueueKey>, Verdict, Reply<Verdict>)>,
    synced: Mailbox<()>,
    /// All that were ever published, for shards that lag.
    versions: Vec<Catalog>,
}

impl Committer for SlowCommitter {
    fn commit(&self, command: Command, reply: Reply<Verdict>) {
        self.commands.push((command, reply));
    }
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
        if let Some((removed, verdict, reply)) = self.syncing.pop() {
            self.synced.pop();
            self.versions.push(self.working.clone());
            for key in removed {
                shards[usize::from(key.shard)].tell_removed(key, self.working.index());
            }
            return reply(verdict);
        }
        let (command, reply) = self.commands.pop().unwrap();
        let mut effects = Effects::default();
        let verdict = self.working.apply(command, &mut effects);
        if effects.writes.is_empty() {
            self.synced.push(());
        } else {
            let batch = Batch { catalog: effects.writes, sync: true, ..Batch::default() };
            journal.append(batch, self.synced.reply(|()| ()));
        }
        effects.removed_queues.sort_unstable();
        self.syncing.push((effects.removed_queues, verdict, reply));
    }

    /// Uses up ids until the next queue to be declared will be on `shard`.
    pub fn steer_next_queue(&mut self, shard: u16) {
        let probe = Command::DeclareQueue(QueueDeclaration {
            vhost: self.working.vhost_named("/").unwrap().record.id,
            session: SessionId(u64::MAX),
            name: "probe".into(),
            server_named: false,
            durable: false,
            exclusive: false,
            auto_delete: false,
            arguments: bytes::Bytes::new(),
        });
        loop {
            let (mut catalog, mut effects) = (self.working.clone(), Effects::default());
            let Ok(Outcome::Queue(key)) = catalog.apply(probe.clone(), &mut effects) else {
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
