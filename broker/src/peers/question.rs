//! What one node asks of another.

use lebre_engine::Mechanism;
use lebre_engine::client::Quota;
use lebre_engine::data::Millis;
use lebre_engine::data::records::Name;
use lebre_engine::ids::SessionId;
use lebre_engine::status::{ConnectionStatus, Listener, Resources, Traffic};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    Report,
    Connections,
    /// Closes those of the sessions that are on the node.
    Close {
        sessions: Vec<SessionId>,
        reason: String,
    },
    /// Asks how many permits the node has given out for each quota.
    Permits(Vec<Quota>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Report(Box<NodeReport>),
    Connections(Vec<ConnectionStatus>),
    Done,
    Permits(Vec<u64>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: Name,
    /// The node's counters began at this time.
    pub started_at: Millis,
    pub uptime_ms: Millis,
    pub is_stopping: bool,
    pub process_id: u32,
    pub processors: usize,
    pub data_dir: String,
    pub mechanisms: Vec<Mechanism>,
    pub listeners: Vec<Listener>,
    pub resources: Resources,
    pub traffic: Traffic,
}
