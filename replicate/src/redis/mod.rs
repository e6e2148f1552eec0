//! Redis's protocol, RESP, as a gateway serves it and as a cursor speaks it to a replica.

mod blocking;
mod commands;
mod connection;
mod expiry;
mod frontend;
mod replica;
mod request;
mod resp;
mod scan;
mod script;
mod watch;

use std::io;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use self::frontend::{Frontend, Step};
pub use self::replica::Replica;
use self::resp::{Parsed, Parser};
use crate::dispatcher::GatewayHandle;
use crate::endpoint::Endpoint;
use crate::in_flight::Outcome;
use crate::limits::MAX_REQUEST_BYTES;

/// This database has the position, the deadlines, the watches and the scripts, and clients cannot
/// select it.
const OWN_DATABASE: u8 = 15;
const READ_BYTES: usize = 16 * 1024;
/// How many commands of one client's pipeline are submitted together.
const COMMANDS_AT_ONCE: usize = 512;
/// How much of a client's input is buffered, counted in commands of the largest size.
const READ_AHEAD: usize = 64;

pub async fn serve(
    mut socket: TcpStream,
    endpoint: &Endpoint,
    gateway: &GatewayHandle,
) -> io::Result<()> {
    let mut frontend = Frontend::new(endpoint);
    let mut parser = Parser::default();
    let mut input = BytesMut::new();
    let mut output = Vec::new();
    let mut steps = Vec::new();
    loop {
        let mut requests = Vec::new();
        let mut bytes = 0;
        let now = Instant::now();
        while steps.last().is_none_or(|step| matches!(step, Step::Reply(_) | Step::Log(_)))
            && steps.len() < COMMANDS_AT_ONCE
            && bytes < MAX_REQUEST_BYTES
        {
            let step = match parser.next(&mut input, frontend.max_bytes()) {
                Parsed::Incomplete => break,
                Parsed::Command(words) => frontend.take(&words, now),
                Parsed::TooLarge => frontend.refuse_as_too_large(),
                Parsed::Malformed(why) => {
                    Step::Close(resp::error("ERR", &format!("Protocol error: {why}")))
                }
            };
            if let Step::Log(request) | Step::Watch(request, _) | Step::Block(request, _) = &step {
                bytes += request.len();
                requests.push(request.clone());
            }
            steps.push(step);
        }
        if steps.is_empty() {
            if input.is_empty() && input.try_reclaim(8 * READ_BYTES) {
                input = BytesMut::new();
            }
            input.reserve(READ_BYTES);
            if socket.read_buf(&mut input).await? == 0 {
                return Ok(());
            }
            continue;
        }
        let outcomes =
            if requests.is_empty() { Vec::new() } else { gateway.submit(requests).await };
        let mut outcomes = outcomes.into_iter();
        let max_input = READ_AHEAD * frontend.max_bytes();
        let is_closing = matches!(steps.last(), Some(Step::Close(_)));
        for step in steps.drain(..) {
            let reply = match step {
                Step::Reply(reply) | Step::Close(reply) => reply,
                Step::Log(_) => reply_of(outcomes.next())?,
                Step::Watch(_, keys) => frontend.watched(&keys, reply_of(outcomes.next())?),
                Step::Block(request, mut wait) => {
                    let mut reply = reply_of(outcomes.next())?;
                    while let Some(time) = wait.pause_after(&reply, Instant::now()) {
                        write(&mut socket, &std::mem::take(&mut output), &mut input, max_input)
                            .await?;
                        pause(&mut socket, time, &mut input, max_input).await?;
                        reply = reply_of(gateway.submit(vec![request.clone()]).await.pop())?;
                    }
                    reply
                }
            };
            output.extend_from_slice(&reply);
        }
        write(&mut socket, &output, &mut input, max_input).await?;
        if is_closing {
            return Ok(());
        }
        output.clear();
        output.shrink_to(READ_BYTES);
    }
}

fn reply_of(outcome: Option<Outcome>) -> io::Result<Bytes> {
    let outcome = outcome.ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(outcome.unwrap_or_else(|error| resp::error(error.error_code(), error.text())))
}

/// Sleeps, and fails if the client goes meanwhile, so that nothing is popped for a client that has
/// gone.
async fn pause(
    socket: &mut TcpStream,
    time: Duration,
    input: &mut BytesMut,
    max_input: usize,
) -> io::Result<()> {
    let until_gone = async {
        while input.len() < max_input {
            input.reserve(READ_BYTES);
            if socket.read_buf(input).await? == 0 {
                break;
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    };
    tokio::time::timeout(time, until_gone).await.unwrap_or(Ok(()))
}

/// Writes the output and reads on meanwhile, since many clients send a whole pipeline before they
/// read any reply.
async fn write(
    socket: &mut TcpStream,
    output: &[u8],
    input: &mut BytesMut,
    max_input: usize,
) -> io::Result<()> {
    let (mut reader, mut writer) = socket.split();
    let read = async {
        while input.len() < max_input {
            input.reserve(READ_BYTES);
            if reader.read_buf(input).await? == 0 {
                std::future::pending::<()>().await;
            }
        }
        tracing::warn!("dropping a client that sends more and more, and reads no replies");
        Err(io::ErrorKind::OutOfMemory.into())
    };
    tokio::select! {
        biased;
        written = writer.write_all(output) => written,
        failure = read => failure,
    }
}
