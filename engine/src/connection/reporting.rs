//! What a connection tells of itself.

use std::time::Instant;

use bytes::{Buf, Bytes};
use foldhash::HashMap;

use super::{Connection, Phase};
use crate::data::records::{Name, VhostId};
use crate::data::{Millis, QueueKey};
use crate::mechanism::Mechanism;
use crate::status::{
    Churn, ConnectionState, ConnectionStatus, Counters, DropReason, ExchangeTraffic, Peer, Sizes,
};

/// What the handshake settled.
#[derive(Debug)]
pub struct Client {
    pub peer: Peer,
    /// Absent if it has not logged in, or is the broker's own.
    pub mechanism: Option<Mechanism>,
    pub properties: Bytes,
    pub heartbeat_seconds: u16,
    pub channel_max: u16,
    pub frame_max: u32,
}

/// What a connection has done since it was last asked.
#[derive(Debug, Default)]
pub struct Activity {
    pub vhost: Option<VhostId>,
    pub counters: Counters,
    pub exchanges: HashMap<Name, ExchangeTraffic>,
    pub sizes: Sizes,
    pub churn: Churn,
}

/// A queue that did not keep an operator's publish.
#[derive(Debug)]
pub struct Decline {
    pub queue: QueueKey,
    pub reason: DropReason,
    /// How many queues the publish went to, that one included.
    pub queues_reached: usize,
}

impl Connection {
    pub fn take_activity(&mut self) -> Activity {
        let activity = &mut self.shared.activity;
        self.channels.values_mut().for_each(|channel| channel.account(activity));
        let vhost = activity.vhost;
        std::mem::replace(activity, Activity { vhost, ..Activity::default() })
    }

    /// Whether its activity should be taken, because it grows with each exchange that is used.
    pub fn has_much_activity(&self) -> bool {
        self.shared.activity.exchanges.len() > 1024
    }

    /// `None` unless it is a client's, and open. The driver knows the time and the socket's counts.
    pub fn status(
        &mut self,
        connected_at: Millis,
        [received_bytes, sent_bytes]: [u64; 2],
        now: Instant,
    ) -> Option<ConnectionStatus> {
        let Phase::Running(vhost) = &self.phase else { return None };
        let Client { mechanism, heartbeat_seconds, channel_max, frame_max, .. } = self.client;
        let state = match self.alarms.reason() {
            Some(_) if self.is_blocked => ConnectionState::Blocked,
            Some(_) => ConnectionState::Blocking,
            None if self.is_paused && !self.has_credit() => ConnectionState::Flow,
            None => ConnectionState::Running,
        };
        let activity = &mut self.shared.activity;
        let channels =
            self.channels.values_mut().filter_map(|channel| channel.status(activity, now));
        Some(ConnectionStatus {
            mechanism: mechanism?,
            channels: channels.collect(),
            node: self.shared.context.options.node_name.clone(),
            session: self.shared.session,
            peer: self.client.peer.clone(),
            user: self.shared.user.clone()?,
            vhost: vhost.name.clone(),
            client_properties: self.client.properties.clone(),
            unsent_bytes: self.shared.output.remaining(),
            connected_at,
            heartbeat_seconds,
            frame_max,
            channel_max,
            state,
            received_bytes,
            sent_bytes,
        })
    }
}
