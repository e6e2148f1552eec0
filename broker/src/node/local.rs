//! The journal and the reach of a single node.

use std::sync::Arc;

use lebre_store::{Batch, Loaded, Read, Store};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

use super::sessions::{SessionEvent, Sessions};
use crate::handoff::{Handoff, Parcel, Report, SHARDS, SessionId};
use crate::seams::{Journal, Reach, Reply, ShardEvent};

pub struct LocalJournal(pub Arc<Store>);

impl Journal for LocalJournal {
    fn append(&self, batch: Batch, reply: Reply<()>) {
        self.0.write(batch, || reply(()));
    }

    fn read(&self, read: Read, reply: Reply<Loaded>) {
        self.0.read(read, reply);
    }
}

/// Resolves when the batch is complete, or to an error if the store has failed.
pub fn write(store: &Store, batch: Batch) -> oneshot::Receiver<()> {
    let (reply, written) = oneshot::channel();
    store.write(batch, || reply.send(()).unwrap_or_default());
    written
}

/// Unbounded because publishing credit bounds what is sent to it.
pub struct Mailbox {
    pub sender: UnboundedSender<ShardEvent>,
    pub receiver: UnboundedReceiver<ShardEvent>,
}

impl Default for Mailbox {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver }
    }
}

pub struct LocalReach {
    sessions: Arc<Sessions>,
    shards: Vec<UnboundedSender<ShardEvent>>,
}

impl LocalReach {
    pub fn new(sessions: Arc<Sessions>) -> (Self, Vec<Mailbox>) {
        let mailboxes: Vec<_> = (0..SHARDS).map(|_| Mailbox::default()).collect();
        (
            Self { sessions, shards: mailboxes.iter().map(|it| it.sender.clone()).collect() },
            mailboxes,
        )
    }

    pub fn tell(&self, shard: u16, event: ShardEvent) {
        if let Some(mailbox) = self.shards.get(usize::from(shard)) {
            let _ = mailbox.send(event);
        }
    }
}

impl Reach for LocalReach {
    fn send(&self, shard: u16, handoff: Handoff) {
        self.tell(shard, ShardEvent::Handoff(handoff));
    }

    fn forward(&self, parcel: Parcel) {
        self.tell(parcel.shard(), ShardEvent::Parcel(parcel));
    }

    fn detach(&self, shard: u16, session: SessionId) {
        self.tell(shard, ShardEvent::Detached(session));
    }

    fn report(&self, session: SessionId, report: Report) {
        self.sessions.send(session, SessionEvent::Report(report));
    }
}
