//! How requests and time bring a task to its result, where no agent gives one.

use std::sync::Arc;
use std::time::Duration;

use super::leases::{Answer, Lease, Leases, settle};
use super::{Instance, Purpose, RunId, Stage};
use crate::{Action, Failure, Millis, Object, Pins, Request, Setback};

pub const CLOSED: &str = "the task has closed";

impl Instance {
    /// Those of a role's task, also once it has closed.
    pub fn leases(&self, id: RunId) -> Option<&Leases> {
        self.leases.get(&id)
    }

    pub(crate) fn is_open(&self, id: RunId) -> bool {
        self.run(id).is_some_and(|run| matches!(run.stage, Stage::Posted))
    }

    /// The runs of which a worklist has yet to hear.
    pub(crate) fn take_changes(&mut self) -> impl Iterator<Item = RunId> + use<> {
        std::mem::take(&mut self.changed).into_iter()
    }

    /// Those that have not been taken before.
    pub(crate) fn take_answers(&mut self, id: RunId) -> Vec<Answer> {
        self.leases
            .get_mut(&id)
            .map(|leases| leases.answers.drain(..).collect())
            .unwrap_or_default()
    }

    pub(crate) fn mark_changed(&mut self, id: RunId) {
        self.changed.insert(id);
    }

    pub(super) fn touch(&mut self, id: RunId) {
        if let Some(leases) = self.leases.get_mut(&id) {
            leases.version += 1;
            self.changed.insert(id);
        }
    }

    /// `role` and `user` are the broker's word.
    pub(super) fn ask(
        &mut self,
        role: &str,
        user: &str,
        request: Request,
        at: Millis,
    ) -> Result<(), String> {
        let plan = self.plan.clone();
        let unknown = "the role has no such task";
        let id = (*self.graph.places.get(&request.node).ok_or(unknown)?, request.round);
        let task = plan.process.nodes[id.0].task().ok_or(unknown)?;
        let role = task.role.as_ref().filter(|own| own.name == role).ok_or(unknown)?;
        let is_open = self.is_open(id);
        let none = Pins::new();
        let leases = self.leases.get_mut(&id).ok_or(unknown)?;
        let name = request.id.clone();
        let is_replica = leases.held().any(|lease| lease.is_named(&request.lease));
        let failure = match &request.action {
            Action::Fail { error, is_final, .. } if is_replica && !leases.is_draining => {
                Some(if *is_final { Failure::for_good(error) } else { Failure::passing(error) })
            }
            _ => None,
        };
        let may_have_effect =
            matches!(request.action, Action::Fail { is_outcome_unknown: true, .. });
        let outcome = if is_open {
            leases.ask((role, task.outputs.as_ref().unwrap_or(&none)), user, request, at)
        } else {
            Err(CLOSED.into())
        };
        leases.answer(&name, outcome.clone().err());
        self.touch(id);
        outcome?;
        self.note_possible_effect(id, may_have_effect);
        match failure {
            Some(failure) if role.replicas > 1 => self.fail_replica(id, user, &failure, at),
            Some(failure) => self.fail(id, &failure, at),
            None => {}
        }
        self.collect(id, false, at);
        Ok(())
    }

    /// One executor that is broken must not fail a task that the others can do.
    fn fail_replica(&mut self, id: RunId, user: &str, failure: &Failure, at: Millis) {
        let task = self.plan.process.nodes[id.0].task();
        let (Some(task), Some(leases), Some(run)) =
            (task, self.leases.get_mut(&id), self.runs.get_mut(&id))
        else {
            return;
        };
        let failures = leases.failures.entry(user.into()).or_default();
        *failures += 1;
        if failure.setback != Setback::Final && *failures <= task.retries {
            leases.backoffs.insert(user.into(), at.saturating_add(task.backoff_after(*failures)));
            run.attempt += 1;
        } else {
            leases.out.push(user.into());
        }
        if task.role.as_ref().is_some_and(|role| leases.out.len() >= role.replicas) {
            self.fail(id, &Failure::for_good(&failure.error), at);
        }
    }

    pub(super) fn end_leases(&mut self, id: RunId, at: Millis, is_meant: impl Fn(&Lease) -> bool) {
        while self.is_open(id)
            && let Some(leases) = self.leases.get_mut(&id)
            && let Some(place) =
                leases.all.iter().position(|lease| !lease.is_done && is_meant(lease))
        {
            leases.end(place);
            self.touch(id);
            self.collect(id, false, at);
        }
    }

    /// The longest wait has passed.
    pub(super) fn give_up_on(&mut self, id: RunId, at: Millis) {
        match self.run(id).map(|run| &run.stage) {
            Some(Stage::Posted) => self.collect(id, true, at),
            Some(Stage::Assigned) => self.fall_back(id, at),
            Some(Stage::InConflict) => {
                let resolver = self.runs.iter().find(|run| run.1.purpose == Purpose::Resolves(id));
                resolver.map(|run| *run.0).and_then(|resolver| self.close(resolver));
                self.fall_back(id, at);
            }
            _ => {}
        }
    }

    /// Settles the results, if all have come or there is no more time.
    fn collect(&mut self, id: RunId, is_overdue: bool, at: Millis) {
        let plan = self.plan.clone();
        let role = plan.process.nodes[id.0].task().and_then(|task| task.role.as_ref());
        let (Some(role), Some(leases), true) = (role, self.leases.get(&id), self.is_open(id))
        else {
            return;
        };
        if leases.is_draining {
            return if is_overdue { drop(self.close(id)) } else { self.drain(id) };
        }
        let needed = if role.joint.is_some() { role.replicas } else { 1 };
        let excused = if role.joint.is_some() { leases.out.len() } else { 0 };
        if leases.results.len() + excused < needed && !is_overdue {
            return;
        }
        let results = &leases.results;
        match (settle(results, needed, role.joint.as_ref()), self.graph.resolvers[id.0]) {
            (Some(output), _) => self.settle(id, output.clone(), false),
            (None, Some(resolver)) if !results.is_empty() && !is_overdue => {
                let mut scope = self.runs[&id].scope.clone();
                Arc::make_mut(&mut scope).add_results(results.clone());
                self.enter(id, Stage::InConflict);
                self.activate(resolver, scope, Purpose::Resolves(id), at);
            }
            _ => self.fall_back(id, at),
        }
    }

    fn fall_back(&mut self, id: RunId, at: Millis) {
        let Some(task) = self.node(id.0).task() else { return };
        if let Some(default) = &task.default {
            return self.settle(id, default.clone(), true);
        }
        let error = match self.leases(id).map_or(0, |leases| leases.results.len()) {
            0 => {
                let wait = Duration::from_millis(task.wait_ms.unwrap_or(0));
                format!("it had no result in {}", humantime::format_duration(wait))
            }
            _ if task.resolver().is_some() => "its conflict was not settled in time".into(),
            count => format!("no majority is among its {count} results"),
        };
        self.give_up(id, &format!("{} failed: {error}", self.node(id.0)), at);
    }

    pub(super) fn settle(&mut self, id: RunId, output: Object, is_default: bool) {
        self.enter(id, Stage::Settled { output, is_default });
    }

    fn enter(&mut self, id: RunId, stage: Stage) {
        if let Some(run) = self.runs.get_mut(&id) {
            // What an agent says of the attempt that it was making no longer counts.
            run.overdue_at.take_if(|_| matches!(stage, Stage::Settled { .. }));
            run.stage = stage;
            run.attempt += 1;
            self.touch(id);
        }
    }
}
