//! The attempts at a run: which fail, which go with their peers, and when there are no more.

use std::sync::Arc;

use super::{Instance, Run, RunId, Stage, StepState};
use crate::{Ending, Failure, Millis, Seat, Setback};

/// A task that was running each time that this many peers went is taken to have killed them.
const MAX_CRASHES: u32 = 5;
const MAX_RETRY_AFTER_MS: Millis = 24 * 60 * 60 * 1000;

impl Run {
    /// The number of its attempt, without those that were lost.
    pub(crate) fn counted_attempt(&self) -> u32 {
        self.attempt - self.lost_attempts
    }
}

impl Instance {
    pub(super) fn begin(&mut self, id: RunId, attempt: u32, is_resumed: bool) {
        if let Some(run) = self.runs.get_mut(&id).filter(|run| run.attempt == attempt) {
            run.has_begun = true;
            run.crashes = run.crashes.saturating_sub(is_resumed.into());
        }
    }

    /// Without a round it moves the node, with those of its runs that have not been moved alone.
    pub(super) fn reseat(
        &mut self,
        node: usize,
        round: Option<u64>,
        to: &Arc<Seat>,
        has_gone: bool,
        at: Millis,
    ) {
        let from = self.seats[node].clone();
        if round.is_none() {
            self.seats[node] = to.clone();
        }
        self.records[node].why_unprovided = None;
        let is_task = self.node(node).task().is_some();
        let mut fatal = Vec::new();
        let rounds = (node, round.unwrap_or(0))..=(node, round.unwrap_or(u64::MAX));
        for (id, run) in self.runs.range_mut(rounds) {
            if round.is_none() && run.seat != from {
                continue;
            }
            // On its first seat a quick attempt does not say that it has begun.
            let is_first_seat = *run.seat == self.plan.seats[node];
            // A host starts the run's agent anew if this is another allocation.
            if run.seat != *to {
                run.seat = to.clone();
            }
            run.may_have_effect |= run.has_begun;
            if has_gone && is_task && run.is_assigned() {
                run.may_have_effect |= is_first_seat && run.due <= at;
                if run.has_begun {
                    run.attempt += 1;
                    run.lost_attempts += 1;
                    run.crashes += 1;
                    fatal.extend((run.crashes >= MAX_CRASHES).then_some(*id));
                }
            }
            run.has_overrun = false;
            run.has_begun = false;
        }
        for id in fatal {
            let why = format!(
                "{} failed: its peer went while it was running, {MAX_CRASHES} times",
                self.node(node)
            );
            self.give_up(id, &why, at);
        }
    }

    pub(super) fn fail(&mut self, id: RunId, failure: &Failure, at: Millis) {
        self.note_possible_effect(id, failure.is_outcome_unknown);
        let (node, Some(run)) = (&self.plan.process.nodes[id.0], self.runs.get_mut(&id)) else {
            return;
        };
        let is_wanted = self.stopping.is_none() || run.is_compensation();
        let may_retry = failure.setback != Setback::Final && is_wanted;
        let failures = run.counted_attempt();
        if let Some(task) = node.task().filter(|task| may_retry && failures <= task.retries) {
            let asked = failure.retry_after_ms.unwrap_or(0).min(MAX_RETRY_AFTER_MS);
            run.due = at.saturating_add(task.backoff_after(failures).max(asked));
            run.attempt += 1;
            run.has_begun = false;
            run.has_overrun = failure.setback == Setback::Overrun;
            return;
        }
        let has_repeated = failures > 1 && !matches!(run.stage, Stage::Settled { .. });
        let times = if has_repeated { format!(" {failures} times") } else { String::new() };
        let why = format!("{node} failed{times}: {}", failure.error);
        self.give_up(id, &why, at);
    }

    pub(super) fn give_up(&mut self, id: RunId, why: &str, at: Millis) {
        let run = self.close(id);
        self.records[id.0].outcome = StepState::Failed;
        if run.is_some_and(|run| run.is_compensation()) {
            self.fail_to_undo(why);
        } else {
            self.stop(Ending::failed(why.into()), at);
        }
    }
}
