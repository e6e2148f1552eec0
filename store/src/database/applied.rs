//! How far the database has applied each group of the log.

use std::collections::BTreeMap;

use bytes::Bytes;
use rocksdb::{DB, IteratorMode, ReadOptions, WriteBatch};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::format::{self, APPLIED_PREFIX};
use crate::log::{EntryId, GroupId, Status};

/// How far a group has been applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub id: EntryId,
    /// The group's membership, which is opaque to the store.
    pub membership: Bytes,
}

/// How far each group is applied, with the id of the replica that applied it.
pub type AppliedGroups = BTreeMap<GroupId, (u64, Applied)>;

pub fn key(group: GroupId) -> [u8; 3] {
    let [high, low] = group.0.to_be_bytes();
    [APPLIED_PREFIX, high, low]
}

pub fn put(batch: &mut WriteBatch, group: GroupId, replica: u64, applied: &Applied) {
    let mut value = Vec::new();
    format::write_cbor(&mut value, &(replica, applied));
    batch.put(key(group), value);
}

pub fn all(db: &DB) -> Result<AppliedGroups, Error> {
    let mut options = ReadOptions::default();
    options.set_iterate_range(rocksdb::PrefixRange([APPLIED_PREFIX]));
    db.iterator_opt(IteratorMode::Start, options)
        .map(|record| {
            let (key, value) = record?;
            let group = key.last_chunk().map(|bytes| GroupId(u16::from_be_bytes(*bytes)));
            let unreadable = || Error::Damaged("an applied index is unreadable".into());
            group.zip(format::parse_cbor(&value)).ok_or_else(unreadable)
        })
        .collect()
}

/// How far a group's data is applied. Its log must reach back to there.
pub fn up_to(
    group: GroupId,
    log: &Status,
    applied: Option<(u64, Applied)>,
) -> Result<Option<EntryId>, Error> {
    match (applied, log.purged) {
        (None, None) => Ok(None),
        (Some((replica, applied)), purged)
            if replica == log.replica
                && purged.is_none_or(|purged| purged.index <= applied.id.index) =>
        {
            Ok(Some(applied.id))
        }
        _ => Err(Error::Damaged(format!("the data of {group} is older than its log reaches back"))),
    }
}
