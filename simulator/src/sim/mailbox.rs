//! Where one part of the simulation leaves things for another.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use lebre_engine::seams::Reply;

pub struct Mailbox<T>(Arc<Mutex<VecDeque<T>>>);

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Send + 'static> Mailbox<T> {
    pub fn items(&self) -> MutexGuard<'_, VecDeque<T>> {
        self.0.lock().unwrap()
    }

    pub fn push(&self, item: T) {
        self.items().push_back(item);
    }

    pub fn pop(&self) -> Option<T> {
        self.items().pop_front()
    }

    pub fn has_mail(&self) -> bool {
        !self.items().is_empty()
    }

    pub fn reply<V: 'static>(&self, wrap: impl FnOnce(V) -> T + Send + 'static) -> Reply<V> {
        let mailbox = Self(self.0.clone());
        Box::new(move |value| mailbox.push(wrap(value)))
    }
}
