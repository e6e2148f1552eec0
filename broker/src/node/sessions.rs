//! The node's connections and operators, by session id.

use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use lebre_engine::Error;
use lebre_engine::catalog::CommandOutcome;
use lebre_engine::client::Quota;
use lebre_engine::ids::{LeaseId, SessionId};
use lebre_engine::rpc::EventBatch;
use lebre_engine::status::ConnectionStatus;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{OwnedMutexGuard, oneshot};

/// What a session's mailbox takes. Whoever sends a channel's sender or a guard with it learns from the
/// drop that the session has acted on it.
pub enum SessionInput {
    EventBatch(EventBatch),
    Committed(Result<CommandOutcome, Error>),
    /// The rules or the alarms have changed or the node is stopping, which the session will see for
    /// itself.
    Wake,
    /// A connection must add its activity to the node's statistics, and send its status if that is wanted.
    Account {
        reply: UnboundedSender<ConnectionStatus>,
        wants_status: bool,
    },
    /// An operator closes the connection, for this reason.
    Close(Box<str>, oneshot::Sender<()>),
    /// The permits that the other nodes have given out, with the node's quota lock.
    Permits(Vec<(Quota, u64)>, OwnedMutexGuard<()>),
    /// A shard has a new leader, or is lost. The session must resume there, or give the shard up.
    Moved(Option<mpsc::Sender<()>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Connection,
    Operator,
}

/// Mailboxes are unbounded because windows and credit bound what is sent to them.
#[derive(Default)]
pub struct Sessions {
    mailboxes:
        DashMap<SessionId, (UnboundedSender<SessionInput>, Kind), foldhash::fast::RandomState>,
    opened: AtomicU64,
}

impl Sessions {
    pub fn open(
        &self,
        kind: Kind,
        lease_id: LeaseId,
    ) -> (SessionId, UnboundedReceiver<SessionInput>) {
        let id = lease_id.session(self.opened.fetch_add(1, Ordering::Relaxed));
        let (sender, receiver) = mpsc::unbounded_channel();
        self.mailboxes.insert(id, (sender, kind));
        (id, receiver)
    }

    pub fn close(&self, id: SessionId) {
        self.mailboxes.remove(&id);
    }

    pub fn send(&self, id: SessionId, input: SessionInput) {
        if let Some(mailbox) = self.mailboxes.get(&id) {
            let _ = mailbox.0.send(input);
        }
    }

    pub fn tell_all(&self, input: impl Fn() -> SessionInput) {
        for mailbox in &self.mailboxes {
            let _ = mailbox.0.send(input());
        }
    }

    pub fn wake_all(&self) {
        self.tell_all(|| SessionInput::Wake);
    }

    pub fn tell_connections(&self, input: impl Fn() -> SessionInput) {
        for mailbox in self.mailboxes.iter().filter(|mailbox| mailbox.1 == Kind::Connection) {
            let _ = mailbox.0.send(input());
        }
    }
}
