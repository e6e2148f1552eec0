//! Where relayed and cast messages go.

use bytes::Bytes;
use lebre_engine::data::records::Name;
use parking_lot::RwLock;

type Handler = Box<dyn Fn(&Name, Bytes) + Send + Sync>;

#[derive(Default)]
pub struct Inbox(RwLock<State>);

#[derive(Default)]
struct State {
    handler: Option<Handler>,
    /// Messages that arrived before there was a handler. In the socket they would hold up Raft.
    early: Vec<(Name, Bytes)>,
}

impl Inbox {
    pub fn open(&self, handler: Handler) {
        let mut state = self.0.write();
        for (from, message) in std::mem::take(&mut state.early) {
            handler(&from, message);
        }
        state.handler = Some(handler);
    }

    pub fn close(&self) {
        let state = std::mem::take(&mut *self.0.write());
        drop(state);
    }

    pub fn relayed(&self, from: &Name, message: Bytes) {
        if let Some(handler) = &self.0.read().handler {
            return handler(from, message);
        }
        let mut state = self.0.write();
        match &state.handler {
            Some(handler) => handler(from, message),
            None => state.early.push((from.clone(), message)),
        }
    }

    pub fn cast(&self, from: &Name, message: Bytes) {
        if let Some(handler) = &self.0.read().handler {
            handler(from, message);
        }
    }
}
