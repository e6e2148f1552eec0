//! The node's connections, by session id.

use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::catalog::Outcome;
use crate::fault::Fault;
use crate::handoff::{Report, SessionId};

pub enum SessionEvent {
    Report(Report),
    Committed(Result<Outcome, Fault>),
    /// A vhost is gone or the node is stopping, which the connection will see for itself.
    Wake,
}

/// Mailboxes are unbounded because windows and credit bound what is sent to them.
#[derive(Default)]
pub struct Sessions {
    mailboxes: DashMap<SessionId, UnboundedSender<SessionEvent>, foldhash::fast::RandomState>,
    opened: AtomicU64,
}

impl Sessions {
    pub fn open(&self) -> (SessionId, UnboundedReceiver<SessionEvent>) {
        let id = SessionId(self.opened.fetch_add(1, Ordering::Relaxed));
        let (sender, receiver) = mpsc::unbounded_channel();
        self.mailboxes.insert(id, sender);
        (id, receiver)
    }

    pub fn close(&self, id: SessionId) {
        self.mailboxes.remove(&id);
    }

    pub fn send(&self, id: SessionId, event: SessionEvent) {
        if let Some(mailbox) = self.mailboxes.get(&id) {
            let _ = mailbox.send(event);
        }
    }

    pub fn broadcast(&self, event: impl Fn() -> SessionEvent) {
        for mailbox in &self.mailboxes {
            let _ = mailbox.send(event());
        }
    }
}
