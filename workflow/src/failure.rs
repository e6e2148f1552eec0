//! How an attempt at a task fails.

use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Millis;

const SHOWN_OUTPUT_BYTES: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setback {
    /// The same peer tries again.
    Error,
    /// The attempt timed out, and the runner-up of the auction tries next.
    Overrun,
    Final,
}

/// Why a service gave no output.
#[derive(Clone, Debug)]
pub struct Failure {
    pub(crate) error: String,
    pub(crate) setback: Setback,
    pub(crate) is_outcome_unknown: bool,
    pub(crate) retry_after_ms: Option<Millis>,
}

impl Failure {
    fn new(error: impl Display, setback: Setback) -> Self {
        Self { error: error.to_string(), setback, is_outcome_unknown: false, retry_after_ms: None }
    }

    /// The task is tried again, if it has retries left.
    pub fn passing(error: impl Display) -> Self {
        Self::new(error, Setback::Error)
    }

    /// Trying again would not help, so the instance fails.
    pub fn for_good(error: impl Display) -> Self {
        Self::new(error, Setback::Final)
    }

    /// The call may have had its effect all the same, so its compensation runs if the instance fails.
    #[must_use]
    pub fn with_unknown_outcome(self) -> Self {
        Self { is_outcome_unknown: true, ..self }
    }

    /// The next attempt waits at least this long.
    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after_ms: Some(crate::millis(wait)).filter(|ms| *ms > 0), ..self }
    }

    pub(crate) fn withdrawn() -> Self {
        Self::for_good("it had not begun")
    }

    pub(crate) fn overrun(timeout_ms: Millis) -> Self {
        let limit = humantime::format_duration(Duration::from_millis(timeout_ms));
        Self::new(format_args!("it took longer than {limit}"), Setback::Overrun)
            .with_unknown_outcome()
    }

    /// The service has run to its end, and what it gave is of no use.
    pub(crate) fn bad_output(fault: impl Display, output: &str) -> Self {
        let shown = &output[..output.floor_char_boundary(SHOWN_OUTPUT_BYTES)];
        let rest = if shown.len() < output.len() { "…" } else { "" };
        Self::for_good(format_args!("{fault}. It gave: {}{rest}", shown.trim()))
            .with_unknown_outcome()
    }
}
