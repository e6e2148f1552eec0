//! Passwords and files that a command reads or writes. The path `-` is the standard stream.

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::Path;

use console::Term;
use tempfile::NamedTempFile;

use crate::failure::{Failure, Outcome};

const MAX_PASSWORD_BYTES: u64 = 64 * 1024;

/// Reads the first line, and trims it as rabbitmqctl does.
pub fn read_password(input: impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    if input.take(MAX_PASSWORD_BYTES).read_line(&mut line)? as u64 == MAX_PASSWORD_BYTES {
        return Err(io::Error::other("the line is too long for a password"));
    }
    Ok(line.trim_start_matches('\u{feff}').trim().to_owned())
}

/// Asks without echo, if there is a terminal to ask at.
pub fn ask_password(prompt: &str) -> Outcome<Option<String>> {
    let terminal = Term::stderr();
    if !terminal.is_term() {
        return Ok(None);
    }
    terminal.write_str(&format!("{prompt}: "))?;
    Ok(Some(terminal.read_secure_line()?))
}

/// Reads a password that was left off the command line.
pub fn password_from_stdin() -> Outcome<String> {
    let asked = if io::stdin().is_terminal() { ask_password("Password")? } else { None };
    asked.map_or_else(|| Ok(read_password(io::stdin().lock())?), Ok)
}

pub fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

/// Opens a file for reading, and returns its size too if that is known.
pub fn open(path: &Path) -> Outcome<(Box<dyn Read>, Option<u64>)> {
    if is_standard(path) {
        return Ok((Box::new(io::stdin().lock()), None));
    }
    let file = File::open(path).map_err(Failure::of_file(path))?;
    let size =
        file.metadata().ok().filter(std::fs::Metadata::is_file).map(|metadata| metadata.len());
    Ok((Box::new(file), size))
}

/// Makes a file that only its owner can read. It takes the place of `path` once it is whole.
pub fn create<T>(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Outcome<T>) -> Outcome<T> {
    let unusable = Failure::of_file(path);
    if is_standard(path) {
        let filled = fill(&mut io::stdout().lock())?;
        return Ok(io::stdout().flush().map(|()| filled)?);
    }
    // A device or a pipe is written to, and a link is followed: neither is replaced.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return fill(&mut File::options().write(true).open(path).map_err(unusable)?);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(&unusable)?;
    let folder = path.parent().unwrap_or(&path);
    let directory = File::open(folder).map_err(Failure::of_file(folder))?;
    let mut draft = NamedTempFile::with_prefix_in(".lebre-partial-", folder).map_err(&unusable)?;
    let filled = fill(draft.as_file_mut())?;
    draft.as_file().sync_all().map_err(&unusable)?;
    draft.persist(&path).map_err(|error| unusable(error.error))?;
    directory.sync_all().map_err(unusable)?;
    Ok(filled)
}
