//! What a shard lends its queues during a turn.

use std::sync::Arc;

use super::journal::JournalBuffer;
use super::timekeeping::Timekeeping;
use crate::budget::Budget;
use crate::catalog::Catalog;
use crate::data::Millis;
use crate::limits::Limits;
use crate::rpc::Forward;
use crate::status::{DropReason, NodeDrops};
use crate::turn::{Phase, Sessions, Turn};

/// The catalog and the time for one turn. The catalog must be at least as new as any that the
/// sender of an input saw, and the time must never go back.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub catalog: &'a Catalog,
    pub now: Millis,
}

/// The parts of a shard that its queues borrow during a turn.
#[derive(Debug)]
pub struct Services {
    pub limits: Limits,
    pub phase: Phase,
    pub is_disk_short: bool,
    pub sessions: Sessions,
    pub journal: JournalBuffer,
    pub forwards: Vec<Forward>,
    pub copy_budget: Arc<Budget>,
    pub timekeeping: Timekeeping,
    /// The messages that have been dropped in this turn.
    pub drops: Option<Box<NodeDrops>>,
}

impl Services {
    pub fn new(limits: Limits, journal: JournalBuffer) -> Self {
        Self {
            limits,
            phase: Phase::Complete,
            is_disk_short: false,
            sessions: Sessions::new(limits),
            journal,
            forwards: Vec::new(),
            copy_budget: Budget::new(usize::MAX),
            timekeeping: Timekeeping::default(),
            drops: None,
        }
    }

    /// Counts messages that go with a deleted queue. Only the node can keep that count.
    pub fn count_deleted(&mut self, count: u64) {
        if count > 0 {
            self.drops.get_or_insert_default().dropped[DropReason::Deleted] += count;
        }
    }

    pub fn turn<'a>(&'a mut self, Moment { catalog, now }: Moment<'a>) -> Turn<'a> {
        let position = self.journal.open_position();
        let committed = self.journal.committed();
        let Self { limits, sessions, forwards, phase, is_disk_short, copy_budget, journal, .. } =
            self;
        Turn {
            phase: *phase,
            is_disk_short: *is_disk_short,
            now,
            timeline: &self.timekeeping.timeline,
            position,
            committed,
            looked_up: 0,
            limits,
            catalog,
            sessions,
            forwards,
            copy_budget,
            batch_shares: &mut journal.open_shares,
        }
    }
}
