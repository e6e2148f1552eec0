//! What a queue or a stream asks of its shard at the end of a turn.

use super::{ConsumerKey, Discards};
use crate::data::{Lane, Millis, Query, Seq, Write};
use crate::ids::SessionId;

/// What a queue needs done at the end of a turn.
#[derive(Debug, Default)]
pub struct Work {
    pub writes: Vec<Write>,
    pub sync: bool,
    /// Each read runs after all of the queue's writes so far.
    pub reads: Vec<(Purpose, Query)>,
    pub wake_at: Option<Millis>,
    pub(crate) discards: Discards,
}

impl Work {
    pub fn wake_by(&mut self, time: Millis) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}

/// Which part of a queue or stream gets the result of a read.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Lane(Lane),
    Schedule,
    Reader(ConsumerKey),
    Retention,
    Browse { session: SessionId, start: Seq, end: Seq },
}

/// How much to read at once.
#[derive(Clone, Copy, Debug)]
pub struct ReadAhead {
    pub max_bytes: usize,
    /// How much to keep in memory before a consumer needs it.
    pub ahead_bytes: usize,
}
