//! Taking frames from the bytes that have arrived.

use std::time::Instant;

use lebre_codec::method::{BasicPublish, TxCommit};
use lebre_codec::{ContentHeader, Frame, FrameKind, Method, MethodId, ReplyCode, content};

use super::{Connection, Phase};
use crate::catalog::Catalog;
use crate::channel::{Step, View};
use crate::data::Message;
use crate::error::Error;

const MAX_PARKED_BYTES: usize = 1024 * 1024;
/// A connection may park this much without taking from the node's budget.
const FREE_PARKED_BYTES: usize = 32 * 1024;
/// A client that sends and never reads is no longer read once this many replies wait for it.
const MAX_UNREAD_REPLY_BYTES: usize = 16 * 1024 * 1024;

impl Connection {
    /// Handles what it can of `input`, and returns how much that was. The rest must be offered
    /// again in every turn.
    pub fn receive(&mut self, input: &[u8], catalog: &Catalog, now: Instant) -> usize {
        self.delivery_bytes = self.delivery_bytes.min(self.shared.output.unsent_bytes());
        self.is_paused = false;
        self.would_park_more = false;
        self.renew_credit();
        if !self.parked.is_empty() {
            let mut parked = std::mem::take(&mut self.parked);
            let used = self.handle_frames(&parked, catalog, now);
            if used < parked.len() {
                parked.drain(..used);
                self.parked = parked;
            }
        }
        let mut used = 0;
        if self.parked.is_empty() {
            used = self.handle_frames(input, catalog, now);
        }
        if self.is_paused && self.call.is_none() && !self.has_credit() {
            used += self.park(&input[used..]);
        }
        self.parked_share.cover(self.parked.capacity().saturating_sub(FREE_PARKED_BYTES));
        self.shared.uncommitted.stored_all_but(self.shared.links.credit_used());
        self.charge_credit();
        used
    }

    /// Whether the last `receive` stopped for another reason than that it needs more bytes.
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Whether more bytes would let it do more.
    pub fn wants_input(&self) -> bool {
        !self.is_paused || self.would_park_more
    }

    pub fn is_output_full(&self) -> bool {
        self.has_excess_replies
            || self.shared.output.unsent_bytes() > self.delivery_bytes + MAX_UNREAD_REPLY_BYTES
    }

    fn handle_frames(&mut self, input: &[u8], catalog: &Catalog, now: Instant) -> usize {
        let mut rest = input;
        loop {
            let before = rest.len();
            if self.application.is_some() {
                self.is_paused = true;
            } else if let Some(view) = self.view(catalog, now) {
                self.run(&mut rest, view, now);
            } else if let Phase::Closing(_) = self.phase {
                self.await_close_ok(&mut rest);
            } else {
                self.shake_hands(&mut rest, catalog, now);
            }
            if rest.len() == before || self.is_paused {
                return input.len() - rest.len();
            }
        }
    }

