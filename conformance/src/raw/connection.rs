//! The raw client's socket.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use lapin::protocol::connection::{Start, TuneOk};

use super::method::{self, Id};
use super::wire::{self, Frame};
use super::{Close, Content, Incoming, Request, Scope};
use crate::TIMEOUT;

/// A blocking AMQP connection. In the reply texts that it reports, its own virtual host is called
/// `V`.
pub struct Raw {
    socket: BufReader<TcpStream>,
    vhost: Option<String>,
}

impl Raw {
    /// The broker's own limits, without heartbeats.
    pub const TUNING: TuneOk = TuneOk { channel_max: 2047, frame_max: 131_072, heartbeat: 0 };

    /// Connects and sends nothing.
    pub fn connect(address: &str) -> Self {
        let socket = TcpStream::connect(address)
            .and_then(|socket| {
                socket.set_nodelay(true)?;
                socket.set_read_timeout(Some(TIMEOUT))?;
                socket.set_write_timeout(Some(TIMEOUT))?;
                Ok(socket)
            })
            .unwrap_or_else(|error| panic!("cannot connect to {address}: {error}"));
        Self { socket: BufReader::new(socket), vhost: None }
    }

    /// Logs in as guest and opens channel 1.
    pub fn open(address: &str, vhost: &str) -> Self {
        let mut raw = Self::connect(address);
        raw.log_in(&["consumer_cancel_notify"]);
        raw.enter(vhost, &Self::TUNING);
        raw
    }

    /// Logs in with a password and opens channel 1, or returns the refusal.
    pub fn open_as(address: &str, vhost: &str, user: &str, password: &str) -> Result<Self, Close> {
        let mut raw = Self::connect(address);
        raw.vhost = Some(vhost.to_owned());
        raw.greet();
        let capabilities = ["authentication_failure_close", "consumer_cancel_notify"];
        let response = format!("\0{user}\0{password}");
        raw.try_call(method::start_ok("PLAIN", response.as_bytes(), &capabilities))?;
        raw.send(method::tune_ok(&Self::TUNING));
        raw.try_call(method::connection_open(vhost))?;
        raw.try_call(method::channel_open(1))?;
        Ok(raw)
    }

    /// The handshake up to `connection.start`.
    pub fn greet(&mut self) -> Start {
        self.write(wire::PROTOCOL_HEADER);
        self.receive().start()
    }

    /// The handshake up to `connection.tune`.
    pub fn log_in(&mut self, capabilities: &[&str]) {
        self.greet();
        self.call(method::guest_login(capabilities));
    }

    /// The handshake after `connection.tune`, and then opens channel 1.
    pub fn enter(&mut self, vhost: &str, tuning: &TuneOk) {
        self.vhost = Some(vhost.to_owned());
        self.send(method::tune_ok(tuning));
        self.call(method::connection_open(vhost));
        self.call(method::channel_open(1));
    }

