//! Reads across both tiers.

use lebre_store::{QueueKey, Seq, Tier, Write};
use tempfile::{TempDir, tempdir};

use crate::fixture::{Fixture, QUEUE, chunk, put};

const CHUNKS: [(Seq, Tier); 6] = [
    (0, Tier::Scratch),
    (10, Tier::Durable),
    (20, Tier::Durable),
    (250, Tier::Scratch),
    (260, Tier::Scratch),
    (270, Tier::Durable),
];

/// [`CHUNKS`], between queues whose keys lie next to them.
fn filled() -> (Fixture, TempDir) {
    let folder = tempdir().unwrap();
    let store = Fixture::open(folder.path()).unwrap();
    store.write(QUEUE, CHUNKS.map(|(first, tier)| put(tier, first)));
    store
        .write(QUEUE, [10, 20].map(|first| Write::PutSettled { first, settled: vec![1..2, 4..5] }));
    let QueueKey { shard, id } = QUEUE;
    for (shard, id) in [(shard, id - 1), (shard, id + 1), (shard + 1, id)] {
        store.write(QueueKey { shard, id }, [put(Tier::Durable, 5), put(Tier::Scratch, 15)]);
    }
    (store, folder)
}

#[test]
fn a_read_merges_both_tiers_within_its_bounds() {
    let (store, _folder) = filled();
    let size = chunk(0).size();
    let bounds = [0, 1, 10, 11, 20, 30, 250, 260, 270, 271, Seq::MAX];
    let ranges = bounds.iter().flat_map(|&start| bounds.map(|end| start..end.max(start)));
    for range in ranges {
        for max_bytes in [1, size, size + 1, 3 * size, usize::MAX] {
            let mut expected: Vec<_> =
                CHUNKS.into_iter().filter(|it| range.contains(&it.0)).collect();
            let rest = expected.split_off(max_bytes.div_ceil(size).min(expected.len()));
            let loaded = store.read(range.clone(), max_bytes).unwrap();
            let found: Vec<_> = loaded.chunks.iter().map(|it| (it.first, it.tier)).collect();
            assert_eq!(found, expected, "{range:?} up to {max_bytes} bytes");
            assert_eq!(loaded.covered, range.start..rest.first().map_or(range.end, |it| it.0));
            for stored in loaded.chunks {
                assert_eq!(stored.chunk, chunk(stored.first));
                assert_eq!(stored.settled.is_empty(), ![10, 20].contains(&stored.first));
            }
        }
    }
}

#[test]
fn deleting_a_range_takes_one_tier_and_its_settled_records() {
    let (store, _folder) = filled();
    store.write(QUEUE, [Write::DeleteRange { tier: Tier::Durable, range: 11..270 }]);
    assert_eq!(store.firsts().unwrap(), [0, 10, 250, 260, 270]);
    store.write(QUEUE, [Write::DeleteRange { tier: Tier::Scratch, range: 0..260 }]);
    assert_eq!(store.firsts().unwrap(), [10, 260, 270]);
    assert_eq!(store.read(10..11, 1).unwrap().chunks[0].settled, [1..2, 4..5]);
}
