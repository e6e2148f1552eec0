//! Redis's protocol, RESP, at both ends.

mod commands;
mod connection;
mod expiry;
mod replica;
mod request;
mod resp;
mod session;

use std::io;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub use self::replica::Replica;
use self::resp::{Parsed, Parser};
use self::session::{Session, Step};
use super::gateway::Counter;
use super::{Endpoint, MAX_REQUEST_BYTES};

/// It has the position and the deadlines, and clients cannot select it.
const OWN_DATABASE: u8 = 15;
const READ_BYTES: usize = 16 * 1024;
/// Of one client's pipeline.
const COMMANDS_AT_ONCE: usize = 512;
/// In commands of the largest size.
const READ_AHEAD: usize = 64;

pub async fn serve(
    mut socket: TcpStream,
    endpoint: &Endpoint,
    counter: &Counter,
) -> io::Result<()> {
    let (mut session, mut parser) = (Session::new(endpoint), Parser::default());
    let (mut input, mut output, mut steps) = (BytesMut::new(), Vec::new(), Vec::new());
    loop {
        let (mut requests, mut bytes, mut is_closing) = (Vec::new(), 0, false);
        while !is_closing && steps.len() < COMMANDS_AT_ONCE && bytes < MAX_REQUEST_BYTES {
            let step = match parser.next(&mut input, session.max_bytes()) {
                Parsed::Incomplete => break,
                Parsed::Command(words) => session.take(&words),
                Parsed::TooLarge => session.refuse_as_too_large(),
                Parsed::Malformed(why) => {
                    Step::Close(resp::error("ERR", &format!("Protocol error: {why}")))
                }
            };
            is_closing = matches!(step, Step::Close(_));
            if let Step::Log(request) = &step {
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
            if requests.is_empty() { Vec::new() } else { counter.submit(requests).await };
        let mut outcomes = outcomes.into_iter();
        for step in steps.drain(..) {
            output.extend_from_slice(&match step {
                Step::Reply(reply) | Step::Close(reply) => reply,
                Step::Log(_) => match outcomes.next().ok_or(io::ErrorKind::UnexpectedEof)? {
                    Ok(reply) => reply,
                    Err(trouble) => resp::error(
                        if trouble.may_be_applied() { "TIMEOUT" } else { "TRYAGAIN" },
                        trouble.text(),
                    ),
                },
            });
        }
        write(&mut socket, &output, &mut input, READ_AHEAD * session.max_bytes()).await?;
        if is_closing {
            return Ok(());
        }
        output.clear();
        output.shrink_to(READ_BYTES);
    }
}

/// It reads on meanwhile, since many clients send a whole pipeline before they read any reply.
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
