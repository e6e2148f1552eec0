//! Why a command failed, and the exit code that says so.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use hyper::StatusCode;
use lebre_client_common::terminal::printable;

pub type Outcome<T = ()> = Result<T, Failure>;

/// The exit codes are rabbitmqctl's, which come from `sysexits.h`, and the shell's for signals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Usage = 64,
    Data = 65,
    NoUser = 67,
    Unavailable = 69,
    Software = 70,
    Io = 74,
    TimedOut = 75,
    NoPermission = 77,
    Interrupted = 130,
    BrokenPipe = 141,
}

impl From<Code> for ExitCode {
    fn from(code: Code) -> Self {
        Self::from(code as u8)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", lines.join("\n"))]
pub struct Failure {
    pub code: Code,
    /// The HTTP status, if the broker answered.
    pub status: Option<StatusCode>,
    lines: Vec<String>,
}

impl Code {
    pub(crate) fn because(self, reason: impl Display) -> Failure {
        Failure { code: self, status: None, lines: Vec::new() }.and(reason)
    }
}

impl Failure {
    /// Adds a line.
    pub(crate) fn and(mut self, line: impl Display) -> Self {
        self.lines.push(printable(&line.to_string()).into_owned());
        self
    }

    pub(crate) fn is_missing(&self) -> bool {
        self.status == Some(StatusCode::NOT_FOUND)
    }

    /// Whether the broker answered, and said that it does not serve.
    pub(crate) fn is_out_of_service(&self) -> bool {
        self.status == Some(StatusCode::SERVICE_UNAVAILABLE)
    }

    pub(crate) fn of_file(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Code::Data.because(format_args!("cannot use {}: {cause}", path.display()))
    }
}

/// Recovers a [`Failure`] that was wrapped in an `io::Error` to pass through a reader.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error: io::Error| match error.kind() {
            io::ErrorKind::BrokenPipe => Code::BrokenPipe.because(error),
            _ => Code::Io.because(error),
        })
    }
}

pub trait IfMissing<T> {
    /// Replaces a 404 by a failure that says what is missing.
    fn if_missing(self, meaning: impl FnOnce() -> Failure) -> Outcome<T>;
    /// Turns a 404 into `None`.
    fn if_present(self) -> Outcome<Option<T>>;
}

impl<T> IfMissing<T> for Outcome<T> {
    fn if_missing(self, meaning: impl FnOnce() -> Failure) -> Self {
        self.if_present()?.ok_or_else(meaning)
    }

    fn if_present(self) -> Outcome<Option<T>> {
        match self {
            Err(failure) if failure.is_missing() => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}
