//! Where a message would go, and why.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use lebre_codec::{Properties, Table, Value};

use super::{MAX_TOPIC_STEPS, too_costly};
use crate::bindings::{Bindings, Envelope};
use crate::catalog::{BindingTarget, Catalog, Exchange, Vhost};
use crate::data::records::{BindingRecord, Destination, ExchangeKind, Name};
use crate::error::Error;
use crate::message;

#[derive(Debug, Default)]
pub struct Explanation {
    /// The hops nearest to the publisher come first.
    pub hops: Vec<Hop>,
    pub queues: BTreeSet<Name>,
}

#[derive(Debug)]
pub struct Hop {
    pub source: Name,
    pub destination: BindingTarget,
    pub via: Via,
    /// The exchange takes one such hop, at random.
    pub is_random: bool,
}

#[derive(Debug)]
pub enum Via {
    Binding(Arc<BindingRecord>),
    AlternateExchange,
    /// The default exchange finds queues by name.
    Default,
    /// The exchange keeps the message for a while, and then routes it.
    Delay,
}

/// The way that a message with this routing key and these headers would take from `exchange`.
pub fn explain(
    catalog: &Catalog,
    vhost: &Vhost,
    exchange: &str,
    key: &[u8],
    headers: Table<'_>,
) -> Result<Explanation, Error> {
    let copies = ["CC", "BCC"].into_iter().filter_map(|name| headers.get(name)?.as_array());
    let keys: Vec<_> =
        copies.flatten().filter_map(Value::as_string).map(|key| (key, false)).collect();
    let properties = Properties { headers: Some(headers), ..Properties::default() };
    let envelope = Envelope { key, further_keys: &keys, properties: &properties };
    // Each binding that matches is tried a second time, alone.
    let mut hops = Vec::new();
    let mut steps_left = 4 * MAX_TOPIC_STEPS;
    if exchange.is_empty() {
        let names: BTreeSet<_> =
            envelope.keys().filter_map(|key| str::from_utf8(key).ok()).collect();
        for queue in names.into_iter().filter_map(|name| vhost.queue(name)) {
            let destination = BindingTarget::Queue(queue.record.name.clone());
            hops.push(Hop { source: "".into(), destination, via: Via::Default, is_random: false });
        }
    } else {
        let mut pending = VecDeque::from([vhost.existing_exchange(exchange)?]);
        let mut seen = BTreeSet::from([Name::from(exchange)]);
        while let Some(exchange) = pending.pop_front() {
            for hop in hops_from(catalog, vhost, exchange, &envelope, &mut steps_left) {
                if let BindingTarget::Exchange(name) = &hop.destination
                    && seen.insert(name.clone())
                {
                    pending.extend(vhost.exchange(name));
                }
                hops.push(hop);
            }
        }
    }
    if steps_left == 0 {
        return Err(too_costly());
    }
    let queues = hops.iter().filter_map(|hop| match &hop.destination {
        BindingTarget::Queue(name) => Some(name.clone()),
        BindingTarget::Exchange(_) => None,
    });
    Ok(Explanation { queues: queues.collect(), hops })
}

fn hops_from(
    catalog: &Catalog,
    vhost: &Vhost,
    exchange: &Exchange,
    envelope: &Envelope<'_>,
    steps_left: &mut usize,
) -> Vec<Hop> {
    let record = &exchange.record;
    let is_random = record.kind == ExchangeKind::LocalRandom;
    let hop =
        |destination, via| Hop { source: record.name.clone(), destination, via, is_random: false };
    let mut hops = Vec::new();
    if record.delay_queue.is_some() && message::delay(envelope.properties).is_some() {
        hops.push(hop(BindingTarget::Exchange(record.name.clone()), Via::Delay));
    }
    let mut reached = BTreeSet::new();
    if is_random {
        reached.extend(exchange.bindings().map(|binding| &binding.destination));
    } else {
        exchange.bindings.find(envelope, None, steps_left, &mut |destination| {
            reached.insert(destination);
        });
    }
    for &destination in &reached {
        let target = match destination {
            Destination::Exchange(name) => Some(BindingTarget::Exchange(name.clone())),
            Destination::Queue(key) => {
                catalog.queue(*key).map(|queue| BindingTarget::Queue(queue.record.name.clone()))
            }
        };
        let Some(target) = target else { continue };
        let mut bindings: Vec<_> = vhost
            .bindings_to(destination)
            .filter(|binding| binding.source == record.name)
            .collect();
        bindings.retain(|binding| matches_alone(exchange, binding, envelope, steps_left));
        bindings.sort_by_key(|binding| (&binding.routing_key, &binding.arguments));
        let via = |binding: &Arc<_>| Hop {
            is_random,
            ..hop(target.clone(), Via::Binding(Arc::clone(binding)))
        };
        hops.extend(bindings.into_iter().map(via));
    }
    let alternate = exchange.alternate.clone().filter(|_| reached.is_empty());
    hops.extend(alternate.map(|name| hop(BindingTarget::Exchange(name), Via::AlternateExchange)));
    hops
}

/// Asks the router itself, so that an explanation cannot differ from what happens.
fn matches_alone(
    exchange: &Exchange,
    binding: &Arc<BindingRecord>,
    envelope: &Envelope<'_>,
    steps_left: &mut usize,
) -> bool {
    let mut has_matched = false;
    if let Ok(mut alone) = Bindings::new(&exchange.record) {
        alone.insert(binding);
        alone.find(envelope, None, steps_left, &mut |_| has_matched = true);
    }
    has_matched
}
