//! The client: one session with the shards, from its vhost's opening to its release.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::call::Call;
use super::calls::{Calls, Scope, Waiting};
use super::channel::{Channel, Publish};
use super::channels::Channels;
use super::confirms::Rounds;
use super::context::NodeContext;
use super::credit::Credit;
use super::egress::Egress;
use super::event::Event;
use super::inbox::{Inbox, Item};
use super::ingress::{Ingress, Room};
use super::meter::Activity;
use super::open_vhost::{OpenVhost, View};
use super::opening::Opening;
use super::quota::{Elsewhere, Quota};
use super::resume_state::ResumeStates;
use super::shared::Shared;
use super::state::State;
use super::status::StatusSource;
use crate::budget::Budget;
use crate::catalog::{Catalog, Command, CommandOutcome, Principal, Vhost};
use crate::data::records::Name;
use crate::data::{Message, QueueKey, Seq};
use crate::error::Error;
use crate::ids::{ChannelId, SessionId};
use crate::routing::fan_out;
use crate::rpc::{EventBatch, Outcome, QueueRequest, Request, Settlement, ShardEvent};
use crate::seams::Transport;
use crate::status::Alarms;

/// A check goes through every unacked delivery, so it is not made more often than this.
const ACK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A client makes one call at a time, and its protocol handles no input while it [waits](Self::is_waiting).
/// That keeps every channel in order, and lets a shard's answer do without an id.
#[derive(Debug)]
pub struct Client {
    state: State,
    shared: Shared,
    channels: Channels,
    calls: Calls,
    inbox: Inbox,
    rounds: Rounds,
    credit: Credit,
    egress: Egress,
    resume_states: ResumeStates,
    /// The catalog's revalidation index when the user and the consumers were last checked.
    revalidated_at: Option<u64>,
    /// The node has lost touch with its cluster, which releases what the client held.
    is_cut_off: bool,
}

/// Opening, and closing.
impl Client {
    pub fn new(session: SessionId, context: Arc<NodeContext>) -> Self {
        let delivery_budget = context.delivery_budget.clone();
        Self::with_budget(session, context, delivery_budget)
    }

    /// A client that has no socket. An operator's answers have limits of their own, so its deliveries
    /// take nothing from the node's budget.
    pub fn for_operator(session: SessionId, context: Arc<NodeContext>) -> Self {
        Self::with_budget(session, context, Budget::new(usize::MAX))
    }

    fn with_budget(session: SessionId, context: Arc<NodeContext>, budget: Arc<Budget>) -> Self {
        let shared = Shared::new(session, context);
        Self {
            state: State::New,
            channels: Channels::default(),
            calls: Calls::default(),
            inbox: Inbox::default(),
            rounds: Rounds::default(),
            credit: Credit::new(&shared),
            egress: Egress::new(budget, &shared.limits),
            resume_states: ResumeStates::default(),
            revalidated_at: None,
            is_cut_off: false,
            shared,
        }
    }

    pub fn context(&self) -> &Arc<NodeContext> {
        &self.shared.context
    }

    pub fn count_login(&mut self, is_accepted: bool) {
        let churn = &mut self.shared.activity.churn;
        churn.logins_accepted += u64::from(is_accepted);
        churn.logins_refused += u64::from(!is_accepted);
    }

    /// Opens a vhost for a user who has logged in. The result comes as [`Event::Answered`].
    pub fn open_vhost(&mut self, vhost: &str, user: Name, catalog: &Catalog) {
        debug_assert!(matches!(self.state, State::New), "a client opens one vhost");
        self.open(Opening::Vhost { vhost: vhost.into(), user }, catalog);
    }

    /// Opens a channel, whose number must be free. The result comes as [`Event::Answered`].
    pub fn open_channel(&mut self, number: u16, catalog: &Catalog) {
        self.open(Opening::Channel(number), catalog);
    }

    /// Opens a vhost and one channel for an operator. No limit or statistic counts them.
    pub fn open_for_operator(&mut self, vhost: &Vhost, principal: Principal) -> ChannelId {
        self.shared.activity.vhost = Some(vhost.record.id);
        self.state = State::Open(OpenVhost::uncounted(vhost, principal));
        self.channels.open(1, Vec::new())
    }

    fn open(&mut self, opening: Opening, catalog: &Catalog) {
        let quotas = opening.quotas_to_count(&self.state, self.shared.session, catalog);
        if quotas.is_empty() {
            self.admit(opening, catalog, &[]);
        } else {
            self.calls.wait(Waiting::Open { opening, quotas });
        }
    }

