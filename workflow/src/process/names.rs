//! What an expression at some place in a process may name.

use std::borrow::Cow;

use super::reach::Reachability;
use super::{ELSE, Graph, Kind, Process};
use crate::expression::{INPUT, Names, RESULTS, RUNS, Shape, identifier};
use crate::{Pins, Type};

pub struct Visible<'a> {
    process: &'a Process,
    graph: &'a Graph,
    reach: &'a Reachability,
    /// The nodes that can have run.
    earlier: Vec<usize>,
    /// The nodes that can have run last.
    last: Vec<usize>,
    has_results: bool,
}

impl<'a> Visible<'a> {
    /// Returns what is visible at each place from which the task can be begun.
    pub fn to(
        process: &'a Process,
        graph: &'a Graph,
        reach: &'a Reachability,
        task: usize,
    ) -> Vec<Self> {
        let from = |&owner: &usize| {
            if graph.resolvers[owner] == Some(task) {
                Self { has_results: true, ..Self::before(process, graph, reach, owner) }
            } else {
                Self::after(process, graph, reach, owner)
            }
        };
        match &graph.owners[task][..] {
            [] => vec![Self::before(process, graph, reach, task)],
            owners => owners.iter().map(from).collect(),
        }
    }

    fn before(
        process: &'a Process,
        graph: &'a Graph,
        reach: &'a Reachability,
        node: usize,
    ) -> Self {
        let last = graph.incoming[node].iter().map(|edge| graph.ends[*edge].0).collect();
        Self { process, graph, reach, earlier: graph.walk(&[node], true), last, has_results: false }
    }

    pub fn after(
        process: &'a Process,
        graph: &'a Graph,
        reach: &'a Reachability,
        node: usize,
    ) -> Self {
        let earlier = graph.walk(&[node], true).into_iter().chain([node]).collect();
        Self { process, graph, reach, earlier, last: vec![node], has_results: false }
    }

    pub fn at_end(process: &'a Process, graph: &'a Graph, reach: &'a Reachability) -> Self {
        let all = (0..process.nodes.len()).filter(|node| graph.owners[*node].is_empty());
        let is_conditional =
            |edge: &usize| process.edges[*edge].guard.as_ref().is_some_and(|guard| guard != ELSE);
        let may_end = |node: &usize| {
            process.nodes[*node].kind != Kind::Decision
                && graph.outgoing[*node].iter().all(is_conditional)
        };
        Self {
            process,
            graph,
            reach,
            earlier: all.clone().collect(),
            last: all.filter(may_end).collect(),
            has_results: false,
        }
    }

    fn outputs(&self, node: usize) -> Option<&'a Option<Pins>> {
        Some(&self.process.nodes[node].task()?.outputs)
    }

    fn gives(&self, node: usize, name: &str) -> Option<Type> {
        Some(self.outputs(node)?.as_ref()?.get(name)?.kind)
    }

    pub fn has_latest(&self, name: &str) -> bool {
        let is_input = self.process.input.as_ref().is_some_and(|input| input.contains_key(name));
        is_input || self.earlier.iter().any(|node| self.gives(*node, name).is_some())
    }

    /// The type of the latest value of that name.
    pub fn latest(&self, name: &str) -> Result<Type, String> {
        if self.has_results && name == RESULTS {
            return Ok(Type::List);
        }
        let mut pending = self.last.clone();
        let mut is_seen = vec![false; self.process.nodes.len()];
        let mut givers = Vec::new();
        let mut types = Vec::new();
        while let Some(node) = pending.pop() {
            if std::mem::replace(&mut is_seen[node], true) {
                continue;
            }
            if let Some(kind) = self.gives(node, name) {
                givers.push(node);
                types.push(kind);
                continue;
            }
            let incoming = &self.graph.incoming[node];
            pending.extend(incoming.iter().map(|edge| self.graph.ends[*edge].0));
            match (self.outputs(node), &self.process.input) {
                (Some(None), _) => types.push(Type::Any),
                (_, None) if incoming.is_empty() => types.push(Type::Any),
                (_, Some(input)) if incoming.is_empty() => {
                    types.extend(input.get(name).map(|pin| pin.kind));
                }
                _ => {}
            }
        }
        // Which of two tasks in parallel is the latest would be a matter of chance.
        for &giver in &givers {
            if let Some(&rival) =
                givers.iter().find(|other| **other != giver && self.are_parallel(giver, **other))
            {
                let [giver, rival] =
                    [giver, rival].map(|node| identifier(&self.process.nodes[node].name));
                return Err(format!(
                    "\"{name}\" is ambiguous: write {giver}.{name} or {rival}.{name}"
                ));
            }
        }
        types
            .into_iter()
            .reduce(Type::or)
            .ok_or_else(|| format!("neither the input nor an earlier task gives \"{name}\""))
    }

    fn are_parallel(&self, a: usize, b: usize) -> bool {
        self.reach.can_mark(&[&self.graph.incoming[a][..], &self.graph.incoming[b]].concat())
    }
}

impl Names for Visible<'_> {
    fn shape(&self, name: &str) -> Result<Shape<'_>, String> {
        let is_named = |node: &usize| {
            self.outputs(*node).is_some() && identifier(&self.process.nodes[*node].name) == name
        };
        let pins = match (name, (0..self.process.nodes.len()).find(is_named)) {
            (INPUT, _) => self.process.input.as_ref().map(Cow::Borrowed),
            (RUNS, _) => Some(Cow::Owned(
                self.process
                    .tasks()
                    .map(|(name, _)| (identifier(name), Type::Integer.into()))
                    .collect(),
            )),
            (_, Some(task)) if self.earlier.contains(&task) => {
                self.outputs(task).and_then(Option::as_ref).map(Cow::Borrowed)
            }
            (_, Some(task)) => {
                return Err(format!("{} does not come before it", self.process.nodes[task]));
            }
            (_, None) => return self.latest(name).map(Shape::Plain),
        };
        Ok(pins.map_or(Shape::Plain(Type::Object), Shape::Fields))
    }
}
