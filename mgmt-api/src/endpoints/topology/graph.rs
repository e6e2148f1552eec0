//! How messages can pass between the exchanges and queues of a vhost.

use std::collections::HashMap;

use lebre_engine::catalog::{
    BindingRecord, Catalog, Destination, Exchange, Name, QueueEntry, Vhost,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place<'a> {
    Exchange(&'a Name),
    Queue(&'a Name),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Via {
    Binding,
    AlternateExchange,
    DeadLetter,
}

pub struct Way<'a> {
    pub to: Place<'a>,
    pub via: Via,
    pub binding: Option<&'a BindingRecord>,
}

pub struct Ways<'a> {
    catalog: &'a Catalog,
    pub vhost: &'a Vhost,
    /// What dead-letters or falls back to each place. The catalog has that only for bindings.
    unbound_sources: HashMap<Place<'a>, Vec<Place<'a>>>,
}

impl<'a> Ways<'a> {
    pub fn of(catalog: &'a Catalog, vhost: &'a Vhost) -> Self {
        let mut ways = Self { catalog, vhost, unbound_sources: HashMap::new() };
        let exchanges = vhost
            .exchanges()
            .filter(|it| it.alternate.is_some())
            .map(|it| Place::Exchange(&it.record.name));
        let queues = vhost
            .queues()
            .filter(|it| it.settings.dead_letter.is_some())
            .map(|it| Place::Queue(&it.record.name));
        for place in exchanges.chain(queues) {
            if let Some(way) = ways.unbound_from(place) {
                ways.unbound_sources.entry(way.to).or_default().push(place);
            }
        }
        ways
    }

    pub fn exchange(&self, name: &str) -> Option<Place<'a>> {
        self.vhost.exchange(name).map(|it| Place::Exchange(&it.record.name))
    }

    pub fn queue(&self, name: &str) -> Option<Place<'a>> {
        self.vhost.queue(name).filter(|it| !it.is_hidden()).map(|it| Place::Queue(&it.record.name))
    }

    /// Through the default exchange, a dead letter goes straight to the queue that its key names.
    fn dead_letter_target(&self, queue: &QueueEntry) -> Option<Place<'a>> {
        let target = queue.settings.dead_letter.as_ref()?;
        match str::from_utf8(&target.exchange).ok()? {
            "" => self.queue(str::from_utf8(target.routing_key.as_ref()?).ok()?),
            name => self.exchange(name),
        }
    }

    fn unbound_from(&self, place: Place<'a>) -> Option<Way<'a>> {
        let (to, via) = match place {
            Place::Queue(name) => {
                (self.dead_letter_target(self.vhost.queue(name)?)?, Via::DeadLetter)
            }
            Place::Exchange(name) => (
                self.exchange(self.vhost.exchange(name)?.alternate.as_ref()?)?,
                Via::AlternateExchange,
            ),
        };
        Some(Way { to, via, binding: None })
    }

    pub fn from(&self, place: Place<'a>) -> impl Iterator<Item = Way<'a>> {
        let exchange =
            if let Place::Exchange(name) = place { self.vhost.exchange(name) } else { None };
        let bound = exchange.into_iter().flat_map(Exchange::bindings).filter_map(|binding| {
            let to = match &binding.destination {
                Destination::Exchange(name) => Place::Exchange(name),
                Destination::Queue(key) => Place::Queue(&self.catalog.queue(*key)?.record.name),
            };
            Some(Way { to, via: Via::Binding, binding: Some(binding) })
        });
        self.unbound_from(place).into_iter().chain(bound)
    }

    /// Once for each way that leads here.
    pub fn sources(&self, place: Place<'a>) -> Vec<Place<'a>> {
        let destination = match place {
            Place::Exchange(name) => Some(Destination::Exchange(name.clone())),
            Place::Queue(name) => {
                self.vhost.queue(name).map(|it| Destination::Queue(it.record.key))
            }
        };
        let bound = destination.iter().flat_map(|it| self.vhost.bindings_to(it));
        let unbound = self.unbound_sources.get(&place).into_iter().flatten().copied();
        bound.map(|it| Place::Exchange(&it.source)).chain(unbound).collect()
    }
}
