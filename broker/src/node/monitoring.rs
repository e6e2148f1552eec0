//! Asking a node how it stands. Every answer is current: nothing is collected ahead of time.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError};

use lebre_store::QueueKey;
use tokio::sync::{mpsc, oneshot};

use super::Node;
use super::line::Line;
use super::sessions::SessionEvent;
use crate::handoff::{Answer, Request, SessionId};
use crate::status::{ConnectionStatus, Listener, QueueStatus, Resources, Traffic};

impl Node {
    /// Of those queues, or of all. One that is absent has the default status. Once the node is
    /// stopping, all are absent.
    pub async fn queue_statuses(
        self: &Arc<Self>,
        keys: Option<&[QueueKey]>,
    ) -> HashMap<QueueKey, QueueStatus> {
        let (mut line, mut statuses) = (Line::open(self), HashMap::new());
        // One shard at a time, so that the others go on serving.
        for shard in self.catalog().shards() {
            let own =
                keys.map(|keys| keys.iter().copied().filter(|key| key.shard == shard).collect());
            if own.as_ref().is_none_or(|own: &Vec<_>| !own.is_empty())
                && let Ok((Answer::Survey(found), _)) =
                    line.call(shard, vec![Request::Survey(own)]).await
            {
                statuses.extend(found);
            }
        }
        statuses
    }

    pub async fn connections(&self) -> Vec<ConnectionStatus> {
        self.call_to_account(true).await
    }

    pub async fn traffic(&self) -> Traffic {
        self.call_to_account(false).await;
        self.ledger.read(&self.catalog())
    }

    async fn call_to_account(&self, wants_status: bool) -> Vec<ConnectionStatus> {
        let (reply, mut replies) = mpsc::unbounded_channel();
        self.sessions.broadcast(|| SessionEvent::Account { reply: reply.clone(), wants_status });
        drop(reply);
        let mut statuses = Vec::new();
        while replies.recv_many(&mut statuses, usize::MAX).await > 0 {}
        statuses
    }

    /// Closes it with 320, and returns once it is no longer among the connections.
    pub async fn close_connection(&self, session: SessionId, reason: &str) {
        let (reply, closed) = oneshot::channel();
        self.sessions.send(session, SessionEvent::Close(reason.into(), reply));
        let _ = closed.await;
    }

    pub fn resources(&self) -> Resources {
        **self.resources.load()
    }

    /// Raises and clears the alarms.
    pub fn set_resources(&self, resources: Resources) {
        if self.resources.swap(resources.into()).alarms() != resources.alarms() {
            self.sessions.broadcast(|| SessionEvent::Wake);
        }
    }

    pub fn listeners(&self) -> Vec<Listener> {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn add_listener(&self, listener: Listener) {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner).push(listener);
    }
}
