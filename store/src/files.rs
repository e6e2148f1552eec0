//! Small files that are replaced whole: a CRC-32, and then CBOR.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write as _};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::format;

/// A crash leaves the old value or the new one.
pub fn save(folder: &Path, name: &str, value: &impl Serialize) -> Result<(), Error> {
    let mut body = Vec::new();
    format::write_cbor(&mut body, value);
    replace(folder, name, &[&crc32fast::hash(&body).to_be_bytes()[..], &body].concat())
}

/// Like [`save`], for raw bytes.
pub fn replace(folder: &Path, name: &str, bytes: &[u8]) -> Result<(), Error> {
    let path = folder.join(name);
    let draft = folder.join(format!("{name}.new"));
    let write = || {
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, &path)
    };
    write().map_err(failed(&path))?;
    sync_folder(folder)
}

pub fn load<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<T, Error> {
    let path = folder.join(name);
    let bytes = fs::read(&path).map_err(needed(&path))?;
    bytes
        .split_first_chunk()
        .filter(|(sum, body)| u32::from_be_bytes(**sum) == crc32fast::hash(body))
        .and_then(|(_, body)| format::parse_cbor(body))
        .ok_or_else(|| Error::Damaged(format!("{} is unreadable", path.display())))
}

pub fn sync_folder(folder: &Path) -> Result<(), Error> {
    File::open(folder).and_then(|file| file.sync_all()).map_err(failed(folder))
}

pub fn remove_if_present(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Makes `folder` an empty folder, durably.
pub fn renew_folder(folder: &Path) -> Result<(), Error> {
    remove_if_present(folder).and_then(|()| fs::create_dir(folder)).map_err(failed(folder))?;
    sync_folder(&folder.join(".."))
}

pub fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Failed(format!("{}: {cause}", path.display()))
}

/// Converts an error from reading a file that must exist and be whole. A missing or short file is
/// damage.
pub fn needed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| match cause.kind() {
        ErrorKind::NotFound => Error::Damaged(format!("{} is missing", path.display())),
        ErrorKind::UnexpectedEof => Error::Damaged(format!("{} is cut short", path.display())),
        _ => failed(path)(cause),
    }
}
