//! The secret that all nodes share, and the key that they derive from it.

use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::{fmt, str};

use ring::pbkdf2;

use super::tls::Tls;

const MIN_CHARACTERS: usize = 16;
const MAX_FILE_BYTES: u64 = 64 << 10;
const ADVICE: &str = "make one with `(umask 077; openssl rand -hex 32 > FILE)` and copy that \
                      file to every node";

// Whoever reaches a node's port can test guesses of the secret offline, so each guess must be slow.
// These two constants must never change: nodes that differ in them cannot even exchange hellos.
const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();
const SALT: &[u8] = b"lebre cluster key";

#[derive(Clone)]
pub struct Secret {
    pub(super) tls: Tls,
}

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("cannot read the cluster secret file {}: {error}; {ADVICE}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("the cluster secret file {} is not a short text; {ADVICE}", path.display())]
    NotText { path: PathBuf },
    #[error("the cluster secret has fewer than {MIN_CHARACTERS} characters; {ADVICE}")]
    TooShort,
    #[error("cannot make a key from the cluster secret: {0}")]
    Key(#[from] rustls::Error),
}

impl Secret {
    pub fn read(path: &Path) -> Result<Self, SecretError> {
        let unreadable = |error| SecretError::Unreadable { path: path.to_owned(), error };
        let file = File::open(path).map_err(unreadable)?;
        let mut bytes = Vec::new();
        let length = (&file).take(MAX_FILE_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
        let text = text_of(&bytes).filter(|_| (length as u64) < MAX_FILE_BYTES);
        let secret = Self::new(&text.ok_or_else(|| SecretError::NotText { path: path.into() })?)?;
        if others_can_read(&file) {
            let path = path.display();
            tracing::warn!("other users can read the cluster secret; run `chmod 600 {path}`");
        }
        Ok(secret)
    }

    pub(crate) fn new(text: &str) -> Result<Self, SecretError> {
        let text = normalized(text);
        if text.chars().count() < MIN_CHARACTERS {
            return Err(SecretError::TooShort);
        }
        let mut seed = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, SALT, text.as_bytes(), &mut seed);
        Ok(Self { tls: Tls::new(&seed)? })
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}

/// UTF-8, or the UTF-16 that PowerShell and Notepad write.
fn text_of(bytes: &[u8]) -> Option<String> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    (!is_damaged).then(|| text.into_owned())
}

/// Leaves out what editors add and people do not see.
fn normalized(text: &str) -> String {
    let lines = text.trim().lines();
    lines.map(str::trim).collect::<Vec<_>>().join("\n")
}

#[cfg(unix)]
fn others_can_read(file: &File) -> bool {
    use std::os::unix::fs::PermissionsExt;
    file.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o044 != 0)
}

#[cfg(not(unix))]
fn others_can_read(_: &File) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_way_a_file_was_saved_makes_no_difference() {
        let secret = "correct horse\nbattery staplé";
        let windows = "\u{feff}correct horse\r\nbattery staplé\r\n";
        for saved in [
            format!("{secret}\n").into_bytes(),
            format!("\n  {secret} \t\n\n").into_bytes(),
            windows.into(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            assert_eq!(normalized(&text_of(&saved).unwrap()), secret);
        }
    }

    #[test]
    fn a_refusal_says_how_to_make_a_secret_and_does_not_show_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("secret");
        let mut errors = vec![Secret::read(&path).unwrap_err()];
        for content in [&b""[..], b"  hunter2hunter2!  \r\n", &[0x80; 32], &vec![b'x'; 1 << 20]] {
            std::fs::write(&path, content).unwrap();
            errors.push(Secret::read(&path).unwrap_err());
        }
        for error in errors.iter().map(ToString::to_string) {
            assert!(error.contains("openssl rand") && !error.contains("hunter"), "{error}");
        }
    }
}
