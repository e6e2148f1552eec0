//! Damage is named, and never skipped or served.

use std::fs;
use std::path::Path;
use std::time::Duration;

use lebre_engine::data::{Chunk, Delayed, DueKey, Marks, Message, Query, Seq, Tier, Write};
use lebre_store::{Error, Limits};
use tempfile::{TempDir, tempdir};

use crate::fixture::{Fixture, QUEUE, batch, chunk, files, plain, put};

const CHUNKS: Seq = 100;

/// A store whose writes reach RocksDB only at its next opening.
fn open_without_upkeep(folder: &Path) -> Fixture {
    let period = Duration::from_hours(1);
    let limits = Limits { segment_bytes: 256 * 1024, period, ..Limits::default() };
    Fixture::open_with(folder, limits).unwrap()
}

/// Where the records of a segment end, but for the zeros at the end of the last.
fn used(segment: &[u8]) -> usize {
    segment.iter().rposition(|byte| *byte != 0).unwrap()
}

/// A closed folder whose log holds a record for each chunk.
fn logged() -> TempDir {
    let folder = tempdir().unwrap();
    let store = open_without_upkeep(folder.path());
    for index in 0..CHUNKS {
        store.commit(batch(QUEUE, [put(Tier::Durable, index * 10)], false));
    }
    folder
}

/// Opening moves what the log holds into table files.
fn flushed() -> TempDir {
    let folder = logged();
    assert_eq!(firsts(&folder).unwrap().len() as Seq, CHUNKS);
    folder
}

fn firsts(folder: &TempDir) -> Result<Vec<Seq>, Error> {
    Fixture::open(folder.path())?.firsts()
}

fn edit_largest(folder: &Path, extension: &str, edit: impl FnOnce(&mut Vec<u8>)) {
    let path = files(folder, extension).pop().unwrap();
    let mut bytes = fs::read(&path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[track_caller]
fn assert_damaged(folder: &TempDir) {
    let result = firsts(folder);
    assert!(matches!(result, Err(Error::Damaged(_))), "{result:?}");
}

#[test]
fn a_flipped_byte_within_the_log_is_damage() {
    for tenth in [0, 3, 5, 9] {
        let folder = logged();
        edit_largest(folder.path(), "segment", |bytes| {
            let start = used(bytes) * tenth / 10;
            let offset =
                start + bytes[start..].windows(3).position(|key| key == b"\0\x01q").unwrap();
            bytes[offset] ^= 0x10;
        });
        // A second attempt must not find that the first has cleared the damage away.
        assert_damaged(&folder);
        assert_damaged(&folder);
    }
}

#[test]
fn a_flipped_byte_in_a_table_file_is_damage() {
    for tenth in [0, 5, 9] {
        let folder = flushed();
        edit_largest(folder.path(), "sst", |bytes| {
            let offset = bytes.len() * tenth / 10;
            bytes[offset] ^= 0x10;
        });
        assert_damaged(&folder);
    }
}

#[test]
fn a_torn_log_tail_loses_only_its_last_record() {
    for sectors_from_end in [0, 1] {
        let folder = logged();
        edit_largest(folder.path(), "segment", |bytes| {
            let sector = used(bytes) / 512 - sectors_from_end;
            bytes[sector * 512..][..512].fill(0);
        });
        let expected: Vec<_> = (0..CHUNKS - 1).map(|index| index * 10).collect();
        assert_eq!(firsts(&folder).unwrap(), expected);
    }
}

#[test]
fn a_missing_log_is_damage() {
    let folder = logged();
    fs::remove_file(files(folder.path(), "segment").pop().unwrap()).unwrap();
    assert_damaged(&folder);
    fs::remove_dir_all(folder.path().join("log")).unwrap();
    assert_damaged(&folder);
    assert_damaged(&folder);
}

#[test]
fn a_missing_table_file_is_damage() {
    let folder = flushed();
    fs::remove_file(files(folder.path(), "sst").pop().unwrap()).unwrap();
    assert_damaged(&folder);
}

#[test]
fn a_missing_database_is_damage() {
    let folder = logged();
    fs::remove_dir_all(folder.path().join("rocksdb")).unwrap();
    assert_damaged(&folder);
    fs::remove_file(folder.path().join("FORMAT")).unwrap();
    assert_damaged(&folder);
    assert_damaged(&folder);
}

#[test]
fn an_empty_database_beside_a_settled_log_is_damage() {
    let folder = logged();
    Fixture::open(folder.path()).unwrap().store.settle().unwrap();
    let database = folder.path().join("rocksdb");
    fs::remove_dir_all(&database).unwrap();
    let mut options = rocksdb::Options::default();
    options.create_if_missing(true);
    drop(rocksdb::DB::open(&options, database).unwrap());
    assert_damaged(&folder);
    assert!(lebre_store::check(folder.path(), &|_| ()).unwrap().damage[0].contains("lacks all"));
}

#[test]
fn a_log_whose_removal_a_crash_interrupted_is_not_missed() {
    let folder = flushed();
    fs::remove_file(folder.path().join("log/SEGMENTS")).unwrap();
    fs::rename(folder.path().join("log"), folder.path().join("log.closed")).unwrap();
    assert_eq!(lebre_store::check(folder.path(), &|_| ()).unwrap().damage, [""; 0]);
    for _ in 0..2 {
        assert_eq!(firsts(&folder).unwrap().len() as Seq, CHUNKS);
    }
}

#[test]
fn a_database_that_has_lost_its_entry_point_is_not_made_anew() {
    let folder = logged();
    fs::remove_file(folder.path().join("rocksdb/CURRENT")).unwrap();
    assert!(firsts(&folder).is_err());
}

#[test]
fn marks_that_fit_no_chunk_are_damage() {
    let settled = |last| Marks { settled: vec![0..2, last], returned: Vec::new() };
    let returned = Marks { settled: Vec::new(), returned: vec![(5..11, 1)] };
    for (first, marks) in
        [(0, settled(5..11)), (0, settled(1..3)), (5, settled(5..6)), (0, returned)]
    {
        let folder = logged();
        let write = Write::PutMarks { tier: Tier::Durable, first, marks };
        Fixture::open(folder.path()).unwrap().write(QUEUE, [write]);
        assert_damaged(&folder);
    }
}

/// A folder whose log ends with two chunks that were synced one after the other.
fn synced() -> TempDir {
    let folder = flushed();
    let store = open_without_upkeep(folder.path());
    for index in [CHUNKS, CHUNKS + 1] {
        store.write(QUEUE, [put(Tier::Durable, index * 10)]);
    }
    folder
}

#[test]
fn a_log_that_ends_before_its_last_sync_is_damage() {
    type Harm = fn(&mut Vec<u8>);
    let harms: [(Harm, _); 4] = [
        (Vec::clear, "an early end"),
        (|bytes| bytes.truncate(bytes.len() - 1), "an early end"),
        // The high byte of the first record's length.
        (|bytes| bytes[20] ^= 0x40, "a bad header"),
        (
            |bytes| {
                let sector = used(bytes) / 512 - 4;
                bytes[sector * 512..][..512].fill(0);
            },
            "lost records",
        ),
    ];
    for (harm, cause) in harms {
        let folder = synced();
        edit_largest(folder.path(), "segment", harm);
        let damage = lebre_store::check(folder.path(), &|_| ()).unwrap().damage;
        assert!(damage[0].contains(cause), "{damage:?}");
        assert_damaged(&folder);
        assert_damaged(&folder);
    }
    assert_eq!(firsts(&synced()).unwrap().len() as Seq, CHUNKS + 2);
}

#[test]
fn a_database_from_an_earlier_time_is_damage() {
    let folder = flushed();
    let [database, earlier] = ["rocksdb", "earlier"].map(|name| folder.path().join(name));
    fs::create_dir(&earlier).unwrap();
    for file in fs::read_dir(&database).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), earlier.join(file.file_name())).unwrap();
    }
    let store = Fixture::open(folder.path()).unwrap();
    store.write(QUEUE, [put(Tier::Durable, CHUNKS * 10)]);
    store.store.settle().unwrap();
    drop(store);
    fs::remove_dir_all(&database).unwrap();
    fs::rename(earlier, database).unwrap();
    assert_damaged(&folder);
}