    /// A hang-up is left for the next read to report, after whatever the broker said first.
    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        if let Err(error) = self.socket.get_mut().write_all(bytes) {
            assert!(is_hang_up(&error), "cannot write to the broker: {error}");
        }
    }

    /// A second handle, for a thread that writes while this one reads.
    pub fn writer(&self) -> TcpStream {
        self.socket.get_ref().try_clone().expect("the socket is cloned")
    }

    #[track_caller]
    pub fn send(&mut self, request: impl Into<Request>) {
        self.write(&request.into().encode());
    }

    /// Sends a request and returns the next method, which must not be a close.
    #[track_caller]
    pub fn call(&mut self, request: impl Into<Request>) -> Incoming {
        self.send(request);
        let reply = self.receive();
        assert!(!is_close(reply.id), "refused: {:?}", reply.close());
        reply
    }

    /// Sends a request and returns the next method, or answers the close and returns that.
    #[track_caller]
    pub fn try_call(&mut self, request: impl Into<Request>) -> Result<Incoming, Close> {
        self.send(request);
        let reply = self.receive();
        if is_close(reply.id) { Err(self.answer_close(&reply)) } else { Ok(reply) }
    }

    /// Whether a request succeeds. Any refusal must be a 404, as for a passive declare.
    #[track_caller]
    pub fn finds(&mut self, request: impl Into<Request>) -> bool {
        self.try_call(request).inspect_err(|close| assert_eq!(close.code, 404, "{close:?}")).is_ok()
    }

    /// Proves that channel 1 works, and that the broker had sent nothing more before its answer.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        let flow = Request::new(method::CHANNEL_FLOW).bits(&[true]);
        assert!(self.call(flow).flow_ok().active);
    }

    /// Asserts that the request closes its channel and is blamed for it. Reopens the channel.
    #[track_caller]
    pub fn assert_channel_error(&mut self, request: impl Into<Request>, code: u16, text: &str) {
        let request = request.into();
        let expected = Close::channel(code, request.id, text);
        assert_eq!(self.refusal(request), expected);
    }

    /// Asserts that the request closes the connection and is blamed for it.
    #[track_caller]
    pub fn assert_connection_error(mut self, request: impl Into<Request>, code: u16, text: &str) {
        let request = request.into();
        let expected = Close::connection(code, request.id, text);
        assert_eq!(self.refusal(request), expected);
    }

    /// Sends a request that the broker must answer with a close.
    #[track_caller]
    pub fn refusal(&mut self, request: impl Into<Request>) -> Close {
        self.send(request);
        self.receive_close()
    }

    /// Reads a close and answers it. A closed channel is opened again.
    #[track_caller]
    pub fn receive_close(&mut self) -> Close {
        let incoming = self.receive();
        self.answer_close(&incoming)
    }

    #[track_caller]
    fn answer_close(&mut self, incoming: &Incoming) -> Close {
        let mut close = incoming.close();
        match close.scope {
            Scope::Connection => self.send(Request::new(method::CONNECTION_CLOSE_OK)),
            Scope::Channel => {
                self.send(Request::new(method::CHANNEL_CLOSE_OK).on_channel(incoming.channel));
                let reply = self.call(method::channel_open(incoming.channel));
                assert_eq!(reply.id, method::CHANNEL_OPEN_OK);
            }
        }
        if let Some(vhost) = &self.vhost {
            close.text = close.text.replace(&format!("vhost '{vhost}'"), "vhost 'V'");
        }
        close
    }

    /// Asserts that the broker hangs up without another method.
    #[track_caller]
    pub fn assert_dropped(&mut self) {
        if let Some(incoming) = self.try_receive() {
            panic!("expected a hang-up, got {:?}", incoming.parsed());
        }
    }

    #[track_caller]
    pub fn receive(&mut self) -> Incoming {
        self.try_receive().expect("the broker hung up")
    }

    /// The next method and its content, or `None` once the broker has hung up.
    #[track_caller]
    pub fn try_receive(&mut self) -> Option<Incoming> {
        let Frame { channel, payload, .. } = self.read_frame_of(wire::METHOD)?;
        let id = (
            u16::from_be_bytes([payload[0], payload[1]]),
            u16::from_be_bytes([payload[2], payload[3]]),
        );
        let content = match id {
            method::BASIC_RETURN | method::BASIC_DELIVER | method::BASIC_GET_OK => {
                self.read_content(channel)?
            }
            _ => Content::default(),
        };
        Some(Incoming { channel, id, payload, content })
    }

    fn read_content(&mut self, channel: u16) -> Option<Content> {
        let header = self.read_frame_of(wire::HEADER)?;
        assert_eq!(header.channel, channel);
        assert_eq!(header.payload[..4], [0, 60, 0, 0], "class and weight");
        let size = u64::from_be_bytes(header.payload[4..12].try_into().expect("eight bytes"));
        let mut content =
            Content { properties: header.payload[12..].to_vec(), ..Content::default() };
        while (content.body.len() as u64) < size {
            let part = self.read_frame_of(wire::BODY)?;
            assert_eq!(part.channel, channel);
            content.body_frame_sizes.push(part.payload.len());
            content.body.extend(part.payload);
        }
        assert_eq!(content.body.len() as u64, size, "the body's size");
        Some(content)
    }

    #[track_caller]
    fn read_frame_of(&mut self, kind: u8) -> Option<Frame> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let frame = self.read_frame()?;
            if frame.kind != wire::HEARTBEAT {
                assert_eq!(frame.kind, kind, "the type of {frame:?}");
                return Some(frame);
            }
            assert!(Instant::now() < deadline, "the broker sends only heartbeats");
        }
    }

    /// The next frame of any type, or `None` once the broker has hung up.
    #[track_caller]
    pub fn read_frame(&mut self) -> Option<Frame> {
        let head = self.read(7)?;
        let size = u32::from_be_bytes([head[3], head[4], head[5], head[6]]);
        assert!(size <= Self::TUNING.frame_max, "an oversized frame: {head:?}");
        let mut payload = self.read(size as usize + 1)?;
        assert_eq!(payload.pop(), Some(wire::FRAME_END));
        Some(Frame { kind: head[0], channel: u16::from_be_bytes([head[1], head[2]]), payload })
    }

    /// The next `count` bytes, or `None` if the broker hangs up first.
    #[track_caller]
    pub fn read(&mut self, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        match self.socket.read_exact(&mut bytes) {
            Ok(()) => Some(bytes),
            Err(error) if is_hang_up(&error) => None,
            Err(error) => panic!("nothing came from the broker: {error}"),
        }
    }
}

fn is_close(id: Id) -> bool {
    matches!(id, method::CONNECTION_CLOSE | method::CHANNEL_CLOSE)
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}
