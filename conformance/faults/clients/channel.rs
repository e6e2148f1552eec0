//! A connection with one channel, on which failure and silence are both to be expected.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use lebre_conformance::TIMEOUT;
use lebre_conformance::raw::{Content, Incoming, Raw, Request, method, wire};

pub struct Channel {
    socket: TcpStream,
    buffer: Vec<u8>,
    /// A delivery whose content is arriving, and its body's size once that is known.
    partial: Option<(Incoming, Option<u64>)>,
}

impl Channel {
    pub fn open(address: &str) -> Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(TIMEOUT * 3))?;
        let mut channel = Self { socket, buffer: Vec::new(), partial: None };
        channel.socket.write_all(wire::PROTOCOL_HEADER)?;
        channel.reply()?;
        channel.call(&method::guest_login(&["consumer_cancel_notify"]))?;
        channel.send(&method::tune_ok(&Raw::TUNING))?;
        channel.call(&method::connection_open("/"))?;
        channel.call(&method::channel_open(1))?;
        Ok(channel)
    }

    pub fn send(&mut self, request: &Request) -> Result<()> {
        Ok(self.socket.write_all(&request.encode())?)
    }

    pub fn call(&mut self, request: &Request) -> Result<Incoming> {
        self.send(request)?;
        self.reply()
    }

    fn reply(&mut self) -> Result<Incoming> {
        self.receive(Instant::now() + TIMEOUT)?.context("no reply")
    }

    /// The next method, unless the deadline comes first. A close or a cancel is an error.
    pub fn receive(&mut self, deadline: Instant) -> Result<Option<Incoming>> {
        loop {
            while let Some((kind, payload)) = self.frame()? {
                if let Some(incoming) = self.assemble(kind, payload)? {
                    return self.screen(incoming).map(Some);
                }
            }
            let wait = deadline.saturating_duration_since(Instant::now());
            self.socket.set_read_timeout(Some(wait.max(Duration::from_micros(1))))?;
            let mut bytes = [0; 16 * 1024];
            match self.socket.read(&mut bytes) {
                Ok(0) => bail!("the node hung up"),
                Ok(count) => self.buffer.extend_from_slice(&bytes[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn screen(&mut self, incoming: Incoming) -> Result<Incoming> {
        match incoming.id {
            method::CONNECTION_CLOSE => {
                // A failed send is ignored: the node may have gone already, and its reason for the
                // close is the better error.
                let _ = self.send(&Request::new(method::CONNECTION_CLOSE_OK));
                bail!(incoming.close().text)
            }
            method::CHANNEL_CLOSE => bail!("the channel was closed: {}", incoming.close().text),
            method::BASIC_CANCEL => bail!("{} was cancelled", incoming.cancel().consumer_tag),
            _ => Ok(incoming),
        }
    }

    fn frame(&mut self) -> Result<Option<(u8, Vec<u8>)>> {
        let Some(&[kind, _, _, ref size @ ..]) = self.buffer.first_chunk::<7>() else {
            return Ok(None);
        };
        let end = 7 + u32::from_be_bytes(*size) as usize;
        let Some(&last) = self.buffer.get(end) else { return Ok(None) };
        ensure!(last == wire::FRAME_END, "a frame has no end");
        let payload = self.buffer[7..end].to_vec();
        self.buffer.drain(..=end);
        Ok(Some((kind, payload)))
    }

    fn assemble(&mut self, kind: u8, payload: Vec<u8>) -> Result<Option<Incoming>> {
        match (kind, &mut self.partial) {
            (wire::METHOD, None) => {
                let short = |at: usize| u16::from_be_bytes([payload[at], payload[at + 1]]);
                let id = (short(0), short(2));
                let channel = u16::from(id.0 != method::CONNECTION_CLOSE.0);
                let incoming = Incoming { channel, id, payload, content: Content::default() };
                if id != method::BASIC_DELIVER {
                    return Ok(Some(incoming));
                }
                self.partial = Some((incoming, None));
            }
            (wire::HEADER, Some((incoming, size @ None))) => {
                *size = Some(u64::from_be_bytes(payload[4..12].try_into()?));
                incoming.content.properties = payload[12..].to_vec();
            }
            (wire::BODY, Some((incoming, Some(_)))) => incoming.content.body.extend(payload),
            _ => bail!("a frame of type {kind} is out of place"),
        }
        let whole = self
            .partial
            .take_if(|(delivery, size)| *size == Some(delivery.content.body.len() as u64));
        Ok(whole.map(|(incoming, _)| incoming))
    }
}
