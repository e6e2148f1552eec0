//! Checks the structure of the workspace in the current folder, or in the folder that is given.
//!
//! - No import cycle spans folders within a crate. [`cycles`] has the exact rule.
//! - The crates that hold state machines depend on neither tokio nor RocksDB.

mod cycles;
mod modules;
mod resolve;
#[cfg(test)]
mod tests;
mod workspace;

use std::env;
use std::process::ExitCode;

use anyhow::Result;

use crate::modules::Crate;

/// These crates do no I/O, which lets their tests run them in virtual time.
const SANS_IO_CRATES: [&str; 2] = ["lebre-engine", "lebre-amqp091"];
const IO_CRATES: [&str; 3] = ["tokio", "rocksdb", "librocksdb-sys"];

fn main() -> Result<ExitCode> {
    if let Some(folder) = env::args_os().nth(1) {
        env::set_current_dir(folder)?;
    }
    let mut problems = Vec::new();
    for root in workspace::crate_roots()? {
        problems.extend(cycles::find(&Crate::read(&root)?));
    }
    for package in SANS_IO_CRATES {
        match workspace::forbidden_dependencies(package, &IO_CRATES) {
            Ok(found) => problems.extend(found),
            Err(error) => problems.push(format!("{error:#}")),
        }
    }
    for problem in &problems {
        eprintln!("{problem}\n");
    }
    Ok(if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
