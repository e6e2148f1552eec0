//! What a connection does with the frames that arrive.

use std::time::Instant;

use lebre_codec::method::{
    BasicPublish, ChannelOpen, ConnectionOpen, ConnectionStartOk, ConnectionUpdateSecretOk,
    TxCommit,
};
use lebre_codec::{Frame, FrameKind, Method, MethodId, ReplyCode};
use lebre_engine::catalog::Catalog;
use lebre_engine::client::{Protocol, Room, View, sasl};

use super::{Connection, Phase};
use crate::channel::Progress;
use crate::closing::Closing;
use crate::exception::Exception;
use crate::handshake::{self, Login};
use crate::heartbeat::Heartbeat;
use crate::writer::MessageWriter;
use crate::{content, methods};

impl Connection {
    /// Returns how many bytes it has handled.
    pub(super) fn handle_frames(&mut self, input: &[u8], catalog: &Catalog, now: Instant) -> usize {
        let mut rest = input;
        loop {
            let before = rest.len();
            let view = self.client.view(catalog, now);
            self.handle_events(now);
            match (self.phase, view) {
                (Phase::Closing(closing), _) => {
                    let closing = closing.discard(&mut rest, self.frame_max);
                    self.end(closing);
                }
                (_, Some(view)) => self.run(&mut rest, &view, catalog, now),
                _ if self.client.is_waiting() => self.is_paused = true,
                _ => self.shake_hands(&mut rest, catalog, now),
            }
            if rest.len() == before || self.is_paused {
                self.handle_events(now);
                return input.len() - rest.len();
            }
        }
    }

