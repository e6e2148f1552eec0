//! A node's status. Every answer is current: nothing is collected ahead of time.

use std::num::NonZero;
use std::path;
use std::sync::PoisonError;

use lebre_engine::ids::SessionId;
use lebre_engine::status::{Alarms, ConnectionStatus, Listener, Resources, Traffic};
use tokio::sync::{mpsc, oneshot};

use super::Node;
use super::sessions::SessionInput;
use crate::peers::NodeReport;

impl Node {
    pub(crate) async fn report(&self) -> NodeReport {
        let folder = path::absolute(self.data_dir()).unwrap_or_else(|_| self.data_dir.clone());
        NodeReport {
            name: self.options().node_name.clone(),
            started_at: self.started_at(),
            uptime_ms: self.now().saturating_sub(self.started_at()),
            is_stopping: self.is_stopping(),
            process_id: std::process::id(),
            processors: std::thread::available_parallelism().map_or(1, NonZero::get),
            data_dir: folder.to_string_lossy().into(),
            mechanisms: self.options().login.mechanisms.clone(),
            listeners: self.listeners(),
            resources: self.resources(),
            traffic: self.traffic().await,
        }
    }

    /// The connections of this node alone.
    pub async fn connections(&self) -> Vec<ConnectionStatus> {
        self.gather_activity(true).await
    }

    pub async fn traffic(&self) -> Traffic {
        self.gather_activity(false).await;
        self.traffic_stats.read(&self.catalog())
    }

    async fn gather_activity(&self, wants_status: bool) -> Vec<ConnectionStatus> {
        let (reply, mut replies) = mpsc::unbounded_channel();
        self.sessions
            .tell_connections(|| SessionInput::Account { reply: reply.clone(), wants_status });
        drop(reply);
        let mut statuses = Vec::new();
        while replies.recv_many(&mut statuses, usize::MAX).await > 0 {}
        statuses
    }

    /// Closes a connection by force, and returns once it is no longer among the connections.
    pub(super) async fn close_connection(&self, session: SessionId, reason: &str) {
        let (reply, closed) = oneshot::channel();
        self.sessions.send(session, SessionInput::Close(reason.into(), reply));
        let _ = closed.await;
    }

    pub fn resources(&self) -> Resources {
        **self.resources.load()
    }

    /// Raises and clears the alarms.
    pub fn set_resources(&self, resources: Resources) {
        self.context.fit_within(resources.memory_limit);
        if resources.alarms().memory
            && let Some(store) = self.store.upgrade()
        {
            store.release_memory();
        }
        if self.resources.swap(resources.into()).alarms() != resources.alarms() {
            self.sessions.wake_all();
        }
    }

    /// The alarms of all nodes, since any node may have to store what is published here.
    pub fn alarms(&self) -> Alarms {
        self.resources().alarms().or(**self.alarms_elsewhere.load())
    }

    pub fn set_alarms_elsewhere(&self, alarms: Alarms) {
        if *self.alarms_elsewhere.swap(alarms.into()) != alarms {
            self.sessions.wake_all();
        }
    }

    pub fn count_api_login(&self, is_accepted: bool) {
        self.traffic_stats.add_api_login(is_accepted);
    }

    pub fn listeners(&self) -> Vec<Listener> {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn add_listener(&self, listener: Listener) {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner).push(listener);
    }
}
