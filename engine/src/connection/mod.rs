//! One client connection: a state machine with no socket or clock. Bytes, reports and the time go
//! in; bytes, request batches and catalog commands come out.

mod admission;
mod blocking;
mod calls;
mod closing;
mod control;
mod handshake;
mod heartbeat;
mod input;
pub(crate) mod links;
mod output;
mod permits;
mod reporting;
mod room;
mod slow_reader;
mod windows;

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use foldhash::HashMap;
use lebre_codec::{MethodId, frame};

use self::admission::Application;
use self::calls::Call;
use self::closing::Closing;
use self::heartbeat::Heartbeat;
use self::links::{Links, Ticket};
pub use self::output::Output;
pub(crate) use self::permits::Permit;
pub use self::permits::{NodeContext, Quota};
use self::reporting::Client;
pub use self::reporting::{Activity, Decline};
use self::room::{RoomWait, Uncommitted, Upload};
use self::slow_reader::ReadingWatch;
use self::windows::Windows;
use crate::budget::Share;
use crate::catalog::Principal;
use crate::catalog::{Catalog, Command};
use crate::channel::Channel;
use crate::data::records::{Name, VhostRecord};
use crate::ids::{ChannelId, SessionId};
use crate::limits::Limits;
use crate::routing::fan_out;
use crate::rpc::RequestBatch;
use crate::status::{Alarms, Peer};

/// A check goes through every unacked delivery, so it is not made more often than this.
const ACK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
enum Phase {
    AwaitingHeader,
    AwaitingStartOk,
    AwaitingTuneOk,
    AwaitingOpen,
    Running(VhostRecord),
    Closing(Closing),
}

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Connection {
    phase: Phase,
    client: Client,
    permits: Vec<Permit>,
    application: Option<Box<Application>>,
    /// The catalog's rules index when the user and the consumers were last checked.
    reviewed: Option<u64>,
    user_channel_limit: Option<u64>,
    handshake_deadline: Instant,
    heartbeat: Option<Heartbeat>,
    channels: HashMap<u16, Box<Channel>>,
    channels_opened: u32,
    shared: Shared,
    /// The method that awaits a shard or the catalog. No input is handled meanwhile.
    call: Option<Call>,
    commands: Vec<Command>,
    commands_in_flight: usize,
    /// What the connection may have under way in this turn. None while an alarm is on.
    credit_bytes: usize,
    publish_share: Share,
    alarms: Alarms,
    is_blocked: bool,
    understands_blocked: bool,
    /// Publishes that came while there was no credit.
    parked: Vec<u8>,
    parked_share: Share,
    room_wait: Option<Box<RoomWait>>,
    upload: Option<Box<Upload>>,
    windows: Windows,
    /// What unread replies have of the node's budget, and whether that is more than it can spare.
    reply_share: Share,
    has_excess_replies: bool,
    reading_watch: Option<Box<ReadingWatch>>,
    is_paused: bool,
    would_park_more: bool,
    /// No more than this much of the output is deliveries.
    delivery_bytes: usize,
    rounds: VecDeque<Round>,
    /// Present on an operator's connection, which has one channel and one publish.
    declines: Option<mpsc::Sender<Decline>>,
}

/// What a connection's channels have in common.
#[derive(Debug)]
pub(crate) struct Shared {
    pub session: SessionId,
    pub limits: Limits,
    pub context: Arc<NodeContext>,
    /// Absent for the broker's owner. A client has no channel before it has a name.
    pub user: Option<Name>,
    /// Until the login it is a user without a name, who may do nothing.
    pub principal: Principal,
    pub may_impersonate: bool,
    pub activity: Activity,
    pub frame_max: usize,
    pub understands_cancel: bool,
    pub output: Output,
    pub links: Links,
    pub uncommitted: Uncommitted,
    /// Channels in confirm mode that have published since the last flush.
    pub confirming: Vec<u16>,
    /// No ack is overdue before this.
    pub next_ack_check: Option<Instant>,
}

/// The publishes of one flush, which are confirmed together.
#[derive(Debug)]
struct Round {
    tickets: Vec<Ticket>,
    last_publishes: Vec<(ChannelId, u64)>,
}

