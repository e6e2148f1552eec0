//! Makes a data folder from a backup. It is unpacked, checked and opened in a folder of its own
//! within the target, which may be a mount point, and only then moved into place.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write as _};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use super::sums::{SUMS, Summed, Sums};
use super::{BUFFER_BYTES, DATABASE, MARK, files_in, remove_if_present};
use crate::database::Database;
use crate::error::Error;
use crate::folder::{FORMAT, Folder};
use crate::store::read_contents;

/// While a data folder holds this, it is not whole.
pub const RESTORING: &str = "restoring";
const MAX_MARK_BYTES: usize = 64;
const BLOCK_BYTES: usize = 512;

/// Makes `folder`, which must be missing or empty, the data folder that `backup` was taken from.
/// After a failure it is missing or empty again.
pub fn restore(backup: impl Read, folder: &Path) -> Result<(), Error> {
    let missing = |it: &&Path| !it.as_os_str().is_empty() && it.symlink_metadata().is_err();
    let made: Vec<_> = folder.ancestors().take_while(missing).collect();
    let result = claim(folder).and_then(|lock| {
        let draft = folder.join(RESTORING);
        let result = prepare(backup, &draft)
            .and_then(|()| install(&draft, folder, &lock).map_err(unusable(folder)));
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

/// Takes the lock that a broker would, on a folder that has nothing to lose.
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
    unpack(backup, draft)?;
    File::open(database).and_then(|it| it.sync_all()).map_err(unusable(draft))?;
    read_contents(&Database::open(Folder::open(draft)?)?).map(drop)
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

fn unpack(backup: impl Read, draft: &Path) -> Result<(), Error> {
    let mut backup = BufReader::with_capacity(BUFFER_BYTES, backup);
    let mut start = Vec::new();
    (&mut backup).take(2 * BLOCK_BYTES as u64).read_to_end(&mut start).map_err(failure)?;
    recognise(&start)?;

    let mut archive = tar::Archive::new(start.as_slice().chain(backup).chain(CutShort));
    let mut sums = Sums::default();
    // Raw, or an extended header of any size would be read into memory.
    for entry in archive.entries().map_err(failure)?.raw(true) {
        let entry = entry.map_err(failure)?;
        let name = entry.path_bytes().escape_ascii().to_string();
        if name == SUMS {
            return verify(&sums, entry);
        }
        if !entry.header().entry_type().is_file() || !belongs(&name) {
            return Err(Error::Restore(format!("it holds '{name}', which no lebre backup does")));
        }
        let mut content = Summed::new(entry);
        save(&mut content, &draft.join(&name)).map_err(failure)?;
        sums.add(&name, content);
    }
    Err(failure(ErrorKind::UnexpectedEof.into()))
}

/// Looks at the first header and what follows it.
fn recognise(start: &[u8]) -> Result<(), Error> {
    let refuse = |reason: &str| Err(Error::Restore(reason.to_owned()));
    match start {
        [] => return refuse("the file is empty"),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            return refuse("the file is compressed; decompress it first");
        }
        _ if !start.starts_with(format!("{MARK}\0").as_bytes()) => {
            return refuse("the file is not a lebre backup");
        }
        _ if start.len() < 2 * BLOCK_BYTES => return Err(failure(ErrorKind::UnexpectedEof.into())),
        _ => {}
    }
    let mark = &start[BLOCK_BYTES..][..MAX_MARK_BYTES];
    let found = mark.split(|byte| b"\n\0".contains(byte)).next().unwrap_or_default();
    if found == FORMAT.as_bytes() {
        return Ok(());
    }
    refuse(&format!("it is marked '{}', which this release cannot read", found.escape_ascii()))
}

/// No name that passes can lead out of the folder.
fn belongs(name: &str) -> bool {
    let is_plain = |file: &str| {
        file.starts_with(|first: char| first.is_ascii_alphanumeric())
            && file.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
    };
    name == MARK || name.split_once('/').is_some_and(|(it, file)| it == DATABASE && is_plain(file))
}

fn save(content: &mut impl Read, path: &Path) -> io::Result<()> {
    let mut file = BufWriter::with_capacity(BUFFER_BYTES, File::create_new(path)?);
    io::copy(content, &mut file)?;
    file.flush()?;
    file.get_ref().sync_all()
}

fn verify(sums: &Sums, recorded: impl Read) -> Result<(), Error> {
    let mut text = Vec::new();
    recorded.take(sums.as_bytes().len() as u64 + 1).read_to_end(&mut text).map_err(failure)?;
    let fault = match sums.first_difference(&text) {
        Some(name) => format!("{name} does not match its checksum"),
        None if text != sums.as_bytes() => "a file is missing".to_owned(),
        None => return Ok(()),
    };
    Err(Error::Restore(format!("the backup is damaged: {fault}")))
}

#[expect(clippy::needless_pass_by_value, reason = "it is given to map_err")]
fn failure(cause: io::Error) -> Error {
    Error::Restore(match cause.kind() {
        ErrorKind::UnexpectedEof => "the backup is incomplete: it ends too soon".to_owned(),
        ErrorKind::AlreadyExists => "the backup is damaged: it holds a file twice".to_owned(),
        // The tar crate's own errors, which can quote the header.
        ErrorKind::Other => format!("the backup is damaged: {}", cause.to_string().escape_debug()),
        _ => cause.to_string(),
    })
}

/// Follows the backup. Reading stops at the checksums, so only a truncated one gets this far.
struct CutShort;

impl Read for CutShort {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(ErrorKind::UnexpectedEof.into())
    }
}
