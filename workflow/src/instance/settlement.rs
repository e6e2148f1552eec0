//! How requests from worklists and deadlines bring a task to its result, where no agent gives one.

use std::sync::Arc;
use std::time::Duration;

use super::leases::{TaskLease, settle};
use super::run::{Purpose, RunId, Stage};
use super::runs::{Fatal, Runs};
use crate::{Action, Failure, Millis, Pins, Request, Setback};

pub const CLOSED: &str = "the task has closed";

/// Applies a request, or says why it is refused. The broker has checked `role` and `user`.
pub fn apply_request(
    runs: &mut Runs,
    role: &str,
    user: &str,
    request: Request,
    is_stopping: bool,
    at: Millis,
) -> Result<Option<Fatal>, String> {
    let plan = runs.plan.clone();
    let unknown = "the role has no such task";
    let id = (*runs.graph.indices.get(&request.node).ok_or(unknown)?, request.round);
    let task = plan.process.nodes[id.0].task().ok_or(unknown)?;
    let role = task.role.as_ref().filter(|own| own.name == role).ok_or(unknown)?;
    let is_open = runs.is_posted(id);
    let none = Pins::new();
    let leases = runs.role_tasks.get_mut(id).ok_or(unknown)?;
    let name = request.id.clone();
    let is_replica = leases.held().any(|lease| lease.is_named(&request.lease));
    let failure = match &request.action {
        Action::Fail { error, is_final, .. } if is_replica && !leases.is_draining => {
            Some(if *is_final { Failure::for_good(error) } else { Failure::passing(error) })
        }
        _ => None,
    };
    let may_have_effect = matches!(request.action, Action::Fail { is_outcome_unknown: true, .. });
    let outcome = if is_open {
        leases.ask((role, task.outputs.as_ref().unwrap_or(&none)), user, request, at)
    } else {
        Err(CLOSED.into())
    };
    leases.answer(&name, outcome.clone().err());
    runs.role_tasks.touch(id);
    outcome?;
    runs.note_possible_effect(id, may_have_effect);
    let failure = match failure {
        Some(failure) if role.replicas > 1 => fail_replica(runs, id, user, &failure, at),
        failure => failure,
    };
    let fatal = failure.and_then(|failure| runs.fail(id, &failure, is_stopping, at));
    Ok(fatal.or_else(|| collect(runs, id, false, at)))
}

/// Counts a failure against one user, since a broken executor must not fail a task that others can
/// do. Returns the failure of the whole task once every replica is used up.
fn fail_replica(
    runs: &mut Runs,
    id: RunId,
    user: &str,
    failure: &Failure,
    at: Millis,
) -> Option<Failure> {
    let plan = runs.plan.clone();
    let task = plan.process.nodes[id.0].task()?;
    let leases = runs.role_tasks.get_mut(id)?;
    let failures = leases.failures.entry(user.into()).or_default();
    *failures += 1;
    let may_retry = failure.setback != Setback::Final && *failures <= task.retries;
    if may_retry {
        leases.backoffs.insert(user.into(), at.saturating_add(task.backoff_after(*failures)));
    } else {
        leases.out.push(user.into());
    }
    let is_used_up = leases.out.len() >= task.role.as_ref()?.replicas;
    runs.get_mut(id)?.attempt += u32::from(may_retry);
    is_used_up.then(|| Failure::for_good(&failure.error))
}

pub fn end_leases(
    runs: &mut Runs,
    id: RunId,
    at: Millis,
    is_meant: impl Fn(&TaskLease) -> bool,
) -> Option<Fatal> {
    while runs.is_posted(id)
        && let Some(leases) = runs.role_tasks.get_mut(id)
        && let Some(index) = leases.all.iter().position(|lease| !lease.is_done && is_meant(lease))
    {
        leases.end(index);
        runs.role_tasks.touch(id);
        if let Some(fatal) = collect(runs, id, false, at) {
            return Some(fatal);
        }
    }
    None
}

/// Ends a run whose longest wait has passed.
pub fn expire(runs: &mut Runs, id: RunId, at: Millis) -> Option<Fatal> {
    match runs.get(id)?.stage {
        Stage::Posted => collect(runs, id, true, at),
        Stage::Assigned => fall_back(runs, id),
        Stage::InConflict => {
            let mut open = runs.open().iter();
            if let Some((&resolver, _)) = open.find(|(_, run)| run.purpose == Purpose::Resolves(id))
            {
                runs.stop(resolver);
            }
            fall_back(runs, id)
        }
        Stage::Settled { .. } => None,
    }
}

/// Settles the results, if all have come or there is no more time.
fn collect(runs: &mut Runs, id: RunId, is_overdue: bool, at: Millis) -> Option<Fatal> {
    let role = runs.node(id.0).role()?;
    let leases = runs.role_tasks.get(id).filter(|_| runs.is_posted(id))?;
    if leases.is_draining {
        if is_overdue {
            runs.stop(id);
        } else {
            runs.drain(id);
        }
        return None;
    }
    let needed = if role.joint.is_some() { role.replicas } else { 1 };
    let excused = if role.joint.is_some() { leases.out.len() } else { 0 };
    let results = &leases.results;
    if results.len() + excused < needed && !is_overdue {
        return None;
    }
    match (settle(results, needed, role.joint.as_ref()).cloned(), runs.graph.resolvers[id.0]) {
        (Some(output), _) => runs.enter(id, Stage::Settled { output, is_default: false }),
        (None, Some(resolver)) if !results.is_empty() && !is_overdue => {
            let mut scope = runs.get(id)?.scope.clone();
            Arc::make_mut(&mut scope).add_results(results.clone());
            runs.enter(id, Stage::InConflict);
            runs.activate(resolver, scope, Purpose::Resolves(id), at);
        }
        _ => return fall_back(runs, id),
    }
    None
}

/// Settles a task on its default. A task that has none fails.
fn fall_back(runs: &mut Runs, id: RunId) -> Option<Fatal> {
    let task = runs.node(id.0).task()?;
    if let Some(output) = task.default.clone() {
        runs.enter(id, Stage::Settled { output, is_default: true });
        return None;
    }
    let error = match runs.role_tasks.get(id).map_or(0, |leases| leases.results.len()) {
        0 => {
            let wait = Duration::from_millis(task.wait_ms.unwrap_or(0));
            format!("it had no result in {}", humantime::format_duration(wait))
        }
        _ if task.resolver().is_some() => "its conflict was not settled in time".into(),
        count => format!("no majority is among its {count} results"),
    };
    Some(Fatal { run: id, why: format!("{} failed: {error}", runs.node(id.0)) })
}
