//! The frames that are the connection's own business: the handshake, channel 0, and channels
//! that are not open yet.

use std::time::Instant;

use bytes::Bytes;
use lebre_codec::method::{
    ChannelOpenOk, ConnectionOpen, ConnectionOpenOk, ConnectionStartOk, ConnectionUpdateSecretOk,
};
use lebre_codec::{Frame, FrameKind, Method, MethodId, ReplyCode};

use super::heartbeat::Heartbeat;
use super::permits::Elsewhere;
use super::{Connection, Phase, handshake};
use crate::catalog::Catalog;
use crate::channel::{self, Channel};
use crate::error::Error;
use crate::ids::ChannelId;

impl Connection {
    /// Takes one step of the handshake. Until it has tuned, a peer that errs is just dropped.
    pub(super) fn shake_hands(&mut self, rest: &mut &[u8], catalog: &Catalog, now: Instant) {
        if let Phase::AwaitingHeader = self.phase {
            let Some((header, after)) = rest.split_first_chunk() else { return };
            *rest = after;
            let context = &self.shared.context;
            let peer = &self.client.peer;
            if handshake::greet(*header, context, peer, catalog, self.shared.output.frames()) {
                self.phase = Phase::AwaitingStartOk;
            } else {
                self.abandon("it does not speak AMQP 0-9-1");
            }
            return;
        }
        let Some(frame) = self.next_frame(rest, now) else { return };
        *rest = &rest[frame.wire_len()..];
        let method = match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => return,
            (FrameKind::Method, 0) => channel::parse_method(frame.payload),
            _ => Err(unexpected_frame(frame)),
        };
        let result = method.and_then(|method| match (&self.phase, method) {
            (Phase::AwaitingStartOk, Method::ConnectionStartOk(start)) => {
                self.log_in(&start, catalog, now);
                Ok(())
            }
            (Phase::AwaitingTuneOk, Method::ConnectionTuneOk(tune)) => {
                let agreed = handshake::agreed_frame_max(tune, &self.shared.context.options.tuning);
                self.shared.frame_max =
                    agreed.ok_or_else(|| Error::not_allowed(format_args!("{tune:?}")))?;
                self.client.channel_max = tune.channel_max;
                self.client.frame_max = tune.frame_max;
                self.client.heartbeat_seconds = tune.heartbeat;
                self.heartbeat = Heartbeat::new(tune.heartbeat, now);
                self.phase = Phase::AwaitingOpen;
                Ok(())
            }
            (Phase::AwaitingOpen, Method::ConnectionOpen(open)) => self.open(&open, catalog),
            _ => Err(unexpected_method("opening")),
        });
        if let Err(error) = result {
            self.fail(&error, MethodId::of(frame.payload), now);
        }
    }

    fn log_in(&mut self, start: &ConnectionStartOk<'_>, catalog: &Catalog, now: Instant) {
        let options = &self.shared.context.options;
        let login = handshake::log_in(start, &options.login, &self.client.peer, catalog);
        let churn = &mut self.shared.activity.churn;
        (churn.logins_accepted, churn.logins_refused) =
            if let Ok(Some(_)) = login { (1, 0) } else { (0, 1) };
        match login {
            Ok(Some((user, mechanism))) => {
                self.shared.principal = crate::catalog::Principal::User(user.clone());
                self.shared.user = Some(user);
                self.client.mechanism = Some(mechanism);
                self.client.properties = Bytes::copy_from_slice(start.client_properties.as_bytes());
                self.shared.understands_cancel =
                    handshake::has_capability(start, "consumer_cancel_notify");
                self.understands_blocked = handshake::has_capability(start, "connection.blocked");
                handshake::offer(&options.tuning).write(self.shared.output.frames(), 0);
                self.phase = Phase::AwaitingTuneOk;
            }
            Err(error) if handshake::has_capability(start, "authentication_failure_close") => {
                self.send_close(&error, MethodId::default(), now);
            }
            Ok(None) | Err(_) => self.abandon("it did not log in"),
        }
    }

    fn open(&mut self, open: &ConnectionOpen<'_>, catalog: &Catalog) -> Result<(), Error> {
        let name = channel::name(open.virtual_host)?;
        if self.applies_for_vhost(name, catalog) {
            Ok(())
        } else {
            self.open_vhost(name, catalog, &[])
        }
    }

    pub(super) fn open_vhost(
        &mut self,
        name: &str,
        catalog: &Catalog,
        elsewhere: Elsewhere<'_>,
    ) -> Result<(), Error> {
        let vhost = catalog
            .vhost_named(name)
            .ok_or_else(|| Error::not_allowed(format_args!("vhost {name} not found")))?;
        self.permits = self.admit(vhost, catalog, elsewhere)?;
        self.shared.activity.vhost = Some(vhost.record.id);
        self.shared.activity.churn.connections_opened += 1;
        ConnectionOpenOk {}.write(self.shared.output.frames(), 0);
        self.phase = Phase::Running(vhost.record.clone());
        Ok(())
    }

    /// Handles a frame that is not for an open channel.
    pub(super) fn control(&mut self, frame: Frame<'_>) -> Result<(), Error> {
        match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => Ok(()),
            (FrameKind::Method, 0) => match channel::parse_method(frame.payload)? {
                Method::ConnectionClose(_) => {
                    self.close_on_request();
                    Ok(())
                }
                Method::ConnectionUpdateSecret(_) => {
                    ConnectionUpdateSecretOk {}.write(self.shared.output.frames(), 0);
                    Ok(())
                }
                _ => Err(unexpected_method("running")),
            },
            (FrameKind::Method, number) => match channel::parse_method(frame.payload)? {
                Method::ChannelOpen(_) if self.applies_for_channel(number) => Ok(()),
                Method::ChannelOpen(_) => self.open_channel(number, &[]),
                _ => Err(Error::new(ReplyCode::ChannelError, "expected 'channel.open'")),
            },
            (FrameKind::Heartbeat, _) | (_, 0) => Err(unexpected_frame(frame)),
            _ => Err(channel::expected_method()),
        }
    }

    pub(super) fn open_channel(
        &mut self,
        number: u16,
        elsewhere: Elsewhere<'_>,
    ) -> Result<(), Error> {
        let permits = self.admit_channel(elsewhere)?;
        self.shared.activity.churn.channels_opened += 1;
        self.channels_opened = self.channels_opened.wrapping_add(1);
        let id = ChannelId { number, generation: self.channels_opened };
        self.channels.insert(number, Box::new(Channel::new(id, permits)));
        ChannelOpenOk {}.write(self.shared.output.frames(), number);
        Ok(())
    }
}

fn unexpected_frame(frame: Frame<'_>) -> Error {
    let kind = frame.kind as u8;
    let channel = frame.channel;
    let detail = format_args!("type {kind}, not expected on channel {channel}");
    Error::new(ReplyCode::UnexpectedFrame, detail).without_method()
}

fn unexpected_method(state: &str) -> Error {
    let detail = format_args!("unexpected method in connection state {state}");
    Error::new(ReplyCode::ChannelError, detail)
}
