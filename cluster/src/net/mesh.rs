//! This node's links to all its peers.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use lebre_engine::data::records::Name;
use parking_lot::RwLock;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::channel::{CallError, Channel, Server, Service};
use super::frame::Header;
use super::hello::{Hello, HelloKind};
use super::inbox::Inbox;
use super::link::{Link, TrafficClass};
use super::remote::Remote;
use super::secret::Secret;
use super::tls::Tls;
use super::{accept, dial};
use crate::version::{Version, VersionRange};

/// A link with more than this to write drops casts.
const BACKED_UP_BYTES: usize = 16 << 20;
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub address: String,
    /// The peer's latest heartbeat, while the link works in both directions. It is empty until the
    /// peer has set one.
    pub heartbeat: Option<Bytes>,
    /// Why there is no heartbeat, in an operator's words.
    pub problem: Option<String>,
    /// The version in which to send to this peer, while there is a link.
    pub version: Option<Version>,
}

/// Dropping the last clone ends every link at once.
#[derive(Clone)]
pub struct Mesh {
    shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

/// What the mesh's tasks share.
pub(super) struct Shared {
    name: Name,
    versions: VersionRange,
    incarnation: u64,
    pub tls: Tls,
    pub local_state: watch::Sender<LocalState>,
    pub inbox: Inbox,
    pub peers_set: Notify,
    remotes: RwLock<BTreeMap<Name, Arc<Remote>>>,
    servers: RwLock<HashMap<u8, Server>>,
    changes: watch::Sender<()>,
    is_closing: AtomicBool,
    stop: CancellationToken,
    tasks: TaskTracker,
    runtime: Handle,
}

/// What this node tells every peer about itself.
#[derive(Clone, Default)]
pub(super) struct LocalState {
    pub cluster: Option<u64>,
    pub cluster_version: Option<Version>,
    pub heartbeat: Bytes,
}

impl Mesh {
    /// Must be called within a tokio runtime. Nobody is let in before [`Self::set_peers`].
    pub(crate) fn start(
        name: Name,
        versions: VersionRange,
        secret: &Secret,
        listener: TcpListener,
    ) -> Self {
        let shared = Arc::new(Shared {
            name,
            versions,
            incarnation: rand::random(),
            tls: secret.tls.clone(),
            local_state: watch::Sender::default(),
            inbox: Inbox::default(),
            peers_set: Notify::new(),
            remotes: RwLock::default(),
            servers: RwLock::default(),
            changes: watch::Sender::default(),
            is_closing: AtomicBool::new(false),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
            runtime: Handle::current(),
        });
        shared.spawn(accept::listen(shared.clone(), listener));
        Self { _stop: Arc::new(shared.stop.clone().drop_guard()), shared }
    }

    pub(crate) fn name(&self) -> &Name {
        &self.shared.name
    }

    /// Accepts only these peers from now on, and ends the links to others. An address is
    /// `HOST:PORT`, and is resolved at each dial. This node's own name is ignored.
    pub(crate) fn set_peers(&self, mut peers: BTreeMap<Name, String>) {
        let shared = &self.shared;
        peers.remove(&shared.name);
        let mut remotes = shared.remotes.write();
        for name in peers.keys() {
            remotes.entry(name.clone()).or_insert_with(|| {
                let remote = Arc::new(Remote::new(name.clone(), shared.changes.clone()));
                shared.spawn(dial::keep_linked(shared.clone(), remote.clone()));
                remote
            });
        }
        for (name, remote) in &*remotes {
            remote.set_address(peers.remove(name));
        }
        shared.peers_set.notify_one();
    }

    /// Sets the cluster's id. Two nodes with different ids refuse each other.
    pub(crate) fn set_cluster(&self, id: u64) {
        self.shared
            .local_state
            .send_if_modified(|local_state| local_state.cluster.replace(id) != Some(id));
    }

    /// The versions that this node speaks.
    pub(crate) fn versions(&self) -> VersionRange {
        self.shared.versions
    }

    /// Ends the links to peers that do not speak this version, and refuses them from now on.
    pub(crate) fn set_cluster_version(&self, version: Version) {
        let known = self.shared.local_state.borrow().cluster_version;
        if Some(version) > known {
            self.shared.local_state.send_modify(|state| state.cluster_version = Some(version));
            tracing::info!("the cluster is at {version} of its protocol");
        }
    }

    /// The version in which to write entries and snapshots. A node that is catching up may know
    /// only of a cluster version below its range. It then writes its oldest version, which is safe
    /// because it gets links only once the cluster has reached that.
    pub(crate) fn cluster_version(&self) -> Version {
        let oldest = self.shared.versions.oldest;
        self.shared.local_state.borrow().cluster_version.map_or(oldest, |known| known.max(oldest))
    }

    /// Peers see the latest value, and perhaps not those before it.
    pub(crate) fn set_heartbeat(&self, heartbeat: Bytes) {
        self.shared.local_state.send_if_modified(|local_state| {
            std::mem::replace(&mut local_state.heartbeat, heartbeat) != local_state.heartbeat
        });
    }