    /// The next frame. After a framing error nothing more can be read, and all is consumed.
    #[inline]
    pub(super) fn next_frame<'a>(
        &mut self,
        rest: &mut &'a [u8],
        now: Instant,
    ) -> Option<Frame<'a>> {
        // RabbitMQ lets the payload alone reach the limit, and some clients count on that.
        Frame::parse(rest, self.shared.frame_max).unwrap_or_else(|error| {
            let error = Error::new(ReplyCode::FrameError, error);
            self.fail(&error, MethodId::default(), now);
            *rest = &[];
            self.lose_framing();
            None
        })
    }

    fn run(&mut self, rest: &mut &[u8], view: View<'_>, now: Instant) {
        while matches!(self.phase, Phase::Running(_)) {
            if self.call.is_some() || self.is_output_full() {
                self.is_paused = true;
                return;
            }
            let Some(frame) = self.next_frame(rest, now) else { return };
            let after = &rest[frame.wire_len()..];
            if frame.kind == FrameKind::Method
                && let Some(publish) = BasicPublish::parse(frame.payload)
            {
                if !self.has_credit() {
                    return self.await_credit();
                }
                // The usual case: the whole message is here, and goes straight to its chunk.
                if let Some((properties, body, after)) =
                    whole_content(after, frame.channel, self.shared.frame_max)
                    && let Some(channel) = self.channels.get_mut(&frame.channel)
                    && channel.is_between_messages()
                {
                    *rest = after;
                    self.shared.links.unread_bytes = after.len();
                    let address = content::Address::of_publish(frame.payload).0;
                    let message = Message { address, properties, body, ..Message::default() };
                    let result = channel.publish(&publish, &message, None, &mut self.shared, view);
                    if let Err(error) = result {
                        self.refuse(frame.channel, &error, BasicPublish::ID, now);
                    }
                    continue;
                }
            }
            if self.alarms.disk && self.commits_publishes(frame) {
                return self.await_credit();
            }
            if frame.kind == FrameKind::Header
                && self.channels.get(&frame.channel).is_some_and(|it| it.is_within_message())
            {
                match self.has_room_for(frame, now) {
                    Ok(true) => {}
                    Ok(false) => return,
                    // What it has begun on other channels may be what fills the room.
                    Err(error) => self.refuse_half_sent(&error, now),
                }
            }
            *rest = after;
            self.shared.links.unread_bytes = after.len();
            self.handle_frame(frame, view, now);
            if self.application.is_some() {
                return;
            }
        }
    }

    fn commits_publishes(&self, frame: Frame<'_>) -> bool {
        frame.kind == FrameKind::Method
            && MethodId::of(frame.payload) == TxCommit::ID
            && self.channels.get(&frame.channel).is_some_and(|it| it.has_uncommitted_publishes())
    }

    #[inline]
    fn handle_frame(&mut self, frame: Frame<'_>, view: View<'_>, now: Instant) {
        if !frame.has_plausible_size() {
            let kind = frame.kind as u8;
            let size = frame.payload.len();
            let detail = format_args!("type {kind}, which cannot have a payload of {size} bytes");
            return self.fail(&Error::new(ReplyCode::FrameError, detail), MethodId::default(), now);
        }
        let channel = self.channels.get_mut(&frame.channel);
        let method = match (&channel, frame.kind) {
            (Some(channel), _) if channel.is_within_message() => BasicPublish::ID,
            (_, FrameKind::Method) => MethodId::of(frame.payload),
            _ => MethodId::default(),
        };
        let result = match channel {
            Some(channel) if frame.kind != FrameKind::Heartbeat => {
                channel.handle(frame, &mut self.shared, view)
            }
            _ => self.control(frame).map(|()| Step::Done),
        };
        match result {
            Ok(Step::Done) => {}
            other => self.proceed(frame.channel, method, other, view, now),
        }
    }

    /// Sets publishes aside and handles the acks behind them. A client that consumes and
    /// publishes on one connection could otherwise be waiting for itself.
    fn park(&mut self, input: &[u8]) -> usize {
        if !self.channels.values().any(|channel| channel.has_unacked()) {
            return 0;
        }
        let mut used = 0;
        while let Ok(frame) = Frame::parse(&input[used..], self.shared.frame_max) {
            let Some(frame) = frame else {
                self.would_park_more = true;
                break;
            };
            if frame.kind != FrameKind::Method || BasicPublish::parse(frame.payload).is_some() {
                let charge =
                    (self.parked.len() + frame.wire_len()).saturating_sub(FREE_PARKED_BYTES);
                if self.parked.len() >= MAX_PARKED_BYTES || !self.parked_share.request(charge, 0) {
                    break;
                }
                frame.write(&mut self.parked);
            } else {
                let method = Method::parse(frame.payload).ok();
                let overtook = method.zip(self.channels.get_mut(&frame.channel)).is_some_and(
                    |(method, channel)| channel.settle_early(&method, &mut self.shared),
                );
                if !overtook {
                    break;
                }
            }
            used += frame.wire_len();
        }
        used
    }
}

/// The properties and body at the start of `input`, and what follows them, if they are all there
/// with the body in one frame.
#[inline]
fn whole_content(input: &[u8], channel: u16, frame_max: usize) -> Option<(&[u8], &[u8], &[u8])> {
    let mut rest = input;
    let mut next = |kind| {
        let frame = Frame::parse(rest, frame_max).ok()??;
        rest = &rest[frame.wire_len()..];
        (frame.kind == kind && frame.channel == channel).then_some(frame.payload)
    };
    let header = ContentHeader::parse(next(FrameKind::Header)?).ok()?;
    let body = if header.body_size == 0 { &[] } else { next(FrameKind::Body)? };
    (header.class == content::BASIC_CLASS && header.body_size == body.len() as u64).then_some((
        header.properties,
        body,
        rest,
    ))
}
