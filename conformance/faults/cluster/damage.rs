//! Damaging one file of a node that is not running.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rand::Rng;
use rand::seq::IndexedRandom;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Corruption {
    FlipBit,
    Truncate,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Log,
    Database,
}

impl Part {
    fn folder(self) -> &'static str {
        match self {
            Self::Log => "raft-log",
            Self::Database => "rocksdb",
        }
    }
}

/// The length without trailing zeros. Segments are made at their full size, and damage to their
/// unused part would show nothing.
fn used_length(bytes: &[u8]) -> usize {
    const BLOCK: usize = 4096;
    let blocks = bytes.chunks(BLOCK).rposition(|block| *block != [0; BLOCK][..block.len()]);
    let end = blocks.map_or(0, |last| bytes.len().min((last + 1) * BLOCK));
    bytes[..end].iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)
}

/// The files that a node reads back. Those that hold messages are listed three times, so that they
/// are chosen more often.
fn candidates(folder: &Path) -> Result<Vec<(PathBuf, usize)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let weight = match name.rsplit_once('.') {
            Some((_, "segment" | "sst")) => 3,
            Some((_, "log")) => 1,
            _ => ["SEGMENTS", "CURRENT", "MANIFEST"]
                .iter()
                .filter(|prefix| name.starts_with(*prefix))
                .count(),
        };
        let length = if weight > 0 { used_length(&fs::read(&path)?) } else { 0 };
        files.extend(std::iter::repeat_n((path, length), weight).filter(|_| length > 0));
    }
    files.sort();
    Ok(files)
}

/// Damages one file, and returns a description of the damage.
pub fn inflict(
    data: &Path,
    part: Part,
    corruption: Corruption,
    random: &mut impl Rng,
) -> Result<String> {
    let files = candidates(&data.join(part.folder()))?;
    let (path, length) = files.choose(random).context("there is no file to damage")?;
    let mut bytes = fs::read(path)?;
    let at = random.random_range(0..*length);
    match corruption {
        Corruption::FlipBit => {
            bytes[at] ^= 1 << random.random_range(0..8);
            fs::write(path, bytes)?;
        }
        Corruption::Truncate => fs::write(path, &bytes[..at])?,
        Corruption::Delete => fs::remove_file(path)?,
    }
    Ok(format!("{corruption:?} {} at byte {at} of {length}", path.display()))
}
