//! Meshes on real loopback sockets.

mod admission;
mod heartbeats;
mod memory_store;
mod messages;
mod rafts;

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use lebre_conformance::Proxy;
use lebre_engine::data::records::Name;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::{Mesh, Secret};
use crate::version::VersionRange;

static SECRET: LazyLock<Secret> = LazyLock::new(|| Secret::new("a secret for the tests").unwrap());

struct Node {
    mesh: Mesh,
    address: String,
}

impl Node {
    async fn start(name: &str) -> Self {
        Self::with_secret(name, &SECRET).await
    }

    async fn with_secret(name: &str, secret: &Secret) -> Self {
        Self::speaking(name, VersionRange::THIS_BUILD, secret).await
    }

    async fn speaking(name: &str, versions: VersionRange, secret: &Secret) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        Self { mesh: Mesh::start(name.into(), versions, secret, listener), address }
    }

    fn name(&self) -> &Name {
        self.mesh.name()
    }

    fn knows(&self, name: &str, address: &str) {
        self.mesh.set_peers([(name.into(), address.to_owned())].into());
    }

    fn inbox(&self) -> mpsc::UnboundedReceiver<Bytes> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.mesh.on_message(move |_, message| drop(sender.send(message)));
        receiver
    }

    fn heartbeat(&self, of: &str) -> Option<Bytes> {
        self.mesh.peers().get(of)?.heartbeat.clone()
    }

    /// Looks again only when the mesh signals a change, which tests the signal too.
    async fn until(&self, condition: impl Fn() -> bool) {
        let mut changes = self.mesh.changes();
        let met = async {
            while !condition() {
                changes.changed().await.unwrap();
            }
        };
        let result = tokio::time::timeout(TIMEOUT, met).await;
        assert!(result.is_ok(), "{} still sees {:?}", self.name(), self.mesh.peers());
    }

    async fn hears(&self, name: &str) {
        self.until(|| self.heartbeat(name).is_some()).await;
    }

    async fn loses(&self, name: &str) {
        self.until(|| self.heartbeat(name).is_none()).await;
    }

    async fn reports(&self, name: &str, words: &str) {
        let problem = || self.mesh.peers().remove(name)?.problem;
        self.until(|| problem().is_some_and(|problem| problem.contains(words))).await;
    }
}

const TIMEOUT: Duration = Duration::from_secs(30);

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, future).await.expect("it took too long")
}

async fn eventually(mut condition: impl FnMut() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

/// The nodes `a` and `b`, whose link goes through the proxy.
async fn linked_pair() -> (Node, Node, Proxy) {
    let a = Node::start("a").await;
    let b = Node::start("b").await;
    let proxy = Proxy::to(&b.address);
    b.knows("a", &a.address);
    a.knows("b", proxy.address());
    a.hears("b").await;
    b.hears("a").await;
    (a, b, proxy)
}
