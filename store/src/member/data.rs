//! What each group owns in RocksDB.

use std::ops::Range;

use rocksdb::{IteratorMode, ReadOptions, WriteBatch};

use crate::contents::Contents;
use crate::database::{Database, applied};
use crate::error::Error;
use crate::format::{CATALOG_PREFIX, STATE_PREFIX};
use crate::log::GroupId;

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

/// The catalog records and states among `keys`.
pub fn contents(database: &Database, keys: Keys) -> Result<Contents, Error> {
    let mut contents = Contents::default();
    for record in database.db.iterator_opt(IteratorMode::Start, bounded(keys)) {
        let (key, value) = record?;
        contents.add(&key, &value)?;
    }
    Ok(contents)
}

/// Durably deletes all that the group has, and says whether it had anything.
pub fn wipe(database: &Database, group: GroupId) -> Result<bool, Error> {
    let mut batch = WriteBatch::default();
    if database.db.get_pinned(applied::key(group))?.is_some() {
        batch.delete(applied::key(group));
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
    database.write(batch)?;
    drop(no_reading);
    database.flush_durable().map(|()| true)
}

/// Gives back the space of what was wiped.
pub fn compact(database: &Database, group: GroupId) {
    for (family, keys) in database.durable().into_iter().zip(keys(group)) {
        database.db.compact_range_cf(family, Some(keys.start), Some(keys.end));
    }
}
