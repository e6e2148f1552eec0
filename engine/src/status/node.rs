//! A node's resources, alarms and listeners.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::data::records::Name;

/// The latest measurements of the machine, and the limits that raise alarms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub memory_used: u64,
    pub memory_limit: u64,
    pub disk_free: u64,
    pub disk_free_limit: u64,
    pub open_files: u64,
    pub max_files: u64,
}

/// While an alarm is on, publishers are blocked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarms {
    pub memory: bool,
    pub disk: bool,
}

impl Resources {
    pub fn alarms(&self) -> Alarms {
        Alarms {
            memory: self.memory_used > self.memory_limit,
            disk: self.disk_free < self.disk_free_limit,
        }
    }
}

impl Alarms {
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self { memory: self.memory || other.memory, disk: self.disk || other.disk }
    }

    /// The reason in `connection.blocked`, if any alarm is on.
    pub fn reason(self) -> Option<&'static str> {
        match (self.memory, self.disk) {
            (true, true) => Some("low on disk & memory"),
            (true, false) => Some("low on memory"),
            (false, true) => Some("low on disk"),
            (false, false) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    /// The protocol as RabbitMQ names it: `amqp`, `amqp/ssl`, `http`, `https` or `http/prometheus`.
    pub protocol: Name,
    pub address: SocketAddr,
}
