//! A vhost as a graph. Its vertices are exchanges and queues, and messages pass along its edges.

use std::collections::HashMap;

use lebre_engine::catalog::{
    BindingRecord, Catalog, Destination, Exchange, Name, QueueEntry, Vhost,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Vertex<'a> {
    Exchange(&'a Name),
    Queue(&'a Name),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Via {
    Binding,
    AlternateExchange,
    DeadLetter,
}

pub struct Edge<'a> {
    pub to: Vertex<'a>,
    pub via: Via,
    pub binding: Option<&'a BindingRecord>,
}

pub struct Graph<'a> {
    catalog: &'a Catalog,
    pub vhost: &'a Vhost,
    /// The sources of the dead-letter and alternate-exchange edges into each vertex. The catalog
    /// has such an index only for bindings.
    unbound_sources: HashMap<Vertex<'a>, Vec<Vertex<'a>>>,
}

impl<'a> Graph<'a> {
    pub fn of(catalog: &'a Catalog, vhost: &'a Vhost) -> Self {
        let mut graph = Self { catalog, vhost, unbound_sources: HashMap::new() };
        let exchanges = vhost
            .exchanges()
            .filter(|exchange| exchange.alternate.is_some())
            .map(|exchange| Vertex::Exchange(&exchange.record.name));
        let queues = vhost
            .queues()
            .filter(|queue| queue.settings.dead_letter.is_some())
            .map(|queue| Vertex::Queue(&queue.record.name));
        for vertex in exchanges.chain(queues) {
            if let Some(edge) = graph.unbound_from(vertex) {
                graph.unbound_sources.entry(edge.to).or_default().push(vertex);
            }
        }
        graph
    }

    pub fn exchange(&self, name: &str) -> Option<Vertex<'a>> {
        self.vhost.exchange(name).map(|exchange| Vertex::Exchange(&exchange.record.name))
    }

    pub fn queue(&self, name: &str) -> Option<Vertex<'a>> {
        self.vhost
            .queue(name)
            .filter(|queue| !queue.is_hidden())
            .map(|queue| Vertex::Queue(&queue.record.name))
    }

    /// Through the default exchange, a dead letter goes straight to the queue that its key names.
    fn dead_letter_target(&self, queue: &QueueEntry) -> Option<Vertex<'a>> {
        let target = queue.settings.dead_letter.as_ref()?;
        match str::from_utf8(&target.exchange).ok()? {
            "" => self.queue(str::from_utf8(target.routing_key.as_ref()?).ok()?),
            name => self.exchange(name),
        }
    }

    fn unbound_from(&self, vertex: Vertex<'a>) -> Option<Edge<'a>> {
        let (to, via) = match vertex {
            Vertex::Queue(name) => {
                (self.dead_letter_target(self.vhost.queue(name)?)?, Via::DeadLetter)
            }
            Vertex::Exchange(name) => (
                self.exchange(self.vhost.exchange(name)?.alternate.as_ref()?)?,
                Via::AlternateExchange,
            ),
        };
        Some(Edge { to, via, binding: None })
    }

    pub fn from(&self, vertex: Vertex<'a>) -> impl Iterator<Item = Edge<'a>> {
        let exchange =
            if let Vertex::Exchange(name) = vertex { self.vhost.exchange(name) } else { None };
        let bound = exchange.into_iter().flat_map(Exchange::bindings).filter_map(|binding| {
            let to = match &binding.destination {
                Destination::Exchange(name) => Vertex::Exchange(name),
                Destination::Queue(key) => Vertex::Queue(&self.catalog.queue(*key)?.record.name),
            };
            Some(Edge { to, via: Via::Binding, binding: Some(binding) })
        });
        self.unbound_from(vertex).into_iter().chain(bound)
    }

    /// Returns the source of each edge into the vertex.
    pub fn sources(&self, vertex: Vertex<'a>) -> Vec<Vertex<'a>> {
        let destination = match vertex {
            Vertex::Exchange(name) => Some(Destination::Exchange(name.clone())),
            Vertex::Queue(name) => {
                self.vhost.queue(name).map(|queue| Destination::Queue(queue.record.key))
            }
        };
        let bound = destination.iter().flat_map(|destination| self.vhost.bindings_to(destination));
        let unbound = self.unbound_sources.get(&vertex).into_iter().flatten().copied();
        bound.map(|binding| Vertex::Exchange(&binding.source)).chain(unbound).collect()
    }
}
