//! The file of raw samples.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Cell, Hardware, Profile};

pub const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub started_unix_seconds: u64,
    pub settings: Settings,
    pub hardware: Hardware,
    pub brokers: Vec<Entry>,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub profile: Profile,
    /// A cell ends after this many messages, or after `seconds`.
    pub messages: u64,
    pub seconds: f64,
    /// Unconfirmed or unacked messages, over all of a cell's clients.
    pub in_flight: u16,
    pub warm_up_seconds: u16,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    #[serde(flatten)]
    pub presence: Presence,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "kebab-case")]
pub enum Presence {
    Measured(Identity),
    NotMeasured { reason: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The product and its version.
    pub version: String,
    pub protocol: String,
    pub settings: String,
    pub durability: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sample {
    pub broker: String,
    pub round: u32,
    #[serde(flatten)]
    pub cell: Cell,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "kebab-case")]
pub enum Outcome {
    Measured(Figures),
    Failed { reason: String },
    Unsupported,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Figures {
    pub messages: u64,
    pub seconds: f64,
    /// From a publish to its confirm, or from a `basic.get` to its message.
    pub latency_us: Option<Percentiles>,
    /// The broker's CPU time, if its process is known.
    pub cpu_us_per_message: Option<f64>,
    pub client_cpu_us_per_message: f64,
    pub peak_anonymous_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub max: u64,
}

impl Figures {
    pub fn rate(&self) -> f64 {
        self.messages as f64 / self.seconds
    }
}

impl Record {
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let parse = |bytes: Vec<u8>| {
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            let Versioned { format } = serde_json::from_str(&text)?;
            ensure!(format == FORMAT, "it has format {format}, and this program reads {FORMAT}");
            Ok(serde_json::from_str(&text)?)
        };
        fs::read(path)
            .map_err(Into::into)
            .and_then(parse)
            .with_context(|| format!("cannot read the samples in {}", path.display()))
    }

    /// Replaces the file whole, so that a crash leaves the last version.
    pub fn write(&self, path: &Path) -> Result<()> {
        let write = || -> Result<()> {
            let mut file = tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder_of(path))?;
            // Each sample gets a line of its own, for grep and diff. The pattern cannot match
            // inside a string, where its quotes would be escaped.
            let text = serde_json::to_string(self)?.replace(r#"{"broker":"#, "\n{\"broker\":");
            file.write_all((text + "\n").as_bytes())?;
            file.as_file().sync_data()?;
            Ok(file.persist(path).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn entry(&self, name: &str) -> Option<&Presence> {
        self.brokers.iter().find(|entry| entry.name == name).map(|entry| &entry.presence)
    }

    pub fn set_entry(&mut self, name: &str, presence: Presence) {
        match self.brokers.iter_mut().find(|entry| entry.name == name) {
            Some(entry) => entry.presence = presence,
            None => self.brokers.push(Entry { name: name.to_owned(), presence }),
        }
    }
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
