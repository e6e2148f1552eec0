//! Exchanges that choose one of their destinations: by a consistent hash, or at random.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use lebre_codec::{Table, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::Envelope;
use crate::data::records::{BindingRecord, Destination};
use crate::display_value::DisplayValue;
use crate::error::Error;

/// The bindings in the order in which they were made.
#[derive(Clone, Default)]
pub struct Weighted(Arc<Vec<Entry>>);

#[derive(Clone)]
struct Entry {
    binding: Arc<BindingRecord>,
    weight: u32,
    /// The sum of the weights that count, up to and including this entry.
    total: u64,
}

/// What a consistent-hash exchange hashes.
#[derive(Clone)]
pub enum HashOn {
    RoutingKey,
    Header(Bytes),
    MessageId,
    CorrelationId,
    Timestamp,
}

impl Weighted {
    /// As in RabbitMQ, only a destination's first binding counts.
    pub fn insert(&mut self, binding: &Arc<BindingRecord>, weight: u32) {
        let all = Arc::make_mut(&mut self.0);
        let counts = all.iter().all(|entry| entry.binding.destination != binding.destination);
        let total =
            all.last().map_or(0, |last| last.total) + if counts { weight.into() } else { 0 };
        all.push(Entry { binding: binding.clone(), weight, total });
    }

    pub fn remove(&mut self, binding: &BindingRecord) {
        let all = Arc::make_mut(&mut self.0);
        all.retain(|entry| *entry.binding != *binding);
        let mut seen = HashSet::default();
        let mut total = 0;
        for entry in all {
            if seen.insert(entry.binding.destination.clone()) {
                total += u64::from(entry.weight);
            }
            entry.total = total;
        }
    }

    pub fn count(&self, destination: &Destination) -> usize {
        self.0.iter().filter(|entry| entry.binding.destination == *destination).count()
    }

    pub fn choose(&self, hash: u64) -> Option<&Destination> {
        let bucket = jump(hash, self.0.last()?.total);
        let entry = self.0.get(self.0.partition_point(|entry| entry.total <= bucket))?;
        Some(&entry.binding.destination)
    }
}

/// Lamping and Veach's jump consistent hash: when buckets are added, a key stays where it was or
/// moves to a new one.
fn jump(mut hash: u64, buckets: u64) -> u64 {
    let mut bucket = 0;
    let mut next = 0_u128;
    while let Some(reached) = u64::try_from(next).ok().filter(|next| *next < buckets) {
        bucket = reached;
        hash = hash.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        next = (u128::from(bucket + 1) << 31) / u128::from((hash >> 33) + 1);
    }
    bucket
}

pub fn hash_weight(binding: &BindingRecord) -> Result<u32, Error> {
    let key = String::from_utf8_lossy(&binding.routing_key);
    match key.parse::<i64>() {
        Ok(weight @ 1..) => Ok(u32::try_from(weight).unwrap_or(u32::MAX)),
        Ok(_) => Err(Error::precondition("The binding key must be greater than 0")),
        Err(_) if key.is_empty() => {
            Err(Error::precondition("The binding key must be an integer: <<>>"))
        }
        Err(_) => Err(Error::precondition(format_args!(
            "The binding key must be an integer: <<\"{key}\">>"
        ))),
    }
}

pub fn random_weight(binding: &BindingRecord) -> Result<u32, Error> {
    if let Destination::Exchange(_) = binding.destination {
        return Err(Error::precondition("Destination not found"));
    }
    if !binding.routing_key.is_empty() {
        let key = String::from_utf8_lossy(&binding.routing_key);
        return Err(Error::precondition(format_args!(
            "Non empty binding '{key}' key not permitted"
        )));
    }
    Ok(1)
}

impl HashOn {
    pub fn of(arguments: Table<'_>) -> Result<Self, Error> {
        match (arguments.get("hash-header"), arguments.get("hash-property")) {
            (None, None) => Ok(Self::RoutingKey),
            (Some(_), Some(_)) => {
                Err(Error::precondition("hash-header and hash-property are mutually exclusive"))
            }
            (Some(header), None) => match header.as_string() {
                Some(name) => Ok(Self::Header(Bytes::copy_from_slice(name))),
                None => Err(Error::precondition("hash-header must be a string")),
            },
            (None, Some(property)) => match property.as_string() {
                Some(b"message_id") => Ok(Self::MessageId),
                Some(b"correlation_id") => Ok(Self::CorrelationId),
                Some(b"timestamp") => Ok(Self::Timestamp),
                Some(_) => Err(Error::precondition(format_args!(
                    "Unsupported property: {}",
                    DisplayValue(property)
                ))),
                None => Err(Error::precondition("hash-property must be a string")),
            },
        }
    }

    /// Users rely on a key staying with its queue, so this must give the same hash in every release.
    pub fn hash(&self, Envelope { key, properties, .. }: &Envelope<'_>) -> u64 {
        match self {
            Self::RoutingKey => xxh3_64(key),
            Self::MessageId => xxh3_64(properties.message_id.unwrap_or_default()),
            Self::CorrelationId => xxh3_64(properties.correlation_id.unwrap_or_default()),
            Self::Timestamp => xxh3_64(&properties.timestamp.unwrap_or(0).to_be_bytes()),
            Self::Header(name) => {
                let mut headers = properties.headers.unwrap_or_default().entries();
                let mut bytes = Vec::new();
                let value: Option<Value<'_>> =
                    headers.find(|(other, _)| other == name).map(|(_, value)| value);
                value.inspect(|value| value.write_comparable(&mut bytes));
                xxh3_64(&bytes)
            }
        }
    }
}
