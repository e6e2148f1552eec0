//! What each group owns in RocksDB.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use rocksdb::{DB, IteratorMode, ReadOptions, WriteBatch, WriteOptions};
use serde::{Deserialize, Serialize};

use crate::contents::Contents;
use crate::database::Database;
use crate::error::Error;
use crate::format::{self, APPLIED_PREFIX, CATALOG_PREFIX, STATE_PREFIX};
use crate::log::{EntryId, GroupId};

/// How far a group has been applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub id: EntryId,
    /// The group's membership, which is opaque to the store.
    pub membership: Bytes,
}

pub type Keys = Range<Vec<u8>>;

/// The group's keys in each durable family that has any, in the order of the families.
pub fn keys(group: GroupId) -> Vec<Keys> {
    let Some(next) = group.0.checked_add(1) else {
        return Vec::from([prefixed(CATALOG_PREFIX)]);
    };
    let shard = |prefix: &[u8]| {
        [prefix, &group.0.to_be_bytes()].concat()..[prefix, &next.to_be_bytes()].concat()
    };
    vec![shard(&[STATE_PREFIX]), shard(&[]), shard(&[])]
}

pub fn prefixed(prefix: u8) -> Keys {
    vec![prefix]..vec![prefix + 1]
}

pub fn bounded(keys: Keys) -> ReadOptions {
    let mut options = ReadOptions::default();
    options.set_iterate_range(keys);
    options.fill_cache(false);
    options
}

fn applied_key(group: GroupId) -> [u8; 3] {
    let [high, low] = group.0.to_be_bytes();
    [APPLIED_PREFIX, high, low]
}

pub fn put_applied(batch: &mut WriteBatch, group: GroupId, replica: u64, applied: &Applied) {
    let mut value = Vec::new();
    format::write_cbor(&mut value, &(replica, applied));
    batch.put(applied_key(group), value);
}

/// How far each group is applied, with the id of the replica that applied it.
pub fn all_applied(db: &DB) -> Result<BTreeMap<GroupId, (u64, Applied)>, Error> {
    let records = db.iterator_opt(IteratorMode::Start, bounded(prefixed(APPLIED_PREFIX)));
    records
        .map(|record| {
            let (key, value) = record?;
            let group = key.last_chunk().map(|bytes| GroupId(u16::from_be_bytes(*bytes)));
            let unreadable = || Error::Damaged("an applied index is unreadable".into());
            group.zip(format::parse_cbor(&value)).ok_or_else(unreadable)
        })
        .collect()
}

/// The catalog records and states among `keys`.
pub fn contents(database: &Database, keys: Keys) -> Result<Contents, Error> {
    let mut contents = Contents::default();
    for record in database.db.iterator_opt(IteratorMode::Start, bounded(keys)) {
        let (key, value) = record?;
        contents.add(&key, &value)?;
    }
    Ok(contents)
}

pub fn write_and_flush(database: &Database, batch: WriteBatch) -> Result<(), Error> {
    write_unlogged(database, batch)?;
    database.flush_durable()
}

fn write_unlogged(database: &Database, batch: WriteBatch) -> Result<(), Error> {
    let mut options = WriteOptions::default();
    options.disable_wal(true);
    Ok(database.db.write_opt(batch, &options)?)
}

/// Durably deletes all that the group has, and says whether it had anything.
pub fn wipe(database: &Database, group: GroupId) -> Result<bool, Error> {
    let mut batch = WriteBatch::default();
    if database.db.get_pinned(applied_key(group))?.is_some() {
        batch.delete(applied_key(group));
    }
    for (family, keys) in database.durable().into_iter().zip(keys(group)) {
        let mut items =
            database.db.iterator_cf_opt(family, bounded(keys.clone()), IteratorMode::Start);
        if items.next().transpose()?.is_some() {
            batch.delete_range_cf(family, keys.start, keys.end);
        }
    }
    if batch.is_empty() {
        return Ok(false);
    }
    let no_reading = database.reading.write();
    write_unlogged(database, batch)?;
    drop(no_reading);
    database.flush_durable().map(|()| true)
}

/// Gives back the space of what was wiped.
pub fn compact(database: &Database, group: GroupId) {
    for (family, keys) in database.durable().into_iter().zip(keys(group)) {
        database.db.compact_range_cf(family, Some(keys.start), Some(keys.end));
    }
}
