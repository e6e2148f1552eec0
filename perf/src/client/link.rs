//! The part of a connection that threads share: its socket, and whether it is blocked.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lebre_codec::method::{BasicReturn, ChannelClose, ConnectionClose};
use lebre_codec::{Frame, FrameKind, Method};

use crate::error::{Error, Fault, Result};
use crate::printable;

pub struct Link {
    socket: TcpStream,
    pub timeout: Duration,
    blocked_reason: Mutex<Option<String>>,
    is_severed: AtomicBool,
}

impl Link {
    pub fn connect(address: &str, timeout: Duration) -> Result<Self> {
        let socket = connect(address, timeout)
            .map_err(|cause| Error::Connect { address: address.to_owned(), cause })?;
        socket.set_nodelay(true).map_err(Error::Disconnected)?;
        let link =
            Self { socket, timeout, blocked_reason: Mutex::default(), is_severed: false.into() };
        link.set_timeouts(true)?;
        Ok(link)
    }

    /// Turns the socket's timeouts on or off. Under load one socket may rightly wait for long, so
    /// the run as a whole is watched instead.
    pub fn set_timeouts(&self, on: bool) -> Result<()> {
        let timeout = on.then_some(self.timeout);
        self.socket.set_read_timeout(timeout).map_err(Error::Disconnected)?;
        self.socket.set_write_timeout(timeout).map_err(Error::Disconnected)
    }

    pub fn send(&self, frames: &[u8]) -> Result<()> {
        (&self.socket).write_all(frames).map_err(|error| self.explain(error))
    }

    pub fn receive(&self, buffer: &mut [u8]) -> Result<usize> {
        loop {
            match (&self.socket).read(buffer) {
                Ok(0) => return Err(Error::Disconnected(io::Error::other("the broker hung up"))),
                Ok(len) => return Ok(len),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.explain(error)),
            }
        }
    }

    fn explain(&self, error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::NoAnswer(self.timeout),
            _ => Error::Disconnected(error),
        }
    }

    /// Wakes every thread that waits on this socket, with an error.
    pub fn shut_down(&self) {
        self.is_severed.store(true, Ordering::Release);
        // This fails only if the socket is down already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    pub fn is_severed(&self) -> bool {
        self.is_severed.load(Ordering::Acquire)
    }

    pub fn blocked_reason(&self) -> MutexGuard<'_, Option<String>> {
        self.blocked_reason.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Handles a frame that nothing was waiting for. All but a few kinds of frame end the run.
    #[cold]
    pub fn handle_unsolicited(&self, frame: Frame<'_>) -> Result<()> {
        let method = match frame.kind {
            FrameKind::Heartbeat => return Ok(()),
            FrameKind::Method => Method::parse(frame.payload)?,
            kind => return Err(unexpected(&format!("{kind:?} frame"), frame.channel)),
        };
        let closed = |scope, code, text| Error::Closed { scope, code, text: printable(text) };
        match method {
            Method::ConnectionBlocked(blocked) => {
                *self.blocked_reason() = Some(printable(blocked.reason));
                Ok(())
            }
            Method::ConnectionUnblocked(_) => {
                *self.blocked_reason() = None;
                Ok(())
            }
            Method::ConnectionClose(ConnectionClose { reply_code, reply_text, .. }) => {
                Err(closed("connection", reply_code, reply_text))
            }
            Method::ChannelClose(ChannelClose { reply_code, reply_text, .. }) => {
                Err(closed("channel", reply_code, reply_text))
            }
            Method::BasicReturn(BasicReturn { reply_code, reply_text, .. }) => {
                Err(Fault::Returned { code: reply_code, text: printable(reply_text) }.into())
            }
            Method::BasicNack(nack) => Err(Fault::Nacked { tag: nack.delivery_tag }.into()),
            Method::BasicCancel(_) => Err(Error::Cancelled),
            other => Err(unexpected(other.id().name().unwrap_or("method"), frame.channel)),
        }
    }
}

fn connect(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name has no address");
    for candidate in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&candidate, timeout) {
            Ok(socket) => return Ok(socket),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn unexpected(what: &str, channel: u16) -> Error {
    Error::Protocol(format!("unexpected {what} on channel {channel}"))
}
