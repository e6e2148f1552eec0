//! The catalog that everyone on this node sees.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use lebre_engine::catalog::Catalog;
use tokio::sync::Notify;

pub struct PublishedCatalog {
    current: ArcSwap<Catalog>,
    changed: Notify,
}

impl PublishedCatalog {
    pub fn new(catalog: Catalog) -> Self {
        Self { current: ArcSwap::from_pointee(catalog), changed: Notify::new() }
    }

    pub fn current(&self) -> Arc<Catalog> {
        self.current.load_full()
    }

    /// Cheaper than `current`, for the length of one turn.
    pub fn borrow(&self) -> Guard<Arc<Catalog>> {
        self.current.load()
    }

    pub fn publish(&self, catalog: Catalog) {
        self.current.store(Arc::new(catalog));
        self.changed.notify_waiters();
    }

    pub async fn wait_for(&self, index: u64) {
        loop {
            let changed = self.changed.notified();
            if self.borrow().index() >= index {
                return;
            }
            changed.await;
        }
    }
}
