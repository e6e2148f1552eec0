//! Compaction drops the deduplication ids that have expired.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use lebre_engine::data::Millis;
use rocksdb::Options;
use rocksdb::compaction_filter::Decision;

use crate::format;

/// Covers the writes that a crash can undo, after which a shard's time may be a little behind.
const GRACE_MS: Millis = 60_000;

/// The time that each shard has reached. The system's clock is no guide, since it may be wrong.
#[derive(Clone, Default)]
pub struct ShardTimes(Arc<RwLock<BTreeMap<u16, Millis>>>);

impl ShardTimes {
    pub fn set(&self, shard: u16, time: Millis) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(shard, time);
    }

    pub fn filter_compactions(&self, index: &mut Options) {
        let times = self.clone();
        index.set_compaction_filter("lebre-expired-ids", move |_, key: &[u8], value: &[u8]| {
            match times.overdue(key, value) {
                Some(overdue) if overdue > GRACE_MS => Decision::Remove,
                _ => Decision::Keep,
            }
        });
    }

    /// How long ago an entry of the index expired, if it is an id that has.
    fn overdue(&self, key: &[u8], value: &[u8]) -> Option<Millis> {
        let until = format::parse_id_value(value).filter(|_| format::is_id_key(key))?;
        let times = self.0.read().unwrap_or_else(PoisonError::into_inner);
        times.get(&format::parse_queue(key)?.shard)?.checked_sub(until)
    }
}

#[cfg(test)]
mod tests {
    use lebre_engine::data::{QueueKey, Tier, Write};

    use super::*;
    use crate::database::Database;
    use crate::database::staging::Staged;
    use crate::folder::Folder;

    #[test]
    fn an_id_is_dropped_by_the_time_of_its_own_shard() {
        Tier::BOTH.into_iter().for_each(assert_dropped_by_its_shard);
    }

    fn assert_dropped_by_its_shard(tier: Tier) {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::open(Folder::open(folder.path()).unwrap()).unwrap();
        let id = [7; 16];
        let queues = [0, 1, 2].map(|shard| QueueKey { shard, id: 1 });
        let mut staged = Staged::new(&database);
        for queue in queues {
            staged.add(queue, &Write::PutId { tier, id, until: 1000 });
        }
        staged.add(queues[0], &Write::Time(1001 + GRACE_MS));
        staged.add(queues[1], &Write::Time(1000 + GRACE_MS));
        staged.write().unwrap();

        let index = database.index(tier);
        database.db.compact_range_cf(index, None::<&[u8]>, None::<&[u8]>);
        let is_kept = |queue| database.db.get_cf(index, format::id_key(queue, &id)).unwrap();
        assert_eq!(queues.map(|queue| is_kept(queue).is_some()), [false, true, true]);
    }
}
