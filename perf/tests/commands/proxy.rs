//! Stands between the generator and a sound broker, and makes the broker look faulty.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use lebre_codec::Frame;

/// Listens until the tests end, and returns the address. `rewrite` appends to its second argument
/// what the client gets in place of each frame from the broker.
pub fn start(
    broker_address: &str,
    rewrite: impl FnMut(Frame<'_>, &mut Vec<u8>) + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let broker_address = broker_address.to_owned();
    let rewrite = Arc::new(Mutex::new(rewrite));
    thread::spawn(move || {
        for client in listener.incoming() {
            let client = client.unwrap();
            let broker = TcpStream::connect(&broker_address).unwrap();
            let rewrite = Arc::clone(&rewrite);
            thread::spawn(move || {
                relay(&client, &broker, |frame, out| rewrite.lock().unwrap()(frame, out));
            });
        }
    });
    address
}

fn relay(client: &TcpStream, broker: &TcpStream, rewrite: impl Fn(Frame<'_>, &mut Vec<u8>)) {
    // Either side may hang up at any moment, which is how these tests end.
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut &*client, &mut &*broker);
            let _ = broker.shutdown(Shutdown::Both);
        });
        let _ = copy_frames(broker, client, rewrite);
        let _ = client.shutdown(Shutdown::Both);
    });
}

fn copy_frames(
    mut from: &TcpStream,
    mut to: &TcpStream,
    rewrite: impl Fn(Frame<'_>, &mut Vec<u8>),
) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut pending = Vec::new();
    let mut buffer = [0; 8192];
    while let len @ 1.. = from.read(&mut buffer)? {
        pending.extend_from_slice(&buffer[..len]);
        let mut out = Vec::new();
        while let Some(frame) = Frame::parse(&pending, usize::MAX).map_err(io::Error::other)? {
            rewrite(frame, &mut out);
            pending.drain(..frame.wire_len());
        }
        to.write_all(&out)?;
    }
    Ok(())
}
