//! Picks a part of a topology that is small enough to draw.

use std::collections::{BTreeMap, HashSet, VecDeque};

use foldhash::HashMap;
use lebre_engine::catalog::{BindingRecord, Exchange};

use super::graph::{Graph, Vertex, Via};

const MAX_VERTICES: usize = 100;
const MAX_EDGES: usize = 200;
/// With this limit, an exchange that has very many queues leaves room for the others.
const MAX_NEIGHBOURS: usize = 25;

pub struct Subgraph<'a> {
    pub vertices: Vec<Vertex<'a>>,
    /// The edges, by the indexes of their ends, each with the bindings that it stands for.
    pub edges: BTreeMap<(usize, usize, Via), Vec<&'a BindingRecord>>,
    /// For each vertex, the number of its edges that are left out.
    pub hidden: Vec<usize>,
}

/// Picks what leads to `focus`, in up to half of the subgraph, and then what `focus` leads to.
pub fn around<'a>(graph: &Graph<'a>, focus: Vertex<'a>) -> Subgraph<'a> {
    let mut vertices = Vec::new();
    breadth_first(&mut vertices, MAX_VERTICES / 2, &mut HashSet::new(), focus, |vertex| {
        graph.sources(vertex)
    });
    breadth_first(&mut vertices, MAX_VERTICES, &mut HashSet::new(), focus, |vertex| {
        graph.from(vertex).map(|edge| edge.to)
    });
    with_edges(graph, vertices)
}

/// Picks the exchanges in use with what they lead to, and then the queues that nothing leads to.
pub fn overall<'a>(graph: &Graph<'a>) -> Subgraph<'a> {
    let is_used = |exchange: &&Exchange| {
        !exchange.record.name.starts_with("amq.") || exchange.bindings().next().is_some()
    };
    let exchanges = graph
        .vhost
        .exchanges()
        .filter(is_used)
        .map(|exchange| Vertex::Exchange(&exchange.record.name));
    let queues = graph.vhost.queues().map(|queue| Vertex::Queue(&queue.record.name));
    let mut starts: Vec<_> = exchanges.chain(queues).collect();
    starts.sort_unstable();

    let mut vertices = Vec::new();
    let mut seen = HashSet::new();
    for start in starts {
        if vertices.len() == MAX_VERTICES {
            break;
        }
        let is_bound =
            || graph.sources(start).iter().any(|source| matches!(source, Vertex::Exchange(_)));
        if matches!(start, Vertex::Exchange(_)) || !is_bound() {
            breadth_first(&mut vertices, MAX_VERTICES, &mut seen, start, |vertex| {
                graph.from(vertex).map(|edge| edge.to)
            });
        }
    }
    with_edges(graph, vertices)
}

fn breadth_first<'a, I: IntoIterator<Item = Vertex<'a>>>(
    vertices: &mut Vec<Vertex<'a>>,
    most: usize,
    seen: &mut HashSet<Vertex<'a>>,
    start: Vertex<'a>,
    neighbours: impl Fn(Vertex<'a>) -> I,
) {
    let mut next: VecDeque<_> = seen.insert(start).then_some(start).into_iter().collect();
    while let Some(vertex) = next.pop_front().filter(|_| vertices.len() < most) {
        if !vertices.contains(&vertex) {
            vertices.push(vertex);
        }
        next.extend(
            neighbours(vertex)
                .into_iter()
                .filter(|neighbour| seen.insert(*neighbour))
                .take(MAX_NEIGHBOURS),
        );
    }
}

fn with_edges<'a>(graph: &Graph<'a>, vertices: Vec<Vertex<'a>>) -> Subgraph<'a> {
    let indexes: HashMap<_, _> = vertices.iter().copied().zip(0..).collect();
    let mut hidden: Vec<_> = vertices.iter().map(|vertex| graph.sources(*vertex).len()).collect();
    let mut edges = BTreeMap::<_, Vec<_>>::new();
    for (from, vertex) in vertices.iter().enumerate() {
        for edge in graph.from(*vertex) {
            let key = indexes.get(&edge.to).map(|to| (from, *to, edge.via));
            match key.filter(|key| edges.len() < MAX_EDGES || edges.contains_key(key)) {
                Some(key @ (_, to, _)) => {
                    edges.entry(key).or_default().extend(edge.binding);
                    hidden[to] = hidden[to].saturating_sub(1);
                }
                None => hidden[from] += 1,
            }
        }
    }
    Subgraph { vertices, edges, hidden }
}
