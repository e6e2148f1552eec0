//! Joins one of the engine's clients to the node: to its shards, its catalog and the other nodes.

use std::sync::Arc;
use std::time::Instant;

use lebre_engine::catalog::Catalog;
use lebre_engine::client::Client;
use lebre_engine::ids::SessionId;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::node::Node;
use crate::node::sessions::{Kind, SessionInput};

pub struct Session {
    pub node: Arc<Node>,
    pub id: SessionId,
}

impl Session {
    /// `None` while the node has no lease.
    pub fn open(node: Arc<Node>, kind: Kind) -> Option<(Self, UnboundedReceiver<SessionInput>)> {
        let lease_id = node.lease.id(Instant::now())?;
        let (id, mailbox) = node.sessions.open(kind, lease_id);
        Some((Self { node, id }, mailbox))
    }

    #[inline]
    pub fn apply(&self, input: SessionInput, client: &mut Client, catalog: &Catalog, now: Instant) {
        match input {
            SessionInput::EventBatch(batch) => client.receive(batch, catalog, now),
            SessionInput::Moved(_done) => client.follow_shards(&*self.node.transport, catalog, now),
            SessionInput::Committed(result) => client.committed(result, catalog, now),
            SessionInput::Wake if self.node.is_stopping() => client.shut_down(),
            SessionInput::Wake => client.set_alarms(self.node.alarms()),
            SessionInput::Permits(elsewhere, _quota_lock) => client.counted(&elsewhere, catalog),
            // Only a connection is sent these, and its task acts on them.
            SessionInput::Account { .. } | SessionInput::Close(..) => {}
        }
    }

    /// Ends a turn: sends all that the client has for shards, for the catalog and for other nodes.
    #[inline]
    pub fn flush(&self, client: &mut Client, catalog: &Catalog) {
        let Self { node, id } = self;
        client.flush(catalog, &*node.transport);
        if client.take_lost_shard() {
            node.sessions.send(*id, SessionInput::Moved(None));
        }
        for command in client.take_commands() {
            let sessions = node.sessions.clone();
            let id = *id;
            let reply = move |result| sessions.send(id, SessionInput::Committed(result));
            node.committer.commit(command, Box::new(reply));
        }
        if let Some(quotas) = client.take_quotas_to_count() {
            node.count_permits(*id, quotas);
        }
    }

    /// Lets the shards forget the session, and requeue what it still holds.
    pub fn close(&self, client: &Client) {
        self.node.sessions.close(self.id);
        for shard in client.shards_used() {
            self.node.transport.detach(shard, self.id);
        }
    }
}
