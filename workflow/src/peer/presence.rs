//! Which peers have gone. The broker knows, since it deletes an inbox with its connection.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::link::Link;

const PING_EVERY: Duration = Duration::from_millis(500);

type Watched = Arc<Mutex<HashMap<String, Weak<AtomicBool>>>>;

pub struct Presence {
    watched: Watched,
    changes: watch::Receiver<()>,
    _pinging: AbortOnDropHandle<()>,
}

/// An inbox is pinged while any watch of it exists.
pub struct Watch(Arc<AtomicBool>);

impl Watch {
    pub fn is_gone(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Marks as present an inbox that has just been heard from.
    pub fn revive(&self) {
        self.0.store(false, Relaxed);
    }
}

impl Presence {
    pub fn start(link: Arc<Link>) -> Self {
        let watched = Watched::default();
        let (sender, changes) = watch::channel(());
        let all = watched.clone();
        let pinging = tokio::spawn(async move {
            loop {
                tokio::time::sleep(PING_EVERY).await;
                all.lock().retain(|_, flag| flag.strong_count() > 0);
                let round = all.lock().clone();
                for (inbox, flag) in round {
                    if let (Ok(is_there), Some(is_gone)) =
                        (link.is_there(&inbox).await, flag.upgrade())
                        && is_gone.swap(!is_there, Relaxed) == is_there
                    {
                        sender.send_replace(());
                    }
                }
            }
        });
        Self { watched, changes, _pinging: AbortOnDropHandle::new(pinging) }
    }

    pub fn watch(&self, inbox: &str) -> Watch {
        let mut watched = self.watched.lock();
        let flag = watched.get(inbox).and_then(Weak::upgrade).unwrap_or_default();
        watched.insert(inbox.into(), Arc::downgrade(&flag));
        Watch(flag)
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.clone()
    }
}
