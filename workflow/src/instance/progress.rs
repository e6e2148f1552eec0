//! How far each node has come. `lebre flow status` prints this, and the console draws it.

use serde::Serialize;

use super::{Instance, Run, RunId, Stage, TaskLeases};
use crate::time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    /// No token has reached the node.
    #[default]
    Idle,
    /// The node waits for a timer's end, or for the rest of a join's tokens.
    Waiting,
    Ready,
    /// The node's provider has gone, and no other has taken the node over.
    Unprovided,
    /// The task is on a worklist, where nobody has taken it.
    Offered,
    Running,
    Retrying,
    InConflict,
    Done,
    /// The task was late, and gave its default.
    Defaulted,
    Undoing,
    Undone,
    Failed,
    Stopped,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub state: StepState,
    /// The state in words, while the node has a run.
    pub detail: Option<String>,
    /// The node's role, or else its provider.
    pub executor: String,
    /// How often the node has fired.
    pub runs: u64,
}

pub fn state_of(
    instance: &Instance,
    id: RunId,
    run: &Run,
    is_there: &dyn Fn(&str) -> bool,
) -> (StepState, String) {
    let leases = instance.leases(id).into_iter().flat_map(TaskLeases::held);
    let holders: Vec<_> = leases.map(|lease| &*lease.user).collect();
    let is_provided =
        || is_there(&run.assignment.agent.inbox) && is_there(&run.assignment.provider().inbox);
    match run.stage {
        Stage::Posted if holders.is_empty() => (StepState::Offered, "on the worklist".into()),
        Stage::Posted => (StepState::Running, format!("taken by {}", holders.join(", "))),
        Stage::InConflict => (StepState::InConflict, "in conflict".into()),
        Stage::Assigned if !is_provided() => {
            let why = instance.runs.state(id.0).why_unprovided.as_deref();
            let why = why.unwrap_or("no peer has taken it over");
            (StepState::Unprovided, format!("without a provider: {why}"))
        }
        Stage::Assigned if run.has_begun => (StepState::Running, "running".into()),
        Stage::Assigned if run.due > 0 => {
            let state = if run.attempt > 1 { StepState::Retrying } else { StepState::Waiting };
            (state, format!("due at {}", time(run.due)))
        }
        Stage::Assigned | Stage::Settled { .. } => (StepState::Ready, "ready".into()),
    }
}

pub fn steps(instance: &Instance, is_there: &dyn Fn(&str) -> bool) -> Vec<Step> {
    let undoing = instance.runs().find_map(|(_, run)| Some(run.undone()?.run.0));
    let step = |node: usize| {
        let oldest = instance.runs.open().range((node, 0)..=(node, u64::MAX)).next();
        let has_tokens =
            instance.graph.incoming[node].iter().any(|edge| instance.tokens.is_on(*edge));
        let record = instance.runs.state(node);
        let mut detail = None;
        let state = match oldest {
            Some(_) if instance.is_over() => StepState::Stopped,
            Some((id, run)) => {
                let (state, words) = state_of(instance, *id, run, is_there);
                detail = Some(words);
                state
            }
            None if record.outcome == StepState::Failed => StepState::Failed,
            None if undoing == Some(node) => StepState::Undoing,
            None if has_tokens && (instance.is_over() || instance.stopping.is_some()) => {
                StepState::Stopped
            }
            None if has_tokens => StepState::Waiting,
            None => record.outcome,
        };
        let assignment = oldest.map_or(&record.assignment, |(_, run)| &run.assignment);
        let executor =
            instance.node(node).role().map_or(&assignment.provider().peer, |role| &role.name);
        Step { state, detail, executor: executor.clone(), runs: record.firings }
    };
    (0..instance.plan.process.nodes.len()).map(step).collect()
}
