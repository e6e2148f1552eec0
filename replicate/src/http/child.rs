//! A replica that is its cursor's child process, and so is known to start empty.

use std::ffi::OsString;
use std::io;
use std::process::Stdio;

use tokio::process::{self, Command};

pub struct Child {
    service: process::Child,
    /// A shell that kills the whole process group when its input closes. That happens even if the
    /// cursor gets SIGKILL.
    reaper: process::Child,
}

impl Child {
    pub fn start(words: &[OsString]) -> io::Result<Self> {
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::NotFound)?;
        let mut reaper = Command::new("sh");
        let reaper = reaper
            .args(["-c", "read -r _; kill -9 0"])
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let group = reaper.id().and_then(|id| id.try_into().ok()).ok_or(io::ErrorKind::Other)?;
        let mut service = Command::new(program);
        service.args(arguments).process_group(group).env_remove("LEBRE_AMQP_URL");
        Ok(Self { service: service.stdin(Stdio::null()).stdout(io::stderr()).spawn()?, reaper })
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.service.try_wait(), Ok(None))
    }

    pub async fn kill(mut self) {
        let _ = self.reaper.wait().await;
        let _ = self.service.kill().await;
    }
}
