//! The node's connections and operators, by session id.

use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use lebre_engine::Error;
use lebre_engine::catalog::CommandOutcome;
use lebre_engine::connection::Quota;
use lebre_engine::ids::{LeaseId, SessionId};
use lebre_engine::rpc::EventBatch;
use lebre_engine::status::ConnectionStatus;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{OwnedMutexGuard, oneshot};

pub enum SessionInput {
    EventBatch(EventBatch),
    Committed(Result<CommandOutcome, Error>),
    /// The rules or the alarms have changed or the node is stopping, which the connection will see
    /// for itself.
    Wake,
    /// It enters its activity in the ledger, sends its status if that is wanted, and drops the sender.
    Account {
        reply: UnboundedSender<ConnectionStatus>,
        wants_status: bool,
    },
    Close(Box<str>, oneshot::Sender<()>),
    /// What the other nodes have given out. The next connection asks once the guard is dropped.
    Permits(Vec<(Quota, u64)>, OwnedMutexGuard<()>),
    /// A shard has a new leader, or is lost. It follows, and then drops the sender.
    Moved(Option<mpsc::Sender<()>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Connection,
    /// It hears only from shards.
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

    pub fn send(&self, id: SessionId, event: SessionInput) {
        if let Some(mailbox) = self.mailboxes.get(&id) {
            let _ = mailbox.0.send(event);
        }
    }

    pub fn tell_all(&self, event: impl Fn() -> SessionInput) {
        for mailbox in &self.mailboxes {
            let _ = mailbox.0.send(event());
        }
    }

    /// To every connection.
    pub fn broadcast(&self, event: impl Fn() -> SessionInput) {
        for mailbox in self.mailboxes.iter().filter(|mailbox| mailbox.1 == Kind::Connection) {
            let _ = mailbox.0.send(event());
        }
    }
}
