//! Where the log goes, and in what form.

mod file;
mod format;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::file::LogFile;
pub use self::file::Rotation;
pub use self::format::Format;

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub outputs: Vec<Output>,
    /// These quieten a module further than its outputs do.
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
        let (destination, level, format) = (Destination::Stderr, LevelFilter::INFO, Format::Text);
        Self { outputs: vec![Output { destination, level, format }], module_levels: Vec::new() }
    }

    pub fn is_plain_stderr(&self) -> bool {
        self.outputs
            .iter()
            .all(|it| it.destination == Destination::Stderr && it.format == Format::Text)
    }
}

pub fn start(settings: &Settings) -> Result<()> {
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
        let modules = settings.module_levels.iter().map(|&(module, own)| (module, own.min(*level)));
        let layer = tracing_subscriber::fmt::layer()
            // It would report with `eprintln!`, which panics once nobody reads standard error.
            .log_internal_errors(false)
            .event_format(*format)
            .with_writer(Mutex::new(writer));
        // They report each retry to a node that is down. lebre logs what an operator can act on.
        let modules = modules.chain(["openraft", "lapin"].map(|it| (it, LevelFilter::OFF)));
        layers.push(layer.with_filter(Targets::new().with_default(*level).with_targets(modules)));
    }
    Ok(tracing_subscriber::registry().with(layers).try_init()?)
}