#[test]
fn properties_that_cannot_be_parsed_are_damage() {
    const CAUSE: &str = "a message's properties cannot be parsed (unknown property flags)";
    let tier = Tier::Durable;
    let chunk = Chunk::of(&Message { properties: b"\0\x01", ..plain() });
    let key = DueKey { due: 1, serial: 0 };
    let delayed = Delayed { tier, key, enqueued_at: 0, returns: 0, chunk: chunk.clone() };
    let max_bytes = usize::MAX;
    let places = [
        (
            Write::PutChunk { tier, first: 0, enqueued_at: 0, chunk },
            Query::Chunks { range: 0..1, backwards: false, max_bytes },
        ),
        (Write::PutDelayed(delayed), Query::Due { from: key, until: 1, max_bytes }),
    ];
    for (write, query) in places {
        let folder = tempdir().unwrap();
        let store = Fixture::open(folder.path()).unwrap();
        store.write(QUEUE, [write]);
        let read = store.query(query);
        assert!(matches!(&read, Err(Error::Damaged(text)) if text.contains(CAUSE)), "{read:?}");
        drop(store);
        let damage = lebre_store::check(folder.path(), &|_| ()).unwrap().damage;
        assert!(damage.iter().any(|text| text.contains(CAUSE)), "{damage:?}");
    }
}

#[test]
fn a_message_of_an_unknown_format_is_damage() {
    const CAUSE: &str = "a message has the unknown format 5";
    let folder = flushed();
    // No release writes such a tag, so it is set in RocksDB itself, under a valid checksum.
    let path = folder.path().join("rocksdb");
    let options = rocksdb::Options::default();
    let families = rocksdb::DB::list_cf(&options, &path).unwrap();
    let db = rocksdb::DB::open_cf(&options, &path, &families).unwrap();
    let stored = chunk(0);
    for family in families.iter().filter_map(|name| db.cf_handle(name)) {
        for (key, mut value) in db.iterator_cf(family, rocksdb::IteratorMode::Start).flatten() {
            if value.ends_with(stored.bytes()) {
                let start = value.len() - stored.size();
                value[start + 1] = 5 << 4;
                db.put_cf(family, key, value).unwrap();
            }
        }
    }
    drop(db);

    let read = firsts(&folder);
    assert!(matches!(&read, Err(Error::Damaged(text)) if text.contains(CAUSE)), "{read:?}");
    let damage = lebre_store::check(folder.path(), &|_| ()).unwrap().damage;
    assert!(damage.iter().any(|text| text.contains(CAUSE)), "{damage:?}");
}
