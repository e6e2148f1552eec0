//! The part of a supervisor that manages the tasks which no agent has. It posts roles' tasks to
//! their worklists, keeps the time of leases and longest waits, and fires a task whose result has
//! been settled.

use std::collections::{BTreeSet, HashSet};

use futures_util::future::try_join_all;

use super::step;
use crate::instance::{Run, RunId, Stage};
use crate::link::{Link, records, worklists};
use crate::names::REQUESTS;
use crate::worklist::{Notice, State};
use crate::{Brief, Entry, Error, Event, Failure, Instance, Millis, Plan, now};

const GRACE_MS: Millis = 250;
const LONGEST_GRACE_MS: Millis = 60_000;

#[derive(Default)]
pub struct TaskManager {
    /// The open tasks whose briefs have been posted.
    briefed: HashSet<RunId>,
    /// The ids of the entries that have been written.
    written: HashSet<String>,
    /// While a deadline is held back: since when, and when requests were last seen waiting.
    grace: Option<(Millis, Millis)>,
}

pub fn roles(plan: &Plan) -> BTreeSet<&str> {
    plan.process.nodes.iter().filter_map(|node| Some(&*node.role()?.name)).collect()
}

impl TaskManager {
    /// Declares the roles' worklists, and has all open tasks posted again. This is repeated, since
    /// worklists drop old notices.
    pub async fn admit(&mut self, link: &Link, instance: &mut Instance) -> Result<(), Error> {
        for role in roles(&instance.plan) {
            worklists::admit(link, role, &instance.plan.id).await?;
        }
        self.briefed.drain().for_each(|id| instance.role_tasks().mark_changed(id));
        Ok(())
    }

    /// Posts what has changed and writes the events that are due. Returns when there will be more
    /// to do.
    pub async fn act(
        &mut self,
        link: &Link,
        peer: &str,
        instance: &mut Instance,
    ) -> Result<Option<Millis>, Error> {
        let mut events = Vec::new();
        let mut posts = Vec::new();
        for id in instance.role_tasks().take_changes() {
            match self.notice(instance, id) {
                Ok(notice) => {
                    posts.extend(
                        instance
                            .node(id.0)
                            .role()
                            .map(|role| worklists::post(link, &role.name, &notice)),
                    );
                }
                Err(event) => events.push(*event),
            }
        }
        try_join_all(posts).await?;
        let mut wake_at = None::<Millis>;
        let mut overdue = Vec::new();
        let now = now();
        let mut wake = |at: Millis| wake_at = Some(wake_at.map_or(at, |earlier| earlier.min(at)));
        for (id, run) in instance.runs() {
            for (at, event) in deadlines(instance, id, run) {
                match at {
                    _ if at > now => wake(at),
                    _ if run.is_assigned() => events.push(event()),
                    _ => overdue.push(event()),
                }
            }
            events.extend(firing(instance, id, run));
        }
        if overdue.is_empty() {
            self.grace = None;
        } else if self.has_all_requests(link, now).await? {
            events.extend(overdue);
        } else {
            wake(now + GRACE_MS / 2);
        }
        let mut entries: Vec<Entry> = events.into_iter().map(|event| event.by(peer)).collect();
        entries.retain(|entry| entry.id().is_none_or(|id| self.written.insert(id)));
        try_join_all(entries.iter().map(|entry| records::append(link, &instance.plan.id, entry)))
            .await?;
        Ok(wake_at)
    }

    /// Whether deadlines may now be enforced. A result that reached the broker in time may still be
    /// on its way, above all after an outage.
    async fn has_all_requests(&mut self, link: &Link, now: Millis) -> Result<bool, Error> {
        let (since, busy_at) = self.grace.get_or_insert((now, now));
        if link.length_of(REQUESTS).await?.unwrap_or(0) > 0 {
            *busy_at = now;
        }
        Ok(now >= (*busy_at + GRACE_MS).min(*since + LONGEST_GRACE_MS))
    }

    /// Makes the notice of a run, or else the failure of a task whose inputs cannot be had.
    fn notice(&mut self, instance: &mut Instance, id: RunId) -> Result<Notice, Box<Event>> {
        let answers = instance.role_tasks().take_answers(id);
        let node = instance.node(id.0);
        let run = instance.run(id).filter(|_| instance.is_open(id));
        let mut state = State::default();
        if let (Some(leases), Some(role)) = (instance.leases(id), node.role()) {
            state.backoffs.clone_from(&leases.backoffs);
            state.version = leases.version;
            state.free = leases.free(role);
            state.since = leases.since;
            state.leases = leases.public();
            state.out.clone_from(&leases.out);
        }
        let mut brief = None;
        if let Some(run) = run {
            state.is_open = true;
            state.attempt = run.attempt;
            state.due = run.due;
            if !self.briefed.contains(&id) {
                let failed = |failure| step::failed(node, id.1, run, failure);
                brief = self::brief(instance, id, run).map_err(failed)?.map(Box::new);
                self.briefed.insert(id);
            }
        } else {
            self.briefed.remove(&id);
            state.leases.retain(|lease| lease.is_done);
            state.leases.iter_mut().for_each(|lease| lease.output = None);
        }
        Ok(Notice::Task { id: step::key(&instance.plan.id, node, id.1), brief, state, answers })
    }
}

fn brief(instance: &Instance, (index, round): RunId, run: &Run) -> Result<Option<Brief>, Failure> {
    let node = instance.node(index);
    let (Some(task), Some(role)) = (node.task(), node.role()) else { return Ok(None) };
    Ok(Some(Brief {
        instance: instance.plan.id.clone(),
        node: node.name.clone(),
        round,
        process: instance.plan.process.name.clone(),
        service: task.service.clone(),
        role: role.clone(),
        input: step::input(task, run)?,
        outputs: task.outputs.clone().unwrap_or_default(),
        timeout_ms: task.timeout_ms,
        since: run.since,
        overdue_at: run.overdue_at,
        undoes: step::undoes(instance, run),
    }))
}

/// Returns the run's deadlines, each with the event that is due then.
fn deadlines<'a>(
    instance: &'a Instance,
    id @ (index, round): RunId,
    run: &Run,
) -> impl Iterator<Item = (Millis, impl Fn() -> Event + use<'a>)> + use<'a> {
    let leases = instance.leases(id).filter(|_| instance.is_open(id));
    let lapses = leases
        .into_iter()
        .flat_map(crate::TaskLeases::held)
        .map(|lease| (lease.until, Some(lease)));
    // A quick attempt does not say that it has begun, so only a back-off rules one out.
    let is_outcome_unknown = run.is_assigned() && run.overdue_at.is_some_and(|at| run.due < at);
    lapses.chain(run.overdue_at.map(|at| (at, None))).map(move |(at, lease)| {
        let event = move || {
            let node = instance.node(index).name.clone();
            match lease {
                Some(lease) => {
                    let user = lease.user.clone();
                    let lease = lease.id.clone().unwrap_or_default();
                    Event::Lapsed { node, round, user, lease, until: at }
                }
                None => Event::Overdue { node, round, is_outcome_unknown },
            }
        };
        (at, event)
    })
}

fn firing(instance: &Instance, (index, round): RunId, run: &Run) -> Option<Event> {
    let Stage::Settled { output, is_default } = run.stage.clone() else { return None };
    let node = instance.node(index);
    let output = Some(output);
    Some(
        match step::choose_edges(node, &step::edges(instance, index), &run.scope, output.as_ref()) {
            Ok(edges) => Event::Fired { node: node.name.clone(), round, output, edges, is_default },
            Err(failure) => step::failed(node, round, run, failure),
        },
    )
}
