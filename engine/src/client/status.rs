//! What operators are shown of a connection.

use std::time::Instant;

use bytes::Buf;

use super::channels::Channels;
use super::credit::Credit;
use super::egress::Egress;
use super::open_vhost::OpenVhost;
use super::protocol::ProtocolDetails;
use super::shared::Shared;
use crate::data::Millis;
use crate::status::{ConnectionState, ConnectionStatus};

/// The parts of an open client that its status is built from.
pub struct StatusSource<'a> {
    pub(super) vhost: &'a OpenVhost,
    pub(super) channels: &'a mut Channels,
    pub(super) shared: &'a mut Shared,
    pub(super) credit: &'a Credit,
    pub(super) egress: &'a Egress,
}

impl StatusSource<'_> {
    /// `None` unless the client is a user's. The driver knows the time and the socket's counts.
    pub fn build(
        self,
        details: ProtocolDetails,
        is_paused: bool,
        connected_at: Millis,
        [received_bytes, sent_bytes]: [u64; 2],
        now: Instant,
    ) -> Option<ConnectionStatus> {
        let state = match self.credit.alarms().reason() {
            Some(_) if self.credit.is_blocked() => ConnectionState::Blocked,
            Some(_) => ConnectionState::Blocking,
            None if is_paused && !self.credit.is_left(self.shared) => ConnectionState::Flow,
            None => ConnectionState::Running,
        };
        let activity = &mut self.shared.activity;
        let channels = self.channels.iter_mut().map(|channel| channel.status(activity, now));
        Some(ConnectionStatus {
            channels: channels.collect(),
            node: self.shared.context.options.node_name.clone(),
            session: self.shared.session,
            user: self.vhost.principal.user()?.clone(),
            vhost: self.vhost.name.clone(),
            endpoints: details.endpoints,
            mechanism: details.mechanism,
            client_properties: details.client_properties,
            heartbeat_seconds: details.heartbeat_seconds,
            frame_max: details.frame_max,
            channel_max: details.channel_max,
            unsent_bytes: self.egress.output.remaining(),
            connected_at,
            state,
            received_bytes,
            sent_bytes,
        })
    }
}
