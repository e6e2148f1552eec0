//! What an instance's stream means: where the tokens are, and which agents have work. It does no
//! I/O and reads no clock, so all who read the same entries agree.

mod attempts;
mod ending;
mod leases;
mod progress;
mod roles;
#[cfg(test)]
mod tests;
mod undoing;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use self::ending::Verdict;
pub use self::leases::{Answer, Lease, Leases};
use self::progress::NodeRecord;
pub use self::progress::{Step, StepState};
pub use self::roles::CLOSED;
use self::undoing::Debt;
pub use self::undoing::Undone;
use crate::expression::Scope;
use crate::process::Graph;
use crate::{Ending, Entry, Error, Event, Failure, Kind, Millis, Node, Object, Plan, Seat};

/// A node's place, and the round.
pub type RunId = (usize, u64);

/// A node that has its tokens and has not fired.
#[derive(Clone, Debug)]
pub struct Run {
    pub stage: Stage,
    purpose: Purpose,
    /// Its node's, unless it has been moved alone.
    pub seat: Arc<Seat>,
    pub since: Millis,
    /// The end of its longest wait.
    pub overdue_at: Option<Millis>,
    pub attempt: u32,
    /// The end of its timer or its back-off. Zero if it has none, whatever the clocks say.
    pub due: Millis,
    pub has_begun: bool,
    /// It overran, and waits to be moved.
    pub has_overrun: bool,
    /// How many of its attempts have gone with their peers. Those do not count against its retries.
    pub(crate) lost_attempts: u32,
    /// The same without those that turned out to have only lost their connection.
    pub(crate) crashes: u32,
    /// An attempt that gave no result may have had its effect.
    pub(crate) may_have_effect: bool,
    /// What its tokens brought.
    pub(crate) scope: Arc<Scope>,
}

#[derive(Clone, Debug)]
pub enum Stage {
    /// To the node's agent.
    Assigned,
    /// On a worklist.
    Posted,
    /// Another task is settling its results.
    InConflict,
    /// The guardian is to fire it.
    Settled { output: Object, is_default: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Flows,
    Resolves(RunId),
    Undoes(Undone),
}

#[derive(Debug)]
pub struct Instance {
    pub(crate) plan: Arc<Plan>,
    pub(crate) graph: Arc<Graph>,
    pub started_at: Millis,
    seats: Vec<Arc<Seat>>,
    /// By edge, each with what its branch knows.
    tokens: Vec<VecDeque<Arc<Scope>>>,
    /// By node.
    rounds: Vec<u64>,
    records: Vec<NodeRecord>,
    /// By edge, how many tokens it has carried.
    carried: Vec<u64>,
    runs: BTreeMap<RunId, Run>,
    /// What all branches know together, for the result.
    scope: Scope,
    leases: BTreeMap<RunId, Leases>,
    changed: BTreeSet<RunId>,
    debts: Vec<Debt>,
    stopping: Option<Ending>,
    verdict: Option<Verdict>,
    entries: u64,
    bytes: usize,
}

impl Run {
    pub(crate) fn is_compensation(&self) -> bool {
        self.undone().is_some()
    }

    pub(crate) fn undone(&self) -> Option<Undone> {
        if let Purpose::Undoes(undone) = self.purpose { Some(undone) } else { None }
    }

    pub fn is_assigned(&self) -> bool {
        matches!(self.stage, Stage::Assigned)
    }
}

impl Instance {
    /// From the first entry of a stream.
    pub fn start(entry: Entry) -> Result<Self, Error> {
        let Event::Started { plan } = entry.event else {
            return Err(Error::invalid("the history lacks its start"));
        };
        let graph = Graph::of(&plan.process)?;
        let process = &plan.process;
        if plan.seats.len() != process.nodes.len() {
            return Err(Error::invalid("the plan does not place every node"));
        }
        let mut instance = Self {
            started_at: entry.at,
            seats: plan.seats.iter().cloned().map(Arc::new).collect(),
            tokens: vec![VecDeque::new(); process.edges.len()],
            rounds: vec![0; process.nodes.len()],
            records: vec![NodeRecord::default(); process.nodes.len()],
            carried: vec![0; process.edges.len()],
            runs: BTreeMap::new(),
            scope: Scope::new(&plan.input, process.tasks().map(|(name, _)| name)),
            leases: BTreeMap::new(),
            changed: BTreeSet::new(),
            debts: Vec::new(),
            stopping: None,
            verdict: None,
            entries: 1,
            bytes: 0,
            graph: graph.into(),
            plan: plan.into(),
        };
        for node in 0..instance.rounds.len() {
            if instance.node(node).kind == Kind::Start {
                instance.activate(node, instance.scope.clone().into(), Purpose::Flows, entry.at);
            }
        }
        instance.judge(entry.at);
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

    pub fn node(&self, place: usize) -> &Node {
        &self.plan.process.nodes[place]
    }

    pub fn seat(&self, node: usize) -> &Seat {
        &self.seats[node]
    }

    /// None once it is over.
    pub fn runs(&self) -> impl Iterator<Item = (RunId, &Run)> {
        self.runs.iter().filter(|_| !self.is_over()).map(|(id, run)| (*id, run))
    }

    pub(crate) fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.get(&id).filter(|_| !self.is_over())
    }

    pub fn is_over(&self) -> bool {
        self.verdict.is_some()
    }

