//! The folder's lock and format.

use std::fs;

use lebre_engine::data::Tier;
use lebre_store::Error;
use tempfile::tempdir;

use crate::fixture::{Fixture, QUEUE, put};

#[test]
fn a_folder_in_use_is_refused_until_it_is_free() {
    let folder = tempdir().unwrap();
    let first = Fixture::open(folder.path()).unwrap();
    assert!(matches!(Fixture::open(folder.path()), Err(Error::Locked(_))));
    first.write(QUEUE, [put(Tier::Durable, 0)]);
    drop(first);
    assert_eq!(Fixture::open(folder.path()).unwrap().firsts().unwrap(), [0]);
}

#[test]
fn a_folder_of_another_format_is_refused_and_left_alone() {
    const MARK: &str = "lebre data format 999";
    let folder = tempdir().unwrap();
    let path = folder.path().join("FORMAT");
    fs::write(&path, MARK).unwrap();
    let result = Fixture::open(folder.path());
    assert!(matches!(result, Err(Error::Format { found, .. }) if found == MARK));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(path).unwrap(), MARK);
}
