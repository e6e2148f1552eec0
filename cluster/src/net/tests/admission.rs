//! Who gets a link, and what the others are told.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Node, SECRET, linked_pair, soon};
use crate::net::Secret;
use crate::net::accept::MAX_HANDSHAKES;
use crate::net::hello::{Hello, HelloKind};
use crate::net::tls::Connection;
use crate::version::{Version, VersionRange};

const PROTOCOL_VERSION: Version = VersionRange::THIS_BUILD.newest;

fn introduce(a: &Node, b: &Node) {
    a.knows(b.name(), &b.address);
    b.knows(a.name(), &a.address);
}

fn hello(version: Version, kind: HelloKind) -> Hello {
    let from = "a".into();
    let to = "b".into();
    Hello {
        newest_version: version,
        from,
        to,
        incarnation: 1,
        cluster: None,
        attempt: 1,
        kind,
        oldest_version: version,
        cluster_version: None,
    }
}

async fn greet(node: &Node, hello: Hello) -> (Hello, Connection) {
    let socket = TcpStream::connect(&node.address).await.unwrap();
    let mut connection = SECRET.tls.connect(socket).await.unwrap();
    hello.write(&mut connection).await.unwrap();
    (Hello::read(&mut connection).await.unwrap(), connection)
}

/// A port that is this test's own, and never answers.
async fn silent_port() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[tokio::test]
async fn a_secret_from_a_file_links_with_the_same_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff} a secret for the tests\r\n").unwrap();
    let a = Node::with_secret("a", &Secret::read(file.path()).unwrap()).await;
    let b = Node::start("b").await;
    introduce(&a, &b);
    a.hears("b").await;
    assert_eq!(a.mesh.peers()["b"].problem, None);
}

#[tokio::test]
async fn a_wrong_secret_is_named_on_both_sides() {
    let a = Node::with_secret("a", &Secret::new("not the secret of the tests").unwrap()).await;
    let b = Node::start("b").await;
    introduce(&a, &b);
    a.reports("b", "different cluster secret").await;
    b.reports("a", "different cluster secret").await;
}

#[tokio::test]
async fn a_client_that_cannot_prove_the_key_gets_no_hello() {
    let b = Node::start("b").await;
    b.mesh.set_peers([].into());
    // The client shows the right public key, which anyone can learn, and signs with another key.
    let socket = TcpStream::connect(&b.address).await.unwrap();
    let mut connection = SECRET.tls.impostor().connect(socket).await.unwrap();
    hello(PROTOCOL_VERSION, HelloKind::DIAL_BACK).write(&mut connection).await.ok();
    assert!(soon(Hello::read(&mut connection)).await.is_err());
}

#[tokio::test]
async fn another_version_is_refused_and_named() {
    let b = Node::start("b").await;
    let (listener, address) = silent_port().await;
    b.knows("a", &address);
    let (answer, _) = greet(&b, hello(Version(99), HelloKind::URGENT)).await;
    assert_eq!((answer.newest_version, answer.kind), (PROTOCOL_VERSION, HelloKind::MISMATCH));

    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let Ok(mut connection) = SECRET.tls.accept(socket).await else { continue };
            Hello::read(&mut connection).await.ok();
            hello(Version(99), HelloKind::MISMATCH).write(&mut connection).await.ok();
        }
    });
    b.reports("a", "version 99").await;
}

#[tokio::test]
async fn a_link_uses_what_both_ends_speak_until_the_cluster_leaves_one_behind() {
    let a = Node::speaking("a", VersionRange::new(3, 5), &SECRET).await;
    let b = Node::speaking("b", VersionRange::new(3, 4), &SECRET).await;
    introduce(&a, &b);
    a.hears("b").await;
    b.hears("a").await;
    assert_eq!(a.mesh.peers()["b"].version, Some(Version(4)));
    assert_eq!(b.mesh.peers()["a"].version, Some(Version(4)));

    a.mesh.set_cluster_version(Version(5));
    a.reports("b", "that node speaks only versions 3 to 4; upgrade that node").await;
    b.reports("a", "this node speaks only versions 3 to 4; upgrade this node").await;
}

#[tokio::test]
async fn a_wrong_name_is_shown_as_text() {
    let a = Node::start("a").await;
    let other = Node::start("c\n\x1b[2J").await;
    other.mesh.set_peers([].into());
    a.knows("b", &other.address);
    a.reports("b", r#"is named "c\n\u{1b}[2J", not "b""#).await;
}

#[tokio::test]
async fn a_node_is_told_how_to_join_and_is_let_go() {
    for (member, newcomer) in [("a", "b"), ("b", "a")] {
        let old = Node::start(member).await;
        let new = Node::start(newcomer).await;
        let advice = format!("not a member; run `lebre cluster join {newcomer}=HOST:PORT`");
        old.mesh.set_peers([].into());
        new.knows(member, &old.address);
        new.reports(member, &advice).await;
        old.knows(newcomer, &new.address);
        new.hears(member).await;
        old.mesh.set_peers([].into());
        assert!(old.mesh.peers().is_empty());
        new.reports(member, &advice).await;
    }
}

#[tokio::test]
async fn different_clusters_end_an_open_link() {
    let (a, b, _proxy) = linked_pair().await;
    a.mesh.set_cluster(1);
    b.mesh.set_cluster(2);
    a.reports("b", "different cluster").await;
    b.reports("a", "different cluster").await;
    b.mesh.set_cluster(1);
    a.hears("b").await;
}

#[tokio::test]
async fn a_second_process_does_not_take_a_name_in_use() {
    let (a, b, _proxy) = linked_pair().await;
    let twin = Node::start("a").await;
    twin.knows("b", &b.address);
    twin.reports("b", "another process named a").await;
    assert!(a.heartbeat("b").is_some());
}

#[tokio::test]
async fn strangers_are_dropped_and_keep_no_peer_out() {
    let a = Node::start("a").await;
    let b = Node::start("b").await;
    b.knows("a", &a.address);
    let mut strangers = Vec::new();
    for _ in 0..MAX_HANDSHAKES + 10 {
        strangers.push(TcpStream::connect(&b.address).await.unwrap());
    }
    for garbage in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"AMQP\0\0\x09\x01", b"\x16\x03\x01\xff\xff"] {
        let mut stranger = TcpStream::connect(&b.address).await.unwrap();
        stranger.write_all(garbage).await.unwrap();
        strangers.push(stranger);
    }
    a.knows("b", &b.address);
    a.hears("b").await;
    for mut stranger in strangers {
        soon(stranger.read_to_end(&mut Vec::new())).await.ok();
    }
}

#[tokio::test]
async fn a_peer_that_sends_nonsense_loses_its_link() {
    let b = Node::start("b").await;
    let (_listener, address) = silent_port().await;
    b.knows("a", &address);
    let unknown_version = [0xff; 20];
    let mut unknown_kind = unknown_version;
    unknown_kind[..2].copy_from_slice(&PROTOCOL_VERSION.tag());
    let mut endless = unknown_kind;
    endless[2] = 6;
    for (frame, problem) in [
        (unknown_version, "a frame of version 65535"),
        (unknown_kind, "kind 255"),
        (endless, "615 bytes"),
    ] {
        let (_, _urgent) = greet(&b, hello(PROTOCOL_VERSION, HelloKind::URGENT)).await;
        let (_, mut bulk) = greet(&b, hello(PROTOCOL_VERSION, HelloKind::BULK)).await;
        bulk.write_all(&frame).await.unwrap();
        bulk.flush().await.unwrap();
        b.reports("a", problem).await;
    }
}
