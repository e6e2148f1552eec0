//! The node's connections and operators, by session id.

use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{OwnedMutexGuard, oneshot};

use crate::catalog::Outcome;
use crate::connection::Pool;
use crate::epoch::Epoch;
use crate::fault::Fault;
use crate::handoff::{Report, SessionId};
use crate::status::ConnectionStatus;

pub enum SessionEvent {
    Report(Report),
    Committed(Result<Outcome, Fault>),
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
    Seats(Vec<(Pool, u64)>, OwnedMutexGuard<()>),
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
        DashMap<SessionId, (UnboundedSender<SessionEvent>, Kind), foldhash::fast::RandomState>,
    opened: AtomicU64,
}

impl Sessions {
    pub fn open(&self, kind: Kind, epoch: Epoch) -> (SessionId, UnboundedReceiver<SessionEvent>) {
        let id = epoch.session(self.opened.fetch_add(1, Ordering::Relaxed));
        let (sender, receiver) = mpsc::unbounded_channel();
        self.mailboxes.insert(id, (sender, kind));
        (id, receiver)
    }

    pub fn close(&self, id: SessionId) {
        self.mailboxes.remove(&id);
    }

    pub fn send(&self, id: SessionId, event: SessionEvent) {
        if let Some(mailbox) = self.mailboxes.get(&id) {
            let _ = mailbox.0.send(event);
        }
    }

    pub fn tell_all(&self, event: impl Fn() -> SessionEvent) {
        for mailbox in &self.mailboxes {
            let _ = mailbox.0.send(event());
        }
    }

    /// To every connection.
    pub fn broadcast(&self, event: impl Fn() -> SessionEvent) {
        for mailbox in self.mailboxes.iter().filter(|mailbox| mailbox.1 == Kind::Connection) {
            let _ = mailbox.0.send(event());
        }
    }
}
