//! A command that runs to its end.

use std::process::Command;
use std::time::Duration;

use super::Process;

/// The longest that a command may take. Some commands change a cluster, or run a whole demo.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(3);

/// The exit code and the output of a command.
#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    /// Runs `command`, which must exit by itself. It does not inherit `LEBRE_URL`, which could send
    /// it to the machine's real broker.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let mut process = Process::spawn(command.env_remove("LEBRE_URL"));
        let status = process.wait_for(COMMAND_TIMEOUT);
        let code = status.code().unwrap_or_else(|| panic!("{command:?} has ended with {status}"));
        process.prints_output = false;
        Self { code, stdout: process.stdout(), stderr: process.stderr() }
    }

    /// Asserts that the command succeeded, with `text` on standard output.
    #[track_caller]
    #[expect(clippy::return_self_not_must_use, reason = "the assertion is the purpose")]
    pub fn says(self, text: &str) -> Self {
        assert!(self.code == 0 && self.stdout.contains(text), "{self:?}");
        self
    }

    /// Asserts that standard error has `text`.
    #[track_caller]
    #[expect(clippy::return_self_not_must_use, reason = "the assertion is the purpose")]
    pub fn notes(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{self:?}");
        self
    }

    /// Asserts that the command exited with `code`, with `reason` on standard error.
    #[track_caller]
    #[expect(clippy::return_self_not_must_use, reason = "the assertion is the purpose")]
    pub fn fails(self, code: i32, reason: &str) -> Self {
        assert_eq!(self.code, code, "{self:?}");
        self.notes(reason)
    }
}
