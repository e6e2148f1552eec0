//! Which brokers are running on this machine.
//!
//! Each broker writes a file with its name and data folder, and holds a lock on it. An unlocked file
//! is therefore stale, which can be told without connecting and without trusting a process id.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::{Broker, NOT_ALLOWED, ROOT, own_user};

const EXTENSION: &str = "broker";
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// The folders of the registry. A broker uses the first that it can, and `ctl` looks in all. They
/// do not depend on `TMPDIR` or `XDG_RUNTIME_DIR`, which differ between a service, a shell and
/// cron.
fn folders() -> Vec<PathBuf> {
    match std::env::var_os("LEBRE_RUNTIME_DIR") {
        Some(folder) if folder.is_empty() => Vec::new(),
        Some(folder) => vec![folder.into()],
        None => vec!["/run/lebre".into(), format!("/tmp/lebre-{}", own_user()).into()],
    }
}

/// A folder is trusted if only its owner may write there, and the owner is the caller, root, or a
/// user whom root chose.
fn check_trust(folder: &Path) -> io::Result<()> {
    let own = folder.symlink_metadata()?;
    let parent = folder.parent().unwrap_or(folder).metadata();
    let is_granted =
        parent.is_ok_and(|parent| parent.uid() == ROOT && parent.mode() & WRITABLE_BY_OTHERS == 0);
    let has_good_owner = [ROOT, own_user()].contains(&own.uid()) || is_granted;
    if own.is_dir() && own.mode() & WRITABLE_BY_OTHERS == 0 && has_good_owner {
        return Ok(());
    }
    Err(io::Error::other("another user could have put something there"))
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    check_trust(folder)?;
    let paths = fs::read_dir(folder)?.filter_map(|entry| Some(entry.ok()?.path()));
    Ok(paths
        .filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION))
        .collect())
}

/// Returns `None` if the broker that wrote the entry is gone.
fn read(entry: &Path) -> io::Result<Option<Broker>> {
    let mut file = match File::open(entry) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    match file.try_lock_shared() {
        Ok(()) => return Ok(None),
        Err(TryLockError::Error(error)) => return Err(error),
        Err(TryLockError::WouldBlock) => {}
    }
    let mut content = Vec::new();
    let owner = file.metadata()?.uid();
    file.read_to_end(&mut content)?;
    let mut lines = content.splitn(2, |byte| *byte == b'\n');
    let node = lines.next().map(|name| String::from_utf8_lossy(name).into_owned());
    Ok(lines.next().map(|path| Broker { node, data_dir: OsStr::from_bytes(path).into(), owner }))
}

/// Marks this broker as running, until the entry is dropped or the process ends.
pub struct Entry {
    path: PathBuf,
    _locked: File,
}

impl Entry {
    pub fn make(node: &str, data_dir: &Path) -> io::Result<Option<Self>> {
        let content =
            [node.as_bytes(), data_dir.canonicalize()?.as_os_str().as_bytes()].join(&b'\n');
        let mut made = Ok(None);
        for folder in folders() {
            match Self::make_in(&folder, &content) {
                Ok(entry) => return Ok(Some(entry)),
                Err(cause) => {
                    made = Err(io::Error::other(format!("{}: {cause}", folder.display())));
                }
            }
        }
        made
    }

    fn make_in(folder: &Path, content: &[u8]) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        for entry in entries(folder)? {
            if matches!(read(&entry), Ok(None)) {
                let _ = fs::remove_file(entry);
            }
        }
        // The file gets its extension only after it is locked, or another broker could take it for
        // stale.
        let mut draft = NamedTempFile::with_prefix_in(format!("{}-", std::process::id()), folder)?;
        draft.as_file().lock()?;
        draft.write_all(content)?;
        let path = draft.path().with_extension(EXTENSION);
        Ok(Self { _locked: draft.persist(&path)?, path })
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[derive(Default)]
pub struct Scan {
    pub brokers: Vec<Broker>,
    /// Messages about the folders that could not be read, in which other brokers may be registered.
    pub obstacles: Vec<String>,
}

pub fn scan() -> Scan {
    let mut scan = Scan::default();
    for folder in folders() {
        let looked = entries(&folder).and_then(|entries| {
            entries
                .iter()
                .try_for_each(|entry| read(entry).map(|broker| scan.brokers.extend(broker)))
        });
        match looked {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                scan.obstacles.push(format!("{} was passed over: {cause}.", folder.display()));
                let is_denied = cause.kind() == ErrorKind::PermissionDenied;
                scan.obstacles.extend(is_denied.then(|| NOT_ALLOWED.to_owned()));
            }
            _ => {}
        }
    }
    scan.brokers.sort();
    scan
}
