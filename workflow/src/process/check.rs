//! The faults that can be found before a process runs.

use super::names::Visible;
use super::reach::Reachability;
use super::{ELSE, Graph, Input, Kind, Node, Process, Task, task_checks};
use crate::wording::quoted_list;
use crate::{Error, Type, expression};

pub fn check(process: &Process) -> Result<(), Error> {
    let graph = Graph::of(process)?;
    let reach = Reachability::of(process, &graph);
    let mut faults = faults_of_flow(process, &graph, &reach);
    faults.extend(task_checks::faults(process, &graph));
    for (index, node) in process.nodes.iter().enumerate() {
        if node.task().is_some_and(|task| !task.inputs.is_empty()) {
            faults.extend(faults_of_inputs(node, &Visible::to(process, &graph, &reach, index)));
        }
        if graph.outgoing[index].iter().any(|edge| process.edges[*edge].guard.is_some()) {
            faults.extend(faults_of_guards(
                process,
                &graph.outgoing[index],
                &Visible::after(process, &graph, &reach, index),
            ));
        }
    }
    if let Some(Err(why)) = process
        .result
        .as_ref()
        .map(|result| expression::type_of(result, &Visible::at_end(process, &graph, &reach)))
    {
        faults.push(format!("the result: {why}"));
    }
    if faults.is_empty() { Ok(()) } else { Err(Error::Invalid(faults)) }
}

/// Whether the node at `index` would have all its inputs if it were this task.
pub fn can_feed(
    process: &Process,
    graph: &Graph,
    reach: &Reachability,
    index: usize,
    task: Task,
) -> bool {
    let node = Node { name: String::new(), kind: Kind::Task(task.into()) };
    faults_of_inputs(&node, &Visible::to(process, graph, reach, index)).is_empty()
}

fn faults_of_flow(process: &Process, graph: &Graph, reach: &Reachability) -> Vec<String> {
    let starts = process.starts();
    if starts.is_empty() {
        return vec!["the process has no start".into()];
    }
    let reached = graph.walk(&starts, false);
    let mut faults = Vec::new();
    for (index, node) in process.nodes.iter().enumerate() {
        let incoming = &graph.incoming[index];
        let outgoing = &graph.outgoing[index];
        let open = outgoing.iter().filter(|edge| {
            process.edges[**edge].guard.as_deref().is_none_or(|guard| guard == ELSE)
        });
        let is_marked = |edge: &usize| reach.can_mark(&[*edge]);
        let fault = match node.kind {
            Kind::Start if !incoming.is_empty() => "has an edge into it".into(),
            Kind::Stop | Kind::End if !outgoing.is_empty() => "has an edge out of it".into(),
            Kind::Start | Kind::Decision if outgoing.is_empty() => "leads nowhere".into(),
            Kind::Start => continue,
            _ if !graph.owners[index].is_empty() => continue,
            _ if !reached.contains(&index) => {
                "is unreachable: no path leads to it from the start".into()
            }
            Kind::Decision if open.count() > 1 => {
                "has more than one edge without a condition".into()
            }
            // What follows from a fault further up is not reported again.
            ref kind
                if kind.waits_for_all()
                    && !reach.can_mark(incoming)
                    && (incoming.iter().all(is_marked)
                        || (incoming.iter().any(is_marked)
                            && graph.walk(&[index], false).contains(&index))) =>
            {
                let sources: Vec<_> =
                    incoming.iter().map(|edge| &process.edges[*edge].from).collect();
                format!(
                    "can never fire: it waits for all of {}, which never come together. A merge goes on from any one",
                    quoted_list(sources)
                )
            }
            _ => continue,
        };
        faults.push(format!("{node} {fault}"));
    }
    if faults.is_empty()
        && let Some(edge) = (0..process.edges.len()).find(|edge| !reach.can_mark(&[*edge]))
    {
        faults.push(format!("{} can never fire", process.nodes[graph.ends[edge].0]));
    }
    faults
}

fn faults_of_guards(process: &Process, edges: &[usize], names: &Visible<'_>) -> Vec<String> {
    let fault = |index: &usize| {
        let edge = &process.edges[*index];
        let guard = edge.guard.as_deref().filter(|guard| *guard != ELSE)?;
        let why = match expression::type_of(guard, names) {
            Ok(kind) if kind.fits(Type::Boolean) => return None,
            Ok(kind) => format!("it must be boolean, and is {kind}"),
            Err(why) => why,
        };
        Some(format!("{edge} has a bad guard, \"{guard}\": {why}"))
    };
    edges.iter().filter_map(fault).collect()
}

fn faults_of_inputs(node: &Node, indices: &[Visible<'_>]) -> Vec<String> {
    let inputs = node.task().into_iter().flat_map(|task| &task.inputs);
    let fault = |(name, input): (&String, &Input), names: &Visible<'_>| {
        let found = match (&input.from, input.pin.is_optional) {
            (Some(text), _) => expression::type_of(text, names),
            (None, true) if !names.has_latest(name) => return None,
            (None, _) => names.latest(name),
        };
        let why = match found {
            Ok(kind) if kind.fits(input.pin.kind) => return None,
            Ok(kind) => format!("type mismatch: it takes {}, and gets {kind}", input.pin.kind),
            Err(why) => why,
        };
        Some(format!("{node}, input \"{name}\": {why}"))
    };
    inputs.filter_map(|input| indices.iter().find_map(|names| fault(input, names))).collect()
}
