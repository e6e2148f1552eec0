//! Committing catalog commands: apply, sync, publish, tell the shards, and only then reply.

use lebre_engine::Error;
use lebre_engine::catalog::{
    Actor, Catalog, Change, Command, CommandOutcome, Effects, QueueDeclaration, VhostRef,
};
use lebre_engine::data::Batch;
use lebre_engine::seams::{Committer, Journal, Reply};

use super::mailbox::Mailbox;

type Outcome = Result<CommandOutcome, Error>;

enum Order {
    Command(Command),
    StartLease(&'static str),
}

pub struct SlowCommitter {
    commands: Mailbox<(Order, Reply<Outcome>)>,
    working: Catalog,
    syncing: Mailbox<(Effects, Outcome, Reply<Outcome>)>,
    synced: Mailbox<()>,
    /// All that were ever published, for shards that lag.
    versions: Vec<Catalog>,
}

impl Committer for SlowCommitter {
    fn commit(&self, command: Command, reply: Reply<Outcome>) {
        self.commands.push((Order::Command(command), reply));
    }
}

pub fn as_owner(change: Change) -> Command {
    Command::In(VhostRef::Name("/".into()), Actor::owner(), change)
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

    /// Ends the node's earlier one.
    pub fn start_lease(&self, node: &'static str) {
        self.commands.push((Order::StartLease(node), Box::new(drop)));
    }

    /// If it publishes a catalog, returns what shards must be told.
    pub fn step(&mut self, journal: &dyn Journal) -> Option<Effects> {
        if let Some((effects, outcome, reply)) = self.syncing.pop() {
            self.synced.pop();
            self.versions.push(self.working.clone());
            reply(outcome);
            return Some(effects);
        }
        let (order, reply) = self.commands.pop().unwrap();
        let mut effects = Effects::default();
        let outcome = match order {
            Order::Command(command @ Command::In(_, Actor { session: Some(session), .. }, _))
                if self.working.is_clustered() =>
            {
                self.working.apply_from(session.lease_id(), command, &mut effects)
            }
            Order::Command(command) => self.working.apply(command, &mut effects),
            Order::StartLease(node) => {
                self.working.start_lease(&node.into(), &mut effects);
                Ok(CommandOutcome::Created)
            }
        };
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
        self.syncing.push((effects, outcome, reply));
        None
    }

    /// Uses up ids until the next queue to be declared will be on `shard`.
    pub fn steer_next_queue(&mut self, shard: u16) {
        let probe = as_owner(Change::DeclareQueue(QueueDeclaration {
            name: "probe".into(),
            durable: true,
            ..QueueDeclaration::default()
        }));
        loop {
            let mut catalog = self.working.clone();
            let mut effects = Effects::default();
            let Ok(CommandOutcome::Queue { key, .. }) = catalog.apply(probe.clone(), &mut effects)
            else {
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
