//! Gathers settings from files, folders, includes and the environment.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::syntax::{self, Statement};

const MAX_FILE_BYTES: usize = 1024 * 1024;
const MAX_VALUE_BYTES: usize = 64 * 1024;

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone)]
pub struct Entry {
    pub key: String,
    /// The value after substitution, or the reason that substitution failed.
    pub value: Result<String, String>,
    /// The file and line, or the environment variable.
    pub place: String,
    pub is_cut_by_comment: bool,
}

impl Entry {
    pub fn is_secret(&self) -> bool {
        self.key != "cluster.secret_file"
            && ["pass", "secret", "token"].iter().any(|word| self.key.contains(word))
    }
}

/// Returns one entry for each key, with the last value that the key was given.
pub fn read(paths: &[PathBuf], environment: Environment) -> Result<Vec<Entry>> {
    let mut source = Source { entries: Vec::new(), open_files: Vec::new(), environment };
    for path in paths {
        if path.is_dir() {
            source.include(path, "*.conf")?;
        } else {
            source.read_file(path)?;
        }
    }
    for key in ["default_user", "default_pass", "default_vhost"] {
        let place = format!("RABBITMQ_{}", key.to_uppercase());
        // Ignoring this variable would start the broker with the well-known password.
        ensure!(
            environment(&format!("{place}_FILE")).is_none_or(|path| path.is_empty()),
            "{place}_FILE is not read; write `{key} = $(<FILE)` in the configuration"
        );
        if let Some(value) = environment(&place).filter(|value| !value.is_empty()) {
            source.set(Entry {
                key: key.into(),
                value: Ok(value),
                place,
                is_cut_by_comment: false,
            });
        }
    }
    Ok(source.entries)
}

struct Source<'a> {
    entries: Vec<Entry>,
    open_files: Vec<PathBuf>,
    environment: Environment<'a>,
}

impl Source<'_> {
    fn read_file(&mut self, path: &Path) -> Result<()> {
        let name = path.display();
        let folder = path.parent().unwrap_or(Path::new(""));
        let statements = syntax::parse(&read_text(path)?)
            .map_err(|(line, why)| anyhow!("{name}:{line}: {why}"))?;
        let identity = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        ensure!(!self.open_files.contains(&identity), "{name} includes itself");
        self.open_files.push(identity);
        for (line, statement) in statements {
            let place = format!("{name}:{line}");
            match statement {
                Statement::Include(pattern) => self.include(folder, &pattern).context(place)?,
                Statement::Setting { key, value, is_cut_by_comment } => {
                    let mut entry =
                        Entry { key, value: Ok(String::new()), place, is_cut_by_comment };
                    let value = self.substitute(&value, folder, entry.is_secret());
                    entry.value = value.map_err(|error| format!("{error:#}"));
                    self.set(entry);
                }
            }
        }
        self.open_files.pop();
        Ok(())
    }

    /// Reads the files that match, in the order of their names.
    fn include(&mut self, folder: &Path, pattern: &str) -> Result<()> {
        if !pattern.contains('*') {
            return self.read_file(&folder.join(pattern));
        }
        let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
        glob::glob(&pattern.to_string_lossy())?.try_for_each(|path| self.read_file(&path?))
    }

    fn set(&mut self, entry: Entry) {
        self.entries.retain(|earlier| earlier.key != entry.key);
        self.entries.push(entry);
    }

    /// Replaces `$(<file)` by the file's text, and `$(name)` by an earlier key or a variable.
    fn substitute(&self, mut text: &str, folder: &Path, is_secret: bool) -> Result<String> {
        if let Some(file) = text.strip_prefix("$(<").and_then(|rest| rest.strip_suffix(')')) {
            let text = read_text(&folder.join(file.trim()))?;
            return Ok(text.trim_end_matches(['\r', '\n']).to_owned());
        }
        let mut value = String::new();
        while let Some((before, rest)) = text.split_once("$(")
            && let Some((name, after)) = rest.split_once(')')
        {
            let earlier = self.entries.iter().find(|entry| entry.key == name);
            let earlier = earlier.and_then(|entry| entry.value.clone().ok());
            let Some(replacement) = earlier.or_else(|| (self.environment)(name)) else {
                let name = if is_secret { "..." } else { name };
                bail!("$({name}) is neither an environment variable nor an earlier key");
            };
            value.extend([before, &replacement]);
            ensure!(value.len() <= MAX_VALUE_BYTES, "the value is longer than 64 KiB");
            text = after;
        }
        Ok(value + text)
    }
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "{} is larger than 1 MiB", path.display());
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
