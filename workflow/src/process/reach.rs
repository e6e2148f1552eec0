//! Which edges can ever hold tokens at the same time, after Kovalyov and Esparza. Any guard is
//! taken to be able to go either way, so what this analysis finds impossible is impossible.

use fixedbitset::FixedBitSet;

use super::{ELSE, Graph, Kind, Process};

pub struct Reachability {
    /// For each edge, the edges that can hold a token while it does. An edge is among its own if it
    /// can hold two tokens.
    beside: Vec<FixedBitSet>,
    marked: FixedBitSet,
}

/// One way in which a node takes tokens and gives them.
struct Move<'a> {
    takes: &'a [usize],
    gives: Vec<usize>,
}

impl Reachability {
    pub fn of(process: &Process, graph: &Graph) -> Self {
        let none = FixedBitSet::with_capacity(graph.ends.len());
        let mut reach = Self { beside: vec![none.clone(); graph.ends.len()], marked: none.clone() };
        let starts = process.starts();
        let first: Vec<_> =
            starts.iter().flat_map(|start| &graph.outgoing[*start]).copied().collect();
        reach.give(&first, &none);
        let mut moves = Vec::new();
        // In this order, most processes take two passes.
        for index in graph.walk(&starts, false) {
            let kind = &process.nodes[index].kind;
            let incoming = &graph.incoming[index];
            let outgoing = &graph.outgoing[index];
            let has_guard = |edge: usize, is_else| {
                process.edges[edge].guard.as_ref().is_some_and(|guard| (guard == ELSE) == is_else)
            };
            let without = |is_else| {
                outgoing.iter().copied().filter(|edge| !has_guard(*edge, is_else)).collect()
            };
            let ways: Vec<Vec<_>> = if *kind == Kind::Decision {
                outgoing.iter().map(|edge| vec![*edge]).collect()
            } else {
                vec![without(true), without(false)]
            };
            for takes in
                incoming.chunks(if kind.waits_for_all() { incoming.len().max(1) } else { 1 })
            {
                moves.extend(ways.iter().map(|gives| Move { takes, gives: gives.clone() }));
            }
        }
        loop {
            let before = reach.size();
            for Move { takes, gives } in &moves {
                if reach.can_mark(takes) {
                    let mut beside = reach.beside[takes[0]].clone();
                    takes.iter().for_each(|edge| beside.intersect_with(&reach.beside[*edge]));
                    reach.give(gives, &beside);
                }
            }
            if reach.size() == before {
                return reach;
            }
        }
    }

    fn size(&self) -> usize {
        self.beside.iter().chain([&self.marked]).map(|edges| edges.count_ones(..)).sum()
    }

    fn give(&mut self, edges: &[usize], beside: &FixedBitSet) {
        for &edge in edges {
            self.marked.insert(edge);
            let new: Vec<_> = beside
                .difference(&self.beside[edge])
                .chain(edges.iter().copied().filter(|other| *other != edge))
                .collect();
            for other in new {
                self.beside[edge].insert(other);
                self.beside[other].insert(edge);
            }
        }
    }

    /// Whether all of the edges can hold a token at once.
    pub fn can_mark(&self, edges: &[usize]) -> bool {
        edges.iter().all(|&edge| {
            self.marked[edge]
                && edges.iter().all(|&other| other == edge || self.beside[edge][other])
        })
    }
}
