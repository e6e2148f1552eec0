//! Reads a backup from start to end, and says what is wrong with it.

use std::io::{self, BufReader, ErrorKind, Read};

use super::sums::{SUMS, Summed, Sums};
use super::{BUFFER_BYTES, DATABASE, MARK};
use crate::folder::READABLE_FORMATS;

const MAX_MARK_BYTES: usize = 64;
const BLOCK_BYTES: usize = 512;
const MAX_PADDING_BYTES: u64 = 64 * 1024;

/// Hands each file to `take`, which must read all of it. The files are known to be sound only once
/// this has succeeded.
pub fn read(
    backup: impl Read,
    mut take: impl FnMut(&str, &mut dyn Read) -> io::Result<()>,
) -> Result<(), String> {
    let mut backup = BufReader::with_capacity(BUFFER_BYTES, backup);
    let mut start = Vec::new();
    (&mut backup).take(2 * BLOCK_BYTES as u64).read_to_end(&mut start).map_err(failure)?;
    recognise(&start)?;

    let mut archive = tar::Archive::new(start.as_slice().chain(&mut backup).chain(CutShort));
    let mut sums = Sums::default();
    // The entries are read raw, or an extended header of any size would be read into memory.
    for entry in archive.entries().map_err(failure)?.raw(true) {
        let entry = entry.map_err(failure)?;
        let name = entry.path_bytes().escape_ascii().to_string();
        if name == SUMS {
            compare(&sums, entry)?;
            // Whoever writes to a pipe is still sending the padding that ends a tar.
            let padding = io::copy(&mut backup.take(MAX_PADDING_BYTES), &mut io::sink());
            return padding.map(drop).map_err(failure);
        }
        if !entry.header().entry_type().is_file() || !belongs(&name) {
            return Err(format!("it holds '{name}', which no lebre backup does"));
        }
        let mut content = Summed::new(entry);
        take(&name, &mut content).map_err(failure)?;
        sums.add(&name, content);
    }
    Err(failure(ErrorKind::UnexpectedEof.into()))
}

/// Looks at the first header and what follows it.
fn recognise(start: &[u8]) -> Result<(), String> {
    let refuse = |reason: &str| Err(reason.to_owned());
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
    if READABLE_FORMATS.iter().any(|format| format.as_bytes() == found) {
        return Ok(());
    }
    refuse(&format!("it is marked '{}', which this release cannot read", found.escape_ascii()))
}

/// Whether a backup may have a file of this name. No such name leads out of the folder.
fn belongs(name: &str) -> bool {
    let is_plain = |file: &str| {
        file.starts_with(|first: char| first.is_ascii_alphanumeric())
            && file.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
    };
    name == MARK
        || name.split_once('/').is_some_and(|(parent, file)| parent == DATABASE && is_plain(file))
}

fn compare(sums: &Sums, recorded: impl Read) -> Result<(), String> {
    let mut text = Vec::new();
    recorded.take(sums.as_bytes().len() as u64 + 1).read_to_end(&mut text).map_err(failure)?;
    let fault = match sums.first_difference(&text) {
        Some(name) => format!("{name} does not match its checksum"),
        None if text != sums.as_bytes() => "a file is missing".to_owned(),
        None => return Ok(()),
    };
    Err(format!("the backup is damaged: {fault}"))
}

#[expect(clippy::needless_pass_by_value, reason = "it is given to map_err")]
fn failure(cause: io::Error) -> String {
    match cause.kind() {
        ErrorKind::UnexpectedEof => "the backup is incomplete: it ends too soon".to_owned(),
        ErrorKind::AlreadyExists => "the backup is damaged: it holds a file twice".to_owned(),
        // These are the tar crate's own errors, which can quote the header and so must be escaped.
        ErrorKind::Other => format!("the backup is damaged: {}", cause.to_string().escape_debug()),
        _ => cause.to_string(),
    }
}

/// A reader that fails, chained after the backup. Reading stops at the checksums, so only a
/// truncated backup gets this far.
struct CutShort;

impl Read for CutShort {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(ErrorKind::UnexpectedEof.into())
    }
}
