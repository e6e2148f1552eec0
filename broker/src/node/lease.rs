//! Whether the node may serve applications. In a cluster that takes a lease, without which its catalog
//! could be behind what other nodes have acknowledged.

use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwapOption;
use lebre_engine::ids::{LeaseId, SessionId};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// One lease, from its start until it lapses.
struct Term {
    id: LeaseId,
    until: Instant,
    /// A lease that anyone has seen lapse is never extended: its sessions may already be gone.
    ended: CancellationToken,
}

pub struct Lease {
    is_needed: bool,
    term: ArcSwapOption<Term>,
    began: Notify,
}

impl Lease {
    pub fn new(is_needed: bool) -> Self {
        Self { is_needed, term: ArcSwapOption::empty(), began: Notify::new() }
    }

    /// The lease that is being served.
    #[inline]
    pub fn id(&self, now: Instant) -> Option<LeaseId> {
        if !self.is_needed {
            return Some(LeaseId::default());
        }
        let term = self.term.load();
        let term = term.as_ref()?;
        if now >= term.until {
            term.ended.cancel();
        }
        (!term.ended.is_cancelled()).then_some(term.id)
    }

    #[inline]
    pub fn serves(&self, session: SessionId, now: Instant) -> bool {
        self.id(now) == Some(session.lease_id())
    }

    /// Cancelled once the session is no longer served.
    pub fn end_of(&self, session: SessionId) -> CancellationToken {
        match self.term.load_full() {
            Some(term) if term.id == session.lease_id() => term.ended.clone(),
            _ => {
                let token = CancellationToken::new();
                if self.is_needed {
                    token.cancel();
                }
                token
            }
        }
    }

    pub fn begin(&self, lease_id: LeaseId, until: Instant, ended: CancellationToken) {
        self.term.store(Some(Arc::new(Term { id: lease_id, until, ended })));
        self.began.notify_waiters();
    }

    pub fn extend(&self, until: Instant) {
        if let Some((term, lease_id)) = self.term.load_full().zip(self.id(Instant::now())) {
            self.begin(lease_id, until, term.ended.clone());
        }
    }

    pub async fn begun(&self) {
        loop {
            let began = self.began.notified();
            if self.id(Instant::now()).is_some() {
                return;
            }
            began.await;
        }
    }
}
