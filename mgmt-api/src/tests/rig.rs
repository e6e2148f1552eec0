//! A node, its API over pipes, and AMQP on loopback.

use std::net::SocketAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use lebre_broker::{Broker, Node};
use lebre_conformance::raw::Raw;
use lebre_conformance::{Session, TIMEOUT};
use lebre_engine::auth;
use lebre_engine::catalog::{Actor, Change, Command, Hashing, Permission, VhostRef};
use lebre_engine::options::Options;
use lebre_engine::status::{Endpoints, Listener};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::{Api, CallerAddress, Settings};

pub const PASSWORD: &str = "secret";
pub const NEAR: CallerAddress = remote([127, 0, 0, 1]);

/// Only what the API is told of a pipe's far end.
pub const fn remote(ip: [u8; 4]) -> CallerAddress {
    CallerAddress::Remote(SocketAddr::new(
        std::net::IpAddr::V4(std::net::Ipv4Addr::from_octets(ip)),
        1,
    ))
}

pub struct Rig {
    pub node: Arc<Node>,
    pub api: Api,
    pub amqp: SocketAddr,
    pub runtime: Runtime,
    _broker: Broker,
    _folder: TempDir,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, part_of_reason: &str) {
        assert_eq!(self.status, status, "{self:?}");
        assert!(self.json()["reason"].as_str().unwrap().contains(part_of_reason), "{self:?}");
    }
}

impl Rig {
    pub fn start() -> Self {
        Self::with(Options::default(), &Settings::default())
    }

    pub fn with(options: Options, settings: &Settings) -> Self {
        let runtime = Runtime::new().unwrap();
        let folder = TempDir::new().unwrap();
        let broker = runtime.block_on(Broker::open(folder.path(), options)).unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let node = broker.node().clone();
        let acceptor = broker.acceptor();
        let local = listener.local_addr().unwrap();
        node.add_listener(Listener { protocol: "amqp".into(), address: local });
        runtime.spawn(async move {
            while let Ok((socket, remote)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                acceptor.serve::<lebre_amqp091::Connection>(
                    socket,
                    Endpoints { remote, local, tls: None },
                );
            }
        });
        let api = runtime.block_on(async { Api::with_settings(node.clone(), settings) });
        Self { node, api, amqp: local, runtime, _broker: broker, _folder: folder }
    }

    pub fn commit(&self, commands: impl IntoIterator<Item = Command>) {
        let commands = commands.into_iter().map(|command| (String::new(), command)).collect();
        self.runtime.block_on(self.node.commit(Command::All(commands))).unwrap();
    }

    pub fn raw(&self, vhost: &str, user: &str) -> Raw {
        Raw::open_as(&self.amqp.to_string(), vhost, user, PASSWORD).unwrap()
    }

    /// As guest, in `/`.
    pub fn session(&self) -> Session {
        Session::new(Raw::open(&self.amqp.to_string(), "/"))
    }

    /// Sends these bytes and no more, and waits for the server to answer and hang up.
    pub fn exchange(&self, address: CallerAddress, request: &[u8]) -> Reply {
        let (own_end, far_end) = tokio::io::duplex(64 * 1024);
        self.runtime.spawn(self.api.serve(far_end, address));
        self.converse(own_end, request)
    }

    pub fn converse(&self, socket: DuplexStream, request: &[u8]) -> Reply {
        let (mut reader, mut writer) = tokio::io::split(socket);
        let mut text = Vec::new();
        let talk = async { tokio::join!(writer.write_all(request), reader.read_to_end(&mut text)) };
        let talk = self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, talk).await });
        talk.expect("no answer").1.unwrap();
        let text = String::from_utf8_lossy(&text);
        let (head, body) = text.split_once("\r\n\r\n").expect("no head");
        Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    /// As guest. `line` is such as `GET /api/overview`.
    pub fn call(&self, line: &str, body: &str) -> Reply {
        self.exchange(NEAR, &request(line, &login("guest", "guest"), body))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.get_with(&login("guest", "guest"), path)
    }

    #[track_caller]
    pub fn get_with(&self, headers: &str, path: &str) -> Value {
        let reply = self.exchange(NEAR, &request(&format!("GET /api/{path}"), headers, ""));
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.json()
    }

    #[track_caller]
    pub fn create(&self, path: &str, body: &str) {
        let reply = self.call(&format!("PUT /api/{path}"), body);
        assert_eq!(reply.status, 201, "{reply:?}");
    }
}

/// In HTTP/1.0, so that the answer is not chunked and ends with the connection.
pub fn request(line: &str, headers: &str, body: &str) -> Vec<u8> {
    format!("{line} HTTP/1.0\r\n{headers}content-length: {}\r\n\r\n{body}", body.len()).into()
}

/// A header line.
pub fn login(user: &str, password: &str) -> String {
    format!("authorization: Basic {}\r\n", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

pub fn user(name: &str, tags: &str) -> Command {
    let password = Some(auth::hash_password(Hashing::Sha256, PASSWORD.as_bytes()));
    let tags = Some(tags.split_whitespace().map(Into::into).collect());
    Command::PutUser { name: name.into(), password, tags }
}

pub fn change(vhost: &str, change: Change) -> Command {
    Command::In(VhostRef::Name(vhost.into()), Actor::owner(), change)
}

/// The same pattern for all three rights.
pub fn permit(vhost: &str, user: &str, pattern: &str) -> Command {
    let [user, configure, write, read] = [user, pattern, pattern, pattern].map(Into::into);
    change(vhost, Change::PutPermission(Permission { user, configure, write, read }))
}
