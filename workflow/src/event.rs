//! What is written to an instance's stream, and to the index of instances.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Assignment, Millis, Object, Plan, Request, Setback};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The time by the writer's clock.
    pub at: Millis,
    /// The writer: a peer's name, or for a request its user's. It is empty for a publisher or an
    /// operator.
    pub by: String,
    #[serde(flatten)]
    pub event: Event,
}

/// A node's `round` counts its runs from 1, in the order in which their tokens came.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Started {
        plan: Box<Plan>,
    },
    /// An attempt has begun. A task that is quick writes this only if it has been moved.
    Began {
        node: String,
        round: u64,
        attempt: u32,
        /// The attempt before this one had only lost its connection, and this one carries on the
        /// same call.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_resumed: bool,
    },
    /// The node puts a token on each of `edges`.
    Fired {
        node: String,
        round: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output: Option<Object>,
        edges: Vec<usize>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_default: bool,
    },
    Failed {
        node: String,
        round: u64,
        attempt: u32,
        error: String,
        setback: Setback,
        /// The attempt may have had its effect all the same.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_outcome_unknown: bool,
        /// The least that the service asks to wait before the next attempt.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retry_after_ms: Option<Millis>,
    },
    Moved {
        node: String,
        /// With a round, only that run moves, and the node's later runs do not.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        round: Option<u64>,
        to: Assignment,
        reason: String,
        /// The peer or worker that had the node has gone, with any attempt that it was making.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        has_gone: bool,
    },
    /// The node's provider has gone, and no other can take its place yet.
    Unprovided {
        node: String,
        reason: String,
    },
    /// A request from a worklist.
    Asked {
        role: String,
        #[serde(flatten)]
        request: Request,
        /// Why the request was not applied. A history has this, and the instance's own stream does
        /// not.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        refusal: Option<String>,
    },
    /// A lease has run out. The event does not count if the lease has been renewed meanwhile.
    Lapsed {
        node: String,
        round: u64,
        user: String,
        lease: String,
        until: Millis,
    },
    Revoked {
        node: String,
        round: u64,
        user: String,
    },
    /// A task's longest wait has passed.
    Overdue {
        node: String,
        round: u64,
        /// An attempt may have been under way.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_outcome_unknown: bool,
    },
    /// The instance will have this ending, once its compensations have run.
    Stopped(Ending),
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub result: Value,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    Failed,
    Cancelled,
}

/// An instance's record in the index. The last summary of an instance counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub process: String,
    pub started_at: Millis,
    pub ended_at: Option<Millis>,
    pub ending: Option<Ending>,
}

impl Event {
    pub(crate) fn by(self, peer: &str) -> Entry {
        Entry { at: crate::now(), by: peer.into(), event: self }
    }
}

impl Entry {
    /// Returns the deduplication id. Of the entries that share one, the stream keeps only the
    /// first.
    pub(crate) fn id(&self) -> Option<String> {
        Some(match &self.event {
            Event::Started { .. } => "started".into(),
            Event::Fired { node, round, .. } => format!("fired {round} {node}"),
            Event::Failed { node, round, attempt, .. } => {
                format!("failed {round} {attempt} {node}")
            }
            Event::Asked { request, .. } => format!("asked {} {}", request.id, self.by),
            Event::Lapsed { node, round, lease, until, .. } => {
                format!("lapsed {round} {until} {lease} {node}")
            }
            Event::Overdue { node, round, .. } => format!("overdue {round} {node}"),
            _ => return None,
        })
    }
}

impl Ending {
    pub(crate) fn failed(reason: String) -> Self {
        Self { outcome: Outcome::Failed, result: Value::Null, reason }
    }
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}
