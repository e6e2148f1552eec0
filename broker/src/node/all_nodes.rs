//! Asking all nodes at once. A single node is a cluster of one here.

use std::sync::{Arc, MutexGuard, PoisonError, Weak};

use futures_util::future::join_all;
use lebre_engine::client::Quota;
use lebre_engine::data::records::Name;
use lebre_engine::ids::SessionId;
use lebre_engine::status::{ConnectionStatus, Traffic};

use super::Node;
use super::sessions::SessionInput;
use crate::node::web_sessions::WebSessions;
use crate::peers::{ClusterStatus, Layout, NodeReport, Peers, Presence, Question, Response};

impl Node {
    /// To be called once, by the cluster that this node is a member of.
    pub fn set_peers(&self, peers: Weak<dyn Peers>) {
        let _ = self.peers.set(peers);
    }

    /// What the cluster is called unless an operator has named it. All nodes must say the same.
    pub fn set_default_cluster_name(&self, name: String) {
        let _ = self.context.default_cluster_name.set(name);
    }

    pub fn peers(&self) -> Option<Arc<dyn Peers>> {
        self.peers.get()?.upgrade()
    }

    pub fn is_clustered(&self) -> bool {
        self.peers.get().is_some()
    }

    /// Why the node is out of service, if it is.
    pub fn unavailable_reason(&self) -> Option<String> {
        (!self.is_in_service()).then(|| match self.peers() {
            Some(peers) if !self.is_stopping() => peers.unavailable_reason(),
            _ => "this node is stopping".into(),
        })
    }

    /// Why the node fails its health checks, if it does. It may take applications before it is ready.
    pub fn not_ready_reason(&self) -> Option<String> {
        self.unavailable_reason().or_else(|| self.peers()?.not_ready_reason())
    }

    pub fn layout(&self) -> Layout {
        self.peers().map_or_else(
            || {
                let own = Presence { is_heard: true, is_drained: false, alarms: self.alarms() };
                let nodes = [(self.options().node_name.clone(), own)].into();
                Layout { nodes, ..Layout::default() }
            },
            |peers| peers.layout(),
        )
    }

    pub async fn cluster_status(&self) -> ClusterStatus {
        match self.peers() {
            Some(peers) => peers.status().await,
            None => ClusterStatus::of_single_node(&self.options().node_name, self.is_in_service()),
        }
    }

    pub async fn respond(&self, question: &Question) -> Response {
        match question {
            Question::Report => Response::Report(self.report().await.into()),
            Question::Connections => Response::Connections(self.connections().await),
            Question::Close { sessions, reason } => {
                join_all(sessions.iter().map(|session| self.close_connection(*session, reason)))
                    .await;
                Response::Done
            }
            Question::Permits(quotas) => Response::Permits(self.context.quotas.count(quotas)),
        }
    }

    pub(crate) fn web_sessions(&self) -> MutexGuard<'_, WebSessions> {
        self.web_sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn ask_others(&self, question: &Question) -> Vec<(Name, Response)> {
        match self.peers() {
            Some(peers) => peers.ask(question.clone()).await,
            None => Vec::new(),
        }
    }

    /// The responses, in the order of the nodes' names. A node that does not respond is left out.
    async fn ask_all(&self, question: &Question) -> Vec<(Name, Response)> {
        let (own, mut all) = tokio::join!(self.respond(question), self.ask_others(question));
        all.push((self.options().node_name.clone(), own));
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all
    }

    pub async fn all_reports(&self) -> Vec<NodeReport> {
        let report = |(_, response)| {
            if let Response::Report(report) = response { Some(*report) } else { None }
        };
        self.ask_all(&Question::Report).await.into_iter().filter_map(report).collect()
    }

    pub async fn all_traffic(&self) -> Traffic {
        let mut reports = self.all_reports().await.into_iter();
        let mut sum = reports.next().map(|first| first.traffic).unwrap_or_default();
        reports.for_each(|report| sum.add(&report.traffic));
        sum
    }

    /// The connections of the nodes that respond.
    pub async fn all_connections(&self) -> Vec<ConnectionStatus> {
        connections_in(self.ask_all(&Question::Connections).await)
    }

    /// The connections of all nodes. The error is a node that has not responded, and
    /// may still be serving applications.
    pub async fn every_connection(&self) -> Result<Vec<ConnectionStatus>, Name> {
        let responses = self.ask_all(&Question::Connections).await;
        let has_responded = |node: &Name| responses.iter().any(|(name, _)| name == node);
        match self.catalog().leases().find(|(_, node)| !has_responded(node)) {
            Some((_, silent)) => Err(silent.clone()),
            None => Ok(connections_in(responses)),
        }
    }

    /// Closes connections by force, and returns once they are no longer among the connections. The error
    /// is a node that has not said so.
    pub async fn close_connections(
        &self,
        which: &[ConnectionStatus],
        reason: &str,
    ) -> Result<(), Name> {
        let sessions = which.iter().map(|connection| connection.session).collect();
        let done = self.ask_all(&Question::Close { sessions, reason: reason.into() }).await;
        let left =
            which.iter().find(|connection| done.iter().all(|(node, _)| *node != connection.node));
        left.map_or(Ok(()), |connection| Err(connection.node.clone()))
    }

    /// Tells a connection how many permits the other nodes have given out. One connection of a node
    /// asks at a time, so a limit is exceeded by no more than one for each other node.
    pub(crate) fn count_permits(self: &Arc<Self>, session: SessionId, quotas: Vec<Quota>) {
        let node = self.clone();
        tokio::spawn(async move {
            let guard = node.quota_lock.clone().lock_owned().await;
            let mut taken: Vec<_> = quotas.iter().map(|quota| (quota.clone(), 0)).collect();
            for (_, response) in node.ask_others(&Question::Permits(quotas)).await {
                if let Response::Permits(counts) = response {
                    taken.iter_mut().zip(counts).for_each(|((_, sum), count)| *sum += count);
                }
            }
            node.sessions.send(session, SessionInput::Permits(taken, guard));
        });
    }
}

fn connections_in(responses: Vec<(Name, Response)>) -> Vec<ConnectionStatus> {
    let own =
        |(_, response)| if let Response::Connections(own) = response { own } else { Vec::new() };
    responses.into_iter().flat_map(own).collect()
}
