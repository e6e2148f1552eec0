//! An instance that fails or is cancelled first undoes what it has done, the latest first.

use std::sync::Arc;

use super::{Instance, Purpose, Run, RunId, Stage, Verdict};
use crate::expression::Scope;
use crate::{Ending, Millis, Outcome};

/// Beyond this, only the history names each compensation that has failed.
const LONG_REASON_BYTES: usize = 10_000;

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
        let is_joint = self.node(id.0).role().is_some_and(|it| it.joint.is_some());
        let Some(leases) = self.leases.get_mut(&id) else { return };
        leases.is_draining = true;
        if leases.held().next().is_some() && (is_joint || leases.results.is_empty()) {
            self.touch(id);
        } else {
            self.close(id);
        }
    }

    /// `scope` has the task's output.
    pub(super) fn owe(&mut self, node: usize, scope: &Arc<Scope>) {
        self.debts.extend(self.graph.compensations[node].map(|it| (it, scope.clone())));
    }

    /// Each result that was taken is an effect, whatever becomes of the task as a whole.
    pub(super) fn owe_for_replicas(&mut self, id: RunId, scope: &Scope) {
        let leases = self.leases(id).filter(|_| self.graph.compensations[id.0].is_some());
        for output in leases.map(|it| it.results.clone()).unwrap_or_default() {
            let mut scope = scope.clone();
            scope.record(&self.node(id.0).name, output, self.entries);
            self.owe(id.0, &scope.into());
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
            Some((compensation, scope)) => self.activate(compensation, scope, Purpose::Undoes, at),
            None => self.verdict = self.stopping.clone().map(Verdict::Ended),
        }
    }
}
