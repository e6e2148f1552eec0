use std::fs;
use std::path::{Path, PathBuf};

use futures_lite::StreamExt;
use lebre_store::{Error, Store};
use openraft::storage::{RaftLogStorage, RaftStateMachine};
use tempfile::TempDir;

use super::fixture::{self, QUEUE, SHARD, bodies, commit, identity, replica, stored};
use crate::snapshot::SnapshotData;
use crate::storage::Origin;

async fn closed_member() -> TempDir {
    let (folder, disk) = fixture::member().await;
    let mut shard = replica(&disk, SHARD, 1).await;
    commit(&mut shard, &bodies(40, 20_000)).await;
    let last = shard.1.applied_state().await.unwrap().0.unwrap();
    shard.0.purge(last).await.unwrap();
    drop(shard);
    disk.close().await;
    folder
}

/// The largest file with `part` in its name.
fn find(folder: &Path, part: &str) -> PathBuf {
    let is_named = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().contains(part);
    let named = fixture::files(folder).into_iter().filter(is_named);
    named.max_by_key(|path| path.metadata().unwrap().len()).unwrap()
}

fn remove(path: &Path) {
    fs::remove_file(path).unwrap();
}

fn halve(path: &Path) {
    let bytes = fs::read(path).unwrap();
    fs::write(path, &bytes[..bytes.len() / 2]).unwrap();
}

fn flip(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0x80;
    fs::write(path, bytes).unwrap();
}

fn remove_parent(path: &Path) {
    fs::remove_dir_all(path.parent().unwrap()).unwrap();
}

async fn assert_rebuilds(folder: &Path, keeps_identity: bool, case: &str) {
    let refusal = fixture::open(folder, false).map(drop);
    assert!(matches!(refusal, Err(Error::Damaged(_))), "{case}: {refusal:?}");
    let disk = fixture::open(folder, true).unwrap();
    let origin = disk.origin();
    match &origin {
        Origin::Member(new) => {
            assert!(keeps_identity && new.folder != identity().folder, "{case}");
            assert_eq!((new.cluster, &new.node), (identity().cluster, &identity().node));
        }
        other => assert!(!keeps_identity && *other == Origin::Empty, "{case}"),
    }
    assert!(disk.replicas().is_empty() && stored(&disk, QUEUE).await.is_empty(), "{case}");
    assert!(find(folder, "DAMAGED").to_str().unwrap().contains("/damaged-"));
    disk.close().await;
    assert_eq!(fixture::open(folder, false).unwrap().origin(), origin);
}

#[tokio::test]
async fn a_damaged_folder_is_refused_or_set_aside() {
    type Harm = fn(&Path);
    let cases: [(&str, &[Harm]); 7] = [
        ("IDENTITY", &[remove, flip]),
        ("FORMAT", &[remove, halve, flip]),
        ("SEGMENTS", &[flip, remove_parent]),
        (".segment", &[remove, halve]),
        ("CURRENT", &[remove, flip, remove_parent]),
        ("MANIFEST", &[remove, halve, flip]),
        (".sst", &[remove, halve]),
    ];
    let sound = closed_member().await;
    for (name, harms) in cases {
        for (number, harm) in harms.iter().enumerate() {
            let folder = fixture::copy(sound.path());
            harm(&find(folder.path(), name));
            assert_rebuilds(folder.path(), name != "IDENTITY", &format!("{name} {number}")).await;
        }
    }
}

#[tokio::test]
async fn damage_that_a_read_meets_is_remembered() {
    let folder = closed_member().await;
    flip(&find(folder.path(), ".sst"));
    let disk = fixture::open(folder.path(), false).unwrap();
    let snapshot = replica(&disk, SHARD, 1).await.1.get_current_snapshot().await.unwrap();
    let SnapshotData::Outgoing(pages) = snapshot.unwrap().snapshot else { panic!() };
    assert!(pages.pages.try_collect::<_, _, Vec<_>>().await.is_err());
    drop(disk);
    assert_rebuilds(folder.path(), true, "a table").await;
}

#[tokio::test]
async fn nothing_else_is_set_aside() {
    let (folder, _disk) = fixture::member().await;
    assert!(matches!(fixture::open(folder.path(), true), Err(Error::Locked(_))));

    let newer = closed_member().await;
    fs::write(newer.path().join("FORMAT"), "lebre data format 999\n").unwrap();
    assert!(matches!(fixture::open(newer.path(), true), Err(Error::Format { .. })));

    // No other node has a copy of a single node's data.
    let single = TempDir::new().unwrap();
    drop(Store::open(single.path(), |_| ()).unwrap());
    remove(&find(single.path(), "CURRENT"));
    assert!(matches!(fixture::open(single.path(), true), Err(Error::Damaged(_))));
}
