//! Messages that wait for a time. They are on disk in order of it; memory has only the next one's.

use lebre_store::{Chunk, Delayed, DueKey, Index, Millis, Query, State, Tier, Write};

use crate::machine::{Purpose, Work};

#[derive(Debug, Default)]
pub struct Schedule {
    next_serial: u64,
    /// No message comes before this, apart from those that are being read.
    next: Option<DueKey>,
    reading: Reading,
    is_used: bool,
    writes: Vec<Write>,
    has_durable_writes: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Reading {
    #[default]
    No,
    Yes,
    Purged,
}

impl Schedule {
    pub fn restored(next_serial: u64) -> Self {
        Self { next_serial, next: Some(DueKey::default()), is_used: true, ..Self::default() }
    }

    /// `due` must be in the future.
    pub fn add(
        &mut self,
        chunk: Chunk,
        due: Millis,
        durable: bool,
        enqueued_at: Millis,
        returns: u32,
    ) {
        let (tier, key) = (Tier::of(durable), DueKey { due, serial: self.next_serial });
        self.next_serial += 1;
        self.expect(Some(key));
        self.is_used = true;
        self.has_durable_writes |= durable;
        self.writes.push(Write::PutDelayed(Delayed { tier, key, enqueued_at, returns, chunk }));
    }

    pub fn is_unused(&self) -> bool {
        !self.is_used
    }

    pub fn is_empty(&self) -> bool {
        self.next.is_none() && self.reading != Reading::Yes
    }

    fn expect(&mut self, key: Option<DueKey>) {
        self.next = self.next.into_iter().chain(key).min();
    }

    /// Takes the result of a read, and returns the messages that leave the schedule.
    pub fn finish_read(&mut self, messages: Vec<Delayed>, next: Option<DueKey>) -> Vec<Delayed> {
        if std::mem::take(&mut self.reading) != Reading::Yes {
            return Vec::new();
        }
        self.expect(next);
        self.writes
            .extend(messages.iter().map(|it| Write::DeleteDelayed { tier: it.tier, key: it.key }));
        messages
    }

    pub fn purge(&mut self) {
        if self.next.take().is_some() || self.reading == Reading::Yes {
            self.writes.push(Write::Clear(Index::Delayed));
            self.has_durable_writes = true;
        }
        if self.reading == Reading::Yes {
            self.reading = Reading::Purged;
        }
    }

    /// Without `max_bytes`, nothing is read.
    pub fn collect(
        &mut self,
        max_bytes: Option<usize>,
        now: Millis,
        is_stored: bool,
        work: &mut Work,
    ) {
        work.writes.extend(std::mem::take(&mut self.writes));
        if std::mem::take(&mut self.has_durable_writes) && is_stored {
            work.writes.push(Write::PutState(self.state()));
            work.sync = true;
        }
        match (self.next, max_bytes) {
            (Some(from), _) if from.due > now => work.wake_by(from.due),
            (Some(from), Some(max_bytes)) if self.reading == Reading::No => {
                (self.next, self.reading) = (None, Reading::Yes);
                work.reads.push((Purpose::Schedule, Query::Due { from, until: now, max_bytes }));
            }
            _ => {}
        }
    }

    fn state(&self) -> State {
        State::Schedule { next_serial: self.next_serial }
    }

    pub fn discard(self, writes: &mut Vec<Write>) {
        if self.is_used {
            writes.extend([Write::Clear(Index::Delayed), Write::DeleteState(self.state())]);
        }
    }
}