impl Connection {
    pub fn new(session: SessionId, peer: Peer, context: Arc<NodeContext>, now: Instant) -> Self {
        let limits = context.options.limits;
        let tuning = context.options.tuning;
        Self {
            phase: Phase::AwaitingHeader,
            client: Client {
                peer,
                mechanism: None,
                properties: Bytes::new(),
                heartbeat_seconds: 0,
                channel_max: 0,
                frame_max: 0,
            },
            permits: Vec::new(),
            application: None,
            reviewed: None,
            user_channel_limit: None,
            handshake_deadline: now + tuning.handshake_timeout,
            heartbeat: None,
            channels: HashMap::default(),
            channels_opened: 0,
            windows: Windows::new(context.delivery_budget.clone(), &limits),
            reply_share: Share::empty(&context.delivery_budget),
            publish_share: Share::empty(&context.publish_budget),
            parked_share: Share::empty(&context.input_budget),
            has_excess_replies: false,
            reading_watch: None,
            shared: Shared {
                session,
                limits,
                uncommitted: Uncommitted::new(context.clone()),
                context,
                user: None,
                principal: Principal::User(Name::default()),
                may_impersonate: false,
                activity: Activity::default(),
                frame_max: tuning.initial_frame_max as usize,
                understands_cancel: false,
                output: Output::default(),
                links: Links::default(),
                confirming: Vec::new(),
                next_ack_check: None,
            },
            call: None,
            commands: Vec::new(),
            commands_in_flight: 0,
            credit_bytes: limits.publish_credit_bytes,
            alarms: Alarms::default(),
            is_blocked: false,
            understands_blocked: false,
            parked: Vec::new(),
            room_wait: None,
            upload: None,
            is_paused: false,
            would_park_more: false,
            delivery_bytes: 0,
            rounds: VecDeque::new(),
            declines: None,
        }
    }

    /// Skips the handshake and opens channel 1, for the broker's own use on a user's behalf.
    #[must_use]
    pub fn entrusted(
        mut self,
        vhost: VhostRecord,
        principal: Principal,
        frame_max: usize,
        declines: mpsc::Sender<Decline>,
    ) -> Self {
        self.declines = Some(declines);
        self.shared.activity.vhost = Some(vhost.id);
        self.shared.may_impersonate = principal == Principal::Owner;
        self.shared.user = principal.user().cloned();
        self.shared.principal = principal;
        self.shared.frame_max = frame_max;
        self.phase = Phase::Running(vhost);
        self.channels
            .insert(1, Channel::new(ChannelId { number: 1, generation: 0 }, Vec::new()).into());
        self
    }

    pub fn output(&mut self) -> &mut Output {
        &mut self.shared.output
    }

    /// The shards to detach from once the connection is closed.
    pub fn shards_used(&self) -> impl Iterator<Item = u16> {
        self.shared.links.shards_used()
    }

    /// When `tick` is next due.
    pub fn deadline(&self) -> Option<Instant> {
        let watch = self.reading_watch.as_ref().map(|watch| watch.deadline());
        self.phase_deadline().into_iter().chain(watch).min()
    }

