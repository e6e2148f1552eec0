//! A chunk that many queues get at once is stored once.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use lebre_engine::data::{
    Batch, Chunk, LaneState, Message, QueueKey, QueueUpdate, State, Tier, Write,
};
use tempfile::TempDir;

use crate::fixture::{Fixture, QUEUE, TIMEOUT, files, plain};

const MIB: u64 = 1 << 20;

fn large(filler: u8) -> Chunk {
    Chunk::of(&Message { body: &vec![filler; 4 << 20], ..plain() })
}

/// The last of these queues is [`QUEUE`].
fn queues() -> impl Iterator<Item = QueueKey> {
    (QUEUE.id - 99..=QUEUE.id).map(|id| QueueKey { id, ..QUEUE })
}

fn to_all(queues: impl Iterator<Item = QueueKey>, writes: &[Write]) -> Batch {
    let queues = queues.map(|queue| QueueUpdate { queue, writes: writes.to_vec() }).collect();
    Batch { queues, sync: true, ..Batch::default() }
}

/// Eight messages of 4 MiB in each of a hundred queues.
fn fan_out(fixture: &Fixture, tier: Tier) {
    for filler in 0..8 {
        let first = u64::from(filler);
        let count = u64::from(filler) + 1;
        let lane =
            LaneState { tail: count, count, body_bytes: count * 4 * MIB, ..LaneState::default() };
        let chunk = Write::PutChunk { tier, first, enqueued_at: first, chunk: large(filler) };
        fixture.commit(to_all(queues(), &[chunk, Write::PutState(State::Lane(lane))]));
    }
}

#[track_caller]
fn assert_whole(fixture: &Fixture, from: u8) {
    let stored = fixture.chunks(0..8).unwrap();
    assert!(stored.iter().all(|stored| stored.is_shared && stored.enqueued_at == stored.first));
    assert!(stored.into_iter().map(|stored| stored.chunk).eq((from..8).map(large)));
}

fn table_bytes(folder: &Path) -> u64 {
    files(folder, "sst").iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

fn await_tables_below(folder: &Path, bytes: u64) {
    let deadline = Instant::now() + TIMEOUT;
    while table_bytes(folder) > bytes {
        assert!(Instant::now() < deadline, "the disk is never given back");
        thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn a_shared_chunk_lasts_as_long_as_its_last_reference() {
    thread::scope(|scope| {
        for tier in Tier::BOTH {
            scope.spawn(move || {
                let folder = TempDir::new().unwrap();
                let fixture = Fixture::open(folder.path()).unwrap();
                fan_out(&fixture, tier);
                assert_whole(&fixture, 0);
                fixture.store.settle().unwrap();
                assert!(table_bytes(folder.path()) < 40 * MIB);

                let others = queues().filter(|queue| *queue != QUEUE);
                fixture.commit(to_all(others, &[Write::DeleteRange { tier, range: 0..8 }]));
                fixture.write(QUEUE, (0..6).map(|first| Write::DeleteChunk { tier, first }));
                await_tables_below(folder.path(), 10 * MIB);
                assert_whole(&fixture, 6);
            });
        }
    });
}

#[test]
fn a_very_large_chunk_of_one_queue_comes_back_whole_and_frees_its_disk() {
    let folder = TempDir::new().unwrap();
    let fixture = Fixture::open(folder.path()).unwrap();
    let overhead = Chunk::of(&plain()).size();
    // Around a size that fills its last piece.
    let chunks = [(8 << 20) - 1, 8 << 20, (8 << 20) + 1].map(|size: usize| {
        let body: Vec<_> = (0..=250).cycle().take(size - overhead).collect();
        Chunk::of(&Message { body: &body, ..plain() })
    });
    let tier = Tier::Durable;
    for (first, chunk) in (0..).zip(chunks.clone()) {
        fixture.write(QUEUE, [Write::PutChunk { tier, first, enqueued_at: 0, chunk }]);
    }
    fixture.store.settle().unwrap();
    let stored = fixture.chunks(0..3).unwrap();
    assert!(stored.iter().all(|stored| !stored.is_shared));
    assert!(stored.into_iter().map(|stored| stored.chunk).eq(chunks));

    fixture.write(QUEUE, (0..3).map(|first| Write::DeleteChunk { tier, first }));
    await_tables_below(folder.path(), MIB / 4);
}
