//! Reads across both tiers.

use lebre_engine::data::{Chunk, Loaded, Marks, Message, Query, QueueKey, Seq, Tier, Write};
use tempfile::{TempDir, tempdir};

use crate::fixture::{Fixture, QUEUE, chunk, files, mark, marks, plain, put};

const CHUNKS: [(Seq, Tier); 6] = [
    (0, Tier::Scratch),
    (10, Tier::Durable),
    (20, Tier::Durable),
    (250, Tier::Scratch),
    (260, Tier::Scratch),
    (270, Tier::Durable),
];
const BOUNDS: [Seq; 11] = [0, 1, 10, 11, 20, 30, 250, 260, 270, 271, Seq::MAX];
const MARKED: [(Seq, Tier); 3] = [CHUNKS[1], CHUNKS[2], CHUNKS[3]];

/// [`CHUNKS`], between queues whose keys lie next to them.
fn filled() -> (Fixture, TempDir) {
    let folder = tempdir().unwrap();
    let store = Fixture::open(folder.path()).unwrap();
    store.write(QUEUE, CHUNKS.map(|(first, tier)| put(tier, first)));
    store.write(QUEUE, MARKED.map(|(first, tier)| mark(tier, first)));
    let QueueKey { shard, id } = QUEUE;
    for (shard, id) in [(shard, id - 1), (shard, id + 1), (shard + 1, id)] {
        store.write(QueueKey { shard, id }, [put(Tier::Durable, 5), put(Tier::Scratch, 15)]);
    }
    (store, folder)
}

#[test]
fn a_read_from_either_end_merges_both_tiers_within_its_bounds() {
    let (store, _folder) = filled();
    let size = chunk(0).size();
    let ranges = BOUNDS.iter().flat_map(|&start| BOUNDS.map(|end| start..end.max(start)));
    for (range, backwards) in ranges.flat_map(|range| [(range.clone(), false), (range, true)]) {
        for max_bytes in [1, size, size + 1, 3 * size, usize::MAX] {
            let mut expected: Vec<_> =
                CHUNKS.into_iter().filter(|chunk| range.contains(&chunk.0)).collect();
            if backwards {
                expected.reverse();
            }
            let rest = expected.split_off(max_bytes.div_ceil(size).min(expected.len()));
            let query = Query::Chunks { range: range.clone(), backwards, max_bytes };
            let Ok(Loaded::Chunks { covered, chunks }) = store.query(query.clone()) else {
                panic!("{query:?} failed");
            };
            let found: Vec<_> = chunks.iter().map(|stored| (stored.first, stored.tier)).collect();
            assert_eq!(found, expected, "{query:?}");
            let expected_cover = match rest.first() {
                None => range.clone(),
                Some(_) if backwards => expected.last().unwrap().0..range.end,
                Some(next) => range.start..next.0,
            };
            assert_eq!(covered, expected_cover, "{query:?}");
            for stored in chunks {
                assert_eq!((stored.chunk, stored.enqueued_at), (chunk(stored.first), stored.first));
                assert_eq!(stored.marks, MARKED.contains(&(stored.first, stored.tier)).then(marks));
            }
        }
    }
}

#[test]
fn a_seek_finds_the_first_durable_chunk_of_a_time() {
    let (store, _folder) = filled();
    let same_time = [280, 290].map(|first| (first, 270));
    store.write(
        QUEUE,
        same_time.map(|(first, enqueued_at)| Write::PutChunk {
            tier: Tier::Durable,
            first,
            enqueued_at,
            chunk: chunk(first),
        }),
    );
    let times = [(10, 10), (20, 20), (270, 270), same_time[0], same_time[1]];
    for range in BOUNDS.iter().flat_map(|&start| BOUNDS.map(|end| start..end.max(start))) {
        for time in BOUNDS {
            let found = times.iter().find(|stamp| range.contains(&stamp.0) && stamp.1 >= time);
            let expected = Loaded::Seek(found.map_or(range.end, |stamp| stamp.0));
            let query = Query::Seek { range: range.clone(), time };
            assert_eq!(store.query(query).unwrap(), expected, "{time} in {range:?}");
        }
    }
}

#[test]
fn marks_are_replaced_and_deleted_without_their_chunk() {
    let (store, _folder) = filled();
    let new = Marks { settled: Vec::new(), returned: vec![(0..10, 2)] };
    let replace = Write::PutMarks { tier: Tier::Durable, first: 10, marks: new.clone() };
    store.write(QUEUE, [replace, Write::DeleteMarks { tier: Tier::Scratch, first: 250 }]);
    let found: Vec<_> =
        store.chunks(10..251).unwrap().into_iter().map(|stored| stored.marks).collect();
    assert_eq!(found, [Some(new), Some(marks()), None]);
}

#[test]
fn deleting_a_range_takes_one_tier_and_its_marks() {
    let (store, _folder) = filled();
    store.write(QUEUE, [Write::DeleteRange { tier: Tier::Durable, range: 11..270 }]);
    assert_eq!(store.firsts().unwrap(), [0, 10, 250, 260, 270]);
    store.write(QUEUE, [Write::DeleteRange { tier: Tier::Scratch, range: 0..260 }]);
    assert_eq!(store.firsts().unwrap(), [10, 260, 270]);
    assert_eq!(store.chunks(10..11).unwrap()[0].marks, Some(marks()));
}

/// RocksDB rewrites the tables of its lowest level when a snapshot is released.
#[test]
fn reading_a_backlog_does_not_rewrite_it() {
    let folder = tempdir().unwrap();
    let store = Fixture::open(folder.path()).unwrap();
    let large = Chunk::of(&Message { body: &vec![7; 1 << 20], ..plain() });
    let tier = Tier::Durable;
    let append = |firsts: std::ops::Range<Seq>| {
        for first in firsts {
            store.write(
                QUEUE,
                [Write::PutChunk { tier, first, enqueued_at: 0, chunk: large.clone() }],
            );
            store.store.settle().unwrap();
        }
    };
    append(0..10);
    let mut tables = files(folder.path(), "sst");
    // The small tables have the applied index, which each flush replaces.
    tables.retain(|table| table.metadata().is_ok_and(|table| table.len() > 1 << 20));
    assert_eq!(tables.len(), 10);
    for first in 10..20 {
        assert_eq!(store.chunks(0..1).unwrap().len(), 1);
        append(first..first + 1);
    }
    assert!(tables.iter().all(|table| table.exists()));
}
