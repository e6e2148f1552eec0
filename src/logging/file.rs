//! A log file that rotates by size, and that logrotate may move away without a signal.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rotation {
    pub max_bytes: Option<u64>,
    pub kept_files: u32,
}

pub struct LogFile {
    path: PathBuf,
    rotation: Rotation,
    file: File,
}

impl LogFile {
    pub fn open(path: &Path, rotation: Rotation) -> io::Result<Self> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = File::options().append(true).create(true).mode(0o640).open(path)?;
        Ok(Self { path: path.to_owned(), rotation, file })
    }

    fn renew(&mut self) -> io::Result<()> {
        let open = self.file.metadata()?;
        if fs::metadata(&self.path).is_ok_and(|named| named.ino() == open.ino()) {
            if self.rotation.max_bytes.is_none_or(|max| open.len() < max) {
                return Ok(());
            }
            self.rotate()?;
        }
        *self = Self::open(&self.path, self.rotation)?;
        Ok(())
    }

    /// The newest of the old files ends in `.0`.
    fn rotate(&self) -> io::Result<()> {
        let old = |number: u32| self.path.with_added_extension(number.to_string());
        for number in (1..self.rotation.kept_files).rev().filter(|n| old(n - 1).exists()) {
            fs::rename(old(number - 1), old(number))?;
        }
        match self.rotation.kept_files {
            0 => fs::remove_file(&self.path),
            _ => fs::rename(&self.path, old(0)),
        }
    }
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // If a new file cannot be opened, the line goes to the old one.
        let _ = self.renew();
        self.file.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotates_by_size_and_follows_a_move() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let rotation = Rotation { max_bytes: Some(2), kept_files: 2 };
        let mut file = LogFile::open(&path("a.log"), rotation).unwrap();
        for line in b"1234567" {
            file.write_all(&[*line]).unwrap();
        }
        fs::rename(path("a.log"), path("moved")).unwrap();
        file.write_all(b"8").unwrap();

        let texts = ["a.log.1", "a.log.0", "moved", "a.log"].map(|n| fs::read(path(n)).unwrap());
        assert_eq!(texts, [&b"34"[..], b"56", b"7", b"8"]);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
    }
}
