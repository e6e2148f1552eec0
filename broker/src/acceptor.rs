//! Giving a node its connections, and closing them when it stops.

use std::sync::Arc;
use std::time::Duration;

use lebre_engine::client::Protocol;
use lebre_engine::status::Endpoints;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::TaskTracker;

use crate::node::Node;
use crate::tasks::connection;

/// How long applications get to answer the close at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// Gives a broker its applications.
#[derive(Clone)]
pub struct Acceptor {
    node: Arc<Node>,
    connections: TaskTracker,
}

impl Acceptor {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self { node, connections: TaskTracker::new() }
    }

    /// Begins the node's shutdown, and closes its applications as forced.
    pub async fn close_all(&self) {
        self.node.stopping.cancel();
        self.node.sessions.wake_all();
        self.connections.close();
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, self.connections.wait()).await;
    }

    /// Serves an application of the protocol `P` in a task of its own. A TCP socket should have `nodelay` set.
    pub fn serve<P: Protocol>(
        &self,
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        endpoints: Endpoints,
    ) {
        self.connections.spawn(connection::run::<_, P>(self.node.clone(), socket, endpoints));
    }
}
