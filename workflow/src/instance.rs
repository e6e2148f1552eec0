//! What an instance's stream means: where the tokens are, and which agents have work. It does no
//! I/O and runs no expression, so all who read the same entries agree.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::expression::{self, Scope};
use crate::pins::{MAX_GATHERED_BYTES, check_size};
use crate::process::Graph;
use crate::{
    Ending, Entry, Error, Event, Kind, Millis, Node, Object, Outcome, Plan, Seat, Setback,
};

const MAX_ENTRIES: u64 = 100_000;
const MAX_BYTES: usize = 64 * 1024 * 1024;
const MAX_RUNS_AT_ONCE: usize = 10_000;
const MAX_BACKOFF_MS: Millis = 5 * 60 * 1000;

/// A node's place, and the round.
pub type RunId = (usize, u64);

/// A node that has its tokens and has not fired.
#[derive(Clone, Debug)]
pub struct Run {
    pub attempt: u32,
    /// The end of its timer or its back-off. Zero if it has none, whatever the clocks say.
    pub due: Millis,
    pub has_begun: bool,
    /// It overran, and waits to be moved.
    pub has_overrun: bool,
    /// What its tokens brought.
    pub(crate) scope: Arc<Scope>,
}

#[derive(Debug)]
enum Verdict {
    Complete,
    Ended(Ending),
}

#[derive(Debug)]
pub struct Instance {
    pub(crate) plan: Arc<Plan>,
    pub(crate) graph: Arc<Graph>,
    pub started_at: Millis,
    seats: Vec<Seat>,
    /// By edge, each with what its branch knows.
    tokens: Vec<VecDeque<Arc<Scope>>>,
    /// By node.
    rounds: Vec<u64>,
    runs: BTreeMap<RunId, Run>,
    /// What all branches know together, for the result.
    scope: Scope,
    verdict: Option<Verdict>,
    entries: u64,
    bytes: usize,
}

impl Instance {
    /// From the first entry of a stream.
    pub fn start(entry: Entry) -> Result<Self, Error> {
        let Event::Started { plan } = entry.event else {
            return Err(Error::invalid("the history lacks its start"));
        };
        let (graph, process) = (Graph::of(&plan.process)?, &plan.process);
        if plan.seats.len() != process.nodes.len() {
            return Err(Error::invalid("the plan does not place every node"));
        }
        let mut instance = Self {
            started_at: entry.at,
            seats: plan.seats.clone(),
            tokens: vec![VecDeque::new(); process.edges.len()],
            rounds: vec![0; process.nodes.len()],
            runs: BTreeMap::new(),
            scope: Scope::new(&plan.input, process.tasks().map(|it| it.0)),
            verdict: None,
            entries: 1,
            bytes: 0,
            graph: graph.into(),
            plan: plan.into(),
        };
        for node in 0..instance.rounds.len() {
            if instance.node(node).kind == Kind::Start {
                instance.activate(node, instance.scope.clone().into(), entry.at);
            }
        }
        instance.judge();
        Ok(instance)
    }

