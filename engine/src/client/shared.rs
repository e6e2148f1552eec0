//! What the channels of one client share.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::call::Reply;
use super::context::NodeContext;
use super::event::Event;
use super::ingress::Ingress;
use super::meter::Activity;
use super::shard_buffers::ShardBuffers;
use crate::error::Error;
use crate::ids::SessionId;
use crate::limits::Limits;

#[derive(Debug)]
pub struct Shared {
    pub session: SessionId,
    pub limits: Limits,
    pub context: Arc<NodeContext>,
    pub activity: Activity,
    pub shards: ShardBuffers,
    pub ingress: Ingress,
    /// The events that the protocol has yet to take.
    pub events: VecDeque<Event>,
    /// The channels in confirm mode that have published since the last flush.
    pub confirming: Vec<u16>,
    /// No ack is overdue before this.
    pub next_ack_check: Option<Instant>,
}

impl Shared {
    pub fn new(session: SessionId, context: Arc<NodeContext>) -> Self {
        let limits = context.options.limits;
        Self {
            session,
            limits,
            ingress: Ingress::new(context.ingress_budget.clone(), limits.uncommitted_bytes),
            context,
            activity: Activity::default(),
            shards: ShardBuffers::default(),
            events: VecDeque::new(),
            confirming: Vec::new(),
            next_ack_check: None,
        }
    }

    pub fn answer(&mut self, result: Result<Reply, Error>) {
        self.events.push_back(Event::Answered(result));
    }

    pub fn check_acks_by(&mut self, time: Instant) {
        self.next_ack_check = Some(self.next_ack_check.map_or(time, |earlier| earlier.min(time)));
    }
}
