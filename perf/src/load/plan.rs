//! What to run, where, and for how long.

use std::time::Duration;

use super::body::{MAX_SOURCES, STAMP_BYTES};
use super::{Client, Routing, Schedule, Workload};
use crate::Broker;
use crate::error::{Error, Result};
use crate::process::Process;

#[derive(Clone, Debug)]
pub struct Plan {
    pub workload: Workload,
    pub broker: Broker,
    /// Another node of the same cluster, for a workload with a remote consumer.
    pub consumer_broker: Option<Broker>,
    /// The broker's processes on this machine, whose CPU time is then measured.
    pub pids: Vec<u32>,
    pub limit: Limit,
    pub stage: Stage,
    /// How long the broker may make no progress.
    pub timeout: Duration,
}

/// When the publishers stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Time(Duration),
    /// A total over all publishers.
    Messages(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Publishes and consumes, through queues that last for the run.
    Whole,
    /// Publishes to an empty or new queue, and leaves it.
    Fill { queue: String },
    /// Consumes what a fill left, and deletes the queue if all was well.
    Drain { queue: String },
}

impl Stage {
    pub fn publishes(&self) -> bool {
        !matches!(self, Self::Drain { .. })
    }

    pub fn consumes(&self) -> bool {
        !matches!(self, Self::Fill { .. })
    }

    pub(super) fn queue(&self) -> Option<&str> {
        match self {
            Self::Whole => None,
            Self::Fill { queue } | Self::Drain { queue } => Some(queue),
        }
    }
}

impl Plan {
    /// Checks, without connecting, that the parts fit together.
    pub fn validate(&self) -> Result<()> {
        let Self { workload, limit, stage, .. } = self;
        let require = |holds: bool, rule| if holds { Ok(()) } else { Err(Error::Plan(rule)) };
        let single = workload.publishers == 1 && workload.queues == 1;
        require(workload.body_bytes >= STAMP_BYTES, "a body needs at least 16 bytes")?;
        require(
            [workload.publishers, workload.queues].iter().all(|n| (1..=MAX_SOURCES).contains(n)),
            "a workload has 1 to 4,096 publishers and queues",
        )?;
        require(workload.confirm_window != Some(0), "a confirm window cannot be empty")?;
        require(
            workload.headers >= 2 || !matches!(workload.routing, Routing::Headers { .. }),
            "routing by headers needs two headers",
        )?;
        require(
            workload.schedule != Schedule::OneAtATime
                || single && workload.confirm_window.is_none(),
            "a ping has one publisher, one queue and no confirms",
        )?;
        if let Schedule::Paced { per_second } = workload.schedule {
            require(
                per_second > 0 && workload.queues == 1 && workload.confirm_window == Some(u64::MAX),
                "a paced workload has a rate, one queue, and confirms without a window",
            )?;
        }
        require(
            workload.client == Client::Batching
                || workload.publishers == 1
                || workload.routes() == 1,
            "only one ordinary publisher can take queues in turn",
        )?;
        require(
            !workload.remote_consumer || self.consumer_broker.is_some(),
            "this workload needs --consumer-broker, another node of the same cluster",
        )?;
        require(*limit != Limit::Messages(0), "a run needs at least one message")?;
        if let Some(queue) = stage.queue() {
            require((1..=255).contains(&queue.len()), "a queue's name has 1 to 255 bytes")?;
            require(
                workload.schedule == Schedule::PublishFirst && single,
                "only backlog and spill can be filled and drained separately",
            )?;
        }
        require(
            stage.publishes() || matches!(limit, Limit::Messages(_)),
            "a drain needs the number of messages to expect",
        )
    }

    /// Waits, for at most `timeout` a process, until the broker has cleared up after earlier runs.
    pub fn await_idle(&self, timeout: Duration) -> Result<()> {
        self.pids.iter().try_for_each(|&pid| Process(pid).await_idle(timeout))
    }

    /// A paced run sends every message that falls due in its time, however long that takes.
    pub(super) fn publishers_limit(&self) -> Limit {
        match (self.workload.schedule, self.limit) {
            (Schedule::Paced { per_second }, Limit::Time(duration)) => {
                Limit::Messages(duration.saturating_mul(per_second).as_secs().max(1))
            }
            (_, limit) => limit,
        }
    }

    pub(super) fn consumers_broker(&self) -> &Broker {
        match &self.consumer_broker {
            Some(other_node) if self.workload.remote_consumer => other_node,
            _ => &self.broker,
        }
    }
}
