//! How far a queue has had each outbox that forwards to it, so that a resend adds nothing.

use std::collections::BTreeMap;

use lebre_store::{QueueKey, Seq, State, Write};

use crate::catalog::Catalog;

#[derive(Debug, Default)]
pub struct Sources {
    /// The next number expected from each, and whether any was stored.
    all: BTreeMap<QueueKey, (Seq, bool)>,
    /// How many there were after the deleted ones were last dropped.
    live: usize,
    pub writes: Vec<Write>,
}

impl Sources {
    pub fn restored(states: &[State]) -> Self {
        let source = |state: &State| match *state {
            State::Source { source, next } => Some((source, (next, true))),
            _ => None,
        };
        Self { all: states.iter().filter_map(source).collect(), ..Self::default() }
    }

    pub fn next(&self, source: QueueKey) -> Seq {
        self.all.get(&source).map_or(0, |(next, _)| *next)
    }

    /// Only numbers that the source has stored may be stored here. It uses the others again after
    /// a restart.
    pub fn advance(&mut self, source: QueueKey, next: Seq, store: bool, catalog: &Catalog) {
        let (known, is_stored) = self.all.entry(source).or_default();
        if next <= *known {
            return;
        }
        (*known, *is_stored) = (next, *is_stored || store);
        self.writes.extend(store.then_some(Write::PutState(State::Source { source, next })));
        if self.all.len() > 2 * self.live {
            self.remove(|source| catalog.queue(source).is_none());
            self.live = self.all.len();
        }
    }

    pub fn remove(&mut self, is_gone: impl Fn(QueueKey) -> bool) {
        for (source, (next, is_stored)) in self.all.extract_if(.., |source, _| is_gone(*source)) {
            self.writes
                .extend(is_stored.then_some(Write::DeleteState(State::Source { source, next })));
        }
    }
}