    fn admit(&mut self, opening: Opening, catalog: &Catalog, elsewhere: Elsewhere<'_>) {
        let Self { state, channels, shared, .. } = self;
        let result = opening.admit(state, channels, shared, catalog, elsewhere);
        shared.answer(result);
    }

    /// The client's vhost, for this turn. It is absent unless the client is open, and if the vhost or
    /// the user has been deleted. This is when a change of permissions takes effect, so events may follow.
    pub fn view<'a>(&mut self, catalog: &'a Catalog, now: Instant) -> Option<View<'a>> {
        let vhost = self.revalidate(catalog, now)?;
        let State::Open(open) = &self.state else { return None };
        Some(open.view(vhost, catalog, now))
    }

    fn revalidate<'a>(&mut self, catalog: &'a Catalog, now: Instant) -> Option<&'a Vhost> {
        let State::Open(open) = &self.state else { return None };
        let is_checked = self.revalidated_at == Some(catalog.revalidation_index());
        let vhost = open.find(catalog).and_then(|vhost| {
            if is_checked { Ok(vhost) } else { self.recheck(vhost, catalog, now).map(|()| vhost) }
        });
        vhost.map_err(|error| self.fail(error)).ok()
    }

    /// Takes in a change of users, permissions or policies.
    #[cold]
    fn recheck(&mut self, vhost: &Vhost, catalog: &Catalog, now: Instant) -> Result<(), Error> {
        let State::Open(open) = &mut self.state else { return Ok(()) };
        open.refresh_user(catalog)?;
        // The call may be one that starts a consumer, so consumers are checked only after it.
        if !self.calls.is_waiting() {
            self.revalidated_at = Some(catalog.revalidation_index());
            let view = open.view(vhost, catalog, now);
            for channel in self.channels.iter_mut() {
                if let Err(error) = channel.recheck(catalog, &self.shared.limits, &view) {
                    self.shared.events.push_back(Event::ChannelFailed(channel.id().number, error));
                }
            }
        }
        Ok(())
    }

    /// Ends a channel at once, after an error. A call of that channel is never answered.
    pub fn abort_channel(&mut self, number: u16) {
        if let Some(mut channel) = self.channels.remove(number) {
            channel.release(&mut self.shared);
        }
    }

    /// Starts the client's end: its channels are released, its writes awaited and its exclusive queues
    /// deleted. `is_awaited` says whether an application waits for that. A later call only changes the flag.
    pub fn close(&mut self, is_awaited: bool) {
        if let State::Closing { is_awaited: flag, .. } = &mut self.state {
            *flag = is_awaited;
            return;
        }
        let closing = State::Closing { is_awaited, is_released: false };
        if let State::Open(open) = std::mem::replace(&mut self.state, closing) {
            self.shared.activity.churn.connections_closed += u64::from(open.is_counted());
        }
        self.calls.abandon();
        for channel in std::mem::take(&mut self.channels).iter_mut() {
            channel.release(&mut self.shared);
        }
        self.shared.shards.raise_barrier(false);
    }

    fn continue_closing(&mut self, catalog: &Catalog) {
        let State::Closing { is_released: is_released @ false, .. } = &mut self.state else {
            return;
        };
        let shards = &mut self.shared.shards;
        if !shards.is_barrier_passed() || self.calls.has_commands_in_flight() {
            return;
        }
        // The shards delete exclusive queues, so that what those have dead-lettered arrives first.
        for queue in catalog.exclusive_queues(self.shared.session).filter(|_| !self.is_cut_off) {
            let delete = QueueRequest::Delete { if_unused: false, if_empty: false };
            shards.request(queue.shard, Request::Queue(queue, delete));
            shards.raise_barrier(false);
        }
        *is_released = shards.is_barrier_passed();
    }

    /// Whether the client has closed, and nothing of it is left in the shards or the catalog.
    pub fn is_released(&self) -> bool {
        matches!(self.state, State::Closing { is_released: true, .. })
    }

    /// Whether the client must end without waiting to be released.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }
}

/// Publishes, settlements and calls.
impl Client {
    /// To be called before the protocol handles the input of a turn.
    pub fn begin_input(&mut self) {
        self.egress.forget_sent();
        self.credit.renew(&self.shared);
    }

    /// Tells how many bytes the protocol has yet to parse, which helps to size new chunks.
    #[inline]
    pub fn expect_bytes(&mut self, bytes: usize) {
        self.shared.shards.unread_bytes = bytes;
    }

    /// Whether the protocol may publish. If not, it calls `await_credit` and pauses.
    #[inline]
    pub fn has_credit(&self) -> bool {
        self.credit.is_left(&self.shared)
    }

