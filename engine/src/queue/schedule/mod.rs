//! Messages that wait for a time: delayed messages and delayed retries. They are on disk in order
//! of their due times. Memory has only their count and the next due time.
//!
//! One read is under way at a time, and only its result or a purge removes messages. So a message
//! can never both fall due and be moved.

mod count;
mod operators;

use self::count::Count;
use self::operators::{Operators, Task};
use crate::data::{Chunk, Delayed, DueKey, Index, Millis, Query, State, Tally, Tier, Write};
use crate::ids::SessionId;
use crate::rpc::delayed::{self, DelayedPage, DelayedRequest, MessageId};
use crate::rpc::{Answer, PAGE_BYTES, ShardEvent};
use crate::turn::{Holder, Purpose, Sessions, Work};

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Schedule {
    next_serial: u64,
    /// No message is due before this, apart from those that the read under way brings.
    next: Option<DueKey>,
    count: Count,
    operators: Operators,
    reading: Option<Reading>,
    /// A purge has removed whatever the read under way will bring.
    is_read_purged: bool,
    /// Reads of due messages take turns with the other reads, so that neither starves.
    was_last_read_due: bool,
    is_used: bool,
    writes: Vec<Write>,
    has_state_changed: bool,
    needs_sync: bool,
}

/// What a read is for.
#[derive(Debug)]
enum Reading {
    Due,
    Count,
    Operator(Task),
}

/// The messages that a read has taken out of the schedule, in chunks with no gaps.
#[derive(Debug, Default)]
pub struct Taken {
    pub due: Vec<Delayed>,
    /// The messages that an operator has put into another queue.
    pub moved: Vec<Delayed>,
}

impl Schedule {
    /// Without a stored count, the messages are counted by reading them, and the result is stored.
    pub fn restored(next_serial: u64, stored: Option<Tally>) -> Self {
        Self {
            next_serial,
            next: Some(DueKey::default()),
            count: stored.map_or_else(|| Count::unknown(next_serial), Count::restored),
            is_used: true,
            ..Self::default()
        }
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
        let key = DueKey { due, serial: self.next_serial };
        let delayed = Delayed { tier: Tier::of(durable), key, enqueued_at, returns, chunk };
        self.next_serial += 1;
        self.lower_next(Some(key));
        self.is_used = true;
        self.has_state_changed |= durable;
        self.needs_sync |= durable;
        self.count.add(delayed.tier, Tally::of(&delayed.chunk));
        self.writes.push(Write::PutDelayed(delayed));
    }

    pub fn is_unused(&self) -> bool {
        !self.is_used
    }

    pub fn is_empty(&self) -> bool {
        self.count.is_known_to_be_zero()
    }

    pub fn waiting(&self) -> Tally {
        self.count.all()
    }

    /// The waiting messages that outlive a restart.
    pub fn durable(&self) -> Tally {
        self.count.durable()
    }

    pub fn is_reading_due(&self) -> bool {
        matches!(self.reading, Some(Reading::Due))
    }

    fn lower_next(&mut self, key: Option<DueKey>) {
        self.next = self.next.into_iter().chain(key).min();
    }

    pub fn finish_read(
        &mut self,
        mut chunks: Vec<Delayed>,
        mut next: Option<DueKey>,
        sessions: &mut Sessions,
    ) -> Taken {
        if std::mem::take(&mut self.is_read_purged) {
            chunks.clear();
            next = None;
        }
        let mut taken = Taken::default();
        match self.reading.take() {
            Some(Reading::Due) => {
                self.lower_next(next);
                taken.due = self.take(&chunks, |_| true);
                // A salvage can lose messages that the stored count still includes.
                if self.next.is_none() && !self.is_empty() {
                    self.reset_count();
                }
            }
            Some(Reading::Count) => self.has_state_changed |= self.count.advance(&chunks, next),
            Some(Reading::Operator(task)) => {
                taken.moved = self.finish_task(task, chunks, next, sessions);
            }
            None => {}
        }
        self.next.take_if(|_| self.count.is_known_to_be_zero());
        taken
    }

    /// Answers an operator's request, or returns `None` if the answer needs a read.
    pub fn request(&mut self, session: SessionId, request: DelayedRequest) -> Option<Answer> {
        self.operators.request(session, request, self.is_empty())
    }

    pub fn release(&mut self, holder: Holder) {
        self.operators.release(holder);
    }

