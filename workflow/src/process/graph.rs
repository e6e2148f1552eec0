//! A process's nodes and edges by their indices in its lists.

use std::collections::HashMap;

use super::{Kind, Process};
use crate::Error;
use crate::expression::{INPUT, RUNS, identifier};

const MAX_NODES: usize = 1000;
const MAX_EDGES: usize = 2000;
const MAX_NAME_BYTES: usize = 200;

#[derive(Debug)]
pub struct Graph {
    pub indices: HashMap<String, usize>,
    /// The two nodes of each edge.
    pub ends: Vec<(usize, usize)>,
    /// The edges of each node.
    pub incoming: Vec<Vec<usize>>,
    pub outgoing: Vec<Vec<usize>>,
    /// For each node, its two auxiliary tasks, to which no edge leads: the one that undoes it, and
    /// the one that settles its conflicts.
    pub compensations: Vec<Option<usize>>,
    pub resolvers: Vec<Option<usize>>,
    /// For each auxiliary task, the tasks that it serves.
    pub owners: Vec<Vec<usize>>,
}

impl Graph {
    pub fn of(process: &Process) -> Result<Self, Error> {
        let Process { nodes, edges, .. } = process;
        if nodes.len() > MAX_NODES || edges.len() > MAX_EDGES {
            return Err(Error::invalid(format_args!(
                "a process may have {MAX_NODES} nodes and {MAX_EDGES} edges"
            )));
        }
        let lists = vec![Vec::new(); nodes.len()];
        let mut graph = Self {
            indices: HashMap::new(),
            ends: Vec::new(),
            incoming: lists.clone(),
            outgoing: lists.clone(),
            compensations: Vec::new(),
            resolvers: Vec::new(),
            owners: lists,
        };
        let mut faults = Vec::new();
        let mut identifiers = HashMap::new();
        if !(1..=MAX_NAME_BYTES).contains(&process.name.len()) {
            faults.push(format!("the process needs a name of 1 to {MAX_NAME_BYTES} bytes"));
        }
        for (index, node) in nodes.iter().enumerate() {
            if !(1..=MAX_NAME_BYTES).contains(&node.name.len()) {
                faults.push(format!("{node} needs a name of 1 to {MAX_NAME_BYTES} bytes"));
            } else if let Some(other) = graph.indices.insert(node.name.clone(), index) {
                faults.push(format!("{node} has the same name as {}", nodes[other]));
            } else if let Kind::Task(_) = node.kind {
                if [INPUT, RUNS].contains(&&*node.name) {
                    faults
                        .push(format!("{node} has a name that expressions use for something else"));
                } else if let Some(other) = identifiers.insert(identifier(&node.name), node) {
                    faults.push(format!(
                        "{node} and {other} would both be {} in an expression",
                        identifier(&node.name)
                    ));
                }
            }
        }
        for (index, edge) in edges.iter().enumerate() {
            match [&edge.from, &edge.to].map(|name| graph.indices.get(name).copied().ok_or(name)) {
                [Ok(from), Ok(to)] => {
                    graph.ends.push((from, to));
                    graph.outgoing[from].push(index);
                    graph.incoming[to].push(index);
                }
                [Err(name), _] | [_, Err(name)] => {
                    faults.push(format!("{edge} dangles: nothing is named \"{name}\""));
                }
            }
        }
        for (index, node) in nodes.iter().enumerate() {
            let mut find = |name: &String| {
                let auxiliary =
                    graph.indices.get(name).copied().filter(|index| nodes[*index].task().is_some());
                match auxiliary {
                    Some(auxiliary) => graph.owners[auxiliary].push(index),
                    None => faults.push(format!("{node} names \"{name}\", which is no task")),
                }
                auxiliary
            };
            graph
                .compensations
                .push(node.task().and_then(|task| find(task.compensation.as_ref()?)));
            graph.resolvers.push(node.task().and_then(|task| find(task.resolver()?)));
        }
        if faults.is_empty() { Ok(graph) } else { Err(Error::Invalid(faults)) }
    }

    pub fn auxiliaries(&self, node: usize) -> impl Iterator<Item = usize> + use<> {
        self.compensations[node].into_iter().chain(self.resolvers[node])
    }

    /// The nodes that edges lead to from these, or with `backwards` come from, nearest first. One of
    /// `starts` is among them only if a path leads to it.
    pub fn walk(&self, starts: &[usize], backwards: bool) -> Vec<usize> {
        let mut found = starts.to_vec();
        let mut is_seen = vec![false; self.incoming.len()];
        let mut next = 0;
        while let Some(&node) = found.get(next) {
            let edges = if backwards { &self.incoming[node] } else { &self.outgoing[node] };
            let others = edges
                .iter()
                .map(|edge| if backwards { self.ends[*edge].0 } else { self.ends[*edge].1 });
            found.extend(others.filter(|other| !std::mem::replace(&mut is_seen[*other], true)));
            next += 1;
        }
        found.split_off(starts.len())
    }
}