    #[cold]
    pub fn await_credit(&mut self) {
        self.credit.wait(&mut self.shared);
    }

    /// Whether a message of this size, which arrives in parts, can begin now.
    pub fn room_for(&mut self, bytes: usize, now: Instant) -> Result<Room, Error> {
        self.shared.ingress.room_for(bytes, self.alarms().reason().is_some(), now)
    }

    #[inline]
    pub fn ingress(&mut self) -> &mut Ingress {
        &mut self.shared.ingress
    }

    #[inline]
    pub fn egress(&mut self) -> &mut Egress {
        &mut self.egress
    }

    /// Returns how many queues the message goes to.
    #[inline(always)]
    pub fn publish(
        &mut self,
        channel: u16,
        publish: &Publish<'_>,
        view: &View<'_>,
    ) -> Result<usize, Error> {
        let channel = self.channels.get_mut(channel)?;
        channel.publish(publish, &mut self.shared, view)
    }

    /// Settles the delivery with this tag, and with `multiple` all before it, or all if the tag is zero.
    /// Nothing changes if it fails.
    #[inline]
    pub fn settle(
        &mut self,
        channel: u16,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
    ) -> Result<(), Error> {
        let channel = self.channels.get_mut(channel)?;
        channel.settle(tag, multiple, outcome, &mut self.shared)
    }

    pub fn has_unacked(&self) -> bool {
        self.channels.iter().any(Channel::has_unacked)
    }

    /// How many publishes the channel's open transaction has, if the channel is transactional.
    pub fn uncommitted_publishes(&self, channel: u16) -> Option<usize> {
        self.channels.get(channel)?.uncommitted_publishes()
    }

    /// The result comes as [`Event::Answered`], at once or after shards or the catalog have acted.
    pub fn call(&mut self, channel: u16, call: Call<'_>, view: &View<'_>) {
        let channel = match self.channels.get_mut(channel) {
            Ok(channel) => channel,
            Err(error) => return self.shared.answer(Err(error)),
        };
        let id = channel.id();
        let step = channel.start(call, &mut self.shared, view);
        let (calls, scope) = self.calls(view.now);
        calls.proceed(id, step, scope);
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.calls.is_waiting()
    }

    #[inline]
    fn calls(&mut self, now: Instant) -> (&mut Calls, Scope<'_>) {
        let Self { state, channels, shared, calls, .. } = self;
        (calls, Scope { vhost: state.vhost(), channels, shared, now })
    }
}

/// What only operators do. The caller has checked their permissions.
impl Client {
    /// A call that puts a question to a shard, and is answered with [`Reply::Answer`](super::Reply::Answer).
    pub fn ask(&mut self, shard: u16, question: Request) {
        debug_assert!(question.is_question(), "only a question is answered");
        self.calls.wait(Waiting::Answer);
        self.shared.shards.request(shard, question);
    }

    /// A call that waits for all earlier requests and their writes, and has `shard` sync if `sync`.
    pub fn await_writes(&mut self, shard: u16, sync: bool) {
        self.calls.wait(Waiting::Barrier);
        self.shared.shards.request(shard, Request::Flush { sync });
        self.shared.shards.raise_barrier(false);
    }

    /// Settles messages that the channel has claimed with [`QueueRequest::Claim`].
    pub fn settle_claimed(
        &mut self,
        channel: ChannelId,
        queue: QueueKey,
        messages: Range<Seq>,
        outcome: Outcome,
    ) {
        self.shared.shards.settle(queue, Settlement { channel, consumer: None, messages, outcome });
    }

    /// Adds a message to a queue without routing it. The channel must be in confirm mode. A queue
    /// that has no room refuses the message, and drops no other for it.
    pub fn append_moved(
        &mut self,
        channel: u16,
        queue: QueueKey,
        message: &Message<'_>,
        is_durable: bool,
    ) {
        if let Ok(channel) = self.channels.get_mut(channel) {
            channel.append_moved(queue, message, is_durable, &mut self.shared);
        }
    }
}

/// What the node tells the client, and what it takes from it.
impl Client {
    pub fn receive(&mut self, mut batch: EventBatch, catalog: &Catalog, now: Instant) {
        self.resume_states.observe(&mut batch);
        self.revalidate(catalog, now);
        self.inbox.push(batch);
    }

    /// Turns to the new leaders of the shards that have moved.
    pub fn follow_shards(&mut self, transport: &dyn Transport, catalog: &Catalog, now: Instant) {
        // Resuming cancels all grants of prefetch, so none may be left unsent to reach the new leader later.
        self.flush(catalog, transport);
        self.revalidate(catalog, now);
        for batch in self.resume_states.follow(transport) {
            self.inbox.push(batch);
        }
    }

