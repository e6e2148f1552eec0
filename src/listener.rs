//! Listening sockets, and the loop that hands their clients to the broker or the HTTP API.

use std::fmt::{self, Display};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use lebre_broker::descriptors;
use lebre_engine::status::Endpoints;
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

use crate::tls;

const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    pub service: Service,
    pub address: Address,
    pub tls: Option<tls::Settings>,
    pub socket: SocketOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    At(SocketAddr),
    /// A port on every interface.
    Everywhere(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Amqp,
    Management,
    Prometheus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SocketOptions {
    pub backlog: i32,
    pub nodelay: bool,
    pub keepalive: bool,
    /// `SO_LINGER` with a timeout of zero.
    pub resets_on_close: bool,
    pub send_buffer_bytes: Option<usize>,
    pub receive_buffer_bytes: Option<usize>,
}

/// Takes over a client's socket once any TLS handshake is complete.
pub trait Handler: Clone + Send + 'static {
    fn serve(
        self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        endpoints: Endpoints,
    );
}

impl Listener {
    pub(crate) fn bind(&self) -> Result<TcpListener> {
        let open = |address| Socket::new(Domain::for_address(address), Type::STREAM, None);
        let listener = match self.address {
            Address::At(address) => open(address).and_then(|socket| self.listen(socket, address)),
            Address::Everywhere(port) => {
                let both = (Ipv6Addr::UNSPECIFIED, port).into();
                let v4 = (Ipv4Addr::UNSPECIFIED, port).into();
                match open(both) {
                    Ok(socket) => self.listen(socket, both),
                    Err(_) => open(v4).and_then(|socket| self.listen(socket, v4)),
                }
            }
        };
        listener.with_context(|| format!("cannot listen on {}", self.address))
    }

    /// Accepted sockets inherit these options.
    fn listen(&self, socket: Socket, address: SocketAddr) -> io::Result<TcpListener> {
        let options = self.socket;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.set_keepalive(options.keepalive)?;
        socket.set_linger(options.resets_on_close.then_some(Duration::ZERO))?;
        socket.set_tcp_nodelay(options.nodelay)?;
        options.send_buffer_bytes.map_or(Ok(()), |size| socket.set_send_buffer_size(size))?;
        options.receive_buffer_bytes.map_or(Ok(()), |size| socket.set_recv_buffer_size(size))?;
        socket.bind(&address.into())?;
        socket.listen(options.backlog)?;
        TcpListener::from_std(socket.into())
    }

    /// The protocol's name in RabbitMQ's API.
    pub(crate) fn protocol(&self) -> &'static str {
        match (self.service, self.tls.is_some()) {
            (Service::Amqp, false) => "amqp",
            (Service::Amqp, true) => "amqp/ssl",
            (Service::Management, false) => "http",
            (Service::Management, true) => "https",
            (Service::Prometheus, false) => "http/prometheus",
            (Service::Prometheus, true) => "https/prometheus",
        }
    }

    pub(crate) fn url(&self, address: impl Display) -> String {
        let secure = if self.tls.is_some() { "s" } else { "" };
        match self.service {
            Service::Amqp => format!("amqp{secure}://{address}"),
            Service::Management => format!("http{secure}://{address}"),
            Service::Prometheus => format!("http{secure}://{address}/metrics"),
        }
    }
}

/// Accepts clients until the future is dropped.
pub async fn accept(listener: TcpListener, tls: Option<tls::Acceptor>, handler: impl Handler) {
    let mut is_failing = false;
    loop {
        match listener.accept().await {
            Ok((socket, _)) if descriptors::is_in_reserve(&socket) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("refusing connections: the limit of open files is near");
                }
            }
            Ok((socket, remote)) => {
                is_failing = false;
                admit(socket, remote, tls.clone(), handler.clone());
            }
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!(%error, "cannot accept connections");
                }
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

fn admit(socket: TcpStream, remote: SocketAddr, tls: Option<tls::Acceptor>, handler: impl Handler) {
    let Ok(local) = socket.local_addr() else { return };
    let remote = canonical(remote);
    let local = canonical(local);
    let Some(tls) = tls else {
        return handler.serve(socket, Endpoints { remote, local, tls: None });
    };
    tokio::spawn(async move {
        match tls.accept(socket).await {
            Ok((socket, session)) => {
                handler.serve(socket, Endpoints { remote, local, tls: Some(Box::new(session)) });
            }
            // A load balancer's probe connects and hangs up.
            Err(error) if is_hang_up(&error) => {}
            Err(error) => tracing::warn!(%remote, %local, %error, "a TLS handshake failed"),
        }
    });
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset)
}

/// Turns the mapped address of an IPv4 client on an IPv6 socket back into an IPv4 address.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

impl Address {
    pub(crate) fn is_loopback(self) -> bool {
        matches!(self, Self::At(address) if address.ip().to_canonical().is_loopback())
    }
}

impl Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::At(address) => address.fmt(out),
            Self::Everywhere(port) => write!(out, "*:{port}"),
        }
    }
}

impl Default for SocketOptions {
    fn default() -> Self {
        Self {
            backlog: 1024,
            nodelay: true,
            keepalive: false,
            resets_on_close: false,
            send_buffer_bytes: None,
            receive_buffer_bytes: None,
        }
    }
}
