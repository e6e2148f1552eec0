//! How far each node has come. `lebre flow status` prints this, and the console draws it.

use serde::Serialize;

use super::{Instance, Leases, Purpose, Run, RunId, Stage};
use crate::time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    /// No token has reached it.
    #[default]
    Idle,
    /// For a timer's end, or for the rest of a join's tokens.
    Waiting,
    Ready,
    /// Its provider has gone, and none has taken it over.
    Unprovided,
    /// On a worklist, where nobody has it.
    Offered,
    Running,
    Retrying,
    InConflict,
    Done,
    /// It was late, and gave its default.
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
    /// Its role, or else its provider.
    pub executor: String,
    /// How often it has fired.
    pub runs: u64,
}

/// What has become of a node's runs.
#[derive(Clone, Debug, Default)]
pub struct NodeRecord {
    firings: u64,
    /// That of the run which closed last.
    pub outcome: StepState,
    pub why_unprovided: Option<String>,
}

impl Instance {
    pub(super) fn record_firing(&mut self, node: usize, purpose: Purpose, is_default: bool) {
        let record = &mut self.records[node];
        record.firings += 1;
        record.outcome = if is_default { StepState::Defaulted } else { StepState::Done };
        if let Purpose::Undoes(undone) = purpose {
            let undone = &mut self.records[undone.run.0].outcome;
            if *undone == StepState::Done {
                *undone = StepState::Undone;
            }
        }
    }

    /// For each edge, how many tokens it has carried.
    pub fn carried(&self) -> &[u64] {
        &self.carried
    }

    /// The state of a run, and the same in words. `is_there` tells whether an inbox exists.
    pub fn state_of(
        &self,
        id: RunId,
        run: &Run,
        is_there: &dyn Fn(&str) -> bool,
    ) -> (StepState, String) {
        let leases = self.leases(id).into_iter().flat_map(Leases::held);
        let holders: Vec<_> = leases.map(|lease| &*lease.user).collect();
        let is_provided =
            || is_there(&run.seat.agent.inbox) && is_there(&run.seat.provider().inbox);
        match run.stage {
            Stage::Posted if holders.is_empty() => (StepState::Offered, "on the worklist".into()),
            Stage::Posted => (StepState::Running, format!("taken by {}", holders.join(", "))),
            Stage::InConflict => (StepState::InConflict, "in conflict".into()),
            Stage::Assigned if !is_provided() => {
                let why = self.records[id.0].why_unprovided.as_deref();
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

    /// One for each node. A node with several runs shows its oldest.
    pub fn steps(&self, is_there: &dyn Fn(&str) -> bool) -> Vec<Step> {
        let undoing = self.runs().find_map(|(_, run)| Some(run.undone()?.run.0));
        let step = |node: usize| {
            let oldest = self.runs.range((node, 0)..=(node, u64::MAX)).next();
            let has_tokens =
                self.graph.incoming[node].iter().any(|edge| !self.tokens[*edge].is_empty());
            let record = &self.records[node];
            let mut detail = None;
            let state = match oldest {
                Some(_) if self.is_over() => StepState::Stopped,
                Some((id, run)) => {
                    let (state, words) = self.state_of(*id, run, is_there);
                    detail = Some(words);
                    state
                }
                None if record.outcome == StepState::Failed => StepState::Failed,
                None if undoing == Some(node) => StepState::Undoing,
                None if has_tokens && (self.is_over() || self.stopping.is_some()) => {
                    StepState::Stopped
                }
                None if has_tokens => StepState::Waiting,
                None => record.outcome,
            };
            let seat = oldest.map_or(&self.seats[node], |(_, run)| &run.seat);
            let executor = self.node(node).role().map_or(&seat.provider().peer, |role| &role.name);
            Step { state, detail, executor: executor.clone(), runs: record.firings }
        };
        (0..self.records.len()).map(step).collect()
    }
}
