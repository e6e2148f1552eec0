//! What an instance's stream means: where the tokens are, and which agents have work. This module
//! does no I/O and reads no clock, so all who read the same entries agree.

mod compensations;
mod leases;
mod progress;
mod role_tasks;
mod run;
mod runs;
mod settlement;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::Arc;

use self::compensations::Compensation;
pub use self::leases::{Answer, TaskLease, TaskLeases};
pub use self::progress::{Step, StepState};
use self::role_tasks::RoleTasks;
use self::run::Purpose;
pub use self::run::{Run, RunId, Stage, Undone};
use self::runs::{Fatal, Runs};
pub use self::settlement::CLOSED;
use self::tokens::Tokens;
use crate::expression::{self, Scope};
use crate::pins::{MAX_GATHERED_BYTES, check_size};
use crate::process::Graph;
use crate::wording::quoted_list;
use crate::{
    Assignment, Ending, Entry, Error, Event, Failure, Kind, Millis, Node, Object, Outcome, Plan,
};

const MAX_ENTRIES: u64 = 100_000;
const MAX_BYTES: usize = 64 * 1024 * 1024;
const MAX_RUNS_AT_ONCE: usize = 10_000;
/// Once an ending's reason is this long, only the history names further compensations that fail.
const LONG_REASON_BYTES: usize = 10_000;

#[derive(Debug)]
pub struct Instance {
    pub(crate) plan: Arc<Plan>,
    pub(crate) graph: Arc<Graph>,
    pub started_at: Millis,
    tokens: Tokens,
    runs: Runs,
    /// What all branches know together, for the result.
    scope: Scope,
    stopping: Option<Ending>,
    termination: Option<Termination>,
    entries: u64,
    bytes: usize,
}

#[derive(Debug)]
enum Termination {
    /// The result is worked out only for a reader that asks for the ending.
    Complete,
    Ended(Ending),
}

impl Instance {
    /// Makes the instance from the first entry of its stream.
    pub fn start(entry: Entry) -> Result<Self, Error> {
        let Event::Started { plan } = entry.event else {
            return Err(Error::invalid("the history lacks its start"));
        };
        let plan: Arc<Plan> = plan.into();
        let graph = Arc::new(Graph::of(&plan.process)?);
        if plan.assignments.len() != plan.process.nodes.len() {
            return Err(Error::invalid("the plan does not place every node"));
        }
        let mut instance = Self {
            started_at: entry.at,
            tokens: Tokens::new(plan.process.edges.len()),
            runs: Runs::new(plan.clone(), graph.clone()),
            scope: Scope::new(&plan.input, plan.process.tasks().map(|(name, _)| name)),
            stopping: None,
            termination: None,
            entries: 1,
            bytes: 0,
            graph,
            plan,
        };
        for node in instance.plan.process.starts() {
            instance.runs.activate(node, instance.scope.clone().into(), Purpose::Flows, entry.at);
        }
        instance.check_for_end(entry.at);
        Ok(instance)
    }

    pub fn replay(entries: impl IntoIterator<Item = Entry>) -> Result<Self, Error> {
        let mut entries = entries.into_iter();
        let mut instance =
            Self::start(entries.next().ok_or_else(|| Error::invalid("the history is empty"))?)?;
        entries.for_each(|entry| drop(instance.apply(entry, 0)));
        Ok(instance)
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn node(&self, node: usize) -> &Node {
        &self.plan.process.nodes[node]
    }

    pub fn assignment(&self, node: usize) -> &Assignment {
        &self.runs.state(node).assignment
    }

    /// Returns the open runs. An instance that is over has none.
    pub fn runs(&self) -> impl Iterator<Item = (RunId, &Run)> {
        self.runs.open().iter().filter(|_| !self.is_over()).map(|(id, run)| (*id, run))
    }

    pub(crate) fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.get(id).filter(|_| !self.is_over())
    }

    /// Returns the leases of a role's task, also once the task has closed.
    pub fn leases(&self, id: RunId) -> Option<&TaskLeases> {
        self.runs.role_tasks.get(id)
    }

    /// Whether the run is on a worklist, and takes requests.
    pub(crate) fn is_open(&self, id: RunId) -> bool {
        self.runs.is_posted(id) && !self.is_over()
    }

    pub(crate) fn role_tasks(&mut self) -> &mut RoleTasks {
        &mut self.runs.role_tasks
    }

    /// For each edge, how many tokens it has carried.
    pub fn carried(&self) -> &[u64] {
        self.tokens.carried()
    }

    /// Returns the state of a run, and the same in words. `is_there` tells whether an inbox exists.
    pub fn state_of(
        &self,
        id: RunId,
        run: &Run,
        is_there: &dyn Fn(&str) -> bool,
    ) -> (StepState, String) {
        progress::state_of(self, id, run, is_there)
    }

    /// Returns a step for each node. A node with several runs shows its oldest.
    pub fn steps(&self, is_there: &dyn Fn(&str) -> bool) -> Vec<Step> {
        progress::steps(self, is_there)
    }