    /// Whether a request has found its shard lost, so that the driver must call `follow_shards`.
    pub fn take_lost_shard(&mut self) -> bool {
        self.resume_states.take_lost_shard()
    }

    /// Each command must be answered, in order, through `committed`.
    pub fn take_commands(&mut self) -> impl Iterator<Item = Command> {
        self.calls.take_commands()
    }

    pub fn committed(
        &mut self,
        result: Result<CommandOutcome, Error>,
        catalog: &Catalog,
        now: Instant,
    ) {
        self.revalidate(catalog, now);
        let (calls, scope) = self.calls(now);
        calls.committed(result, scope);
    }

    /// The other nodes must be asked about these quotas, and the result given to `counted`.
    pub fn take_quotas_to_count(&mut self) -> Option<Vec<Quota>> {
        self.calls.take_quotas_to_count()
    }

    pub fn counted(&mut self, elsewhere: Elsewhere<'_>, catalog: &Catalog) {
        if let Some(opening) = self.calls.take_opening() {
            self.admit(opening, catalog, elsewhere);
        }
    }

    #[inline]
    pub fn alarms(&self) -> Alarms {
        self.credit.alarms()
    }

    pub fn set_alarms(&mut self, alarms: Alarms) {
        self.credit.set_alarms(alarms, &mut self.shared);
    }

    /// Whether the client can do nothing until an alarm ends or its application reads.
    pub fn is_stuck(&self) -> bool {
        self.egress.is_full() || self.credit.is_blocked()
    }

    /// Has the protocol close the connection with this error.
    pub fn fail(&mut self, error: Error) {
        if !matches!(self.state, State::Closing { .. }) {
            self.shared.events.push_back(Event::Failed(error));
        }
    }

    /// Fails the client because its node is stopping.
    pub fn shut_down(&mut self) {
        self.leave(Error::unavailable("broker forced connection closure with reason 'shutdown'"));
    }

    /// Fails the client because its node is out of touch with its cluster.
    pub fn cut_off(&mut self) {
        self.is_cut_off = true;
        self.leave(Error::cut_off());
    }

    fn leave(&mut self, error: Error) {
        if matches!(self.state, State::Open(_)) {
            for shard in self.shards_used().collect::<Vec<_>>() {
                self.shared.shards.request(shard, Request::ShuttingDown);
            }
        }
        self.fail(error);
    }

    /// Discards the output, and has the protocol end. What was not acked is delivered again.
    pub fn drop_reader(&mut self, reason: String) {
        self.egress.discard();
        self.shared.events.push_back(Event::Dropped(reason));
    }

    /// Whether `poll` may have an event.
    #[inline]
    pub fn has_events(&self) -> bool {
        !self.shared.events.is_empty() || !self.inbox.is_empty()
    }

    /// The next event. The protocol must have written its output for the previous one.
    pub fn poll(&mut self, now: Instant) -> Option<Event> {
        loop {
            if let Some(event) = self.shared.events.pop_front() {
                return Some(event);
            }
            match self.inbox.pop(&mut self.shared.shards)? {
                _ if matches!(self.state, State::Closing { .. }) => {}
                Item::Event { shard, event } => {
                    if let Some(event) = self.handle(shard, event, now) {
                        return Some(event);
                    }
                }
                Item::End { shard, delivery_cost } => {
                    if delivery_cost > 0 {
                        self.egress.delivered(shard, delivery_cost, now);
                    }
                    self.confirm();
                    let (calls, scope) = self.calls(now);
                    calls.check_barrier(scope);
                }
            }
        }
    }

    #[inline]
    fn handle(&mut self, shard: u16, event: ShardEvent, now: Instant) -> Option<Event> {
        match event {
            // What was on its way to a channel that has closed since was requeued with the rest.
            ShardEvent::Consumer(consumer, event) => {
                let channel = self.channels.find(consumer.channel)?;
                return channel.handle(consumer, event, &mut self.shared, now);
            }
            ShardEvent::Declined(queue, reason) => return Some(Event::Declined { queue, reason }),
            ShardEvent::Answer(answer) => {
                let (calls, scope) = self.calls(now);
                calls.answered(answer, scope);
            }
            ShardEvent::NeedsAllowance(bytes) => self.egress.ask(shard, bytes),
            ShardEvent::Refused(id, publishes) => {
                self.channels.find(id)?.refused(publishes);
            }
        }
        None
    }

