//! A service that is a program: JSON in, JSON out, and no shell.

use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::service::{parse_output, too_large};
use crate::pins::MAX_VALUE_BYTES;
use crate::{Call, Failure, Object};

/// `EX_DATAERR` of sysexits.h.
const FOR_GOOD: i32 = 65;
/// A program that has ended may have left its pipes to a child that goes on, so the pipes are read
/// for only this much longer.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(1);
const KEPT_ERROR_BYTES: usize = 1000;
/// More is read than a value may have, since indented JSON is larger than what is kept of it.
pub const MAX_READ_BYTES: usize = 4 * MAX_VALUE_BYTES;

pub struct Program {
    pub path: PathBuf,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
}

/// A shell that leads a program's process group, and ends the group if its input closes without a
/// line: when the call is dropped, and also when the peer is killed, which no code in the peer
/// could answer.
const WATCHDOG: &str = "trap '' TERM; read -r _ || { kill -TERM 0; sleep 5; kill -KILL 0; }";

fn spawn(command: &mut Command) -> Result<Child, Failure> {
    command.env_remove("LEBRE_AMQP_URL").stdin(Stdio::piped()).spawn().map_err(|error| {
        let program = command.as_std().get_program().display();
        Failure::passing(format_args!("cannot run {program}: {error}"))
    })
}

pub async fn run(program: Arc<Program>, call: Call) -> Result<Value, Failure> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", WATCHDOG]).process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
    let mut watchdog = spawn(&mut shell)?;
    let group = watchdog.id().and_then(|id| id.try_into().ok());
    let (Some(group), Some(mut release)) = (group, watchdog.stdin.take()) else {
        return Err(Failure::passing("the program's process group cannot be made"));
    };

    let mut command = Command::new(&program.path);
    command.args(&program.arguments).current_dir(&program.folder).process_group(group);
    command.env("LEBRE_IDEMPOTENCY_KEY", &call.key).env("LEBRE_INSTANCE", &call.instance);
    command.env("LEBRE_TASK", &call.task).env("LEBRE_ATTEMPT", call.attempt.to_string());
    if let Some(undoes) = &call.undoes {
        command.env("LEBRE_UNDOES", &undoes.key).env("LEBRE_OUTCOME", undoes.outcome());
    }
    let child = spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    // A task of its own keeps the pipes open, so that a program which is told to stop can still write.
    let ended = tokio::spawn(communicate(child, call.input)).await.map_err(Failure::passing)?;
    let Output { status, stdout, stderr } = ended.map_err(Failure::with_unknown_outcome)?;
    // What the program has left running is meant to go on. A watchdog that has gone needs no release.
    let _ = release.write_all(b"\n").await;

    let errors = String::from_utf8_lossy(stderr.trim_ascii());
    let error = format!("{status}{}{errors}", if errors.is_empty() { "" } else { ": " });
    match status.code() {
        Some(0) => parse_output(&stdout),
        Some(FOR_GOOD) => Err(Failure::for_good(error)),
        Some(_) => Err(Failure::passing(error)),
        None => Err(Failure::passing(error).with_unknown_outcome()),
    }
}

/// Writes the input and reads the output. Of standard error only the end is kept.
async fn communicate(mut child: Child, input: Object) -> Result<Output, Failure> {
    let (Some(mut stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(Failure::passing("the program has no pipes"));
    };
    let write = async move {
        // A program need not read its input.
        let _ = stdin.write_all(format!("{}\n", Value::Object(input)).as_bytes()).await;
        Ok(())
    };
    let mut output = Vec::new();
    let mut errors = Vec::new();
    let status = {
        let read = async {
            stdout
                .take(MAX_READ_BYTES as u64 + 1)
                .read_to_end(&mut output)
                .await
                .map_err(Failure::passing)?;
            if output.len() > MAX_READ_BYTES { Err(too_large()) } else { Ok(()) }
        };
        let mut exchange =
            std::pin::pin!(async { tokio::try_join!(write, read, keep_end(stderr, &mut errors)) });
        tokio::select! {
            exchanged = &mut exchange => {
                exchanged?;
                child.wait().await
            }
            status = child.wait() => {
                tokio::time::timeout(LAST_OUTPUT_WAIT, exchange).await.ok().transpose()?;
                status
            }
        }
    };
    Ok(Output { status: status.map_err(Failure::passing)?, stdout: output, stderr: errors })
}

async fn keep_end(mut source: impl AsyncRead + Unpin, tail: &mut Vec<u8>) -> Result<(), Failure> {
    tail.reserve(8 * KEPT_ERROR_BYTES);
    while source.read_buf(tail).await.map_err(Failure::passing)? > 0 {
        tail.drain(..tail.len().saturating_sub(KEPT_ERROR_BYTES));
    }
    Ok(())
}
