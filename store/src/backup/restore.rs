//! Makes a data folder from a backup. The backup is unpacked, checked and opened in a subfolder of
//! the target, which may be a mount point, and only then moved into place.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, BufWriter, Read, Write as _};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use super::reading::read;
use super::{BUFFER_BYTES, DATABASE, MARK, files_in};
use crate::database::Database;
use crate::error::Error;
use crate::files::remove_if_present;
use crate::folder::{Folder, RESTORING};
use crate::single_node;

/// Makes `folder`, which must be missing or empty, the data folder that `backup` was taken from.
/// After a failure it is missing or empty again.
pub fn restore(backup: impl Read, folder: &Path) -> Result<(), Error> {
    build(folder, |draft| prepare(backup, draft))
}

/// Like [`restore`], for the data folder that `prepare` makes at the path that it is given.
pub fn build(folder: &Path, prepare: impl FnOnce(&Path) -> Result<(), Error>) -> Result<(), Error> {
    let missing = |path: &&Path| !path.as_os_str().is_empty() && path.symlink_metadata().is_err();
    let made: Vec<_> = folder.ancestors().take_while(missing).collect();
    let result = claim(folder).and_then(|lock| {
        let draft = folder.join(RESTORING);
        let result =
            prepare(&draft).and_then(|()| install(&draft, folder, &lock).map_err(unusable(folder)));
        if result.is_err() {
            let _ = discard(folder);
        }
        result
    });
    if result.as_ref().is_err_and(|error| !matches!(error, Error::Locked(_))) {
        let _ = made.into_iter().try_for_each(fs::remove_dir);
    }
    result
}

fn unusable(folder: &Path) -> impl Fn(io::Error) -> Error {
    |cause| Error::Folder { path: folder.to_owned(), cause }
}

/// Takes the lock that a broker would take, provided that the folder holds no data.
fn claim(folder: &Path) -> Result<File, Error> {
    let unusable = unusable(folder);
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(&unusable)?;
    let lock = File::open(folder).map_err(&unusable)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::Locked(folder.to_owned()),
        TryLockError::Error(cause) => unusable(cause),
    })?;
    let is_data = |file: &Path| !file.ends_with("lost+found") && !file.ends_with(RESTORING);
    if files_in(folder).map_err(&unusable)?.iter().any(|file| is_data(file)) {
        let folder = folder.display();
        return Err(Error::Restore(format!("{folder} is not empty; give a new or empty folder")));
    }
    remove_if_present(&folder.join(RESTORING)).map_err(unusable)?;
    Ok(lock)
}

fn discard(folder: &Path) -> io::Result<()> {
    let _ = fs::remove_file(folder.join(MARK));
    remove_if_present(&folder.join(DATABASE))?;
    remove_if_present(&folder.join(RESTORING))
}

fn prepare(backup: impl Read, draft: &Path) -> Result<(), Error> {
    let database = draft.join(DATABASE);
    DirBuilder::new().recursive(true).mode(0o700).create(&database).map_err(unusable(draft))?;
    read(backup, |name, content| save(content, &draft.join(name))).map_err(Error::Restore)?;
    File::open(database).and_then(|folder| folder.sync_all()).map_err(unusable(draft))?;
    let database = Database::open(Folder::open(draft)?)?;
    database.contents()?;
    single_node::forget(&database)
}

fn install(draft: &Path, folder: &Path, lock: &File) -> io::Result<()> {
    for name in [DATABASE, MARK] {
        fs::rename(draft.join(name), folder.join(name))?;
    }
    lock.sync_all()?;
    fs::remove_dir_all(draft)?;
    lock.sync_all()?;
    File::open(folder.join(".."))?.sync_all()
}

fn save(content: &mut dyn Read, path: &Path) -> io::Result<()> {
    let mut file = BufWriter::with_capacity(BUFFER_BYTES, File::create_new(path)?);
    io::copy(content, &mut file)?;
    file.flush()?;
    file.get_ref().sync_all()
}
