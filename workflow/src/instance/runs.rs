//! The open runs of an instance, and what remains of those that have closed.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::compensations::Compensations;
use super::progress::StepState;
use super::role_tasks::RoleTasks;
use super::run::{MAX_CRASHES, Purpose, Run, RunId, Stage};
use crate::expression::Scope;
use crate::process::Graph;
use crate::{Assignment, Failure, Millis, Node, Plan};

/// A command that is told to stop has five seconds, in which it may still have its effect. Its
/// compensation must not come before that.
const STOPPING_MS: Millis = 6000;

#[derive(Debug)]
pub struct Runs {
    pub plan: Arc<Plan>,
    pub graph: Arc<Graph>,
    open: BTreeMap<RunId, Run>,
    nodes: Vec<NodeState>,
    pub role_tasks: RoleTasks,
    pub compensations: Compensations,
}

#[derive(Debug)]
pub struct NodeState {
    /// Where the node's next run goes.
    pub assignment: Arc<Assignment>,
    rounds: u64,
    pub firings: u64,
    /// The outcome of the run that closed last.
    pub outcome: StepState,
    pub why_unprovided: Option<String>,
}

/// A run that has failed for good. It is still open, and its instance must give it up.
#[must_use]
pub struct Fatal {
    pub run: RunId,
    pub why: String,
}

impl Runs {
    pub fn new(plan: Arc<Plan>, graph: Arc<Graph>) -> Self {
        let state = |assignment: &Assignment| NodeState {
            assignment: assignment.clone().into(),
            rounds: 0,
            firings: 0,
            outcome: StepState::Idle,
            why_unprovided: None,
        };
        Self {
            nodes: plan.assignments.iter().map(state).collect(),
            plan,
            graph,
            open: BTreeMap::new(),
            role_tasks: RoleTasks::default(),
            compensations: Compensations::default(),
        }
    }

    pub fn node(&self, node: usize) -> &Node {
        &self.plan.process.nodes[node]
    }

    pub fn state(&self, node: usize) -> &NodeState {
        &self.nodes[node]
    }

    pub fn open(&self) -> &BTreeMap<RunId, Run> {
        &self.open
    }

    pub fn get(&self, id: RunId) -> Option<&Run> {
        self.open.get(&id)
    }

    pub fn get_mut(&mut self, id: RunId) -> Option<&mut Run> {
        self.open.get_mut(&id)
    }

    pub fn is_posted(&self, id: RunId) -> bool {
        self.get(id).is_some_and(|run| matches!(run.stage, Stage::Posted))
    }

    /// Opens the node's next run.
    pub fn activate(&mut self, node: usize, scope: Arc<Scope>, purpose: Purpose, at: Millis) {
        let state = &mut self.nodes[node];
        state.rounds += 1;
        let id = (node, state.rounds);
        let mut run =
            Run::new(&self.plan.process.nodes[node], state.assignment.clone(), scope, purpose, at);
        if run.undone().is_some_and(|undone| undone.is_outcome_unknown) {
            run.due = at.saturating_add(STOPPING_MS);
            run.overdue_at = run.overdue_at.map(|at| at.saturating_add(STOPPING_MS));
        }
        if let Stage::Posted = run.stage {
            self.role_tasks.post(id, at);
        }
        let earlier = self.open.insert(id, run);
        debug_assert!(earlier.is_none(), "a round is opened once");
    }

    pub fn enter(&mut self, id: RunId, stage: Stage) {
        if let Some(run) = self.open.get_mut(&id) {
            run.enter(stage);
            self.role_tasks.touch(id);
        }
    }

    pub fn note_possible_effect(&mut self, id: RunId, is_possible: bool) {
        if let Some(run) = self.open.get_mut(&id) {
            run.may_have_effect |= is_possible;
        }
    }

    pub fn note_unprovided(&mut self, node: usize, why: String) {
        self.nodes[node].why_unprovided = Some(why);
    }

