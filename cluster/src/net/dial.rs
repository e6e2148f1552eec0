//! Keeps a link to one peer.
//!
//! Of two nodes, the one whose name sorts first dials the link, so two links never compete. While
//! there is no link, the other node keeps asking to be dialled. The answers tell it what is wrong,
//! and the request makes the first node dial at once.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, sleep_until, timeout};

use super::hello::{Hello, HelloKind};
use super::link_task::{self, describe};
use super::mesh::Shared;
use super::remote::{Connections, Remote};
use super::tls::{Connection, is_wrong_key};

const RETRY_MILLIS: std::ops::Range<u64> = 100..200;
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
/// A peer that has accepted this many requests to dial, and has not dialled, is unable to.
const MAX_DIAL_REQUESTS: u32 = 10;
const NO_LISTENER: &str = "nothing listens at its address";

pub async fn keep_linked(shared: Arc<Shared>, remote: Arc<Remote>) {
    let mut backoff = Backoff(Instant::now());
    loop {
        let connections = if shared.dials(&remote.name) {
            dial(&shared, &remote, &mut backoff).await
        } else {
            tokio::select! {
                biased;
                connections = remote.arrival() => connections,
                never = request_dial(&shared, &remote, &mut backoff) => match never {},
            }
        };
        if !shared.is_closing() {
            link_task::run(&shared, &remote, connections).await;
        }
        if shared.is_closing() {
            return;
        }
    }
}

/// When the next attempt is due.
struct Backoff(Instant);

impl Backoff {
    /// Waits until the next attempt is due, and returns the address to try.
    async fn next(&mut self, remote: &Remote) -> String {
        tokio::select! {
            biased;
            () = remote.dial_now.notified() => {}
            () = sleep_until(self.0) => {}
        }
        loop {
            if let Some(address) = remote.address() {
                self.0 = Instant::now() + Duration::from_millis(rand::random_range(RETRY_MILLIS));
                return address;
            }
            remote.dial_now.notified().await;
        }
    }
}

async fn dial(shared: &Shared, remote: &Remote, backoff: &mut Backoff) -> Connections {
    loop {
        let address = backoff.next(remote).await;
        match open_connections(shared, remote, &address).await {
            Ok(connections) => return connections,
            Err(problem) => remote.report(&problem),
        }
    }
}

async fn open_connections(
    shared: &Shared,
    remote: &Remote,
    address: &str,
) -> Result<Connections, String> {
    let attempt = rand::random();
    let hello = |kind| shared.hello(&remote.name, attempt, kind);
    let (first, urgent) = greet(shared, address, &hello(HelloKind::URGENT)).await?;
    let (hello, bulk) = greet(shared, address, &hello(HelloKind::BULK)).await?;
    if first.incarnation != hello.incarnation {
        return Err("more than one process answers at that address".to_owned());
    }
    Ok(Connections { hello, urgent, bulk })
}

async fn request_dial(shared: &Shared, remote: &Remote, backoff: &mut Backoff) -> Infallible {
    let mut welcomes = 0;
    loop {
        let address = backoff.next(remote).await;
        match greet(shared, &address, &shared.hello(&remote.name, 0, HelloKind::DIAL_BACK)).await {
            Ok(_) if welcomes < MAX_DIAL_REQUESTS => welcomes += 1,
            Ok(_) => remote.report(
                "it answers, but cannot reach this node; check the address that it has for it",
            ),
            Err(problem) => {
                welcomes = 0;
                remote.report(&problem);
            }
        }
    }
}

/// Gives the peer's welcome, or the problem in an operator's words.
async fn greet(
    shared: &Shared,
    address: &str,
    hello: &Hello,
) -> Result<(Hello, Connection), String> {
    let socket = connect(address).await?;
    let handshake = Box::pin(async {
        let mut connection = shared.tls.connect(socket).await?;
        hello.write(&mut connection).await?;
        io::Result::Ok((Hello::read(&mut connection).await?, connection))
    });
    match timeout(HANDSHAKE_TIMEOUT, handshake).await {
        Ok(Ok((answer, connection))) => {
            hello.refusal(&answer).map_or(Ok((answer, connection)), Err)
        }
        Ok(Err(error)) if is_wrong_key(&error) => {
            Err("it has a different cluster secret; give every node the same file".to_owned())
        }
        Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
            Err("what answers at that address is not the cluster port of a lebre node".to_owned())
        }
        Ok(Err(error)) => Err(describe(&error)),
        Err(_) => Err("it accepts connections but does not answer".to_owned()),
    }
}

async fn connect(address: &str) -> Result<TcpStream, String> {
    let candidates = timeout(RESOLVE_TIMEOUT, lookup_host(address))
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
        .map_err(|error| format!("its address does not resolve: {error}"))?;
    let mut problem = "its address does not resolve".to_owned();
    for candidate in candidates {
        problem = match timeout(CONNECT_TIMEOUT, TcpStream::connect(candidate)).await {
            // TCP can connect a socket to itself, which would keep the peer from its own port.
            Ok(Ok(socket)) if socket.local_addr().ok() == Some(candidate) => NO_LISTENER.to_owned(),
            Ok(Ok(socket)) => return Ok(socket),
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                NO_LISTENER.to_owned()
            }
            Ok(Err(error)) => format!("cannot connect: {error}"),
            Err(_) => "its address does not answer".to_owned(),
        };
    }
    Err(problem)
}
