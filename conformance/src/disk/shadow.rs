//! A copy of what has been synced, which is all that a disk promises to have after a power cut.
//!
//! A file's content is kept under its inode's number, and a folder's entries under its own. The
//! preloaded library writes it, and the test reads it.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{SeekFrom, seek};

const BLOCK_BYTES: usize = 64 * 1024;

pub struct Shadow {
    folder: PathBuf,
    /// Every recorded file is kept open, so that its inode's number is not reused.
    pinned: BTreeMap<u64, File>,
}

impl Shadow {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, pinned: BTreeMap::new() }
    }

    pub fn place_of(&self, inode: u64) -> PathBuf {
        self.folder.join(inode.to_string())
    }

    fn pin(&mut self, path: &Path) -> io::Result<(File, fs::Metadata)> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        self.pinned.insert(metadata.ino(), file.try_clone()?);
        Ok((file, metadata))
    }

    /// Notes a file's content, or a folder's entries, as they are now.
    pub fn record(&mut self, path: &Path) -> io::Result<()> {
        let (file, metadata) = self.pin(path)?;
        let place = self.place_of(metadata.ino());
        if metadata.is_file() {
            return copy_changes(&file, metadata.len(), &place);
        }
        let draft = place.with_extension("new");
        fs::write(&draft, self.list(path)?)?;
        fs::rename(draft, place)
    }

    /// A line for each entry: `d` or `f`, its inode and its name.
    pub fn list(&mut self, folder: &Path) -> io::Result<String> {
        let mut before = None;
        let mut lines = String::new();
        // The folder is listed until two listings agree, because a rename during one listing could
        // leave out both names.
        while before.as_ref() != Some(&lines) {
            before = Some(std::mem::take(&mut lines));
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                let Ok((_, metadata)) = self.pin(&entry.path()) else { continue };
                let kind = if metadata.is_dir() { 'd' } else { 'f' };
                let _ =
                    writeln!(lines, "{kind} {} {}", metadata.ino(), entry.file_name().display());
            }
        }
        Ok(lines)
    }
}

/// Leaves holes as they are, and so costs little for a large file that is mostly empty.
pub fn copy_changes(file: &File, size: u64, place: &Path) -> io::Result<()> {
    let copy = File::options().read(true).write(true).create(true).truncate(false).open(place)?;
    let mut new = vec![0; BLOCK_BYTES];
    let mut old = vec![0; BLOCK_BYTES];
    let mut offset = 0;
    while let Some(data) = seek(file, SeekFrom::Data(offset)).ok().filter(|start| *start < size) {
        let wanted = usize::try_from(size - data).unwrap_or(BLOCK_BYTES).min(BLOCK_BYTES);
        let count = file.read_at(&mut new[..wanted], data)?;
        if copy.read_at(&mut old[..count], data)? != count || old[..count] != new[..count] {
            copy.write_all_at(&new[..count], data)?;
        }
        offset = data + count.max(1) as u64;
    }
    copy.set_len(size)
}