    pub fn is_over(&self) -> bool {
        self.termination.is_some()
    }

    /// Returns how the instance will end, while it still has compensations to run.
    pub fn stopping(&self) -> Option<&Ending> {
        self.stopping.as_ref().filter(|_| !self.is_over())
    }

    pub fn ending(&self) -> Option<Ending> {
        Some(match self.termination.as_ref()? {
            Termination::Ended(ending) => ending.clone(),
            Termination::Complete => self.completion(),
        })
    }

    /// An entry that comes too late, or makes no sense, changes nothing. If that entry is a request,
    /// this returns why it is refused.
    pub(crate) fn apply(&mut self, Entry { at, by, event }: Entry, bytes: usize) -> Option<String> {
        if self.is_over() {
            return matches!(event, Event::Asked { .. }).then(|| CLOSED.into());
        }
        self.entries += 1;
        self.bytes += bytes;
        let refusal = match self.apply_event(event, &by, at) {
            Ok(fatal) => {
                for failed in fatal {
                    self.give_up(failed, at);
                }
                None
            }
            Err(refusal) => {
                // If refused requests counted against the limits, anyone who has a role could fail
                // an instance long after their own task.
                self.entries -= 1;
                self.bytes -= bytes;
                Some(refusal)
            }
        };
        self.check_for_end(at);
        refusal
    }

    /// Applies the entry, and writes into a request why it was refused.
    pub(crate) fn annotate(&mut self, entry: &mut Entry, bytes: usize) {
        let why = self.apply(entry.clone(), bytes);
        if let Event::Asked { refusal, .. } = &mut entry.event {
            *refusal = why;
        }
    }

    /// Returns the runs that the event fails for good, or the refusal of a request.
    fn apply_event(&mut self, event: Event, by: &str, at: Millis) -> Result<Vec<Fatal>, String> {
        let graph = self.graph.clone();
        let id =
            |node: &str, round| (graph.indices.get(node).copied().unwrap_or(usize::MAX), round);
        let is_stopping = self.stopping.is_some();
        let runs = &mut self.runs;
        let mut fatal = Vec::new();
        match event {
            Event::Started { .. } => {}
            Event::Began { node, round, attempt, is_resumed } => {
                if let Some(run) = runs.get_mut(id(&node, round)) {
                    run.begin(attempt, is_resumed);
                }
            }
            Event::Fired { node, round, output, edges, is_default } => {
                self.fire(id(&node, round), output.unwrap_or_default(), is_default, &edges, at);
            }
            Event::Failed {
                node,
                round,
                attempt,
                error,
                setback,
                is_outcome_unknown,
                retry_after_ms,
            } => {
                let id = id(&node, round);
                if runs.get(id).is_some_and(|run| run.attempt == attempt) {
                    let failure = Failure { error, setback, is_outcome_unknown, retry_after_ms };
                    fatal.extend(runs.fail(id, &failure, is_stopping, at));
                }
            }
            Event::Moved { node, round, to, has_gone, .. } => {
                if let Some(&node) = graph.indices.get(&node) {
                    fatal = runs.reassign(node, round, &to.into(), has_gone, at);
                }
            }
            Event::Unprovided { node, reason } => {
                if let Some(&node) = graph.indices.get(&node) {
                    runs.note_unprovided(node, reason);
                }
            }
            Event::Asked { role, request, .. } => {
                fatal.extend(settlement::apply_request(runs, &role, by, request, is_stopping, at)?);
            }
            Event::Lapsed { node, round, lease, until, .. } => {
                let is_meant = |held: &TaskLease| held.is_named(&lease) && held.until == until;
                fatal.extend(settlement::end_leases(runs, id(&node, round), at, is_meant));
            }
            Event::Revoked { node, round, user } => {
                let is_meant = |held: &TaskLease| held.user == user;
                fatal.extend(settlement::end_leases(runs, id(&node, round), at, is_meant));
            }
            Event::Overdue { node, round, is_outcome_unknown } => {
                runs.note_possible_effect(id(&node, round), is_outcome_unknown);
                fatal.extend(settlement::expire(runs, id(&node, round), at));
            }
            Event::Stopped(ending) => self.stop(ending, at),
            Event::Ended(ending) => self.termination = Some(Termination::Ended(ending)),
        }
        Ok(fatal)
    }

