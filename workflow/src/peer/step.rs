//! What goes into one run of a node, and where its tokens go. This module does no I/O.

use std::sync::Arc;

use serde_json::Value;

use crate::expression::{self, Scope};
use crate::instance::{Run, Undone};
use crate::pins::{self, MAX_GATHERED_BYTES, MAX_VALUE_BYTES};
use crate::process::ELSE;
use crate::{Edge, Event, Failure, Instance, Kind, Node, Object, Pin, Pins, Task, Undoes};

const MAX_ERROR_BYTES: usize = 2000;

pub fn key(instance: &str, node: &Node, round: u64) -> String {
    format!("{instance}/{}/{round}", node.name)
}

/// Returns the edges that leave the node, with their indices in the process.
pub fn edges(instance: &Instance, node: usize) -> Vec<(usize, Edge)> {
    let indices = instance.graph.outgoing[node].iter();
    indices.map(|&edge| (edge, instance.plan.process.edges[edge].clone())).collect()
}

pub fn undoes(instance: &Instance, run: &Run) -> Option<Undoes> {
    let Undone { run: (node, round), is_outcome_unknown } = run.undone()?;
    Some(Undoes { key: key(&instance.plan.id, instance.node(node), round), is_outcome_unknown })
}

/// A compensation for a run of unknown outcome gets only those inputs that can be had.
pub fn input(task: &Task, run: &Run) -> Result<Object, Failure> {
    let is_partial = run.undone().is_some_and(|undone| undone.is_outcome_unknown);
    let mut input = Object::new();
    for (name, source) in &task.inputs {
        let value = match source.from.as_ref().map(|text| expression::evaluate(text, &run.scope)) {
            None => run.scope.latest(name).cloned(),
            Some(Ok(value)) => Some(value),
            Some(Err(_)) if is_partial => None,
            Some(Err(why)) => {
                return Err(Failure::for_good(format_args!("input \"{name}\": {why}")));
            }
        };
        let value = value.filter(|value| !(is_partial && value.is_null()));
        input.extend(value.map(|value| (name.clone(), value)));
    }
    check_input(&input, task.inputs.iter().map(|(name, input)| (name, &input.pin)), is_partial)?;
    pins::check_size("the input", &input.clone().into(), MAX_GATHERED_BYTES)
        .map_err(Failure::for_good)?;
    Ok(input)
}

pub fn check_input<'a>(
    input: &Object,
    pins: impl Iterator<Item = (&'a String, &'a Pin)>,
    is_partial: bool,
) -> Result<(), Failure> {
    let pins = pins.filter(|(name, _)| !is_partial || input.contains_key(*name));
    pins::check("the input", input, pins).map_err(Failure::for_good)
}

pub fn accept(output: Value, wanted: Option<&Pins>) -> Result<Object, Failure> {
    pins::check_size("the output", &output, MAX_VALUE_BYTES)
        .map_err(|fault| Failure::for_good(fault).with_unknown_outcome())?;
    let output = match output {
        Value::Object(fields) => fields,
        Value::Null => Object::new(),
        other => {
            return Err(Failure::bad_output(
                "the output must be a JSON object",
                &other.to_string(),
            ));
        }
    };
    match pins::check("the output", &output, wanted.into_iter().flatten()) {
        Ok(()) => Ok(output),
        Err(fault) => Err(Failure::bad_output(fault, &Value::Object(output).to_string())),
    }
}

/// A decision takes the first edge whose guard holds, and any other node all of them.
pub fn choose_edges(
    node: &Node,
    edges: &[(usize, Edge)],
    scope: &Arc<Scope>,
    output: Option<&Object>,
) -> Result<Vec<usize>, Failure> {
    let is_decision = node.kind == Kind::Decision;
    let mut scope = scope.clone();
    if let Some(output) = output.filter(|_| edges.iter().any(|(_, edge)| edge.guard.is_some())) {
        Arc::make_mut(&mut scope).record(&node.name, output.clone(), u64::MAX);
    }
    let mut chosen = Vec::new();
    let mut otherwise = Vec::new();
    let mut has_held = false;
    for (index, edge) in edges {
        match edge.guard.as_deref() {
            None if !is_decision => chosen.push(*index),
            None | Some(ELSE) => otherwise.push(*index),
            Some(_) if is_decision && has_held => {}
            Some(guard) => {
                let holds = expression::evaluate(guard, &scope)
                    .and_then(|value| value.as_bool().ok_or_else(|| "it is not boolean".into()));
                if holds.map_err(|why| {
                    Failure::for_good(format_args!("the guard \"{guard}\": {why}"))
                })? {
                    chosen.push(*index);
                    has_held = true;
                }
            }
        }
    }
    chosen.extend(otherwise.into_iter().filter(|_| !has_held));
    if is_decision && chosen.is_empty() {
        return Err(Failure::for_good("none of its guards holds, and it has no else"));
    }
    Ok(chosen)
}

pub fn shortened(mut error: String) -> String {
    error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
    error
}

pub fn failed(node: &Node, round: u64, run: &Run, failure: Failure) -> Event {
    let Failure { error, setback, is_outcome_unknown, retry_after_ms } = failure;
    Event::Failed {
        node: node.name.clone(),
        round,
        attempt: run.attempt,
        error: shortened(error),
        setback,
        is_outcome_unknown,
        retry_after_ms,
    }
}
