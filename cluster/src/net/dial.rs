//! Keeps a link to one peer.
//!
//! Of two nodes, the one whose name sorts first dials the link, so two links never compete. The
//! other knocks while there is none: that tells it what is wrong, and has it dialled at once.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, sleep_until, timeout};

use super::hello::{Hello, Word};
use super::mesh::Shared;
use super::remote::{Lanes, Remote};
use super::session::{self, describe};
use super::tls::{Connection, is_wrong_key};

const RETRY_MILLIS: std::ops::Range<u64> = 100..200;
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
/// A peer that has welcomed this many knocks and has not dialled is unable to.
const PATIENCE_KNOCKS: u32 = 10;
const NO_LISTENER: &str = "nothing listens at its address";

pub async fn keep_linked(shared: Arc<Shared>, remote: Arc<Remote>) {
    let mut pace = Pace(Instant::now());
    loop {
        let lanes = if shared.dials(&remote.name) {
            dial(&shared, &remote, &mut pace).await
        } else {
            tokio::select! {
                biased;
                lanes = remote.arrival() => lanes,
                never = knock(&shared, &remote, &mut pace) => match never {},
            }
        };
        if !shared.is_closing() {
            session::run(&shared, &remote, lanes).await;
        }
        if shared.is_closing() {
            return;
        }
    }
}

/// When the next attempt is due.
struct Pace(Instant);

impl Pace {
    /// Waits for it, and gives the address to try.
    async fn next(&mut self, remote: &Remote) -> String {
        tokio::select! {
            biased;
            () = remote.prompt.notified() => {}
            () = sleep_until(self.0) => {}
        }
        loop {
            if let Some(address) = remote.address() {
                self.0 = Instant::now() + Duration::from_millis(rand::random_range(RETRY_MILLIS));
                return address;
            }
            remote.prompt.notified().await;
        }
    }
}

async fn dial(shared: &Shared, remote: &Remote, pace: &mut Pace) -> Lanes {
    loop {
        let address = pace.next(remote).await;
        match open_lanes(shared, remote, &address).await {
            Ok(lanes) => return lanes,
            Err(problem) => remote.report(&problem),
        }
    }
}

async fn open_lanes(shared: &Shared, remote: &Remote, address: &str) -> Result<Lanes, String> {
    let attempt = rand::random();
    let hello = |word| shared.hello(&remote.name, attempt, word);
    let (first, urgent) = greet(shared, address, &hello(Word::URGENT_LANE)).await?;
    let (hello, bulk) = greet(shared, address, &hello(Word::BULK_LANE)).await?;
    if first.incarnation != hello.incarnation {
        return Err("more than one process answers at that address".to_owned());
    }
    Ok(Lanes { hello, urgent, bulk })
}

async fn knock(shared: &Shared, remote: &Remote, pace: &mut Pace) -> Infallible {
    let mut welcomes = 0;
    loop {
        let address = pace.next(remote).await;
        match greet(shared, &address, &shared.hello(&remote.name, 0, Word::KNOCK)).await {
            Ok(_) if welcomes < PATIENCE_KNOCKS => welcomes += 1,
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
