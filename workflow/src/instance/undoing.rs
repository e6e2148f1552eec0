//! An instance that fails or is cancelled first undoes what it has done, the latest first.

use std::sync::Arc;

use serde_json::Value;

use super::{Instance, Purpose, Run, RunId, Stage, Verdict};
use crate::expression::Scope;
use crate::{Ending, Millis, Outcome, Pins};

/// Beyond this, only the history names each compensation that has failed.
const LONG_REASON_BYTES: usize = 10_000;

/// A command that is told to stop has five seconds, in which it may still have its effect. Its
/// compensation must not come before that.
const STOPPING_MS: Millis = 6000;

/// The run that a compensation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Undone {
    pub run: RunId,
    pub is_outcome_unknown: bool,
}

/// A compensation that is to run if the instance fails.
#[derive(Debug)]
pub struct Debt {
    compensation: usize,
    undone: Undone,
    /// What the task knew, and what it gave.
    scope: Arc<Scope>,
}

impl Instance {
    /// How it will end, while it has compensations to run.
    pub fn stopping(&self) -> Option<&Ending> {
        self.stopping.as_ref().filter(|_| !self.is_over())
    }

    /// A task that can be undone and is under way may finish, or its effect would stay.
    pub(super) fn stop(&mut self, ending: Ending, at: Millis) {
        if self.stopping.is_some() {
            return;
        }
        self.stopping = Some(ending);
        for id in self.runs.keys().copied().collect::<Vec<_>>() {
            match &self.runs[&id] {
                _ if self.graph.compensations[id.0].is_none() => _ = self.close(id),
                Run { stage: Stage::Assigned, due, has_overrun: false, .. } if *due <= at => {}
                Run { stage: Stage::Posted, .. } => self.drain(id),
                _ => _ = self.close(id),
            }
        }
    }

    /// Waits for a role's task only while someone has it whose result would count.
    pub(super) fn drain(&mut self, id: RunId) {
        let is_joint = self.node(id.0).role().is_some_and(|role| role.joint.is_some());
        let Some(leases) = self.leases.get_mut(&id) else { return };
        leases.is_draining = true;
        if leases.held().next().is_some() && (is_joint || leases.results.is_empty()) {
            self.touch(id);
        } else {
            self.close(id);
        }
    }

    pub(super) fn note_possible_effect(&mut self, id: RunId, is_possible: bool) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.may_have_effect |= is_possible;
        }
    }

    /// `scope` has the task's output.
    pub(super) fn owe(&mut self, undone: Undone, scope: Arc<Scope>) {
        let compensation = self.graph.compensations[undone.run.0];
        self.debts.extend(compensation.map(|compensation| Debt { compensation, undone, scope }));
    }

    /// Each result that was taken from a worklist is an effect, whatever becomes of the task as a
    /// whole. Without one, an attempt of unknown outcome may be.
    pub(super) fn owe_on_close(&mut self, id: RunId, run: &Run) {
        if self.graph.compensations[id.0].is_none() {
            return;
        }
        let mut outputs = self.leases(id).map(|leases| leases.results.clone()).unwrap_or_default();
        let is_outcome_unknown = outputs.is_empty() && run.may_have_effect;
        if is_outcome_unknown {
            // Nulls hide what an earlier round or task gave under the same names.
            let pins = self.node(id.0).task().and_then(|task| task.outputs.as_ref());
            let names = pins.into_iter().flat_map(Pins::keys);
            outputs.push(names.map(|name| (name.clone(), Value::Null)).collect());
        }
        for output in outputs {
            let mut scope = Scope::clone(&run.scope);
            scope.record(&self.node(id.0).name, output, self.entries);
            self.owe(Undone { run: id, is_outcome_unknown }, scope.into());
        }
    }

    /// The others still run.
    pub(super) fn fail_to_undo(&mut self, why: &str) {
        if let Some(ending) = &mut self.stopping {
            ending.outcome = Outcome::Failed;
            if ending.reason.len() < LONG_REASON_BYTES {
                ending.reason = format!("{}; and not all is undone, since {why}", ending.reason);
            }
        }
    }

    /// For when nothing runs.
    pub(super) fn undo_next(&mut self, at: Millis) {
        match self.debts.pop() {
            Some(Debt { compensation, undone, scope }) => {
                self.activate(compensation, scope, Purpose::Undoes(undone), at);
                let run = self.runs.get_mut(&(compensation, self.rounds[compensation]));
                if let Some(run) = run.filter(|_| undone.is_outcome_unknown) {
                    run.due = at.saturating_add(STOPPING_MS);
                    run.overdue_at = run.overdue_at.map(|at| at.saturating_add(STOPPING_MS));
                }
            }
            None => self.verdict = self.stopping.clone().map(Verdict::Ended),
        }
    }
}
