//! The records that start-up reads.

use lebre_engine::data::records::Record;
use lebre_engine::data::{QueueKey, State};

use crate::error::Error;
use crate::format;

/// What start-up reads: everything but messages.
#[derive(Debug, Default)]
pub struct Contents {
    /// Each record comes after those that it refers to.
    pub catalog: Vec<Record>,
    pub queues: Vec<(QueueKey, State)>,
}

impl Contents {
    pub(crate) fn add(&mut self, key: &[u8], value: &[u8]) -> Result<(), Error> {
        let parsed = match key.first() {
            Some(&format::CATALOG_PREFIX) => {
                format::parse_cbor(value).map(|record| self.catalog.push(record))
            }
            Some(&format::STATE_PREFIX) => {
                format::parse_state(key, value).map(|state| self.queues.push(state))
            }
            Some(&format::APPLIED_PREFIX) => Some(()),
            _ => None,
        };
        parsed.ok_or_else(|| {
            Error::Damaged(format!("the record with key {} is unreadable", key.escape_ascii()))
        })
    }
}
