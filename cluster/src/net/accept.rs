//! Accepts connections from peers, and refuses all others.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use lebre_engine::data::records::Name;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::hello::{Hello, HelloKind};
use super::mesh::Shared;
use super::remote::Remote;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const WAIT_FOR_PEER_SET: Duration = Duration::from_millis(500);
pub const MAX_HANDSHAKES: usize = 64;
const MAX_REMEMBERED_REFUSALS: usize = 256;
/// The pause after a failed `accept`, such as for lack of file descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

struct Acceptor {
    shared: Arc<Shared>,
    /// The latest reason for each name, so that retries are not logged.
    refusals: Mutex<HashMap<Name, String>>,
}

pub async fn listen(shared: Arc<Shared>, listener: TcpListener) {
    // A node that is starting must not tell its peers that they are not members.
    timeout(WAIT_FOR_PEER_SET, shared.peers_set.notified()).await.ok();
    let acceptor = Arc::new(Acceptor { shared, refusals: Mutex::default() });
    let mut handshakes = Vec::<(IpAddr, JoinHandle<_>)>::new();
    loop {
        let Ok((socket, address)) = listener.accept().await else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        if acceptor.shared.is_closing() {
            return;
        }
        handshakes.retain(|(_, handshake)| !handshake.is_finished());
        // The oldest handshake from the busiest address is dropped, or strangers could keep peers
        // out.
        let from_same = |ip: &IpAddr| handshakes.iter().filter(|(other, _)| other == ip).count();
        if handshakes.len() >= MAX_HANDSHAKES
            && let Some((index, _)) =
                handshakes.iter().enumerate().rev().max_by_key(|(_, (ip, _))| from_same(ip))
        {
            handshakes.remove(index).1.abort();
        }
        let handshake = timeout(HANDSHAKE_TIMEOUT, Box::pin(acceptor.clone().admit(socket)));
        handshakes.push((
            address.ip(),
            acceptor.shared.spawn(async move {
                if let Err(error) = handshake.await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                    tracing::debug!("no cluster handshake with {address}: {error}");
                }
            }),
        ));
    }
}

impl Acceptor {
    async fn admit(self: Arc<Self>, socket: TcpStream) -> io::Result<()> {
        let mut connection = self.shared.tls.accept(socket).await?;
        let hello = Hello::read(&mut connection).await?;
        let mut answer = self.shared.hello(&hello.from, hello.attempt, HelloKind::WELCOME);
        let remote = match self.check(&hello, &answer) {
            Ok(remote) => remote,
            Err((kind, reason)) => {
                self.log_refusal(&hello.from, &reason);
                answer.kind = kind;
                return answer.write(&mut connection).await;
            }
        };
        self.refusals.lock().remove(&hello.from);
        answer.write(&mut connection).await?;
        if self.shared.dials(&remote.name) {
            remote.dial_now.notify_one();
        } else if matches!(hello.kind, HelloKind::URGENT | HelloKind::BULK) {
            remote.offer(hello, connection);
        }
        Ok(())
    }

    fn check(&self, hello: &Hello, answer: &Hello) -> Result<Arc<Remote>, (HelloKind, String)> {
        if let Some(reason) = answer.mismatch(hello) {
            return Err((HelloKind::MISMATCH, reason));
        }
        let remote = self.shared.remote(&hello.from).filter(|remote| remote.address().is_some());
        let remote =
            remote.ok_or_else(|| (HelloKind::NOT_A_MEMBER, "it is not a member".to_owned()))?;
        // If the linked process has died, its link ends within a second.
        if remote.link().is_some_and(|link| link.incarnation != hello.incarnation) {
            return Err((HelloKind::NAME_IN_USE, "another process has that name".to_owned()));
        }
        Ok(remote)
    }

    fn log_refusal(&self, name: &Name, reason: &str) {
        let mut refusals = self.refusals.lock();
        if refusals.len() >= MAX_REMEMBERED_REFUSALS {
            refusals.clear();
        }
        if refusals.insert(name.clone(), reason.to_owned()).as_deref() != Some(reason) {
            tracing::warn!("refused the node {name:?}: {reason}");
        }
    }
}