    pub fn replay(entries: impl IntoIterator<Item = Entry>) -> Result<Self, Error> {
        let mut entries = entries.into_iter();
        let mut instance =
            Self::start(entries.next().ok_or_else(|| Error::invalid("the history is empty"))?)?;
        entries.for_each(|entry| instance.apply(entry, 0));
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

    /// An entry that comes too late, or makes no sense, changes nothing.
    pub(crate) fn apply(&mut self, Entry { at, event, .. }: Entry, bytes: usize) {
        if self.is_over() {
            return;
        }
        (self.entries, self.bytes) = (self.entries + 1, self.bytes + bytes);
        let graph = self.graph.clone();
        let id = |node: &str, round| Some((*graph.places.get(node)?, round));
        match event {
            Event::Started { .. } => {}
            Event::Began { node, round, attempt } => {
                if let Some(run) = id(&node, round).and_then(|it| self.runs.get_mut(&it)) {
                    run.has_begun |= run.attempt == attempt;
                }
            }
            Event::Fired { node, round, output, edges } => {
                if let Some((id, run)) = id(&node, round).and_then(|it| self.runs.remove_entry(&it))
                {
                    self.fire(id.0, run.scope, output, &edges, at);
                }
            }
            Event::Failed { node, round, attempt, error, setback } => {
                if let Some(id) = id(&node, round)
                    .filter(|it| self.run(*it).is_some_and(|run| run.attempt == attempt))
                {
                    self.fail(id, &error, setback, at);
                }
            }
            Event::Moved { node, to, .. } => {
                if let Some(&node) = graph.places.get(&node) {
                    self.seats[node] = to;
                    for (_, run) in self.runs.range_mut((node, 0)..=(node, u64::MAX)) {
                        (run.has_overrun, run.has_begun) = (false, false);
                    }
                }
            }
            Event::Ended(ending) => self.verdict = Some(Verdict::Ended(ending)),
        }
        self.judge();
    }

    fn fire(
        &mut self,
        node: usize,
        mut scope: Arc<Scope>,
        output: Option<Object>,
        edges: &[usize],
        at: Millis,
    ) {
        let (plan, graph) = (self.plan.clone(), self.graph.clone());
        match &plan.process.nodes[node] {
            Node { kind: Kind::End, .. } => self.verdict = Some(Verdict::Complete),
            Node { kind: Kind::Task(_), name } => {
                let output = output.unwrap_or_default();
                self.scope.record(name, output.clone(), self.entries);
                Arc::make_mut(&mut scope).record(name, output, self.entries);
            }
            _ => {}
        }
        for &edge in graph.outgoing[node].iter().filter(|it| edges.contains(it)) {
            self.tokens[edge].push_back(scope.clone());
            let target = graph.ends[edge].1;
            let needed = if self.node(target).kind.waits_for_all() {
                &graph.incoming[target][..]
            } else {
                &[edge]
            };
            if needed.iter().all(|it| !self.tokens[*it].is_empty()) {
                let joined = needed.iter().filter_map(|it| self.tokens[*it].pop_front()).reduce(
                    |mut all, other| {
                        Arc::make_mut(&mut all).absorb(&other);
                        all
                    },
                );
                self.activate(target, joined.unwrap_or_else(|| scope.clone()), at);
            }
        }
    }

    fn activate(&mut self, node: usize, scope: Arc<Scope>, at: Millis) {
        self.rounds[node] += 1;
        let due = if let Kind::Timer { after_ms } = self.node(node).kind {
            at.saturating_add(after_ms)
        } else {
            0
        };
        let run = Run { attempt: 1, due, has_begun: false, has_overrun: false, scope };
        self.runs.insert((node, self.rounds[node]), run);
    }

    fn fail(&mut self, id: RunId, error: &str, setback: Setback, at: Millis) {
        let (node, Some(run)) = (&self.plan.process.nodes[id.0], self.runs.get_mut(&id)) else {
            return;
        };
        let Some(task) =
            node.task().filter(|it| setback != Setback::Final && run.attempt <= it.retries)
        else {
            let times =
                if run.attempt > 1 { format!(" {} times", run.attempt) } else { String::new() };
            self.verdict =
                Some(Verdict::Ended(Ending::failed(format!("{node} failed{times}: {error}"))));
            return;
        };
        let backoff = task.backoff_ms.saturating_mul(2_u64.saturating_pow(run.attempt - 1));
        run.due = at.saturating_add(backoff.min(MAX_BACKOFF_MS.max(task.backoff_ms)));
        (run.attempt, run.has_begun, run.has_overrun) =
            (run.attempt + 1, false, setback == Setback::Overrun);
    }

    fn judge(&mut self) {
        let failure = if self.is_over() {
            return;
        } else if self.runs.is_empty() {
            let Some(edge) = self.tokens.iter().position(|it| !it.is_empty()) else {
                self.verdict = Some(Verdict::Complete);
                return;
            };
            let node = self.graph.ends[edge].1;
            let absent = self.graph.incoming[node].iter().filter(|it| self.tokens[**it].is_empty());
            let absent: Vec<_> = absent.map(|it| &self.plan.process.edges[*it].from).collect();
            format!("{} waits for {absent:?}, and nothing is left to run", self.node(node))
        } else if self.entries > MAX_ENTRIES
            || self.bytes > MAX_BYTES
            || self.runs.len() > MAX_RUNS_AT_ONCE
        {
            format!(
                "it has passed {MAX_ENTRIES} events, 64 MiB of them, or {MAX_RUNS_AT_ONCE} steps at once; look for a loop without end"
            )
        } else {
            return;
        };
        self.verdict = Some(Verdict::Ended(Ending::failed(failure)));
    }

    pub fn ending(&self) -> Option<Ending> {
        if let Verdict::Ended(ending) = self.verdict.as_ref()? {
            return Some(ending.clone());
        }
        let result =
            self.plan.process.result.as_ref().map_or_else(
                || Ok(self.scope.outputs()),
                |it| expression::evaluate(it, &self.scope),
            );
        Some(match result.and_then(|it| check_size("it", &it, MAX_GATHERED_BYTES).map(|()| it)) {
            Ok(result) => Ending { outcome: Outcome::Completed, result, reason: String::new() },
            Err(why) => {
                Ending::failed(format!("every task is done, but there is no result: {why}"))
            }
        })
    }
}
