//! What one node asks of another.

use lebre_store::Millis;
use lebre_store::catalog::Name;
use serde::{Deserialize, Serialize};

use crate::connection::Pool;
use crate::handoff::SessionId;
use crate::options::Mechanism;
use crate::status::{ConnectionStatus, Listener, Resources, Traffic};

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
    Seats(Vec<Pool>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Report(Box<NodeReport>),
    Connections(Vec<ConnectionStatus>),
    Done,
    Seats(Vec<u64>),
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
