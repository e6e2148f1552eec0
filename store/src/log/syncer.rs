//! One sync at a time, each for all that was written before it began.

use std::mem;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::segment::{Position, Segment};
use crate::error::Error;
use crate::files::failed;
use crate::stall_timer::StallTimer;
use crate::threads::Done;

pub struct Syncer {
    state: Mutex<State>,
    progress: Condvar,
    stall_timer: Arc<StallTimer>,
}

#[derive(Default)]
struct State {
    wanted: Option<(Arc<Segment>, u64)>,
    done: Vec<Done>,
    synced: Position,
    is_running: bool,
    has_failed: bool,
}

impl Syncer {
    pub fn new(synced: Position, stall_timer: Arc<StallTimer>) -> Self {
        let state = Mutex::new(State { synced, ..State::default() });
        Self { state, progress: Condvar::new(), stall_timer }
    }

    /// `None` after a failure.
    pub fn synced(&self) -> Option<Position> {
        let state = self.state.lock();
        (!state.has_failed).then_some(state.synced)
    }

    /// Returns whether the caller must [`run`](Self::run), since no other thread does.
    pub fn request(&self, segment: &Arc<Segment>, end: u64, done: Vec<Done>) -> bool {
        let mut state = self.state.lock();
        if state.has_failed {
            return false;
        }
        state.wanted = Some((segment.clone(), end));
        state.done.extend(done);
        !mem::replace(&mut state.is_running, true)
    }

    /// A failed sync is never retried: the kernel may have dropped the pages that it could not
    /// write, and a second attempt would then report success.
    pub fn run(&self) -> Result<(), Error> {
        let mut state = self.state.lock();
        while let Some((segment, offset)) = state.wanted.take() {
            let done = mem::take(&mut state.done);
            drop(state);
            segment.file.sync_data().map_err(failed(&segment.path))?;
            self.state.lock().synced = Position { segment: segment.number, offset };
            self.stall_timer.end(done.len());
            for done in done {
                done();
            }
            state = self.state.lock();
        }
        state.is_running = false;
        self.progress.notify_all();
        Ok(())
    }

    /// Waits until all that was requested, which reaches to `end`, is synced.
    pub fn wait_for(&self, end: Position) -> Result<(), Error> {
        let mut state = self.state.lock();
        self.progress.wait_while(&mut state, |state| state.is_running && !state.has_failed);
        if state.has_failed || state.synced < end { Err(super::stopped()) } else { Ok(()) }
    }

    pub fn fail(&self) {
        let mut state = self.state.lock();
        state.has_failed = true;
        state.wanted = None;
        state.done.clear();
        self.progress.notify_all();
    }
}
