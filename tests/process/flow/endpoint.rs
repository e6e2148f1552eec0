//! An HTTP server for peers to call.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use serde_json::Value;

/// `answer` is given the path, the idempotency key and the input. Returns the server's URL.
pub fn serve(answer: impl Fn(&str, &str, Value) -> (u16, Value) + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let answer = Arc::new(answer);
    let url = format!("http://{}", listener.local_addr().unwrap());
    let converse = move |socket: TcpStream| -> io::Result<()> {
        let mut reader = BufReader::new(&socket);
        loop {
            let head: Vec<_> = (&mut reader)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let field = |start| {
                head.iter()
                    .find_map(|line| line.strip_prefix(start))
                    .ok_or(io::ErrorKind::UnexpectedEof)
            };
            let mut body = vec![0; field("content-length: ")?.parse().unwrap()];
            reader.read_exact(&mut body)?;
            let path = field("POST ")?.split(' ').next().unwrap();
            let (status, output) =
                answer(path, field("idempotency-key: ")?, serde_json::from_slice(&body)?);
            let output = output.to_string();
            (&socket).write_all(
                format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{output}", output.len())
                    .as_bytes(),
            )?;
        }
    };
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let converse = converse.clone();
            thread::spawn(move || converse(socket));
        }
    });
    url
}
