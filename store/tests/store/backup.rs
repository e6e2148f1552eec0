//! Backups, and the folders made from them.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use lebre_engine::data::Tier;
use lebre_store::{Error, restore, verify};
use tempfile::tempdir;

use crate::fixture::{Fixture, QUEUE, put};

/// Chunk 0 is in a table, 10 is only in the log, and 20 is transient.
fn filled(folder: &Path) -> Fixture {
    Fixture::open(folder).unwrap().write(QUEUE, [put(Tier::Durable, 0)]);
    let fixture = Fixture::open(folder).unwrap();
    fixture.write(QUEUE, [put(Tier::Durable, 10), put(Tier::Scratch, 20)]);
    fixture
}

fn backup_of(fixture: &Fixture) -> Vec<u8> {
    let mut backup = Vec::new();
    fixture.store.backup(&mut backup).unwrap();
    backup
}

fn backup() -> Vec<u8> {
    backup_of(&filled(tempdir().unwrap().path()))
}

fn restored_firsts(backup: &[u8]) -> Vec<u64> {
    let folder = tempdir().unwrap();
    verify(backup).unwrap();
    restore(backup, folder.path()).unwrap();
    Fixture::open(folder.path()).unwrap().firsts().unwrap()
}

fn count_in(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

/// The reason for a refusal that left nothing behind.
#[track_caller]
fn refusal(backup: &[u8]) -> String {
    let parent = tempdir().unwrap();
    let error = restore(backup, &parent.path().join("new/data")).unwrap_err();
    assert_eq!(count_in(parent.path()), 0, "after {error}");
    assert!(verify(backup).is_err(), "it passes, although {error}");
    error.to_string()
}

/// Each file's name, and where its header and its content begin and it ends.
fn layout(backup: &[u8]) -> Vec<(String, [usize; 3])> {
    let mut archive = tar::Archive::new(backup);
    let entries = archive.entries().unwrap().map(|entry| {
        let entry = entry.unwrap();
        let content = entry.raw_file_position();
        let places = [entry.raw_header_position(), content, content + entry.size()];
        (entry.path().unwrap().display().to_string(), places.map(|place| place.try_into().unwrap()))
    });
    entries.collect()
}

/// Runs a closure at each write.
struct Tapped<F>(Vec<u8>, F);

impl<F: FnMut() -> io::Result<()>> io::Write for Tapped<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.1)()?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_backup_holds_what_was_durable_when_it_began_and_writing_goes_on() {
    let folder = tempdir().unwrap();
    let fixture = filled(folder.path());
    let mut out = Tapped(Vec::new(), || {
        fixture.write(QUEUE, [put(Tier::Durable, 30)]);
        Ok(())
    });
    fixture.store.backup(&mut out).unwrap();
    assert_eq!(restored_firsts(&out.0), [0, 10]);
    assert_eq!(restored_firsts(&backup_of(&fixture)), [0, 10, 30]);
    assert_eq!(count_in(&folder.path().join("checkpoints")), 0);
}

#[test]
fn a_store_that_was_never_written_to_is_restored() {
    let folder = tempdir().unwrap();
    assert_eq!(restored_firsts(&backup_of(&Fixture::open(folder.path()).unwrap())), [0; 0]);
}

#[test]
fn a_failed_backup_leaves_nothing_and_the_store_working() {
    let folder = tempdir().unwrap();
    let fixture = filled(folder.path());
    let result = fixture.store.backup(Tapped(Vec::new(), || Err(io::Error::other("hung up"))));
    assert!(matches!(result, Err(Error::Backup(reason)) if reason.contains("hung up")));
    assert_eq!(count_in(&folder.path().join("checkpoints")), 0);
    fixture.write(QUEUE, [put(Tier::Durable, 30)]);
    assert_eq!(restored_firsts(&backup_of(&fixture)), [0, 10, 30]);
}

#[test]
fn the_checkpoint_that_a_crash_left_goes_at_the_next_start() {
    let folder = tempdir().unwrap();
    drop(filled(folder.path()));
    let left = folder.path().join("checkpoints/backup-1/rocksdb");
    fs::create_dir_all(&left).unwrap();
    assert_eq!(Fixture::open(folder.path()).unwrap().firsts().unwrap(), [0, 10]);
    assert!(!left.exists());
}