    /// Takes the result of a task's read, and returns the messages that the task removed.
    fn finish_task(
        &mut self,
        task: Task,
        chunks: Vec<Delayed>,
        next: Option<DueKey>,
        sessions: &mut Sessions,
    ) -> Vec<Delayed> {
        let next = next.map(delayed::first_id);
        let Task::Remove(holder @ (session, _), mut ids) = task else {
            if let (Task::Claim(holder, _), []) = (&task, &chunks[..]) {
                self.operators.end_claim(*holder);
            }
            let page = DelayedPage { chunks, next };
            sessions.notify(task.session(), ShardEvent::Answer(Answer::Delayed(page)));
            return Vec::new();
        };
        let removed = self.take(&chunks, |id| ids.contains(&id));
        self.needs_sync |= !removed.is_empty();
        // A read waits for the writes before it. So a page is read once more after a removal, and
        // when that read finds nothing to remove, the removal has been committed.
        if removed.is_empty() {
            ids.remove(0..next.unwrap_or(MessageId::MAX).max(1));
        }
        if ids.is_empty() {
            self.operators.end_claim(holder);
            sessions.notify(session, ShardEvent::Answer(Answer::Done));
        } else {
            self.operators.continue_task(Task::Remove(holder, ids));
        }
        removed
    }

    /// Removes the chosen messages of chunks that have just been read, and returns them.
    fn take(&mut self, chunks: &[Delayed], is_chosen: impl Fn(MessageId) -> bool) -> Vec<Delayed> {
        let mut taken = Vec::new();
        for stored in chunks {
            let Some(chunk) = delayed::select(stored, &is_chosen) else { continue };
            let Delayed { tier, key, .. } = *stored;
            self.count.subtract(tier, key, Tally::of(&chunk));
            self.has_state_changed |= tier == Tier::Durable;
            self.writes.push(stored.deletion());
            if let Some(chunk) = delayed::without(stored, &is_chosen) {
                self.writes.push(Write::PutDelayed(Delayed { chunk, ..*stored }));
            }
            taken.push(Delayed { chunk, ..*stored });
        }
        taken
    }

    fn reset_count(&mut self) {
        self.count = Count::default();
        self.has_state_changed = true;
    }

    pub fn purge(&mut self) {
        if !self.is_empty() {
            self.writes.push(Write::Clear(Index::Delayed));
            self.needs_sync = true;
            self.reset_count();
        }
        self.next = None;
        self.is_read_purged = self.reading.is_some();
    }

    /// Adds the pending writes, the next read and the timer to `work`. Without `max_bytes`, no due
    /// message is read.
    pub fn collect(
        &mut self,
        max_bytes: Option<usize>,
        now: Millis,
        is_stored: bool,
        work: &mut Work,
    ) {
        work.writes.extend(std::mem::take(&mut self.writes));
        if std::mem::take(&mut self.has_state_changed) && is_stored {
            work.writes.push(Write::PutState(self.state()));
        }
        work.sync |= std::mem::take(&mut self.needs_sync) && is_stored;
        if self.reading.is_none()
            && let Some((reading, query)) = self.next_read(max_bytes, now)
        {
            self.was_last_read_due = matches!(reading, Reading::Due);
            self.reading = Some(reading);
            work.reads.push((Purpose::Schedule, query));
        }
        if let Some(next) = self.next.filter(|next| next.due > now) {
            work.wake_by(next.due);
        }
    }

    fn next_read(&mut self, max_bytes: Option<usize>, now: Millis) -> Option<(Reading, Query)> {
        if self.was_last_read_due {
            self.other_read().or_else(|| self.due_read(max_bytes, now))
        } else {
            self.due_read(max_bytes, now).or_else(|| self.other_read())
        }
    }

    fn due_read(&mut self, max_bytes: Option<usize>, now: Millis) -> Option<(Reading, Query)> {
        let max_bytes = max_bytes?;
        let from = self.next.take_if(|next| next.due <= now && !self.operators.has_claim())?;
        Some((Reading::Due, Query::Due { from, until: now, max_bytes }))
    }

    fn other_read(&mut self) -> Option<(Reading, Query)> {
        let (reading, from) = match self.operators.start_task() {
            Some((task, from)) => (Reading::Operator(task), from),
            None => (Reading::Count, self.count.uncounted_from()?),
        };
        Some((reading, Query::Due { from, until: Millis::MAX, max_bytes: PAGE_BYTES }))
    }

    fn state(&self) -> State {
        let next_serial = self.next_serial;
        let Tally { count, body_bytes } = self.count.durable();
        match self.count.uncounted_from() {
            Some(_) => State::Schedule { next_serial },
            None => State::CountedSchedule { next_serial, count, body_bytes },
        }
    }

    pub fn discard(self, sessions: &mut Sessions, writes: &mut Vec<Write>) {
        if self.is_used {
            writes.extend([Write::Clear(Index::Delayed), Write::DeleteState(self.state())]);
        }
        let under_way = match self.reading {
            Some(Reading::Operator(task)) => Some(task),
            _ => None,
        };
        self.operators.answer_gone(under_way, sessions);
    }
}
