//! The checksums that end a backup, as `sha256sum` writes them.

use std::fmt::Write as _;
use std::io::{self, Read};

use sha2::{Digest, Sha256};

pub const SUMS: &str = "SHA256SUMS";

/// Sums what is read through it.
pub struct Summed<R> {
    content: R,
    hasher: Sha256,
}

impl<R> Summed<R> {
    pub fn new(content: R) -> Self {
        Self { content, hasher: Sha256::new() }
    }
}

impl<R: Read> Read for Summed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}

#[derive(Default)]
pub struct Sums(String);

impl Sums {
    pub fn add<R>(&mut self, name: &str, content: Summed<R>) {
        let _ = writeln!(self.0, "{:x}  {name}", content.hasher.finalize());
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// The name of the first file whose line differs in `recorded`.
    pub fn first_difference(&self, recorded: &[u8]) -> Option<&str> {
        let mut recorded = recorded.split(|byte| *byte == b'\n');
        let line = self.0.lines().find(|line| recorded.next() != Some(line.as_bytes()))?;
        line.split_once("  ").map(|(_, name)| name)
    }
}
