//! An instance that fails or is cancelled first undoes what it has done, the latest first.

use std::sync::Arc;

use super::{Instance, Purpose, Run, RunId, Stage, Verdict};
use crate::expression::Scope;
use crate::{Ending, Millis, Object, Outcome};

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
                _ if self.graph.compensations[id.0].is_none() => self.close(id),
                Run { stage: Stage::Assigned, due, has_overrun: false, .. } if *due <= at => {}
                Run { stage: Stage::Settled { is_default: false, .. }, .. } => {}
                Run { stage: Stage::Posted | Stage::InConflict, .. } => self.drain(id),
                _ => self.close(id),
            }
        }
    }

    /// Waits for a role's task only while someone has it and nobody has done it.
    pub(super) fn drain(&mut self, id: RunId) {
        let Some(leases) = self.leases.get_mut(&id) else { return };
        leases.is_draining = true;
        match leases.results.first().cloned() {
            Some(output) => self.settle(id, output, false),
            None if leases.held().next().is_none() => self.close(id),
            None => self.touch(id),
        }
    }

    /// `scope` has the task's output.
    pub(super) fn owe(&mut self, node: usize, scope: &Arc<Scope>) {
        self.debts.extend(self.graph.compensations[node].map(|it| (it, scope.clone())));
    }

    /// A replica's result is an effect, though the task as a whole has come to nothing.
    pub(super) fn owe_for_replicas(&mut self, id: RunId, mut scope: Arc<Scope>) {
        let first: Option<&Object> = self.leases(id).and_then(|it| it.results.first());
        if let Some(output) = first {
            Arc::make_mut(&mut scope).record(&self.node(id.0).name, output.clone(), self.entries);
            self.owe(id.0, &scope);
        }
    }

    /// The others still run.
    pub(super) fn fail_to_undo(&mut self, why: &str) {
        if let Some(ending) = &mut self.stopping {
            ending.outcome = Outcome::Failed;
            ending.reason = format!("{}; and not all is undone, since {why}", ending.reason);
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
