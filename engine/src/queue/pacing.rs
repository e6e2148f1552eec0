//! Holding publishers back while a consumer is behind and may yet catch up. Without that,
//! publishers would outrun even a fast consumer, and every message would go through the disk.

use super::contents::Contents;
use crate::backlog::Backlog;
use crate::data::Millis;
use crate::turn::Turn;

/// How long publishers may be held back for a consumer. After that the consumer counts as slow, and
/// the queue pages.
const PACING_MS: Millis = 100;

#[derive(Debug, Default)]
pub struct Pacing {
    is_on: bool,
    /// When pacing ends. It stays set afterwards, so that a slow consumer is not waited for again
    /// until it has caught up.
    until: Option<Millis>,
}

impl Pacing {
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.until.filter(|_| self.is_on)
    }

    pub fn update(&mut self, contents: &Contents, has_consumers: bool, turn: &Turn<'_>) {
        self.is_on = false;
        if contents.is_paging(turn.limits) {
            return;
        }
        let fresh: usize = contents.lanes.iter().map(Backlog::fresh_memory).sum();
        if !has_consumers || fresh <= turn.limits.queue_memory_bytes {
            self.until = None;
        } else {
            self.is_on = turn.now < *self.until.get_or_insert(turn.now + PACING_MS);
        }
    }
}
