//! The fault proxy: a TCP proxy on loopback that can drop, hold back or rewrite what it carries.

use std::sync::{Arc, Mutex};
use std::{io, mem};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsConnector;

use crate::runtime::RUNTIME;

const ANY_PORT: &str = "127.0.0.1:0";

/// What is wrong with a proxy, from [`Proxy::fail`] until [`Proxy::heal`].
///
/// To hold a direction is to keep back its bytes and its close, as TCP does while packets are
/// dropped. They arrive late if the proxy is healed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetworkFault {
    /// Closes every connection, and each new one at once.
    Close,
    /// Resets every connection, and each new one at once.
    Reset,
    /// Holds what clients send. New connections do not reach the target either.
    HoldToTarget,
    HoldFromTarget,
    /// Holds both directions of one connection. The proxy numbers its connections from 1.
    HoldConnection(u64),
}

/// Takes what it can from the start of the first buffer, which holds the target's bytes, and
/// appends to the second buffer what the client gets in their place.
type Rewrite = Mutex<dyn FnMut(&mut Vec<u8>, &mut Vec<u8>) + Send>;

#[derive(Clone, Default)]
struct State {
    target: String,
    tls: Option<TlsConnector>,
    rewrite: Option<Arc<Rewrite>>,
    faults: Vec<NetworkFault>,
    /// A connection ends when either count rises.
    closes: u64,
    resets: u64,
}

impl State {
    fn has(&self, fault: NetworkFault) -> bool {
        self.faults.contains(&fault)
    }

    /// Whether the connections that were open at the time of `earlier` must end.
    fn has_dropped_since(&self, earlier: &Self) -> bool {
        self.closes != earlier.closes || self.resets != earlier.resets
    }
}

/// A handle on a proxy. The proxy itself listens until the process ends.
#[derive(Clone)]
pub struct Proxy {
    address: String,
    state: watch::Sender<State>,
}

impl Proxy {
    /// A proxy on a free port.
    pub fn to(target: &str) -> Self {
        Self::at(ANY_PORT, target).expect("a loopback port is free")
    }

    /// A proxy that listens at `address`.
    pub fn at(address: &str, target: &str) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?.to_string();
        let state = watch::Sender::new(State { target: target.to_owned(), ..State::default() });
        let _context = RUNTIME.enter();
        RUNTIME.spawn(accept(TcpListener::from_std(listener)?, state.clone()));
        Ok(Self { address, state })
    }

    /// Speaks TLS to the target, whose certificate must name `localhost`. Clients stay plain.
    #[must_use]
    pub fn with_tls(self, connector: TlsConnector) -> Self {
        self.state.send_modify(|state| state.tls = Some(connector));
        self
    }

    /// Passes what the target sends through `rewrite`, which all connections share. It is given the
    /// bytes that it has not yet taken, and a buffer for what the client gets in their place.
    #[must_use]
    pub fn with_rewrite(
        self,
        rewrite: impl FnMut(&mut Vec<u8>, &mut Vec<u8>) + Send + 'static,
    ) -> Self {
        self.state.send_modify(|state| state.rewrite = Some(Arc::new(Mutex::new(rewrite))));
        self
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Sends new connections to another target.
    pub fn point_at(&self, target: &str) {
        self.state.send_modify(|state| target.clone_into(&mut state.target));
    }

    /// Adds a fault to those that the proxy has.
    pub fn fail(&self, fault: NetworkFault) {
        self.state.send_modify(|state| {
            state.faults.push(fault);
            state.closes += u64::from(fault == NetworkFault::Close);
            state.resets += u64::from(fault == NetworkFault::Reset);
        });
    }

    /// Ends every fault.
    pub fn heal(&self) {
        self.state.send_modify(|state| state.faults.clear());
    }

    /// Closes the connections that are open now, and loses what is under way on them.
    pub fn close_connections(&self) {
        self.state.send_modify(|state| state.closes += 1);
    }

    /// Resets the connections that are open now, and loses what is under way on them.
    pub fn reset_connections(&self) {
        self.state.send_modify(|state| state.resets += 1);
    }
}

async fn accept(listener: TcpListener, state: watch::Sender<State>) {
    for number in 1..u64::MAX {
        let Ok((client, _)) = listener.accept().await else { continue };
        let at_start = state.borrow().clone();
        let connection = Connection { number, at_start, state: state.subscribe() };
        tokio::spawn(connection.serve(client));
    }
}

struct Connection {
    number: u64,
    /// The proxy's state when the client connected.
    at_start: State,
    state: watch::Receiver<State>,
}

impl Connection {
    async fn serve(self, mut client: TcpStream) -> io::Result<()> {
        let mut server = None;
        if !self.at_start.has(NetworkFault::Close) && !self.at_start.has(NetworkFault::Reset) {
            tokio::select! {
                () = self.until(|state| state.has_dropped_since(&self.at_start)) => {}
                result = self.relay(&mut client, &mut server) => return result,
            }
        }
        let is_reset = self.state.borrow().resets != self.at_start.resets;
        if is_reset || self.at_start.has(NetworkFault::Reset) {
            client.set_zero_linger()?;
            server.iter().try_for_each(TcpStream::set_zero_linger)?;
        }
        Ok(())
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        let mut state = self.state.clone();
        state.wait_for(condition).await.expect("the accepting task keeps a sender");
    }

    /// Leaves the target's socket in `server`, so that the caller can reset it.
    async fn relay(
        &self,
        client: &mut TcpStream,
        server: &mut Option<TcpStream>,
    ) -> io::Result<()> {
        self.until(|state| !state.has(NetworkFault::HoldToTarget)).await;
        let server = server.insert(TcpStream::connect(&self.at_start.target).await?);
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let Some(connector) = &self.at_start.tls else {
            return self.copy_both_ways(client, server).await;
        };
        let name = "localhost".try_into().expect("localhost is a valid name");
        self.copy_both_ways(client, connector.connect(name, server).await?).await
    }

    async fn copy_both_ways(
        &self,
        client: &mut TcpStream,
        server: impl AsyncRead + AsyncWrite,
    ) -> io::Result<()> {
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = tokio::io::split(server);
        let rewrite = self.at_start.rewrite.as_deref();
        let (upstream, downstream) = tokio::join!(
            self.copy(from_client, to_server, NetworkFault::HoldToTarget, None),
            self.copy(from_server, to_client, NetworkFault::HoldFromTarget, rewrite),
        );
        upstream.and(downstream)
    }

    /// Copies one direction, which the fault `hold` holds. A failed read counts as a close.
    async fn copy(
        &self,
        mut source: impl AsyncRead + Unpin,
        mut sink: impl AsyncWrite + Unpin,
        hold: NetworkFault,
        rewrite: Option<&Rewrite>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 64 * 1024];
        let mut pending = Vec::new();
        loop {
            let count = source.read(&mut buffer).await.unwrap_or(0);
            // No byte passes once a test has dropped the connection, even before `serve` notices.
            self.until(|state| {
                !state.has(hold)
                    && !state.has(NetworkFault::HoldConnection(self.number))
                    && !state.has_dropped_since(&self.at_start)
            })
            .await;
            if count == 0 {
                return sink.shutdown().await;
            }
            pending.extend_from_slice(&buffer[..count]);
            let mut output = Vec::new();
            match rewrite {
                Some(rewrite) => {
                    rewrite.lock().expect("no rewrite panics")(&mut pending, &mut output);
                }
                None => mem::swap(&mut pending, &mut output),
            }
            sink.write_all(&output).await?;
            sink.flush().await?;
        }
    }
}
