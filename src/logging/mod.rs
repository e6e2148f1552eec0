//! Where the log goes, and in what form.

mod file;
mod format;
mod raft;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result};
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::file::LogFile;
pub use self::file::Rotation;
pub use self::format::Format;

/// lapin reports each retry to a broker that is down. lebre logs what an operator can act on.
const LIBRARY_LEVELS: [(&str, LevelFilter); 2] =
    [("lapin", LevelFilter::OFF), ("openraft", LevelFilter::WARN)];

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub outputs: Vec<Output>,
    /// The most verbose level of some modules. It can only lower the level of an output.
    pub module_levels: Vec<(&'static str, LevelFilter)>,
}

#[derive(Debug, PartialEq)]
pub struct Output {
    pub destination: Destination,
    pub level: LevelFilter,
    pub format: Format,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Stdout,
    Stderr,
    File(PathBuf, Rotation),
}

impl Settings {
    pub fn plain_stderr() -> Self {
        let destination = Destination::Stderr;
        let level = LevelFilter::INFO;
        let format = Format::Text;
        Self { outputs: vec![Output { destination, level, format }], module_levels: Vec::new() }
    }

    pub(crate) fn is_plain_stderr(&self) -> bool {
        self.outputs.iter().all(|output| {
            output.destination == Destination::Stderr && output.format == Format::Text
        })
    }
}

pub fn start(settings: &Settings) -> Result<()> {
    Ok(subscriber(settings)?.try_init()?)
}

fn subscriber(settings: &Settings) -> Result<impl Subscriber + Send + Sync + use<>> {
    let mut layers = Vec::new();
    for Output { destination, level, format } in &settings.outputs {
        let writer: Box<dyn Write + Send> = match destination {
            Destination::Stdout => Box::new(io::stdout()),
            Destination::Stderr => Box::new(io::stderr()),
            Destination::File(path, rotation) => Box::new(
                LogFile::open(path, *rotation)
                    .with_context(|| format!("cannot log to {}", path.display()))?,
            ),
        };
        let modules = settings.module_levels.iter().chain(&LIBRARY_LEVELS);
        let modules = modules.map(|&(module, own)| (module, own.min(*level)));
        let layer = tracing_subscriber::fmt::layer()
            // The layer would report its errors with `eprintln!`, which panics once nobody reads
            // standard error.
            .log_internal_errors(false)
            .event_format(*format)
            .with_writer(Mutex::new(writer));
        let levels = Targets::new().with_default(*level).with_targets(modules);
        layers.push(layer.with_filter(levels));
    }
    Ok(tracing_subscriber::registry().with(layers))
}
