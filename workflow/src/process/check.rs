//! The faults that can be found before a process runs.

use super::names::Visible;
use super::reach::Reach;
use super::{ELSE, Graph, Input, Kind, Node, Process, Task};
use crate::wording::quoted_list;
use crate::{Error, Type, expression};

impl Process {
    /// Fails with all that is wrong, each with the element at fault.
    pub fn check(&self) -> Result<(), Error> {
        let graph = Graph::of(self)?;
        let reach = Reach::of(self, &graph);
        let mut faults = self.faults_of_flow(&graph, &reach);
        faults.extend(self.faults_of_aid(&graph));
        for (place, node) in self.nodes.iter().enumerate() {
            if node.task().is_some_and(|task| !task.inputs.is_empty()) {
                faults.extend(faults_of_inputs(node, &Visible::to(self, &graph, &reach, place)));
            }
            if graph.outgoing[place].iter().any(|edge| self.edges[*edge].guard.is_some()) {
                faults.extend(self.faults_of_guards(
                    &graph.outgoing[place],
                    &Visible::after(self, &graph, &reach, place),
                ));
            }
        }
        if let Some(Err(why)) = self
            .result
            .as_ref()
            .map(|result| expression::type_of(result, &Visible::at_end(self, &graph, &reach)))
        {
            faults.push(format!("the result: {why}"));
        }
        if faults.is_empty() { Ok(()) } else { Err(Error::Invalid(faults)) }
    }

    /// Whether the node at `place` would have all its inputs if it were this task.
    pub(crate) fn can_feed(&self, graph: &Graph, reach: &Reach, place: usize, task: Task) -> bool {
        let node = Node { name: String::new(), kind: Kind::Task(task.into()) };
        faults_of_inputs(&node, &Visible::to(self, graph, reach, place)).is_empty()
    }

    fn faults_of_flow(&self, graph: &Graph, reach: &Reach) -> Vec<String> {
        let starts = self.starts();
        if starts.is_empty() {
            return vec!["the process has no start".into()];
        }
        let reached = graph.walk(&starts, false);
        let mut faults = Vec::new();
        for (place, node) in self.nodes.iter().enumerate() {
            let incoming = &graph.incoming[place];
            let outgoing = &graph.outgoing[place];
            let open = outgoing.iter().filter(|edge| {
                self.edges[**edge].guard.as_deref().is_none_or(|guard| guard == ELSE)
            });
            let is_marked = |edge: &usize| reach.can_mark(&[*edge]);
            let fault = match node.kind {
                Kind::Start if !incoming.is_empty() => "has an edge into it".into(),
                Kind::Stop | Kind::End if !outgoing.is_empty() => "has an edge out of it".into(),
                Kind::Start | Kind::Decision if outgoing.is_empty() => "leads nowhere".into(),
                Kind::Start => continue,
                _ if !graph.owners[place].is_empty() => continue,
                _ if !reached.contains(&place) => {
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
                                && graph.walk(&[place], false).contains(&place))) =>
                {
                    let sources: Vec<_> =
                        incoming.iter().map(|edge| &self.edges[*edge].from).collect();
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
            && let Some(edge) = (0..self.edges.len()).find(|edge| !reach.can_mark(&[*edge]))
        {
            faults.push(format!("{} can never fire", self.nodes[graph.ends[edge].0]));
        }
        faults
    }

    fn faults_of_guards(&self, edges: &[usize], names: &Visible<'_>) -> Vec<String> {
        let fault = |place: &usize| {
            let edge = &self.edges[*place];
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
}

fn faults_of_inputs(node: &Node, places: &[Visible<'_>]) -> Vec<String> {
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
    inputs.filter_map(|input| places.iter().find_map(|names| fault(input, names))).collect()
}
