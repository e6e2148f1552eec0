//! Delayed messages and deduplication ids.

use std::path::Path;

use lebre_engine::data::{
    Chunk, Delayed, DueKey, IdHash, Index, Loaded, Message, Millis, Query, QueueKey, Tier, Write,
};
use tempfile::tempdir;

use crate::fixture::{Fixture, QUEUE, chunk, plain};

/// The store drops ids whose time has passed.
const FUTURE: Millis = 1 << 50;
const IDS: [(Tier, IdHash, Millis); 4] = [
    (Tier::Durable, [0; 16], FUTURE),
    (Tier::Durable, [0xFF; 16], Millis::MAX),
    (Tier::Scratch, [0; 16], FUTURE + 1),
    (Tier::Scratch, [7; 16], FUTURE + 2),
];

/// In the order in which they are due.
fn delayed() -> [Delayed; 5] {
    use Tier::{Durable, Scratch};
    [
        (Durable, 5, 9),
        (Scratch, 6, 1),
        (Durable, 6, 256),
        (Scratch, 256, 0),
        (Durable, Millis::MAX, 3),
    ]
    .map(|(tier, due, serial)| {
        let key = DueKey { due, serial };
        Delayed { tier, key, enqueued_at: serial + 1, returns: 2, chunk: chunk(serial) }
    })
}

fn entries() -> impl Iterator<Item = Write> {
    let ids = IDS.map(|(tier, id, until)| Write::PutId { tier, id, until });
    delayed().map(Write::PutDelayed).into_iter().rev().chain(ids)
}

fn neighbours() -> [QueueKey; 2] {
    [QUEUE.id - 1, QUEUE.id + 1].map(|id| QueueKey { id, ..QUEUE })
}

fn filled(folder: &Path) -> Fixture {
    let store = Fixture::open(folder).unwrap();
    for queue in neighbours().into_iter().chain([QUEUE]) {
        store.write(queue, entries());
    }
    store
}

fn all_delayed(store: &Fixture) -> Vec<Delayed> {
    let query = Query::Due { from: DueKey::default(), until: Millis::MAX, max_bytes: usize::MAX };
    let Ok(Loaded::Due { messages, next: None }) = store.query(query) else { panic!("not all") };
    messages
}

fn assert_ids(store: &Fixture, expected: &[(Tier, IdHash, Millis)]) {
    let query = Query::Ids(vec![[0; 16], [1; 16], [7; 16], [0xFF; 16]]);
    let expected = expected.iter().map(|(_, id, until)| (*id, *until)).collect();
    assert_eq!(store.query(query).unwrap(), Loaded::Ids(expected));
}

#[test]
fn due_messages_come_in_order_from_both_tiers() {
    let folder = tempdir().unwrap();
    let store = filled(folder.path());
    let size = chunk(0).size();
    for from in delayed().map(|delayed| delayed.key).into_iter().chain([DueKey::default()]) {
        for until in [0, 5, 6, 255, 256, Millis::MAX] {
            for max_bytes in [1, size + 1, usize::MAX] {
                let mut messages: Vec<_> =
                    delayed().into_iter().filter(|delayed| delayed.key >= from).collect();
                let due = messages.partition_point(|delayed| delayed.key.due <= until);
                let rest = messages.split_off(due.min(max_bytes.div_ceil(size)));
                let expected =
                    Loaded::Due { messages, next: rest.first().map(|delayed| delayed.key) };
                assert_eq!(store.query(Query::Due { from, until, max_bytes }).unwrap(), expected);
            }
        }
    }
}

#[test]
fn a_delete_takes_one_entry_of_one_tier() {
    let folder = tempdir().unwrap();
    let store = filled(folder.path());
    assert_ids(&store, &IDS);
    let delete = |delayed: &Delayed| Write::DeleteDelayed { tier: delayed.tier, key: delayed.key };
    store.write(QUEUE, delayed()[..2].iter().map(delete));
    store.write(QUEUE, [Write::DeleteId { tier: Tier::Durable, id: [0; 16] }]);
    assert_eq!(all_delayed(&store), delayed()[2..]);
    assert_ids(&store, &IDS[1..]);
}

#[test]
fn a_clear_takes_one_index_of_one_queue_in_both_tiers() {
    let folder = tempdir().unwrap();
    let store = filled(folder.path());
    for queue in neighbours() {
        store.write(queue, [Index::Delayed, Index::Ids].map(Write::Clear));
    }
    store.write(QUEUE, [Write::Clear(Index::Delayed)]);
    assert_eq!(all_delayed(&store), []);
    assert_ids(&store, &IDS);
    // What follows a clear in the same update stays.
    let (tier, id, until) = IDS[3];
    store.write(
        QUEUE,
        entries().chain([Write::Clear(Index::Ids), Write::PutId { tier, id, until }]),
    );
    assert_eq!(all_delayed(&store), delayed());
    assert_ids(&store, &IDS[3..]);
}

#[test]
fn only_durable_entries_outlive_a_reopening() {
    let folder = tempdir().unwrap();
    drop(filled(folder.path()));
    let store = Fixture::open(folder.path()).unwrap();
    let durable: Vec<_> =
        delayed().into_iter().filter(|delayed| delayed.tier == Tier::Durable).collect();
    assert_eq!(all_delayed(&store), durable);
    assert_ids(&store, &IDS[..2]);
}

#[test]
fn very_large_delayed_chunks_come_back_whole_and_leave_nothing() {
    let folder = tempdir().unwrap();
    let store = Fixture::open(folder.path()).unwrap();
    let overhead = Chunk::of(&plain()).size();
    let sizes = [(4 << 20) - 1, 4 << 20, 100, 512 << 10, (4 << 20) + 1];
    let large = |(delayed, size): (Delayed, usize)| {
        let body: Vec<_> = (0..=250).cycle().take(size - overhead).collect();
        Delayed { chunk: Chunk::of(&Message { body: &body, ..plain() }), ..delayed }
    };
    let all: Vec<_> = delayed().into_iter().zip(sizes).map(large).collect();
    store.write(QUEUE, all.iter().cloned().map(Write::PutDelayed));
    assert!(all_delayed(&store) == all);

    store.write(QUEUE, all[..2].iter().map(Delayed::deletion));
    assert!(all_delayed(&store) == all[2..]);
    drop(store);
    let findings = lebre_store::check(folder.path(), &|_| ()).unwrap();
    assert!(
        !findings.damage.iter().any(|fault| fault.contains("unreadable")),
        "{:?}",
        findings.damage
    );
}
