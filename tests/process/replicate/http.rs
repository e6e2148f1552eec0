use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use lebre_conformance::{Run, wait_until};

use super::{Daemon, Fixture, own_address};

/// Gives the whole response.
pub fn exchange(address: &str, head: &str, body: &[u8]) -> std::io::Result<String> {
    let mut socket = TcpStream::connect(address)?;
    let mut response = String::new();
    socket.write_all(
        &[head.as_bytes(), b"\r\nHost: h\r\nConnection: close\r\n\r\n", body].concat(),
    )?;
    socket.read_to_string(&mut response).map(|_| response)
}

#[track_caller]
fn assert_answers(server: &Daemon, head: &str, body: &[u8], status: u16, end: &str) {
    let response = exchange(&server.address, head, body).unwrap();
    assert!(
        response.starts_with(&format!("HTTP/1.1 {status}")) && response.trim_end().ends_with(end),
        "{response}"
    );
}

#[test]
fn what_cannot_be_replicated_or_answered_gets_a_clear_status() {
    let fixture = Fixture::new();
    let gateway = fixture.gateway("http://", "300ms");
    let large = vec![b'x'; 5 << 20];
    assert_answers(
        &gateway,
        "GET / HTTP/1.1\r\nUpgrade: websocket",
        b"",
        501,
        "cannot be replicated",
    );
    assert_answers(
        &gateway,
        "POST /a HTTP/1.1\r\nContent-Length: 5242880",
        &large,
        413,
        "cannot be replicated",
    );
    let chunked = "POST /a HTTP/1.1\r\nTransfer-Encoding: chunked";
    assert_answers(
        &gateway,
        chunked,
        &[b"500000\r\n", &large[..]].concat(),
        413,
        "cannot be replicated",
    );
    assert_answers(&gateway, chunked, b"1\r\nx\r\n0\r\n\r\n", 504, "may still be applied");
    Run::of(&mut fixture.replicate("cursor", "http://127.0.0.1:1", &[]))
        .fails(1, "--position-path");

    let replica = fixture.counter();
    let gateway = fixture.gateway("http://", "20s");
    let _cursor = fixture.cursor("http://", &replica.address, &["--position-path", "/position"]);
    assert_answers(
        &gateway,
        "POST /a HTTP/1.1\r\nLebre-After: 9.0.9\r\nUpgrade: h2c",
        b"",
        200,
        "\n2",
    );
    // The server refuses this before it looks at the position.
    assert_answers(&gateway, "PUT /a HTTP/1.1", b"", 501, "</html>");
    assert_answers(&gateway, "GET / HTTP/1.1", b"", 200, r#"{"a": 2}"#);
    fixture
        .cursor("http://", &replica.address, &["--position-path", "/"])
        .halts("with no position");
    fixture.cursor("http://", &replica.address, &["--", "true"]).halts("did not start");
}

fn reply(status: u16, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// Gives the method and path of the next request. Its position is always 0.
fn answer(server: &TcpListener, response: &str) -> String {
    loop {
        let mut socket = server.accept().unwrap().0;
        let lines = BufReader::new(&socket).lines().map_while(Result::ok);
        match lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().first() {
            Some(line) if line.starts_with("GET /position") => {
                drop(socket.write_all(reply(200, "0").as_bytes()));
            }
            Some(line) => {
                socket.write_all(response.as_bytes()).unwrap();
                return line.replace(" HTTP/1.1", "");
            }
            None => {}
        }
    }
}

#[test]
fn every_replica_gets_one_host_and_none_is_held_up_by_an_event_stream() {
    let fixture = Fixture::new();
    let address = own_address();
    let gateway = fixture.gateway("http://", "20s");
    let server = TcpListener::bind(&address).unwrap();
    let file = ["--position-file", "position"];
    let url = format!("http://{address}");
    Run::of(fixture.replicate("position", &url, &file).args(["--set", "0"])).says("0");
    let _cursor = fixture.cursor("http://", &address, &file);
    let mut client = TcpStream::connect(&gateway.address).unwrap();
    client
        .write_all(b"GET / HTTP/1.0\r\nAccept: application/json, Text/Event-Stream;q=1\r\n\r\n")
        .unwrap();
    let (mut socket, head) = loop {
        let socket = server.accept().unwrap().0;
        let lines = BufReader::new(&socket).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        if !head.is_empty() {
            break (socket, head);
        }
    };
    assert!(head.contains(&format!("host: {}", gateway.address)), "{head:?}");
    assert!(head.contains(&"accept: application/json".into()), "{head:?}");
    socket
        .write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n")
        .unwrap();
    let response = std::io::read_to_string(client).unwrap();
    assert!(response.contains(" 502 ") && response.contains("is an event stream"), "{response}");
}

#[test]
fn a_request_that_a_busy_replica_has_not_applied_is_sent_again_unless_it_is_skipped() {
    let fixture = Fixture::new();
    let address = own_address();
    let gateway = fixture.gateway("http://", "50ms");
    let server = TcpListener::bind(&address).unwrap();
    for name in ["a", "b"] {
        assert_answers(&gateway, &format!("POST /{name} HTTP/1.1"), b"", 504, "applied");
    }
    let cursor = fixture.cursor("http://", &address, &["--position-path", "/position"]);
    for _ in 0..2 {
        assert_eq!(answer(&server, &reply(503, "")), "POST /a");
    }
    drop(cursor.says("--skip 0.0"));
    let cursor =
        fixture.cursor("http://", &address, &["--position-path", "/position", "--skip", "0.0"]);
    assert_eq!(answer(&server, &reply(200, "")), "POST /b");
    std::thread::spawn(move || answer(&server, ""));
    cursor.halts("stays at position 0");
}

#[test]
fn a_request_in_doubt_stops_the_cursor_until_the_operator_has_decided() {
    let fixture = Fixture::new();
    let address = own_address();
    let gateway = fixture.gateway("http://", "50ms");
    let server = TcpListener::bind(&address).unwrap();
    for name in ["a", "b", "c"] {
        assert_answers(&gateway, &format!("POST /{name} HTTP/1.1"), b"", 504, "applied");
    }
    let file = ["--position-file", "position"];
    let set = |position| {
        Run::of(
            fixture
                .replicate("position", &format!("http://{address}"), &file)
                .args(["--set", position]),
        )
        .says(position)
    };
    let serve =
        |name: &str, reply: &str| assert_eq!(answer(&server, reply), format!("POST /{name}"));
    let ok = &reply(200, "");
    fixture.cursor("http://", &address, &file).halts("--set 0");
    set("0");
    let cursor = fixture.cursor("http://", &address, &file);
    serve("a", ok);
    serve("b", "");
    let advice = cursor.halts("no reply came");
    let [applied, not_applied] =
        [1, 2].map(|index| advice.split("`--set ").nth(index).unwrap().split_once('`').unwrap().0);
    set(not_applied);
    let cursor = fixture.cursor("http://", &address, &file);
    serve("b", "");
    cursor.halts(applied);
    set(applied);
    let cursor = fixture.cursor("http://", &address, &file);
    serve("c", ok);
    cursor.says("ready");
}

#[test]
fn a_server_that_its_cursor_runs_goes_with_it() {
    let fixture = Fixture::new();
    let mut cursor = fixture.rebuilding_cursor().says("ready");
    let gateway = fixture.gateway("http://", "20s");
    assert_answers(&gateway, "PUT /a HTTP/1.1\r\nContent-Length: 1", b"x", 501, "</html>");
    assert_answers(&gateway, "POST /a HTTP/1.1", b"", 200, "\n1");
    cursor.kill();
    wait_until("the server has gone", || TcpStream::connect(&cursor.address).is_err());
}