    /// Confirms the publishes that are now safe.
    fn confirm(&mut self) {
        for (id, last) in self.rounds.take_done(&self.shared.shards) {
            if let Some(channel) = self.channels.find(id) {
                channel.confirm(last, &mut self.shared);
            }
        }
    }

    /// When `tick` is next due.
    pub fn deadline(&self) -> Option<Instant> {
        let own = [self.shared.ingress.deadline(), self.shared.next_ack_check];
        let own = own.into_iter().filter(|_| matches!(self.state, State::Open(_)));
        own.chain([self.egress.deadline()]).flatten().min()
    }

    /// To be called in every turn, since output that the socket has taken makes room for deliveries.
    /// `is_paused` says whether the protocol leaves input unread.
    pub fn tick(&mut self, is_paused: bool, now: Instant) {
        if let Err(reason) = self.egress.check_reader(self.alarms(), now) {
            self.drop_reader(reason.into());
        }
        let is_closing = matches!(self.state, State::Closing { .. });
        self.egress.update_windows(is_closing, now, |shard, update| {
            self.shared.shards.tell_shard(shard, Request::Window(update));
        });
        // While the broker does not read, what the application owes it may be waiting in the socket.
        let is_held_up = is_paused && !self.egress.is_full();
        if let Err(error) = self.shared.ingress.tick(is_held_up, now) {
            self.shared.events.push_back(Event::UploadFailed(error));
        }
        if self.shared.next_ack_check.take_if(|time| *time <= now).is_some() {
            self.check_acks(is_held_up, now);
        }
    }

    fn check_acks(&mut self, is_held_up: bool, now: Instant) {
        if is_held_up {
            self.shared.check_acks_by(now);
        } else {
            for channel in self.channels.iter() {
                if let Err(error) = channel.check_acks(&mut self.shared, now) {
                    self.shared.events.push_back(Event::ChannelFailed(channel.id().number, error));
                }
            }
        }
        let earliest = now + ACK_CHECK_INTERVAL;
        self.shared.next_ack_check = self.shared.next_ack_check.map(|time| time.max(earliest));
    }

    /// Ends a turn: sends each shard one batch of requests.
    pub fn flush(&mut self, catalog: &Catalog, transport: &dyn Transport) {
        self.shared.ingress.stored_all_but(self.shared.shards.credit_used());
        self.credit.charge(&self.shared);
        self.continue_closing(catalog);
        let is_disk_short = self.alarms().disk;
        let Shared { session, limits, shards, confirming, .. } = &mut self.shared;
        shards.stage_fan_out(limits, catalog);
        if is_disk_short && matches!(self.state, State::Closing { is_awaited: false, .. }) {
            shards.drop_staged_publishes();
        } else if is_disk_short {
            shards.let_acks_overtake(&mut self.rounds.tickets_mut());
        }
        // The rest of a fan-out waits for the disk alarm, as the next publish would.
        let copy_limit = (!is_disk_short).then(|| fan_out::limit_bytes(limits));
        let mut send = |shard, batch| self.resume_states.send(transport, shard, batch);
        let is_confirming = !confirming.is_empty();
        let tickets = shards.flush(*session, catalog.index(), is_confirming, copy_limit, &mut send);
        if is_confirming {
            let last = |number| self.channels.get_mut(number).ok()?.end_confirm_round();
            self.rounds.push(tickets, confirming.drain(..).filter_map(last).collect());
            self.confirm();
        }
    }

    /// Frees the buffers that a burst has made large.
    pub fn trim(&mut self) {
        self.egress.output.trim();
        self.shared.events.shrink_to_fit();
        self.inbox.trim();
    }

    /// The shards to detach from once the client has ended.
    pub fn shards_used(&self) -> impl Iterator<Item = u16> {
        self.shared.shards.shards_used()
    }

    pub fn take_activity(&mut self) -> Activity {
        let activity = &mut self.shared.activity;
        self.channels.iter_mut().for_each(|channel| channel.account(activity));
        let vhost = activity.vhost;
        std::mem::replace(activity, Activity { vhost, ..Activity::default() })
    }

    /// Whether the activity should be taken, because it grows with each exchange that is used.
    pub fn has_much_activity(&self) -> bool {
        self.shared.activity.exchanges.len() > 1024
    }

    /// `None` unless the client is open.
    pub fn status_source(&mut self) -> Option<StatusSource<'_>> {
        let Self { state, channels, shared, credit, egress, .. } = self;
        Some(StatusSource { vhost: state.vhost()?, channels, shared, credit, egress })
    }
}
