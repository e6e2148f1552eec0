//! The journal and the transport of a single node.

use std::sync::Arc;

use lebre_engine::data::{Batch, Loaded, Read};
use lebre_engine::ids::{SHARDS, SessionId};
use lebre_engine::rpc::{EventBatch, Forward, RequestBatch};
use lebre_engine::seams::{Journal, Reply, ShardInput, Transport};
use lebre_store::Store;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

use crate::node::sessions::{SessionInput, Sessions};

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

/// A shard's mailbox. It is unbounded because publishing credit bounds what is sent to it.
pub struct Mailbox {
    pub sender: UnboundedSender<ShardInput>,
    pub receiver: UnboundedReceiver<ShardInput>,
}

impl Default for Mailbox {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver }
    }
}

pub struct LocalTransport {
    sessions: Arc<Sessions>,
    shards: Vec<UnboundedSender<ShardInput>>,
}

impl LocalTransport {
    pub fn new(sessions: Arc<Sessions>) -> (Self, Vec<Mailbox>) {
        let mailboxes: Vec<_> = (0..SHARDS).map(|_| Mailbox::default()).collect();
        (
            Self {
                sessions,
                shards: mailboxes.iter().map(|mailbox| mailbox.sender.clone()).collect(),
            },
            mailboxes,
        )
    }

    pub fn tell(&self, shard: u16, event: ShardInput) {
        if let Some(mailbox) = self.shards.get(usize::from(shard)) {
            let _ = mailbox.send(event);
        }
    }
}

impl Transport for LocalTransport {
    fn send(&self, shard: u16, request_batch: RequestBatch) {
        self.tell(shard, ShardInput::RequestBatch(request_batch));
    }

    fn forward(&self, forward: Forward) {
        self.tell(forward.shard(), ShardInput::Forward(forward));
    }

    fn detach(&self, shard: u16, session: SessionId) {
        self.tell(shard, ShardInput::Detached(session));
    }

    fn send_events(&self, session: SessionId, events: EventBatch) {
        self.sessions.send(session, SessionInput::EventBatch(events));
    }
}
