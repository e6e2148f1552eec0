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
    /// Those of the sessions that are the node's.
    Close {
        sessions: Vec<SessionId>,
        reason: String,
    },
    /// How many places are taken in each.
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
    /// Its counters began then.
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
