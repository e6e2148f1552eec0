//! Taking a backup, and making a data folder from one.

use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::{HumanBytes, ProgressBar};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::context::Context;
use crate::failure::{Code, Failure, IfMissing, Outcome};
use crate::request::get;
use crate::{files, progress};

const COUNTING: &str = "{spinner} {bytes}, {bytes_per_sec}";

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Save all that a running broker keeps on disk, messages too.
    Backup {
        /// - is standard output.
        file: PathBuf,
    },
    /// Make a new data folder, given by --data-dir, from a backup. No broker is needed.
    Restore {
        /// - is standard input.
        file: PathBuf,
    },
}

impl Verb {
    pub fn run(&self, context: &Context) -> Outcome {
        match self {
            Self::Backup { file } => back_up(context, file),
            Self::Restore { file } => restore(context, file),
        }
    }
}

fn back_up(context: &Context, file: &Path) -> Outcome {
    let is_piped = files::is_standard(file);
    if is_piped && io::stdout().is_terminal() {
        return Err(Code::Usage.because("a backup is not text; send it to a file or a pipe"));
    }
    if !is_piped {
        context.announce(format_args!("Backing up to \"{}\" ...", file.display()));
    }
    let answer = context.send(get("backup", &[]));
    let answer = answer.if_missing(|| Code::Unavailable.because("that broker makes no backups"))?;
    let is_interrupted = catch_interruption()?;
    let size = files::create(file, |out| {
        let mut transfer =
            Transfer::new(answer, out, progress::bar(&context.output, COUNTING), is_interrupted);
        let verified = lebre_store::verify(&mut transfer);
        transfer.finish(verified)
    })?;
    if is_piped {
        return Ok(());
    }
    context.output.message(format_args!("Saved and verified {}", HumanBytes(size)))
}

fn restore(context: &Context, file: &Path) -> Outcome {
    let folder = context.target.data_dir.as_ref();
    let folder = folder.ok_or_else(|| Code::Usage.because("give the new folder in --data-dir"))?;
    let (input, size) = files::open(file)?;
    context.announce(format_args!(
        "Restoring \"{}\" to \"{}\" ...",
        file.display(),
        folder.display()
    ));
    let bar = progress::bar(
        &context.output,
        size.map_or(COUNTING, |_| "{bar:30} {bytes}/{total_bytes}, {eta}"),
    );
    bar.set_length(size.unwrap_or(0));
    let mut transfer = Transfer::new(input, io::sink(), bar, catch_interruption()?);
    let restored = lebre_store::restore(&mut transfer, folder);
    transfer.finish(restored)?;
    let folder = folder.display();
    context.output.message(format_args!("Restored. Start it with: lebre serve --data-dir {folder}"))
}

/// The first signal lets the work clean up after itself. A second ends it at once.
fn catch_interruption() -> io::Result<Arc<AtomicBool>> {
    let caught = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, caught.clone())?;
        signal_hook::flag::register(signal, caught.clone())?;
    }
    Ok(caught)
}

/// Copies and counts what the store reads through it.
struct Transfer<R, W> {
    input: R,
    copy: W,
    bar: ProgressBar,
    is_interrupted: Arc<AtomicBool>,
    /// The reason that reading stopped. It is kept here because the store would report it as
    /// damage.
    failure: Option<Failure>,
}

impl<R: Read, W: Write> Transfer<R, W> {
    fn new(input: R, copy: W, bar: ProgressBar, is_interrupted: Arc<AtomicBool>) -> Self {
        Self { input, copy, bar, is_interrupted, failure: None }
    }

    fn pass(&mut self, buffer: &mut [u8]) -> Outcome<usize> {
        let count = self.input.read(buffer);
        if self.is_interrupted.load(Ordering::Relaxed) {
            return Err(Code::Interrupted.because("interrupted"));
        }
        let count = count?;
        self.copy.write_all(&buffer[..count])?;
        self.bar.inc(count as u64);
        Ok(count)
    }

    /// Returns the number of bytes copied. A failure of the transfer takes precedence over the
    /// store's error.
    fn finish(self, result: Result<(), lebre_store::Error>) -> Outcome<u64> {
        result.map_err(|error| self.failure.unwrap_or_else(|| Code::Data.because(error)))?;
        Ok(self.bar.position())
    }
}

impl<R: Read, W: Write> Read for Transfer<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pass(buffer).map_err(|failure| io::Error::other(self.failure.insert(failure).clone()))
    }
}