#[test]
fn existing_data_is_never_replaced() {
    let backup = backup();
    let folder = tempdir().unwrap();
    let running = Fixture::open(folder.path()).unwrap();
    running.write(QUEUE, [put(Tier::Durable, 70)]);
    assert!(matches!(restore(&backup[..], folder.path()), Err(Error::Locked(_))));
    drop(running);
    let error = restore(&backup[..], folder.path()).unwrap_err().to_string();
    assert!(error.contains("is not empty"), "{error}");
    assert_eq!(Fixture::open(folder.path()).unwrap().firsts().unwrap(), [70]);
}

#[test]
fn a_restore_that_was_killed_is_not_served_and_can_be_repeated() {
    let folder = tempdir().unwrap();
    fs::create_dir_all(folder.path().join("restoring/rocksdb")).unwrap();
    fs::create_dir(folder.path().join("lost+found")).unwrap();
    let error = Fixture::open(folder.path()).err().unwrap().to_string();
    assert!(error.contains("a restore or salvage into it was cut short"), "{error}");
    restore(&backup()[..], folder.path()).unwrap();
    assert_eq!(Fixture::open(folder.path()).unwrap().firsts().unwrap(), [0, 10]);
}

#[test]
fn a_backup_cut_anywhere_is_incomplete() {
    let backup = backup();
    for (name, [header, content, end]) in layout(&backup) {
        for cut in [header.max(10), header + 100, content, end - 1] {
            let reason = refusal(&backup[..cut]);
            assert!(reason.contains("incomplete"), "{name} at {cut}: {reason}");
        }
    }
}

#[test]
fn damage_to_any_file_or_header_is_found() {
    let backup = backup();
    for (name, [header, content, end]) in layout(&backup).into_iter().skip(1) {
        let mut damaged = backup.clone();
        damaged[header + 130] ^= 1;
        assert!(refusal(&damaged).contains("damaged"), "the header of {name}");
        if content < end {
            let mut damaged = backup.clone();
            damaged[end - 2] ^= 1;
            let reason = refusal(&damaged);
            assert!(reason.contains("does not match its checksum"), "{name}: {reason}");
            assert!(name == "SHA256SUMS" || reason.contains(&name), "{name}: {reason}");
        }
        let without = [&backup[..header], &backup[end.next_multiple_of(512)..]].concat();
        assert!(refusal(&without).contains("the backup is"), "without {name}");
    }
}

#[test]
fn other_files_are_named_for_what_they_are() {
    assert!(refusal(b"").contains("empty"));
    assert!(refusal(br#"{"users": []}"#).contains("not a lebre backup"));
    assert!(refusal(b"\x1f\x8b\x08\0").contains("compressed"));
    let mut newer = backup();
    newer[512 + "lebre data format ".len()] = b'9';
    assert!(refusal(&newer).contains("marked 'lebre data format 9'"));
}

#[test]
fn nothing_is_written_outside_the_folder() {
    let backup = backup();
    let outside = tempdir().unwrap();
    let absolute = outside.path().join("x").display().to_string();
    let regular = ["../../../x", "rocksdb/../../../../x", "rocksdb/..", "rocksdb/", &absolute];
    let linked = [tar::EntryType::Symlink, tar::EntryType::Link].map(|kind| ("rocksdb/LOG", kind));
    for (name, kind) in
        regular.map(|name| (name, tar::EntryType::Regular)).into_iter().chain(linked)
    {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_link_name(&absolute).unwrap();
        header.set_size(0);
        header.set_cksum();
        let mut foreign = Vec::new();
        let mut parts = backup[..1024].chain(&header.as_bytes()[..]).chain(&backup[1024..]);
        parts.read_to_end(&mut foreign).unwrap();
        assert!(refusal(&foreign).contains("which no lebre backup does"), "{name}");
    }
    assert_eq!(count_in(outside.path()), 0);
}
