//! Backups of a running store, and data folders made from them.
//!
//! A backup is a tar of `FORMAT`, the files of a RocksDB checkpoint under `rocksdb/`, and last
//! `SHA256SUMS`, which covers all the files before it. A restored backup is the folder that a crash
//! at the moment of the checkpoint could have left.

mod reading;
mod restore;
mod sums;

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rocksdb::checkpoint::Checkpoint;
use tempfile::TempDir;

pub use self::restore::{build, restore};
use self::sums::{SUMS, Summed, Sums};
use crate::error::Error;

use crate::folder::{CHECKPOINTS, DATABASE, FORMAT, MARK, is_member};
use crate::storage::Storage;

const BUFFER_BYTES: usize = 256 * 1024;
/// What a checkpoint must leave free, since the broker stops at a write that fails.
const SPARE_BYTES: u64 = 64 * 1024 * 1024;

pub fn write(storage: &Storage, out: impl Write) -> Result<(), Error> {
    let database = &storage.database;
    if database.db.path().parent().is_some_and(is_member) {
        let reason = "this node is a member of a cluster, and no one moment of its data is whole; \
                      export the definitions instead";
        return Err(Error::Backup(reason.into()));
    }
    let place = make_place(database.db.path())
        .map_err(|cause| Error::Backup(format!("cannot make a checkpoint: {cause}")))?;
    let checkpoint = place.path().join(DATABASE);
    // After a flush the tables have all that the log has, so the backup needs no log.
    let flushed = storage.writeback.write_all().and_then(|()| database.flush_durable());
    flushed.map_err(&*storage.report)?;
    Checkpoint::new(&database.db)
        .and_then(|maker| maker.create_checkpoint(&checkpoint))
        .map_err(|cause| Error::Backup(format!("cannot make a checkpoint: {cause}")))?;
    send(&checkpoint, out).map_err(|cause| Error::Backup(format!("cannot send it: {cause}")))
}

/// Checks that a backup is whole and undamaged, and keeps nothing of it.
pub fn verify(backup: impl Read) -> Result<(), Error> {
    reading::read(backup, |_, file| io::copy(file, &mut io::sink()).map(drop))
        .map_err(Error::Backup)
}

fn make_place(database: &Path) -> io::Result<TempDir> {
    // Tables are linked, and the other files are copied. RocksDB may delete a file while it is
    // measured.
    let copied = files_in(database)?.into_iter().filter(|file| !is_table(file));
    let copied_bytes: u64 =
        copied.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum();
    let disk = rustix::fs::statvfs(database)?;
    let needed = copied_bytes + SPARE_BYTES;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    if free < needed {
        let reason = format!("it needs {needed} bytes free beside the data, and there are {free}");
        return Err(io::Error::new(ErrorKind::StorageFull, reason));
    }
    let checkpoints = database.with_file_name(CHECKPOINTS);
    fs::create_dir_all(&checkpoints)?;
    TempDir::with_prefix_in("backup-", checkpoints)
}

fn is_table(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "sst")
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

fn send(checkpoint: &Path, out: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(BufWriter::with_capacity(BUFFER_BYTES, out));
    let mut sums = Sums::default();
    let mut append_summed = |name: &str, size: u64, content: &mut dyn Read| {
        let mut content = Summed::new(content);
        append(&mut archive, name, size, &mut content)?;
        sums.add(name, content);
        io::Result::Ok(())
    };
    let mark = format!("{FORMAT}\n");
    append_summed(MARK, mark.len() as u64, &mut mark.as_bytes())?;
    let mut files = files_in(checkpoint)?;
    files.sort();
    for path in files {
        let name = format!("{DATABASE}/{}", path.file_name().unwrap_or_default().display());
        let file = File::open(&path)?;
        let size = file.metadata()?.len();
        append_summed(&name, size, &mut file.take(size))?;
        // The checkpoint's link may be all that keeps a compacted table on disk, so it is removed
        // at once.
        fs::remove_file(path)?;
    }
    append(&mut archive, SUMS, sums.as_bytes().len() as u64, sums.as_bytes())?;
    archive.into_inner()?.flush()
}

fn append(
    archive: &mut tar::Builder<impl Write>,
    name: &str,
    size: u64,
    content: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_size(size);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    archive.append_data(&mut header, name, content)
}
