//! A cursor's connection to a Redis server.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, sink};
use tokio::net::TcpStream;

use super::resp;
use crate::limits::MAX_REPLY_BYTES;

const BUFFER_BYTES: usize = 128 * 1024;
const MAX_LINE_BYTES: u64 = 64 * 1024;

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub async fn open(address: &str) -> io::Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::with_capacity(BUFFER_BYTES, socket)))
    }

    /// Redis buffers its replies meanwhile, however many they are, so a long write cannot deadlock.
    pub async fn send(&mut self, commands: &[u8]) -> io::Result<()> {
        self.0.write_all(commands).await
    }

    pub async fn read_line(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        let start = out.len();
        let read = (&mut self.0).take(MAX_LINE_BYTES).read_until(b'\n', out).await?;
        // An error can quote a client's word, and a script can give a status, however long.
        if read as u64 == MAX_LINE_BYTES && b"-+(".contains(&out[start]) && !out.ends_with(b"\n") {
            (&mut self.0).take(MAX_REPLY_BYTES as u64).read_until(b'\n', &mut Vec::new()).await?;
            out.splice(out.len() - 2.., *b"\r\n");
        }
        match &out[start..] {
            [] => Err(io::Error::other("it has closed the connection")),
            [mark, .., b'\r', b'\n'] if b"+-:$*_,#(=%~".contains(mark) => Ok(()),
            _ => Err(io::Error::other("its reply is not Redis's")),
        }
    }

    /// Appends one whole reply. Returns false if that was too large, and is not all there.
    pub async fn read_reply(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let mut values_left = 1_usize;
        let mut is_whole = true;
        while values_left > 0 {
            let start = out.len();
            self.read_line(out).await?;
            values_left -= 1;
            let mut bytes = 0;
            match (out[start], resp::length(&out[start + 1..])) {
                (b'%', Some(pairs)) => {
                    values_left = values_left.saturating_add(pairs.saturating_mul(2));
                }
                (b'*' | b'~', Some(count)) => values_left = values_left.saturating_add(count),
                (b'$' | b'=', Some(length)) => bytes = length.saturating_add(2),
                _ => {}
            }
            is_whole &= out.len().saturating_add(bytes) <= MAX_REPLY_BYTES;
            if is_whole {
                let start = out.len();
                out.resize(start + bytes, 0);
                self.0.read_exact(&mut out[start..]).await?;
            } else {
                out.truncate(start);
                tokio::io::copy_buf(&mut (&mut self.0).take(bytes as u64), &mut sink()).await?;
            }
        }
        Ok(is_whole)
    }

    /// Returns a reply's text, which is empty for a null. An error reply becomes an `Err`.
    pub async fn read_text(&mut self) -> io::Result<String> {
        let mut reply = Vec::new();
        self.read_reply(&mut reply).await?;
        let reply = String::from_utf8_lossy(&reply);
        match reply.split_once("\r\n") {
            Some((error, _)) if error.starts_with('-') => Err(io::Error::other(&error[1..])),
            lines => Ok(lines.unwrap_or_default().1.trim_end().into()),
        }
    }

    pub async fn call(&mut self, words: &[impl AsRef<[u8]>]) -> io::Result<String> {
        let mut command = Vec::new();
        resp::write_command(&mut command, words);
        self.send(&command).await?;
        self.read_text().await
    }
}
