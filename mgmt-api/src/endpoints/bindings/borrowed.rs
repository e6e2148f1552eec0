//! Bindings as the catalog holds them. There may be millions, so none is copied before it is shown.

use bytes::Bytes;
use lebre_engine::catalog::{
    BindingRecord, BindingRequest, BindingTarget, Catalog, Destination, Exchange, Name, QueueEntry,
    Vhost,
};

use crate::endpoints::queues;

#[derive(Clone, Copy)]
pub struct BindingRef<'a> {
    pub vhost: &'a Name,
    destination: &'a Name,
    /// This is `None` for the implicit binding of a queue to the default exchange.
    record: Option<&'a BindingRecord>,
}

impl<'a> BindingRef<'a> {
    fn implicit(vhost: &'a Vhost, queue: &'a QueueEntry) -> Self {
        Self { vhost: &vhost.record.name, destination: &queue.record.name, record: None }
    }

    fn explicit(catalog: &'a Catalog, vhost: &'a Vhost, record: &'a BindingRecord) -> Option<Self> {
        let destination = match &record.destination {
            Destination::Exchange(name) => name,
            Destination::Queue(key) => &catalog.queue(*key)?.record.name,
        };
        Some(Self { vhost: &vhost.record.name, destination, record: Some(record) })
    }

    /// Lists the bindings from an exchange. `None` stands for the default exchange.
    pub fn from(catalog: &'a Catalog, vhost: &'a Vhost, source: Option<&'a Exchange>) -> Vec<Self> {
        match source {
            None => vhost.queues().map(|queue| Self::implicit(vhost, queue)).collect(),
            Some(source) => source
                .bindings()
                .filter_map(|record| Self::explicit(catalog, vhost, record))
                .collect(),
        }
    }

    /// Lists the bindings to a queue or an exchange. As in RabbitMQ, one that does not exist has
    /// none.
    pub fn to(catalog: &'a Catalog, vhost: &'a Vhost, target: &BindingTarget) -> Vec<Self> {
        let (destination, implicit) = match target {
            BindingTarget::Exchange(name) => (Destination::Exchange(name.clone()), None),
            BindingTarget::Queue(name) => match queues::existing(vhost, name) {
                Ok(queue) => {
                    (Destination::Queue(queue.record.key), Some(Self::implicit(vhost, queue)))
                }
                Err(_) => return Vec::new(),
            },
        };
        let records = vhost.bindings_to(&destination);
        records
            .filter_map(|record| Self::explicit(catalog, vhost, record))
            .chain(implicit)
            .collect()
    }

    pub fn source(self) -> &'a str {
        self.record.map_or("", |record| &record.source)
    }

    fn is_to_exchange(self) -> bool {
        self.record.is_some_and(|record| matches!(record.destination, Destination::Exchange(_)))
    }

    /// Returns the bytes of a field, for sorting and filtering.
    pub fn field(self, name: &str) -> &'a [u8] {
        match name {
            "vhost" => self.vhost.as_bytes(),
            "source" => self.source().as_bytes(),
            "destination" => self.destination.as_bytes(),
            "destination_type" if self.is_to_exchange() => b"exchange",
            "destination_type" => b"queue",
            "routing_key" => {
                self.record.map_or(self.destination.as_bytes(), |record| &record.routing_key)
            }
            "arguments" | "properties_key" => self.record.map_or(&[], |record| &record.arguments),
            _ => &[],
        }
    }

    pub fn request(self) -> BindingRequest {
        let name = self.destination.clone();
        let target = if self.is_to_exchange() {
            BindingTarget::Exchange(name)
        } else {
            BindingTarget::Queue(name)
        };
        let (source, routing_key, arguments) = match self.record {
            Some(record) => {
                (record.source.clone(), record.routing_key.clone(), record.arguments.clone())
            }
            None => {
                (Name::default(), Bytes::copy_from_slice(self.destination.as_bytes()), Bytes::new())
            }
        };
        BindingRequest { source, target, routing_key, arguments }
    }
}
