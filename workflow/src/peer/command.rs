//! A service that is a program: JSON in, JSON out, and no shell.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::service::{parse_output, too_large};
use crate::pins::MAX_VALUE_BYTES;
use crate::{Call, Failure};

/// `EX_DATAERR` of sysexits.h.
const FOR_GOOD: i32 = 65;
/// A program that has ended may have left its pipes to one that goes on.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(1);
const KEPT_ERROR_BYTES: usize = 1000;
/// Indented JSON is larger than what is kept of it.
pub const MAX_READ_BYTES: usize = 4 * MAX_VALUE_BYTES;

pub struct Program {
    pub path: PathBuf,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
}

/// Kills all that the program has started, if it is dropped before the program has ended.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

pub async fn run(program: Arc<Program>, call: Call) -> Result<Value, Failure> {
    let mut command = tokio::process::Command::new(&program.path);
    command
        .args(&program.arguments)
        .current_dir(&program.folder)
        .process_group(0)
        .env_remove("LEBRE_AMQP_URL");
    command.env("LEBRE_IDEMPOTENCY_KEY", &call.key).env("LEBRE_INSTANCE", &call.instance);
    command.env("LEBRE_TASK", &call.task).env("LEBRE_ATTEMPT", call.attempt.to_string());
    let started =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = started.map_err(|error| {
        Failure::passing(format_args!("cannot run {}: {error}", program.path.display()))
    })?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let (Some(mut stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(Failure::passing("the program has no pipes"));
    };
    let write = async move {
        // A program need not read its input.
        let _ = stdin.write_all(format!("{}\n", Value::Object(call.input)).as_bytes()).await;
        Ok(())
    };
    let (mut output, mut errors) = (Vec::new(), Vec::new());
    let status = {
        let read = async {
            stdout
                .take(MAX_READ_BYTES as u64 + 1)
                .read_to_end(&mut output)
                .await
                .map_err(Failure::passing)?;
            if output.len() > MAX_READ_BYTES { Err(too_large()) } else { Ok(()) }
        };
        let mut talk =
            std::pin::pin!(async { tokio::try_join!(write, read, keep_end(stderr, &mut errors)) });
        tokio::select! {
            talked = &mut talk => {
                talked?;
                child.wait().await
            }
            status = child.wait() => {
                tokio::time::timeout(LAST_OUTPUT_WAIT, talk).await.ok().transpose()?;
                status
            }
        }
    };
    group.0 = None;
    let (status, errors) =
        (status.map_err(Failure::passing)?, String::from_utf8_lossy(errors.trim_ascii()));
    let error = format!("{status}{}{errors}", if errors.is_empty() { "" } else { ": " });
    match status.code() {
        Some(0) => parse_output(&output),
        Some(FOR_GOOD) => Err(Failure::for_good(error)),
        _ => Err(Failure::passing(error)),
    }
}

async fn keep_end(mut source: impl AsyncRead + Unpin, tail: &mut Vec<u8>) -> Result<(), Failure> {
    tail.reserve(8 * KEPT_ERROR_BYTES);
    while source.read_buf(tail).await.map_err(Failure::passing)? > 0 {
        tail.drain(..tail.len().saturating_sub(KEPT_ERROR_BYTES));
    }
    Ok(())
}