    pub(crate) fn peers(&self) -> BTreeMap<Name, Peer> {
        let remotes = self.shared.remotes.read();
        remotes.iter().filter_map(|(name, remote)| Some((name.clone(), remote.peer()?))).collect()
    }

    /// The heartbeat that came over the present link to that node.
    pub(crate) fn heartbeat(&self, of: &Name) -> Option<Bytes> {
        self.shared.remote(of)?.peer()?.heartbeat
    }

    /// Signals whenever [`Self::peers`] has changed.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.shared.changes.subscribe()
    }

    /// Delivers the message once and in order, across any loss of links. Queued messages are
    /// dropped only if the peer has restarted or has left the peer set. The caller must bound the
    /// queue.
    pub(crate) fn relay(&self, to: &Name, message: Bytes) {
        if let Some(remote) = self.shared.remotes.read().get(to) {
            remote.relay(message);
        }
    }

    /// Sends the message at most once: it is dropped if there is no link, or the link is backed up.
    /// A cast never overtakes a relayed message.
    pub(crate) fn cast(&self, to: &Name, message: Bytes) {
        if let Ok(link) = self.link(to)
            && link.send_queue(TrafficClass::Bulk).unwritten_bytes() < BACKED_UP_BYTES
        {
            link.send(TrafficClass::Bulk, Header::Cast, &[message]);
        }
    }

    /// The handler runs on the task that reads the link, so it must not block. Relayed messages
    /// that have come already are handled before this returns.
    pub(crate) fn on_message(&self, handler: impl Fn(&Name, Bytes) + Send + Sync + 'static) {
        self.shared.inbox.open(Box::new(handler));
    }

    /// Sends a request and waits for its answer, with no timeout. Calls are not ordered with each
    /// other or with relayed messages. If the caller gives up, the peer's handler still runs to its
    /// end.
    pub(crate) async fn call(
        &self,
        to: &Name,
        service: Service,
        request: Bytes,
    ) -> Result<Bytes, CallError> {
        Channel::open(self.link(to)?, TrafficClass::for_size(&request), service, request)
            .receive()
            .await
    }

    /// Each call gets a task of its own.
    pub(crate) fn serve<F: Future<Output = Bytes> + Send + 'static>(
        &self,
        service: Service,
        handler: impl Fn(Name, Bytes) -> F + Send + Sync + 'static,
    ) {
        let handler = Arc::new(handler);
        let server: Server = Arc::new(move |from, request, channel| {
            let handler = handler.clone();
            Box::pin(async move { channel.sender.answer(handler(from, request).await) })
        });
        self.serve_channels(service, server);
    }

    /// Gives peers a moment to read what is queued, then ends all tasks and drops all handlers.
    pub(crate) async fn shut_down(&self) {
        let shared = &self.shared;
        shared.is_closing.store(true, SeqCst);
        let remotes: Vec<_> = shared.remotes.read().values().cloned().collect();
        let links: Vec<_> = remotes.iter().filter_map(|remote| remote.link()).collect();
        // The peer closes the link once it has read both connections. Closing from this side could
        // reset them before they are read.
        for link in &links {
            link.send(TrafficClass::Urgent, Header::Goodbye, &[]);
            link.send(TrafficClass::Bulk, Header::Goodbye, &[]);
        }
        let all_ended = async {
            for link in &links {
                link.ended().await;
            }
        };
        tokio::time::timeout(GOODBYE_TIMEOUT, all_ended).await.ok();
        shared.stop.cancel();
        shared.tasks.close();
        shared.tasks.wait().await;
        self.set_peers(BTreeMap::new());
        shared.inbox.close();
        let servers = std::mem::take(&mut *shared.servers.write());
        drop(servers);
    }

    pub(crate) fn link(&self, to: &Name) -> Result<Arc<Link>, CallError> {
        self.shared.remotes.read().get(to).and_then(|remote| remote.link()).ok_or(CallError::NoLink)
    }

    pub(crate) fn serve_channels(&self, service: Service, server: Server) {
        self.shared.servers.write().insert(service as u8, server);
    }
}

impl Shared {
    /// The task ends with the mesh.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<Option<()>> {
        let task = self.stop.clone().run_until_cancelled_owned(Box::pin(task));
        self.tasks.spawn_on(task, &self.runtime)
    }

    /// Whether this node is the one that dials the link.
    pub fn dials(&self, peer: &Name) -> bool {
        self.name < *peer
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(SeqCst)
    }

    pub fn remote(&self, name: &Name) -> Option<Arc<Remote>> {
        self.remotes.read().get(name).cloned()
    }

    pub fn server(&self, service: u8) -> Option<Server> {
        self.servers.read().get(&service).cloned()
    }

    pub fn hello(&self, to: &Name, attempt: u64, kind: HelloKind) -> Hello {
        let local_state = self.local_state.borrow();
        Hello {
            newest_version: self.versions.newest,
            from: self.name.clone(),
            to: to.clone(),
            incarnation: self.incarnation,
            cluster: local_state.cluster,
            attempt,
            kind,
            oldest_version: self.versions.oldest,
            cluster_version: local_state.cluster_version,
        }
    }
}
