//! One run of a node, and its attempts: which fail, which go with their peers, and when there are
//! no more.

use std::sync::Arc;

use crate::expression::Scope;
use crate::{Assignment, Failure, Kind, Millis, Node, Object, Setback};

/// A task that was running each time that this many peers went is taken to have killed them.
pub const MAX_CRASHES: u32 = 5;
const MAX_RETRY_AFTER_MS: Millis = 24 * 60 * 60 * 1000;

/// A node's index, and the round.
pub type RunId = (usize, u64);

/// A node that has its tokens and has not fired.
#[derive(Clone, Debug)]
pub struct Run {
    pub stage: Stage,
    pub(super) purpose: Purpose,
    /// This is the node's assignment, unless the run has been moved alone.
    pub assignment: Arc<Assignment>,
    pub since: Millis,
    /// The end of the run's longest wait.
    pub overdue_at: Option<Millis>,
    pub attempt: u32,
    /// The end of the run's timer or back-off. It is zero without one, so that skewed clocks delay
    /// nothing.
    pub due: Millis,
    pub has_begun: bool,
    /// The last attempt timed out, and the run waits to be moved.
    pub has_overrun: bool,
    /// How many of the run's attempts have gone with their peers. Those do not count against its
    /// retries.
    pub(crate) lost_attempts: u32,
    /// The lost attempts, without those whose peer turned out to have only lost its connection.
    pub(crate) crashes: u32,
    /// An attempt that gave no result may have had its effect.
    pub(crate) may_have_effect: bool,
    /// What the run's tokens brought.
    pub(crate) scope: Arc<Scope>,
}

#[derive(Clone, Debug)]
pub enum Stage {
    /// The run is assigned to the node's agent.
    Assigned,
    /// The run is on a worklist.
    Posted,
    /// Another task is settling the run's results.
    InConflict,
    /// The run has its result, and the supervisor is to fire it.
    Settled { output: Object, is_default: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The run passes tokens on, as most runs do.
    Flows,
    /// The run settles the conflict of this other run.
    Resolves(RunId),
    Undoes(Undone),
}

/// The run that a compensation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Undone {
    pub run: RunId,
    pub is_outcome_unknown: bool,
}

impl Run {
    pub(super) fn new(
        node: &Node,
        assignment: Arc<Assignment>,
        scope: Arc<Scope>,
        purpose: Purpose,
        at: Millis,
    ) -> Self {
        let wait_ms = node.task().and_then(|task| task.wait_ms);
        Self {
            stage: if node.role().is_some() { Stage::Posted } else { Stage::Assigned },
            purpose,
            assignment,
            since: at,
            overdue_at: wait_ms.map(|wait| at.saturating_add(wait)),
            attempt: 1,
            due: if let Kind::Timer { after_ms } = node.kind {
                at.saturating_add(after_ms)
            } else {
                0
            },
            has_begun: false,
            has_overrun: false,
            lost_attempts: 0,
            crashes: 0,
            may_have_effect: false,
            scope,
        }
    }

    pub(crate) fn is_compensation(&self) -> bool {
        self.undone().is_some()
    }

    pub(crate) fn undone(&self) -> Option<Undone> {
        if let Purpose::Undoes(undone) = self.purpose { Some(undone) } else { None }
    }

    pub fn is_assigned(&self) -> bool {
        matches!(self.stage, Stage::Assigned)
    }

    pub(super) fn begin(&mut self, attempt: u32, is_resumed: bool) {
        if self.attempt == attempt {
            self.has_begun = true;
            self.crashes = self.crashes.saturating_sub(is_resumed.into());
        }
    }

    /// Moves the run, and returns whether it has now seen too many crashes. `planned` is where the
    /// plan put its node, and `is_provider_lost` says that a task's provider has gone.
    pub(super) fn reassign(
        &mut self,
        to: &Arc<Assignment>,
        planned: &Assignment,
        is_provider_lost: bool,
        at: Millis,
    ) -> bool {
        let is_lost = is_provider_lost && self.is_assigned();
        let has_crashed = is_lost && self.has_begun;
        // Until a run has moved, a quick attempt does not say that it has begun.
        let may_have_begun = is_lost && *self.assignment == *planned && self.due <= at;
        self.may_have_effect |= self.has_begun || may_have_begun;
        if has_crashed {
            self.attempt += 1;
            self.lost_attempts += 1;
            self.crashes += 1;
        }
        // A host restarts the run's agent when the pointer changes, so an equal value keeps the old one.
        if self.assignment != *to {
            self.assignment = to.clone();
        }
        self.has_overrun = false;
        self.has_begun = false;
        has_crashed && self.crashes >= MAX_CRASHES
    }

    /// Schedules the next attempt, or says why the run has failed for good.
    pub(super) fn retry(
        &mut self,
        node: &Node,
        failure: &Failure,
        is_stopping: bool,
        at: Millis,
    ) -> Result<(), String> {
        debug_assert!(self.lost_attempts < self.attempt, "the present attempt is not lost");
        self.may_have_effect |= failure.is_outcome_unknown;
        let is_wanted = !is_stopping || self.is_compensation();
        let may_retry = failure.setback != Setback::Final && is_wanted;
        let failures = self.attempt - self.lost_attempts;
        if let Some(task) = node.task().filter(|task| may_retry && failures <= task.retries) {
            let asked = failure.retry_after_ms.unwrap_or(0).min(MAX_RETRY_AFTER_MS);
            self.due = at.saturating_add(task.backoff_after(failures).max(asked));
            self.attempt += 1;
            self.has_begun = false;
            self.has_overrun = failure.setback == Setback::Overrun;
            return Ok(());
        }
        let has_repeated = failures > 1 && !matches!(self.stage, Stage::Settled { .. });
        let times = if has_repeated { format!(" {failures} times") } else { String::new() };
        Err(format!("{node} failed{times}: {}", failure.error))
    }

    /// The attempt's number rises, so that an agent's report of the attempt before no longer counts.
    pub(super) fn enter(&mut self, stage: Stage) {
        if let Stage::Settled { .. } = stage {
            self.overdue_at = None;
        }
        self.stage = stage;
        self.attempt += 1;
    }
}