    /// The next frame. After a framing error nothing more can be read, so all input is consumed.
    #[inline]
    fn next_frame<'a>(&mut self, rest: &mut &'a [u8], now: Instant) -> Option<Frame<'a>> {
        // RabbitMQ lets the payload alone reach the limit, and some applications count on that.
        Frame::parse(rest, self.frame_max).unwrap_or_else(|error| {
            self.fail(&Exception::new(ReplyCode::FrameError, error), MethodId::default(), now);
            if let Phase::Closing(closing) = self.phase {
                self.phase = Phase::Closing(closing.without_framing());
            }
            *rest = &[];
            None
        })
    }

    /// Takes one step of the handshake.
    fn shake_hands(&mut self, rest: &mut &[u8], catalog: &Catalog, now: Instant) {
        let context = self.client.context().clone();
        if self.phase == Phase::AwaitingHeader {
            let Some((header, after)) = rest.split_first_chunk() else { return };
            *rest = after;
            let out = self.client.egress().output.frames();
            if handshake::greet(*header, &context, &self.endpoints, catalog, out) {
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
            (FrameKind::Method, 0) => methods::parse(frame.payload),
            _ => Err(Exception::unexpected_frame(frame)),
        };
        let result = method.and_then(|method| {
            match (self.phase, method, &mut self.login) {
                (Phase::AwaitingStartOk, Method::ConnectionStartOk(start), _) => {
                    self.log_in(&start, catalog, now);
                }
                (Phase::AwaitingTuneOk, Method::ConnectionTuneOk(tune), Some(login)) => {
                    self.frame_max = login.tune(tune, &context.options.tuning)?;
                    self.writer = MessageWriter::new(self.frame_max);
                    self.heartbeat = Heartbeat::new(tune.heartbeat, now);
                    self.phase = Phase::AwaitingOpen;
                }
                (Phase::AwaitingOpen, Method::ConnectionOpen(open), Some(login)) => {
                    let vhost = methods::name(open.virtual_host)?;
                    self.caller = (0, ConnectionOpen::ID);
                    self.client.open_vhost(vhost, login.user.clone(), catalog);
                }
                _ => return Err(Exception::unexpected_method("opening")),
            }
            Ok(())
        });
        if let Err(exception) = result {
            self.fail(&exception, MethodId::of(frame.payload), now);
        }
    }

    fn log_in(&mut self, start: &ConnectionStartOk<'_>, catalog: &Catalog, now: Instant) {
        let options = &self.client.context().options;
        let offer = handshake::offer(&options.tuning);
        let result =
            sasl::log_in(start.mechanism, start.response, &options.login, &self.endpoints, catalog);
        self.client.count_login(matches!(result, Ok(Some(_))));
        match result {
            Ok(Some((user, mechanism))) => {
                self.login = Some(Login::new(user, mechanism, start));
                offer.write(self.frames(), 0);
                self.phase = Phase::AwaitingTuneOk;
            }
            Err(error) if handshake::has_capability(start, "authentication_failure_close") => {
                self.send_close(&error.into(), MethodId::default(), now);
            }
            Ok(None) | Err(_) => self.abandon("it did not log in"),
        }
    }

    /// Handles the frames of an open connection, until it must pause or needs a new view.
    fn run(&mut self, rest: &mut &[u8], view: &View<'_>, catalog: &Catalog, now: Instant) {
        loop {
            if self.client.has_events() {
                self.handle_events(now);
            }
            if !matches!(self.phase, Phase::Running) {
                return;
            }
            if self.client.is_waiting() || self.client.egress().is_full() {
                self.is_paused = true;
                return;
            }
            let Some(frame) = self.next_frame(rest, now) else { return };
            let after = &rest[frame.wire_len()..];
            if frame.kind == FrameKind::Method
                && let Some(publish) = BasicPublish::parse(frame.payload)
            {
                if !self.client.has_credit() {
                    return self.await_credit();
                }
                if let Some((message, after)) = content::whole_message(frame, after, self.frame_max)
                    && self
                        .channels
                        .get(&frame.channel)
                        .is_some_and(|open| open.is_between_messages())
                {
                    *rest = after;
                    let client = &mut self.client;
                    client.expect_bytes(after.len());
                    let result =
                        content::publish(frame.channel, &publish, &message, None, client, view);
                    if let Err(exception) = result {
                        self.refuse(frame.channel, &exception, BasicPublish::ID, now);
                    }
                    continue;
                }
            }
            if self.client.alarms().disk && self.commits_publishes(frame) {
                return self.await_credit();
            }
            if frame.kind == FrameKind::Header && !self.has_room_for(frame, now) {
                return;
            }
            *rest = after;
            self.client.expect_bytes(after.len());
            self.handle_frame(frame, view, catalog, now);
        }
    }

    #[cold]
    fn await_credit(&mut self) {
        self.is_paused = true;
        self.client.await_credit();
    }

    fn commits_publishes(&self, frame: Frame<'_>) -> bool {
        frame.kind == FrameKind::Method
            && MethodId::of(frame.payload) == TxCommit::ID
            && self.client.uncommitted_publishes(frame.channel) > Some(0)
    }

    /// Whether a content header can be handled now. If not, the connection is paused.
    fn has_room_for(&mut self, header: Frame<'_>, now: Instant) -> bool {
        if !self.channels.get(&header.channel).is_some_and(|channel| channel.is_within_message()) {
            return true;
        }
        let max_message_bytes = self.client.context().options.limits.max_message_bytes;
        let Some(bytes) = content::announced_bytes(header, max_message_bytes) else { return true };
        match self.client.room_for(bytes, now) {
            Ok(Room::Free) => {}
            Ok(Room::Blocked) => self.await_credit(),
            Ok(Room::RetryAt(_)) => self.is_paused = true,
            // What the connection has begun on other channels may be what fills the room.
            Err(error) => self.refuse_half_sent(&error.into(), now),
        }
        !self.is_paused
    }

    #[inline]
    fn handle_frame(&mut self, frame: Frame<'_>, view: &View<'_>, catalog: &Catalog, now: Instant) {
        if !frame.has_plausible_size() {
            let kind = frame.kind as u8;
            let size = frame.payload.len();
            let detail = format_args!("type {kind}, which cannot have a payload of {size} bytes");
            return self.fail(
                &Exception::new(ReplyCode::FrameError, detail),
                MethodId::default(),
                now,
            );
        }
        let channel = self.channels.get_mut(&frame.channel);
        let method = match (&channel, frame.kind) {
            (Some(channel), _) if channel.is_within_message() => BasicPublish::ID,
            (_, FrameKind::Method) => MethodId::of(frame.payload),
            _ => MethodId::default(),
        };
        let result = match channel {
            Some(channel) if frame.kind != FrameKind::Heartbeat => {
                channel.handle(frame, &mut self.client, view)
            }
            _ => self.control(frame, catalog).map(|()| Progress::Done),
        };
        match result {
            Ok(Progress::Done) => {}
            Ok(Progress::Called) => self.caller = (frame.channel, method),
            Ok(Progress::Closed) => drop(self.channels.remove(&frame.channel)),
            Err(exception) => self.refuse(frame.channel, &exception, method, now),
        }
    }

    /// Handles a frame that is not for an open channel.
    fn control(&mut self, frame: Frame<'_>, catalog: &Catalog) -> Result<(), Exception> {
        match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => {}
            (FrameKind::Method, 0) => match methods::parse(frame.payload)? {
                Method::ConnectionClose(_) => self.end(Closing::AwaitsCloseOk),
                Method::ConnectionUpdateSecret(_) => {
                    ConnectionUpdateSecretOk {}.write(self.frames(), 0);
                }
                _ => return Err(Exception::unexpected_method("running")),
            },
            (FrameKind::Method, number) => match methods::parse(frame.payload)? {
                Method::ChannelOpen(_) => self.open_channel(number, catalog)?,
                _ => {
                    return Err(Exception::new(ReplyCode::ChannelError, "expected 'channel.open'"));
                }
            },
            (FrameKind::Heartbeat, _) | (_, 0) => return Err(Exception::unexpected_frame(frame)),
            _ => return Err(Exception::expected_method()),
        }
        Ok(())
    }

    fn open_channel(&mut self, number: u16, catalog: &Catalog) -> Result<(), Exception> {
        let open = self.channels.len();
        let max = self.login.as_ref().map_or(0, Login::channel_max);
        if max > 0 && open >= max.into() {
            let detail = format_args!(
                "number of channels opened ({open}) has reached the negotiated channel_max ({max})"
            );
            return Err(Exception::new(ReplyCode::NotAllowed, detail).without_method());
        }
        self.caller = (number, ChannelOpen::ID);
        self.client.open_channel(number, catalog);
        Ok(())
    }
}
