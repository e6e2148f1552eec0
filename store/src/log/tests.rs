//! The log against a model, under seeded crashes and damage.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use super::record::Record;
use super::segment::Manifest;
use super::tail::Tail;
use super::{Entry, EntryId, GroupId, Log, Vote, recovery};
use crate::error::Error;

const SEGMENT_BYTES: usize = 16 * 1024;
const GROUP: GroupId = GroupId(0);

#[derive(Clone, Debug, Default, PartialEq)]
struct Model {
    replica: u64,
    vote: Option<Vote>,
    purged: Option<EntryId>,
    entries: Vec<Entry>,
}

type Models = BTreeMap<GroupId, Model>;

struct Run {
    folder: TempDir,
    random: StdRng,
    models: Models,
    term: u64,
}

fn open(folder: &Path) -> Result<Log, Error> {
    Log::open(folder, Arc::new(|error| error))
}

fn observe(log: &Log) -> Models {
    let model = |(group, replica)| {
        let status = log.status(group).unwrap();
        let entries = log.read(group, 0..u64::MAX, usize::MAX).unwrap().load().unwrap();
        (group, Model { replica, vote: status.vote, purged: status.purged, entries })
    };
    log.replicas().into_iter().map(model).collect()
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn put_back(files: &BTreeMap<PathBuf, Vec<u8>>) {
    for (path, bytes) in files {
        fs::write(path, bytes).unwrap();
    }
}

impl Run {
    fn new(seed: u64) -> (Self, Log) {
        let folder = TempDir::new().unwrap();
        let log =
            Log::create(folder.path(), SEGMENT_BYTES as u64, Arc::new(|error| error)).unwrap();
        log.reset(GROUP, Some(0));
        let models = Models::from([(GROUP, Model::default())]);
        (Self { folder, random: StdRng::seed_from_u64(seed), models, term: 0 }, log)
    }

    fn append(&mut self, log: &Log, group: GroupId, count: usize, max_bytes: usize) {
        let model = self.models.get_mut(&group).unwrap();
        let first = EntryId::next(model.entries.last().map(|entry| entry.id).or(model.purged));
        let entry = |index| {
            // Zeros in a body must not pass for a torn write.
            let mut body = vec![0; self.random.random_range(0..max_bytes)];
            let filled = self.random.random_range(0..=body.len());
            body[..filled].fill(self.random.random::<u8>() | 0x81);
            Entry { id: EntryId { term: self.term, node: 1, index }, kind: 1, body: body.into() }
        };
        let entries: Vec<_> = (first..).take(count).map(entry).collect();
        model.entries.extend(entries.clone());
        log.append(group, entries, || ()).unwrap();
    }

    fn step(&mut self, log: &Log) {
        self.term += 1;
        let group = GroupId(self.random.random_range(0..3));
        let Some(model) = self.models.get_mut(&group) else {
            self.models.insert(group, Model { replica: self.term, ..Model::default() });
            return log.reset(group, Some(self.term));
        };
        let at = self.random.random_range(0..=model.entries.len());
        match (self.random.random_range(0..20), model.entries.get(at).map(|entry| entry.id)) {
            (0, _) if group != GROUP => {
                self.models.remove(&group);
                log.reset(group, None);
            }
            (1, _) => {
                let vote = Vote { term: self.term, node: 1, is_committed: self.random.random() };
                model.vote = Some(vote);
                log.vote(group, vote, || ()).unwrap();
            }
            (2 | 3, Some(id)) => {
                model.entries.truncate(at);
                log.truncate(group, id.index).unwrap();
            }
            (4..=6, Some(id)) => {
                model.entries.drain(..=at);
                model.purged = Some(id);
                log.purge(group, id).unwrap();
                log.note_applied(group, id);
                log.note_flushed(group, model.replica, id);
            }
            (7, _) => {
                let id = EntryId { term: self.term, node: 1, index: self.term * 100 };
                model.entries = Vec::new();
                model.purged = Some(id);
                log.purge(group, id).unwrap();
            }
            (8 | 9, _) => log.collect_garbage(self.random.random_range(0..4)).unwrap(),
            (10, _) => self.append(log, group, 1, 2 * SEGMENT_BYTES),
            _ => self.append(log, group, 3, 2000),
        }
    }

    fn steps(&mut self, log: &Log, count: usize) {
        (0..count).for_each(|_| self.step(log));
        assert_eq!(observe(log), self.models);
        log.sync().unwrap();
    }

    /// Cuts the power during an append: any of its sectors may be lost.
    fn crash(&mut self, log: Log) {
        let before = files(self.folder.path());
        self.append(&log, GROUP, 4, 2000);
        drop(log);
        let is_segment = |path: &PathBuf| path.extension().is_some();
        let changed = files(self.folder.path()).into_iter().rfind(|(path, bytes)| {
            is_segment(path)
                && before.get(path) != Some(bytes)
                && bytes.iter().any(|byte| *byte != 0)
        });
        let (path, mut bytes) = changed.unwrap();
        let mut old = before.get(&path).cloned().unwrap_or_default();
        old.resize(bytes.len(), 0);
        let cut = self.random.random_range(0..32);
        let is_ragged = self.random.random();
        for (number, (new, old)) in bytes.chunks_mut(512).zip(old.chunks(512)).enumerate() {
            if if is_ragged { self.random.random_bool(0.2) } else { number >= cut } {
                new.copy_from_slice(old);
            }
        }
        fs::write(path, bytes).unwrap();
    }
}

#[test]
fn crashes_lose_only_what_was_not_synced() {
    for seed in 0..12 {
        let (mut run, mut log) = Run::new(seed);
        for _ in 0..8 {
            run.steps(&log, 25);
            let synced = run.models[&GROUP].entries.len();
            run.crash(log);
            log = open(run.folder.path()).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            let found = observe(&log);
            let kept = found[&GROUP].entries.len().max(synced);
            run.models.get_mut(&GROUP).unwrap().entries.truncate(kept);
            assert_eq!(found, run.models, "seed {seed}");
        }
    }
}

#[test]
fn a_crash_within_a_batch_that_is_written_in_pieces_is_a_torn_tail() {
    for part_bytes in 20..40 {
        let folder = TempDir::new().unwrap();
        let log = Log::create(folder.path(), 4 << 20, Arc::new(|error| error)).unwrap();
        log.reset(GROUP, Some(0));
        drop(log);
        let recovered = recovery::recover(&mut Manifest::open(folder.path()).unwrap()).unwrap();
        let mut tail = Tail::open(recovered.active, recovered.end).unwrap();
        let parts = vec![Bytes::from(vec![1; part_bytes]); 10];
        for index in 0..5000 {
            let id = EntryId { index, ..EntryId::default() };
            tail.add(&Record::Gathered(GROUP, id, Vec::new()), &parts).unwrap();
        }
        drop(tail);
        let entries = observe(&open(folder.path()).unwrap()).remove(&GROUP).unwrap().entries;
        assert!((1..5000).contains(&entries.len()));
    }
}

#[test]
fn a_flipped_bit_is_damage_or_harmless() {
    let mut noticed = 0;
    for seed in 0..4 {
        let (mut run, log) = Run::new(seed);
        run.steps(&log, 30);
        run.append(&log, GROUP, 3, 3000);
        drop(log);
        let sound = files(run.folder.path());
        for _ in 0..50 {
            let (path, bytes) = sound.iter().nth(run.random.random_range(0..sound.len())).unwrap();
            let mut flipped = bytes.clone();
            flipped[run.random.random_range(0..bytes.len())] ^= 1 << run.random.random_range(0..8);
            fs::write(path, flipped).unwrap();
            match open(run.folder.path()) {
                Ok(log) => assert_eq!(observe(&log), run.models, "seed {seed}"),
                Err(Error::Damaged(_)) => noticed += 1,
                Err(error) => panic!("seed {seed}: {error}"),
            }
            put_back(&sound);
        }
    }
    assert!(noticed > 50);
}

#[test]
fn a_missing_short_or_blank_file_is_damage() {
    let (mut run, log) = Run::new(1);
    (0..12).for_each(|_| run.append(&log, GROUP, 3, 3000));
    log.checkpoint().unwrap();
    drop(log);
    let sound = files(run.folder.path());
    assert!(sound.len() > 3);
    for (path, bytes) in &sound {
        let half = &bytes[..bytes.len() / 2];
        for content in [None, Some(half), Some(&[]), Some(&vec![0; bytes.len()])] {
            content.map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
            let outcome = open(run.folder.path());
            assert!(matches!(outcome, Err(Error::Damaged(_))), "{}", path.display());
            put_back(&sound);
        }
    }
}

#[test]
fn a_blank_sector_before_a_later_sync_is_damage() {
    let (mut run, log) = Run::new(1);
    for _ in 0..20 {
        run.append(&log, GROUP, 1, 100);
        log.sync().unwrap();
    }
    drop(log);
    let (path, mut bytes) = files(run.folder.path()).pop_first().unwrap();
    bytes[512..1024].fill(0);
    fs::write(path, bytes).unwrap();
    assert!(matches!(open(run.folder.path()), Err(Error::Damaged(_))));
}

#[test]
fn space_is_freed_after_a_flush_and_around_an_idle_group() {
    let (mut run, log) = Run::new(1);
    log.reset(GroupId(1), Some(1));
    run.models.insert(GroupId(1), Model { replica: 1, ..Model::default() });
    run.append(&log, GroupId(1), 1, 100);
    run.append(&log, GROUP, 200, 2000);
    let last = log.status(GROUP).unwrap().last.unwrap();
    log.purge(GROUP, last).unwrap();
    log.sync().unwrap();
    log.collect_garbage(0).unwrap();
    drop(log);
    let log = open(run.folder.path()).unwrap();
    assert_eq!(observe(&log), run.models);

    log.purge(GROUP, last).unwrap();
    log.note_flushed(GROUP, 0, last);
    log.collect_garbage(0).unwrap();
    drop(log);
    // The idle group's segment, the last, a spare and the list.
    assert!(files(run.folder.path()).len() <= 4);
    run.models.insert(GROUP, Model { purged: Some(last), ..Model::default() });
    assert_eq!(observe(&open(run.folder.path()).unwrap()), run.models);
}

#[test]
fn a_busy_log_uses_its_files_again_and_a_quiet_one_gives_them_back() {
    let (mut run, log) = Run::new(1);
    let mut inodes = BTreeSet::new();
    // An open file keeps its inode's number from being given to another.
    let mut open_files = Vec::new();
    for _ in 0..100 {
        run.append(&log, GROUP, 10, 2000);
        log.sync().unwrap();
        let last = log.status(GROUP).unwrap().last.unwrap();
        log.purge(GROUP, last).unwrap();
        log.note_flushed(GROUP, 0, last);
        run.models.insert(GROUP, Model { purged: Some(last), ..Model::default() });
        log.collect_garbage(4).unwrap();
        for path in files(run.folder.path()).keys().filter(|path| path.extension().is_some()) {
            if inodes.insert(path.metadata().unwrap().ino()) {
                open_files.push(fs::File::open(path).unwrap());
            }
        }
    }
    assert!(inodes.len() <= 6, "{} files", inodes.len());
    run.append(&log, GROUP, 3, 2000);
    log.sync().unwrap();
    run.crash(log);
    let log = open(run.folder.path()).unwrap();
    let found = observe(&log).remove(&GROUP).unwrap().entries;
    assert!(found.len() >= 3 && run.models[&GROUP].entries.starts_with(&found));

    let last = log.status(GROUP).unwrap().last.unwrap();
    log.purge(GROUP, last).unwrap();
    log.note_flushed(GROUP, 0, last);
    log.collect_garbage(0).unwrap();
    drop(log);
    let written = |bytes: &Vec<u8>| bytes.iter().filter(|byte| **byte != 0).count();
    assert!(files(run.folder.path()).values().map(written).sum::<usize>() < 1000);
}

#[test]
fn applied_entries_leave_memory_and_are_checked_when_read_back() {
    let (mut run, log) = Run::new(1);
    run.append(&log, GROUP, 5, 2000);
    log.sync().unwrap();
    let read = || log.read(GROUP, 0..5, usize::MAX).unwrap();
    assert!(read().cached().is_some());
    assert_eq!(log.read(GROUP, 0..5, 1).unwrap().load().unwrap().len(), 1);
    log.note_applied(GROUP, log.status(GROUP).unwrap().last.unwrap());
    (0..2).for_each(|_| log.collect_garbage(0).unwrap());
    assert!(read().cached().is_none());
    assert_eq!(observe(&log), run.models);
    let (path, bytes) = files(run.folder.path()).pop_first().unwrap();
    fs::write(path, vec![1; bytes.len()]).unwrap();
    assert!(matches!(read().load(), Err(Error::Damaged(_))));
}
