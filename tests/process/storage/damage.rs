//! `lebre check` names damage, and salvages all that it has not touched.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use lebre_conformance::{Lebre, Session, queue, stream, string, to};
use lebre_engine::data::{Batch, Chunk, Message, QueueUpdate, State, Tier, Write};
use tempfile::TempDir;

use super::{assert_sound, check};
use crate::{BINARY, connect, start};

const EACH: usize = 100;
const ACKED: usize = 3;

fn body(number: usize) -> String {
    format!("{number:04}").repeat(2000)
}

/// A queue and a stream. Their first messages are in a table, and as many more in the log.
struct Fixture(TempDir);

impl Fixture {
    fn new() -> Self {
        let fixture = Self(TempDir::new().unwrap());
        for numbers in [0..EACH, EACH..2 * EACH] {
            let mut lebre = start(&fixture.data());
            let mut session = Session::new(connect(&lebre));
            session.call(queue("jobs").durable());
            session.call(stream("events"));
            for number in numbers.clone() {
                for name in ["jobs", "events"] {
                    session.publish(
                        to(name, &body(number)).with(|properties| properties.with_delivery_mode(2)),
                    );
                }
            }
            (0..ACKED).filter(|_| numbers.start == 0).for_each(|_| drop(session.take("jobs")));
            if numbers.start == 0 {
                // The answer to this request comes after the acks have been applied.
                session.ready("jobs");
                drop(session);
                lebre.terminate();
                assert!(lebre.wait().success());
            } else {
                lebre.kill();
            }
        }
        fixture
    }

    fn data(&self) -> PathBuf {
        self.0.path().join("data")
    }

    fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let entries = ["rocksdb", "log"].map(|name| fs::read_dir(self.data().join(name)).unwrap());
        let paths = entries.into_iter().flatten().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    }

    /// The largest file of that kind that holds `text`.
    fn file(&self, kind: &str, text: &str) -> PathBuf {
        let holds = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(text);
        let files = self
            .contents()
            .into_iter()
            .filter(|(path, bytes)| path.to_str().unwrap().contains(kind) && holds(bytes));
        files.max_by_key(|(_, bytes)| bytes.len()).unwrap().0
    }

    /// The file of the log that has the later messages.
    fn segment(&self) -> PathBuf {
        self.file(".segment", "01570157")
    }

    fn salvage(&self, culprit: &str) -> (String, Lebre) {
        let before = self.contents();
        let target = self.0.path().join("new");
        let (is_sound, words) = check(&self.data(), None);
        assert!(!is_sound && words.contains(culprit) && words.contains("--salvage"), "{words}");
        let (is_done, words) = check(&self.data(), Some(&target));
        assert!(is_done, "{words}");
        assert!(self.contents() == before, "the damaged folder was changed");
        assert_sound(&target);
        (words, start(&target))
    }

    /// Returns the numbers that are missing from the queue and the stream, and what was said.
    fn losses(&self, culprit: &Path) -> ([Vec<usize>; 2], String) {
        let (words, lebre) = self.salvage(culprit.file_name().unwrap().to_str().unwrap());
        let mut session = Session::new(connect(&lebre));
        let jobs = session.drain("jobs");
        session.publish(to("events", "end"));
        session.consume("events", "tag", 1000, [("x-stream-offset", string("first"))]);
        let deliveries = std::iter::repeat_with(|| session.delivery())
            .take_while(|delivery| delivery.body != "end");
        let events: Vec<_> = deliveries
            .inspect(|delivery| {
                assert_eq!(delivery.body, body(delivery.offset().try_into().unwrap()));
            })
            .map(|delivery| delivery.body)
            .collect();
        let missing = |found: Vec<String>, first| {
            let (kept, lost): (Vec<_>, _) =
                (first..2 * EACH).partition(|number| found.contains(&body(*number)));
            assert!(
                found == kept.into_iter().map(body).collect::<Vec<_>>(),
                "altered, or out of order"
            );
            lost
        };
        ([missing(jobs, ACKED), missing(events, 0)], words)
    }
}

fn flip_a_bit(path: &Path, place: impl Fn(&[u8]) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let place = place(&bytes);
    bytes[place] ^= 4;
    fs::write(path, bytes).unwrap();
}

#[track_caller]
fn assert_listed([jobs, events]: &[Vec<usize>; 2], words: &str) {
    for (name, lost) in [("jobs", jobs), ("events", events)] {
        let line = format!("queue {name:?} in vhost \"/\" has lost ");
        let count = words.split_once(&line).map_or("0", |parts| parts.1.split(' ').next().unwrap());
        assert_eq!(count, lost.len().to_string(), "{words}");
    }
}

#[test]
fn a_sound_folder_is_counted_and_one_in_use_is_refused() {
    let fixture = Fixture::new();
    let (is_sound, words) = check(&fixture.data(), None);
    assert!(
        is_sound && words.contains(&format!("queues: 2, messages: {}", 4 * EACH - ACKED)),
        "{words}"
    );
    assert!(check(&fixture.data(), Some(&fixture.data())).1.contains("in use"));
    assert!(check(&fixture.0.path().join("absent"), None).1.contains("holds no data"));
    let _lebre = start(&fixture.data());
    assert!(check(&fixture.data(), None).1.contains("in use"));
}

