//! The output of a slow client, in a file that has no name and goes with its connection.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tokio::task::spawn_blocking;

use crate::descriptors;

/// What is read back at a time, and so what a slow client keeps in memory.
const PIECE_BYTES: u64 = 32 * 1024;

#[derive(Default)]
pub struct Spill {
    file: Option<Arc<File>>,
    written_bytes: u64,
    read_bytes: u64,
    /// What has been read back, and goes to the socket next.
    pub piece: Bytes,
}

fn create(folder: &Path) -> io::Result<File> {
    let file = tempfile::tempfile_in(folder)?;
    if descriptors::is_in_reserve(&file) {
        return Err(io::Error::other("the limit of open files is near"));
    }
    Ok(file)
}

impl Spill {
    pub async fn append(
        &mut self,
        folder: &Path,
        output: impl Buf + Send + 'static,
    ) -> io::Result<()> {
        let file = self.file.clone();
        let folder = folder.to_owned();
        let write = move || {
            let file = file.map_or_else(|| create(&folder).map(Arc::new), Ok)?;
            let bytes = io::copy(&mut output.reader(), &mut &*file)?;
            io::Result::Ok((file, bytes))
        };
        let (file, bytes) = spawn_blocking(write).await??;
        self.file = Some(file);
        self.written_bytes += bytes;
        Ok(())
    }

    /// Reads the next piece, once the socket has taken the last one.
    pub async fn refill(&mut self) -> io::Result<()> {
        let Some(file) = self.file.clone().filter(|_| self.piece.is_empty()) else { return Ok(()) };
        let offset = self.read_bytes;
        let bytes = (self.written_bytes - self.read_bytes).min(PIECE_BYTES);
        let read = move || {
            let mut piece = vec![0; usize::try_from(bytes).map_err(io::Error::other)?];
            file.read_exact_at(&mut piece, offset).map(|()| piece)
        };
        self.piece = spawn_blocking(read).await??.into();
        self.read_bytes += bytes;
        Ok(())
    }
}
