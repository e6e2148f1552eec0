//! Whether the node may serve clients. In a cluster that takes a lease, without which its catalog
//! could be behind what other nodes have acknowledged.

use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwapOption;
use lebre_engine::ids::{LeaseId, SessionId};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

struct Lease {
    id: LeaseId,
    until: Instant,
    /// A lease that anyone has seen lapse is never extended: its sessions may already be gone.
    ended: CancellationToken,
}

pub struct Service {
    needs_lease: bool,
    lease: ArcSwapOption<Lease>,
    began: Notify,
}

impl Service {
    pub fn new(needs_lease: bool) -> Self {
        Self { needs_lease, lease: ArcSwapOption::empty(), began: Notify::new() }
    }

    /// The lease that is being served.
    #[inline]
    pub fn lease_id(&self, now: Instant) -> Option<LeaseId> {
        if !self.needs_lease {
            return Some(LeaseId::default());
        }
        let lease = self.lease.load();
        let lease = lease.as_ref()?;
        if now >= lease.until {
            lease.ended.cancel();
        }
        (!lease.ended.is_cancelled()).then_some(lease.id)
    }

    #[inline]
    pub fn serves(&self, session: SessionId, now: Instant) -> bool {
        self.lease_id(now) == Some(session.lease_id())
    }

    /// Cancelled once the session is no longer served.
    pub fn end_of(&self, session: SessionId) -> CancellationToken {
        match self.lease.load_full() {
            Some(lease) if lease.id == session.lease_id() => lease.ended.clone(),
            _ => {
                let token = CancellationToken::new();
                if self.needs_lease {
                    token.cancel();
                }
                token
            }
        }
    }

    pub fn begin(&self, lease_id: LeaseId, until: Instant, ended: CancellationToken) {
        self.lease.store(Some(Arc::new(Lease { id: lease_id, until, ended })));
        self.began.notify_waiters();
    }

    pub fn extend(&self, until: Instant) {
        if let Some((lease, lease_id)) = self.lease.load_full().zip(self.lease_id(Instant::now())) {
            self.begin(lease_id, until, lease.ended.clone());
        }
    }

    pub async fn begun(&self) {
        loop {
            let began = self.began.notified();
            if self.lease_id(Instant::now()).is_some() {
                return;
            }
            began.await;
        }
    }
}
