//! Keeps a loop that retries from filling the log.

use std::fmt::Display;

#[derive(Default)]
pub struct LogThrottle(String);

impl LogThrottle {
    /// Logs the error, unless it is the same as the last one.
    pub fn log(&mut self, error: &impl Display) {
        if std::mem::replace(&mut self.0, error.to_string()) != self.0 {
            tracing::warn!(error = self.0, "trying again");
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