    fn fire(&mut self, id: RunId, output: Object, is_default: bool, edges: &[usize], at: Millis) {
        let Some(Run { mut scope, purpose, .. }) = self.runs.close_fired(id, is_default) else {
            return;
        };
        let plan = self.plan.clone();
        match (&plan.process.nodes[id.0], purpose) {
            (_, Purpose::Resolves(owner)) => {
                return self.runs.enter(owner, Stage::Settled { output, is_default: false });
            }
            (_, Purpose::Undoes(_)) => return,
            (Node { kind: Kind::End, .. }, _) => return self.complete(at),
            (Node { kind: Kind::Task(task), name }, _) => {
                self.scope.record(name, output.clone(), self.entries);
                Arc::make_mut(&mut scope).record(name, output, self.entries);
                if let Some(node) = self.graph.compensations[id.0]
                    && !is_default
                    && task.role.is_none()
                {
                    let undone = Undone { run: id, is_outcome_unknown: false };
                    self.runs.compensations.push(Compensation {
                        node,
                        undone,
                        scope: scope.clone(),
                    });
                }
            }
            _ => {}
        }
        if self.stopping.is_some() {
            return;
        }
        for &edge in self.graph.outgoing[id.0].iter().filter(|edge| edges.contains(edge)) {
            self.tokens.put(edge, scope.clone());
            let target = self.graph.ends[edge].1;
            let needed = if plan.process.nodes[target].kind.waits_for_all() {
                &self.graph.incoming[target][..]
            } else {
                &[edge]
            };
            if let Some(joined) = self.tokens.take(needed) {
                self.runs.activate(target, joined, Purpose::Flows, at);
            }
        }
    }

    fn give_up(&mut self, Fatal { run, why }: Fatal, at: Millis) {
        if self.runs.close_failed(run).is_some_and(|run| run.is_compensation()) {
            self.fail_to_undo(&why);
        } else {
            self.stop(Ending::failed(why), at);
        }
    }

    fn stop(&mut self, ending: Ending, at: Millis) {
        if self.stopping.is_none() {
            self.stopping = Some(ending);
            self.runs.stop_all(at);
        }
    }

    /// Makes the ending a failure. The other compensations still run.
    fn fail_to_undo(&mut self, why: &str) {
        if let Some(ending) = &mut self.stopping {
            ending.outcome = Outcome::Failed;
            if ending.reason.len() < LONG_REASON_BYTES {
                ending.reason = format!("{}; and not all is undone, since {why}", ending.reason);
            }
        }
    }

    fn completion(&self) -> Ending {
        let result = match &self.plan.process.result {
            Some(text) => expression::evaluate(text, &self.scope),
            None => Ok(self.scope.outputs()),
        };
        match result.and_then(|value| check_size("it", &value, MAX_GATHERED_BYTES).map(|()| value))
        {
            Ok(result) => Ending { outcome: Outcome::Completed, result, reason: String::new() },
            Err(why) => {
                Ending::failed(format!("every task is done, but there is no result: {why}"))
            }
        }
    }

    /// If there is anything to undo, the result is worked out now, since its failure would undo it.
    fn complete(&mut self, at: Millis) {
        match (!self.runs.compensations.is_empty()).then(|| self.completion()) {
            Some(ending) if ending.outcome == Outcome::Failed => self.stop(ending, at),
            _ => self.termination = Some(Termination::Complete),
        }
    }

    /// Stops an instance that is too large or stuck, starts its next compensation, or ends it.
    fn check_for_end(&mut self, at: Millis) {
        if !self.is_over() && self.stopping.is_none() {
            if !self.runs.open().is_empty() {
                if self.has_outgrown(1) || self.runs.open().len() > MAX_RUNS_AT_ONCE {
                    let why = format!(
                        "it has passed {MAX_ENTRIES} events, 64 MiB of them, or {MAX_RUNS_AT_ONCE} steps at once; look for a loop without end"
                    );
                    self.stop(Ending::failed(why), at);
                }
            } else if let Some(edge) = self.tokens.first_edge() {
                self.stop(Ending::failed(self.deadlock(self.graph.ends[edge].1)), at);
            } else {
                self.complete(at);
            }
        }
        if !self.is_over() && self.stopping.is_some() {
            if self.runs.open().is_empty() {
                self.undo_next(at);
            } else if self.has_outgrown(3) {
                self.fail_to_undo("that took too many events");
                self.termination = self.stopping.clone().map(Termination::Ended);
            }
        }
        if self.is_over() {
            self.runs.touch_all();
        }
        debug_assert!(self.is_over() || !self.runs.open().is_empty(), "an instance is left idle");
    }

    fn undo_next(&mut self, at: Millis) {
        match self.runs.compensations.pop() {
            Some(Compensation { node, undone, scope }) => {
                self.runs.activate(node, scope, Purpose::Undoes(undone), at);
            }
            None => self.termination = self.stopping.clone().map(Termination::Ended),
        }
    }

    fn has_outgrown(&self, times: u8) -> bool {
        self.entries > u64::from(times) * MAX_ENTRIES || self.bytes > usize::from(times) * MAX_BYTES
    }

    fn deadlock(&self, node: usize) -> String {
        let absent = self.graph.incoming[node].iter().filter(|edge| !self.tokens.is_on(**edge));
        let absent = quoted_list(absent.map(|edge| &self.plan.process.edges[*edge].from));
        format!("{} waits for {absent}, and nothing is left to run", self.node(node))
    }
}
