//! What goes into one run of a node, and where its tokens go. It does no I/O.

use std::sync::Arc;

use serde_json::Value;

use crate::expression::{self, Scope};
use crate::instance::Run;
use crate::pins::{self, MAX_GATHERED_BYTES, MAX_VALUE_BYTES};
use crate::process::ELSE;
use crate::{Edge, Event, Failure, Instance, Kind, Node, Object, Pins, Task};

const MAX_ERROR_BYTES: usize = 2000;

pub fn key(instance: &str, node: &Node, round: u64) -> String {
    format!("{instance}/{}/{round}", node.name)
}

/// Those that leave the node, with their places in the process.
pub fn edges(instance: &Instance, node: usize) -> Vec<(usize, Edge)> {
    let places = instance.graph.outgoing[node].iter();
    places.map(|&it| (it, instance.plan.process.edges[it].clone())).collect()
}

pub fn input(task: &Task, scope: &Scope) -> Result<Object, Failure> {
    let mut input = Object::new();
    for (name, source) in &task.inputs {
        let evaluate = |text: &String| {
            expression::evaluate(text, scope)
                .map_err(|why| Failure::for_good(format_args!("input {name:?}: {why}")))
        };
        let value =
            source.from.as_ref().map(evaluate).transpose()?.or_else(|| scope.latest(name).cloned());
        input.extend(value.map(|it| (name.clone(), it)));
    }
    pins::check("the input", &input, task.inputs.iter().map(|(name, it)| (name, &it.pin)))
        .map_err(Failure::for_good)?;
    pins::check_size("the input", &input.clone().into(), MAX_GATHERED_BYTES)
        .map_err(Failure::for_good)?;
    Ok(input)
}

pub fn accept(output: Value, wanted: Option<&Pins>) -> Result<Object, Failure> {
    pins::check_size("the output", &output, MAX_VALUE_BYTES).map_err(Failure::for_good)?;
    let output = match output {
        Value::Object(fields) => fields,
        Value::Null => Object::new(),
        _ => return Err(Failure::for_good("the output must be a JSON object")),
    };
    pins::check("the output", &output, wanted.into_iter().flatten()).map_err(Failure::for_good)?;
    Ok(output)
}

/// A decision takes the first edge whose guard holds, and any other node all of them.
pub fn choose_edges(
    node: &Node,
    edges: &[(usize, Edge)],
    scope: &Arc<Scope>,
    output: Option<&Object>,
) -> Result<Vec<usize>, Failure> {
    let (is_decision, mut scope) = (node.kind == Kind::Decision, scope.clone());
    if let Some(output) = output.filter(|_| edges.iter().any(|it| it.1.guard.is_some())) {
        Arc::make_mut(&mut scope).record(&node.name, output.clone(), u64::MAX);
    }
    let (mut chosen, mut otherwise, mut has_held) = (Vec::new(), Vec::new(), false);
    for (place, edge) in edges {
        match edge.guard.as_deref() {
            None if !is_decision => chosen.push(*place),
            None | Some(ELSE) => otherwise.push(*place),
            Some(_) if is_decision && has_held => {}
            Some(guard) => {
                let holds = expression::evaluate(guard, &scope)
                    .and_then(|it| it.as_bool().ok_or_else(|| "it is not boolean".into()));
                if holds
                    .map_err(|why| Failure::for_good(format_args!("the guard {guard:?}: {why}")))?
                {
                    chosen.push(*place);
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

pub fn failed(node: &Node, round: u64, run: &Run, Failure { error, setback }: Failure) -> Event {
    let (node, error) = (node.name.clone(), shortened(error));
    Event::Failed { node, round, attempt: run.attempt, error, setback }
}