    fn phase_deadline(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Running(_) => {
                let beat = self.heartbeat.as_ref().map(|heartbeat| heartbeat.next_tick);
                let retry = self.room_wait.as_ref().map(|wait| wait.retry_at);
                let upload = self.upload.as_ref().map(|upload| upload.check_at);
                [beat, retry, upload, self.shared.next_ack_check].into_iter().flatten().min()
            }
            Phase::Closing(closing) => closing.deadline(),
            _ => Some(self.handshake_deadline),
        }
    }

    /// To be called in every turn, and so after the socket has taken some output, since that makes
    /// room for deliveries.
    pub fn tick(&mut self, now: Instant) {
        self.watch_reading(now);
        self.update_windows(now);
        self.watch_upload(now);
        if self.phase_deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        if !matches!(self.phase, Phase::Running(_)) {
            return self.abandon("it timed out");
        }
        if self.shared.next_ack_check.take_if(|time| *time <= now).is_some() {
            self.check_acks(now);
        }
        // It was not renewed, so the connection is waiting for something else by now.
        self.room_wait.take_if(|wait| wait.retry_at <= now);
        let is_unread = self.is_output_full();
        let Some(heartbeat) = self.heartbeat.as_mut().filter(|it| it.next_tick <= now) else {
            return;
        };
        let sent_bytes = self.shared.output.sent_bytes();
        let has_sent = std::mem::replace(&mut heartbeat.sent_bytes, sent_bytes) != sent_bytes;
        // While we do not read, silence means nothing, unless it is the peer that does not read.
        heartbeat.has_heard |= self.is_paused && (has_sent || !is_unread);
        if !heartbeat.tick(now) {
            self.abandon("it missed its heartbeats");
        } else if !self.shared.output.has_remaining() {
            self.shared.output.frames().extend(frame::HEARTBEAT);
        }
    }

    fn check_acks(&mut self, now: Instant) {
        // While we do not read, the acks may be waiting in the socket.
        if self.is_paused && !self.is_output_full() {
            self.shared.next_ack_check = Some(now);
        } else {
            let checks = self
                .channels
                .iter()
                .map(|(number, it)| (*number, it.check_acks(now, &mut self.shared)));
            let overdue: Vec<_> =
                checks.filter_map(|(number, it)| Some((number, it.err()?))).collect();
            for (number, error) in overdue {
                self.refuse(number, &error, MethodId::default(), now);
            }
        }
        self.shared.next_ack_check =
            self.shared.next_ack_check.map(|it| it.max(now + ACK_CHECK_INTERVAL));
    }

    /// Notes that bytes have arrived, which counts as a heartbeat.
    pub fn heard(&mut self) {
        if let Some(heartbeat) = &mut self.heartbeat {
            heartbeat.has_heard = true;
        }
    }

    /// Ends a turn: sends each shard one request batch.
    pub fn flush(&mut self, catalog: &Catalog, mut send: impl FnMut(u16, RequestBatch)) {
        self.continue_closing(catalog);
        let is_deserted = self.is_deserted();
        let Shared { session, limits, links, confirming, .. } = &mut self.shared;
        links.stage_fan_out(limits, catalog);
        if self.alarms.disk && is_deserted {
            links.drop_staged_publishes();
        } else if self.alarms.disk {
            let tickets = self.rounds.iter_mut().flat_map(|round| &mut round.tickets);
            links.let_acks_overtake(&mut tickets.collect::<Vec<_>>());
        }
        // The rest of a fan-out waits for the disk alarm, as the next publish would.
        let copy_limit = (!self.alarms.disk).then(|| fan_out::limit_bytes(limits));
        let tickets =
            links.flush(*session, catalog.index(), !confirming.is_empty(), copy_limit, &mut send);
        if !confirming.is_empty() {
            let last = |number| self.channels.get_mut(&number)?.end_confirm_round();
            let last_publishes = confirming.drain(..).filter_map(last).collect();
            self.rounds.push_back(Round { tickets, last_publishes });
            self.confirm();
        }
    }

    /// Each command must be answered, in order, through `committed`.
    pub fn take_commands(&mut self) -> impl Iterator<Item = Command> {
        self.commands.drain(..)
    }

    fn commit(&mut self, command: Command) {
        self.commands.push(command);
        self.commands_in_flight += 1;
    }

    /// Sends one cumulative confirm for each channel whose publishes are now safe.
    fn confirm(&mut self) {
        let links = &self.shared.links;
        let is_done = |round: &&Round| round.tickets.iter().all(|&ticket| links.is_done(ticket));
        let done = self.rounds.iter().take_while(is_done).count();
        // Latest first, so that the earlier rounds have nothing left to say.
        for (id, last) in self.rounds.drain(..done).rev().flat_map(|round| round.last_publishes) {
            if let Some(channel) = open_channel(&mut self.channels, id) {
                channel.confirm(last, &mut self.shared);
            }
        }
    }
}

/// The channel, unless it has been closed since it had this id.
fn open_channel(channels: &mut HashMap<u16, Box<Channel>>, id: ChannelId) -> Option<&mut Channel> {
    channels.get_mut(&id.number).map(Box::as_mut).filter(|channel| channel.id == id)
}