    pub fn fail(
        &mut self,
        id: RunId,
        failure: &Failure,
        is_stopping: bool,
        at: Millis,
    ) -> Option<Fatal> {
        let run = self.open.get_mut(&id)?;
        let why = run.retry(&self.plan.process.nodes[id.0], failure, is_stopping, at).err()?;
        Some(Fatal { run: id, why })
    }

    /// Without a round, this moves the node and those of its runs that have not been moved alone.
    pub fn reassign(
        &mut self,
        node: usize,
        round: Option<u64>,
        to: &Arc<Assignment>,
        has_gone: bool,
        at: Millis,
    ) -> Vec<Fatal> {
        let state = &mut self.nodes[node];
        let from = state.assignment.clone();
        if round.is_none() {
            state.assignment = to.clone();
        }
        state.why_unprovided = None;
        let element = &self.plan.process.nodes[node];
        let is_provider_lost = has_gone && element.task().is_some();
        let mut fatal = Vec::new();
        let rounds = (node, round.unwrap_or(0))..=(node, round.unwrap_or(u64::MAX));
        for (id, run) in self.open.range_mut(rounds) {
            if round.is_none() && run.assignment != from {
                continue;
            }
            if run.reassign(to, &self.plan.assignments[node], is_provider_lost, at) {
                let why = format!(
                    "{element} failed: its peer went while it was running, {MAX_CRASHES} times"
                );
                fatal.push(Fatal { run: *id, why });
            }
        }
        fatal
    }

    /// Closes a run, and notes the effects that it leaves to be undone.
    pub fn close(&mut self, id: RunId, outcome: StepState) -> Option<Run> {
        let run = self.open.remove(&id)?;
        self.nodes[id.0].outcome = outcome;
        self.role_tasks.touch(id);
        if let Some(compensation) = self.graph.compensations[id.0] {
            let results = self.role_tasks.get(id).map(|leases| leases.results.clone());
            let node = &self.plan.process.nodes[id.0];
            self.compensations.push_closed(
                compensation,
                node,
                id,
                &run,
                results.unwrap_or_default(),
            );
        }
        Some(run)
    }

    pub fn close_fired(&mut self, id: RunId, is_default: bool) -> Option<Run> {
        // All attempts have one key, so a result accounts for the effect of every one.
        self.get_mut(id)?.may_have_effect &= is_default;
        let run =
            self.close(id, if is_default { StepState::Defaulted } else { StepState::Done })?;
        self.nodes[id.0].firings += 1;
        if let Some(undone) = run.undone()
            && self.nodes[undone.run.0].outcome == StepState::Done
        {
            self.nodes[undone.run.0].outcome = StepState::Undone;
        }
        Some(run)
    }

    pub fn close_failed(&mut self, id: RunId) -> Option<Run> {
        let run = self.close(id, StepState::Failed);
        // An earlier failure may have stopped the run already.
        self.nodes[id.0].outcome = StepState::Failed;
        run
    }

    pub fn stop(&mut self, id: RunId) {
        self.close(id, StepState::Stopped);
    }

    /// A task that can be undone and is under way may finish, or else its effect would stay.
    pub fn stop_all(&mut self, at: Millis) {
        for id in self.open.keys().copied().collect::<Vec<_>>() {
            match &self.open[&id] {
                _ if self.graph.compensations[id.0].is_none() => self.stop(id),
                Run { stage: Stage::Assigned, due, has_overrun: false, .. } if *due <= at => {}
                Run { stage: Stage::Posted, .. } => self.drain(id),
                _ => self.stop(id),
            }
        }
    }

    /// Keeps a role's task open only while someone has it whose result would count.
    pub fn drain(&mut self, id: RunId) {
        let is_joint = self.node(id.0).role().is_some_and(|role| role.joint.is_some());
        let Some(leases) = self.role_tasks.get_mut(id) else { return };
        leases.is_draining = true;
        if leases.held().next().is_some() && (is_joint || leases.results.is_empty()) {
            self.role_tasks.touch(id);
        } else {
            self.stop(id);
        }
    }

    /// Has the worklists told of every open run, as they must be when the instance ends.
    pub fn touch_all(&mut self) {
        for id in self.open.keys() {
            self.role_tasks.touch(*id);
        }
    }
}
