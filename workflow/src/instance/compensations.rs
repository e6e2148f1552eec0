//! The effects that an instance must undo, the latest first, if it fails or is cancelled.

use std::sync::Arc;

use serde_json::Value;

use super::run::{Run, RunId, Undone};
use crate::expression::Scope;
use crate::{Node, Object, Pins};

#[derive(Debug, Default)]
pub struct Compensations(Vec<Compensation>);

#[derive(Debug)]
pub struct Compensation {
    /// The task that does the undoing.
    pub node: usize,
    pub undone: Undone,
    /// What the undone task knew, and what it gave.
    pub scope: Arc<Scope>,
}

impl Compensations {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, compensation: Compensation) {
        self.0.push(compensation);
    }

    pub fn pop(&mut self) -> Option<Compensation> {
        self.0.pop()
    }

    /// Adds the effects of a run that closes. Each result from a worklist is an effect, whatever
    /// becomes of the task as a whole. Without a result, an attempt of unknown outcome may be one.
    pub fn push_closed(
        &mut self,
        compensation: usize,
        node: &Node,
        id: RunId,
        run: &Run,
        mut results: Vec<Object>,
    ) {
        let is_outcome_unknown = results.is_empty() && run.may_have_effect;
        if is_outcome_unknown {
            // Nulls hide what an earlier round or task gave under the same names.
            let pins = node.task().and_then(|task| task.outputs.as_ref());
            let names = pins.into_iter().flat_map(Pins::keys);
            results.push(names.map(|name| (name.clone(), Value::Null)).collect());
        }
        for output in results {
            let mut scope = Scope::clone(&run.scope);
            scope.record(&node.name, output, u64::MAX);
            let undone = Undone { run: id, is_outcome_unknown };
            self.push(Compensation { node: compensation, undone, scope: scope.into() });
        }
    }
}