    /// An entry that comes too late, or makes no sense, changes nothing. If that is a request, this
    /// says why.
    pub(crate) fn apply(&mut self, Entry { at, by, event }: Entry, bytes: usize) -> Option<String> {
        if self.is_over() {
            return matches!(event, Event::Asked { .. }).then(|| CLOSED.into());
        }
        self.entries += 1;
        self.bytes += bytes;
        let graph = self.graph.clone();
        let mut refusal = None;
        let id = |node: &str, round| (graph.places.get(node).copied().unwrap_or(usize::MAX), round);
        match event {
            Event::Started { .. } => {}
            Event::Began { node, round, attempt, is_resumed } => {
                self.begin(id(&node, round), attempt, is_resumed);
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
                if self.run(id).is_some_and(|run| run.attempt == attempt) {
                    self.fail(
                        id,
                        &Failure { error, setback, is_outcome_unknown, retry_after_ms },
                        at,
                    );
                }
            }
            Event::Moved { node, round, to, has_gone, .. } => {
                if let Some(&node) = graph.places.get(&node) {
                    self.reseat(node, round, &to.into(), has_gone, at);
                }
            }
            Event::Unprovided { node, reason } => {
                if let Some(&node) = graph.places.get(&node) {
                    self.records[node].why_unprovided = Some(reason);
                }
            }
            Event::Asked { role, request, .. } => refusal = self.ask(&role, &by, request, at).err(),
            Event::Lapsed { node, round, lease, until, .. } => {
                self.end_leases(id(&node, round), at, |held| {
                    held.is_named(&lease) && held.until == until
                });
            }
            Event::Revoked { node, round, user } => {
                self.end_leases(id(&node, round), at, |held| held.user == user);
            }
            Event::Overdue { node, round, is_outcome_unknown } => {
                self.note_possible_effect(id(&node, round), is_outcome_unknown);
                self.give_up_on(id(&node, round), at);
            }
            Event::Stopped(ending) => self.stop(ending, at),
            Event::Ended(ending) => self.verdict = Some(Verdict::Ended(ending)),
        }
        if refusal.is_some() {
            // Or anyone who has a role could fail an instance, long after their own task.
            self.entries -= 1;
            self.bytes -= bytes;
        }
        self.judge(at);
        refusal
    }

    /// The same, and writes into a request why it was refused.
    pub(crate) fn annotate(&mut self, entry: &mut Entry, bytes: usize) {
        let why = self.apply(entry.clone(), bytes);
        if let Event::Asked { refusal, .. } = &mut entry.event {
            *refusal = why;
        }
    }

    fn close(&mut self, id: RunId) -> Option<Run> {
        let run = self.runs.remove(&id)?;
        self.records[id.0].outcome = StepState::Stopped;
        self.touch(id);
        self.owe_on_close(id, &run);
        Some(run)
    }

    fn fire(&mut self, id: RunId, output: Object, is_default: bool, edges: &[usize], at: Millis) {
        // All attempts have one key, so a result accounts for the effect of every one.
        if let Some(run) = self.runs.get_mut(&id) {
            run.may_have_effect &= is_default;
        }
        let Some(Run { mut scope, purpose, .. }) = self.close(id) else { return };
        self.record_firing(id.0, purpose, is_default);
        let plan = self.plan.clone();
        let graph = self.graph.clone();
        match (&plan.process.nodes[id.0], purpose) {
            (_, Purpose::Resolves(owner)) => return self.settle(owner, output, false),
            (_, Purpose::Undoes(_)) => return,
            (Node { kind: Kind::End, .. }, _) => return self.complete(at),
            (Node { kind: Kind::Task(task), name }, _) => {
                self.scope.record(name, output.clone(), self.entries);
                Arc::make_mut(&mut scope).record(name, output, self.entries);
                if !is_default && task.role.is_none() {
                    self.owe(Undone { run: id, is_outcome_unknown: false }, scope.clone());
                }
            }
            _ => {}
        }
        if self.stopping.is_some() {
            return;
        }
        for &edge in graph.outgoing[id.0].iter().filter(|edge| edges.contains(edge)) {
            self.tokens[edge].push_back(scope.clone());
            self.carried[edge] += 1;
            let target = graph.ends[edge].1;
            let needed = if self.node(target).kind.waits_for_all() {
                &graph.incoming[target][..]
            } else {
                &[edge]
            };
            if needed.iter().all(|edge| !self.tokens[*edge].is_empty()) {
                let joined = needed
                    .iter()
                    .filter_map(|edge| self.tokens[*edge].pop_front())
                    .reduce(|mut all, other| {
                        Arc::make_mut(&mut all).absorb(&other);
                        all
                    });
                self.activate(target, joined.unwrap_or_else(|| scope.clone()), Purpose::Flows, at);
            }
        }
    }

    fn activate(&mut self, node: usize, scope: Arc<Scope>, purpose: Purpose, at: Millis) {
        self.rounds[node] += 1;
        let id = (node, self.rounds[node]);
        let task = self.node(node).task();
        let due = if let Kind::Timer { after_ms } = self.node(node).kind {
            at.saturating_add(after_ms)
        } else {
            0
        };
        let is_posted = task.is_some_and(|task| task.role.is_some());
        let run = Run {
            stage: if is_posted { Stage::Posted } else { Stage::Assigned },
            purpose,
            seat: self.seats[node].clone(),
            since: at,
            overdue_at: task.and_then(|task| task.wait_ms).map(|wait| at.saturating_add(wait)),
            attempt: 1,
            due,
            has_begun: false,
            has_overrun: false,
            lost_attempts: 0,
            crashes: 0,
            may_have_effect: false,
            scope,
        };
        self.runs.insert(id, run);
        if is_posted {
            self.leases.insert(id, Leases { since: at, ..Leases::default() });
            self.touch(id);
        }
    }
}