#[test]
fn a_flipped_bit_in_a_table_costs_one_block() {
    let fixture = Fixture::new();
    let table = fixture.file(".sst", "");
    flip_a_bit(&table, |bytes| bytes.len() / 3);
    let (lost, words) = fixture.losses(&table);
    assert!((1..=10).contains(&lost.concat().len()), "{lost:?}");
    assert_listed(&lost, &words);
}

#[test]
fn a_bad_first_block_of_a_newer_table_hides_nothing_of_an_older_one() {
    let fixture = Fixture::new();
    let mut lebre = start(&fixture.data());
    lebre.kill();
    let table = fixture.file(".sst", &body(EACH));
    flip_a_bit(&table, |_| 100);
    let (lost, words) = fixture.losses(&table);
    assert!((1..=10).contains(&lost.concat().len()), "{lost:?}");
    assert_listed(&lost, &words);
}

#[test]
fn a_flipped_bit_in_the_log_stops_the_broker_and_costs_one_block() {
    let fixture = Fixture::new();
    let log = fixture.segment();
    flip_a_bit(&log, |bytes| bytes.windows(8).position(|window| window == b"01570157").unwrap());
    let words = Lebre::refusal(Lebre::command(BINARY).arg("--data-dir").arg(fixture.data()));
    assert!(words.contains("damaged") && words.contains("lebre check"), "{words}");
    let (lost, words) = fixture.losses(&log);
    assert!((1..=10).contains(&lost.concat().len()), "{lost:?}");
    assert_listed(&lost, &words);
}

#[test]
fn a_missing_table_costs_what_it_held() {
    let fixture = Fixture::new();
    let table = fixture.file(".sst", "");
    fs::remove_file(&table).unwrap();
    let (lost, words) = fixture.losses(&table);
    assert_eq!(lost, [(ACKED..EACH).collect::<Vec<_>>(), (0..EACH).collect()]);
    assert_listed(&lost, &words);
}

#[test]
fn a_missing_log_costs_what_it_held() {
    let fixture = Fixture::new();
    let log = fixture.segment();
    fs::remove_file(&log).unwrap();
    let (lost, _) = fixture.losses(&log);
    assert_eq!(lost, [(); 2].map(|()| (EACH..2 * EACH).collect::<Vec<_>>()));
}

#[test]
fn a_missing_list_of_files_costs_nothing() {
    let fixture = Fixture::new();
    let manifest = fixture.file("MANIFEST", "");
    fs::remove_file(&manifest).unwrap();
    assert_eq!(fixture.losses(&manifest).0.concat(), [0; 0]);
}

#[test]
fn messages_outlive_the_catalog() {
    let fixture = Fixture::new();
    let table = fixture.file(".sst", "guest");
    flip_a_bit(&table, |bytes| bytes.windows(5).position(|window| window == b"guest").unwrap());
    let (words, _lebre) = fixture.salvage("checksum mismatch");
    assert!(words.contains(&format!("queues: 2, messages: {}", 4 * EACH - ACKED)), "{words}");
    assert_eq!(words.matches("whose record is lost").count(), 2, "{words}");
}

#[test]
fn a_folder_of_a_newer_version_is_refused_untouched() {
    let fixture = Fixture::new();
    fs::write(fixture.data().join("FORMAT"), "lebre data format 999\n").unwrap();
    let before = fixture.contents();
    let target = fixture.0.path().join("new");
    let served = Lebre::refusal(Lebre::command(BINARY).arg("--data-dir").arg(fixture.data()));
    for words in [served, check(&fixture.data(), None).1, check(&fixture.data(), Some(&target)).1] {
        assert!(words.contains("which this release cannot read"), "{words}");
    }
    assert!(fixture.contents() == before && !target.exists());
}

#[test]
fn properties_that_cannot_be_parsed_are_named() {
    let fixture = Fixture::new();
    let (store, contents) = lebre_store::Store::open(&fixture.data(), drop).unwrap();
    let chunk = Chunk::of(&Message { properties: b"\x80\0\x05a", ..Message::default() });
    let write = Write::PutChunk { tier: Tier::Durable, first: 1000, enqueued_at: 0, chunk };
    let with_lane = contents.queues.iter().find(|(_, state)| matches!(state, State::Lane(_)));
    let update = QueueUpdate { queue: with_lane.unwrap().0, writes: vec![write] };
    let (done, written) = std::sync::mpsc::channel();
    let batch = Batch { queues: vec![update], sync: true, ..Batch::default() };
    store.write(batch, move || done.send(()).unwrap());
    written.recv().unwrap();
    drop(store);
    fixture.salvage("a message's properties cannot be parsed (a field runs past the end)");
}
