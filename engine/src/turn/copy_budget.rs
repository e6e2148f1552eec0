//! A queue's wait for the node's budget for copies.
//!
//! A queue copies a message to dead-letter it, to delay it or to forward it. Thousands of queues
//! can do so at one moment, with no publisher whose credit would hold them back.

use crate::budget::Share;
use crate::data::Millis;
use crate::turn::{Turn, Work};

/// The bounds on the pause between attempts. A queue that has waited long tries less often, so that
/// many waiting queues cost little.
const RETRY_MS: std::ops::RangeInclusive<Millis> = 2..=200;
/// How long a share is kept for a message that is being read, and may have gone meanwhile.
const KEEP_MS: Millis = 5000;

/// Remembers the size that the budget refused, and takes a share of that size before the body is
/// read again. Otherwise every waiting queue would read its message whenever there was room for
/// one.
#[derive(Debug, Default)]
pub struct CopyBudgetWait(Option<Box<State>>);

#[derive(Debug)]
enum State {
    Refused { bytes: usize, since: Millis },
    Kept { share: Share, until: Millis },
    AwaitsDisk,
}

impl CopyBudgetWait {
    /// Whether the queue still waits for the budget or for the disk alarm to end.
    pub fn must_wait(&mut self, turn: &Turn<'_>) -> bool {
        self.0.take_if(|state| matches!(**state, State::AwaitsDisk) && !turn.is_disk_short);
        let Some(state @ &mut State::Refused { bytes, .. }) = self.0.as_deref_mut() else {
            return matches!(self.0.as_deref(), Some(State::AwaitsDisk));
        };
        let mut share = Share::empty(turn.copy_budget);
        let is_refused = !share.require(bytes);
        if !is_refused {
            *state = State::Kept { share, until: turn.now + KEEP_MS };
        }
        is_refused
    }

    pub fn take(&mut self, bytes: usize, turn: &Turn<'_>) -> Option<Share> {
        let mut share = match self.0.take().map(|state| *state) {
            Some(State::Kept { share, .. }) => share,
            _ => Share::empty(turn.copy_budget),
        };
        if share.require(bytes) {
            return Some(share);
        }
        self.0 = Some(State::Refused { bytes, since: turn.now }.into());
        None
    }

    /// Waits until the disk alarm has ended.
    pub fn await_disk(&mut self) {
        self.0 = Some(State::AwaitsDisk.into());
    }

    pub fn collect(&mut self, now: Millis, work: &mut Work) {
        match self.0.as_deref() {
            Some(State::Refused { since, .. }) => {
                let pause = now.saturating_sub(*since) / 4;
                work.wake_by(now + pause.clamp(*RETRY_MS.start(), *RETRY_MS.end()));
            }
            Some(State::Kept { until, .. }) if now < *until => work.wake_by(*until),
            Some(State::AwaitsDisk) => work.wake_by(now + RETRY_MS.end()),
            _ => self.0 = None,
        }
    }
}
