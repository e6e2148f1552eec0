//! The position of a replica that keeps its data and cannot keep a position.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::CursorError;
use crate::position::Position;

/// The file has a fixed size within one sector, so that it can be rewritten in place.
const BYTES: usize = 256;

/// The file holds one position, or two while the request between them is with the replica.
pub struct PositionFile {
    path: PathBuf,
    file: File,
}

impl PositionFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file =
            OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
        file.try_lock().map_err(|_| io::Error::other("a cursor is using it"))?;
        let path = std::path::absolute(path)?;
        File::open(path.parent().unwrap_or(&path))?.sync_all()?;
        Ok(Self { path, file })
    }

    fn error(&self, why: impl std::fmt::Display) -> CursorError {
        CursorError::Unsafe(format!("{}: {why}", self.path.display()))
    }

    pub fn is_blank(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.len() == 0)
    }

    pub fn read(&self) -> Result<Position, CursorError> {
        let mut text = String::new();
        let read = (&self.file)
            .rewind()
            .and_then(|()| (&self.file).take(2 * BYTES as u64).read_to_string(&mut text));
        read.map_err(|error| self.error(error))?;
        let positions =
            text.split_whitespace().map(str::parse).collect::<Result<Vec<Position>, _>>();
        match positions.as_deref() {
            Ok([position]) => Ok(*position),
            Ok([]) => Err(self.error("it has no position. If the replica is empty, use `lebre replicate position` with `--set 0`")),
            Ok([before, after]) => Err(self.error(format_args!(
                "a request was sent, and no reply came. Find out whether the replica has applied it, and use `lebre replicate position` with `--set {after}` if so, or `--set {before}` if not. Or empty the replica, and set 0"
            ))),
            _ => Err(self.error("it is no position file")),
        }
    }

    pub fn write(&self, positions: &[Position]) -> Result<(), CursorError> {
        let text: Vec<_> = positions.iter().map(ToString::to_string).collect();
        let text = format!("{:1$}\n", text.join(" "), BYTES - 1);
        let written =
            self.file.write_all_at(text.as_bytes(), 0).and_then(|()| self.file.sync_data());
        written.map_err(|error| self.error(error))
    }
}
