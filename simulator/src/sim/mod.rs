//! A whole node, or a cluster, in virtual time.
//!
//! Each step picks one of the things that could happen next. How likely each kind is changes now
//! and then, so that by turns the disk, the transport, the shards or the sockets are the slow part.

mod cluster;
mod committer;
mod faults;
mod image;
mod journal;
mod leader;
mod mailbox;
mod node;
mod operator;
mod publisher;
mod shard_host;
mod shortcuts;
mod socket;
mod stored_queue;
mod transport;
mod wire;

use std::sync::Arc;
use std::time::{Duration, Instant};

use lebre_engine::Limits;
use lebre_engine::catalog::Catalog;
use lebre_engine::client::{NodeContext, Protocol};
use lebre_engine::data::Millis;
use lebre_engine::ids::{LeaseId, SHARDS, SessionId};
use lebre_engine::options::Options;
use lebre_engine::rpc::EventBatch;
use lebre_engine::seams::{ShardInput, Transport};
use lebre_engine::shard::{Moment, Shard};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use self::cluster::Cluster;
use self::committer::SlowCommitter;
pub use self::faults::{Faults, Sabotage};
pub use self::image::Image;
use self::journal::MemoryJournal;
pub use self::operator::CLAIMANT;
use self::operator::OperatorSession;
pub use self::publisher::Publisher;
use self::shard_host::{ShardHost, events_of};
pub use self::socket::{Reading, Socket};
use self::transport::{LinkId, WireTransport};
pub use self::wire::{Delivery, Event, Extras, Message, handshake};

/// A limit that no test reaches.
pub const AMPLE: usize = 1 << 30;
/// Far more than any test needs between two crashes.
const MAX_STEPS: usize = 300_000;
/// How far ahead `settle` meets timers: past any pacing, and many resends of a forward.
const LOOKAHEAD: Duration = Duration::from_secs(30);
const EPOCH_MS: Millis = 1_800_000_000_000;

pub struct Sim {
    pub rng: StdRng,
    pub limits: Limits,
    pub now: Instant,
    started: Instant,
    pub time_per_step: Duration,
    pub journal: MemoryJournal,
    /// With the budgets, which all the nodes of a cluster share here.
    pub context: Arc<NodeContext>,
    /// Indexed by session.
    pub sockets: Vec<Socket>,
    /// Its event batches wait meanwhile.
    pub stalled_link: Option<LinkId>,
    pub forwards_are_stalled: bool,
    pub catalog_is_stalled: bool,
    pub cluster: Cluster,
    operator: OperatorSession,
    transport: WireTransport,
    committer: SlowCommitter,
    shards: Vec<ShardHost>,
    speeds: [u32; 13],
    steps: usize,
}

#[derive(Clone, Copy)]
enum Step {
    SocketRead(usize),
    SocketWrite(usize),
    ConnectionTurn(usize),
    ToShard(LinkId),
    ToConnection(LinkId),
    Forward,
    ShardTurn(usize),
    Commit,
    JournalWrite,
    JournalComplete,
    JournalRead,
    Cluster(cluster::Step),
}

impl Sim {
    /// A node each of whose limits is more often tiny than not.
    pub fn with_random_limits(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(!seed);
        let mut limit = |least: usize, most| {
            if rng.random_ratio(1, 4) { AMPLE } else { least << rng.random_range(0..=most) }
        };
        let limits = Limits {
            publish_credit_bytes: limit(256, 6),
            delivery_window_bytes: limit(128, 6),
            free_window_bytes: limit(16, 9),
            unacked_messages: limit(2, 5) as u64,
            queue_memory_bytes: limit(256, 6),
            shard_memory_bytes: limit(128, 8),
            shared_memory_bytes: 4096,
            consumer_timeout_ms: None,
            ..Limits::default()
        };
        Self::new(seed, limits)
    }

    pub fn new(seed: u64, limits: Limits) -> Self {
        let mut image = Image::default();
        image.write_catalog(&Options::default().initial_catalog().unwrap().1.writes);
        let now = Instant::now();
        Self::boot(StdRng::seed_from_u64(seed), limits, now, now, &image)
    }

    fn boot(
        mut rng: StdRng,
        limits: Limits,
        started: Instant,
        now: Instant,
        image: &Image,
    ) -> Self {
        let catalog = Catalog::restore(image.records()).unwrap();
        let moment = Moment { catalog: &catalog, now: millis(started, now) };
        let context = NodeContext::new(Options { limits, ..Options::default() });
        let open = |number| {
            let states = image.states().filter(|(key, _)| key.shard == number);
            let mut shard = Shard::open(number, limits, states, moment);
            shard.set_copy_budget(context.copy_budget.clone());
            ShardHost::new(shard, 0)
        };
        let shards = (0..SHARDS).map(open).collect();
        let mut transport = WireTransport::default();
        transport.is_unreliable = rng.random_ratio(2, 3);
        Self {
            time_per_step: Duration::from_micros(1 << rng.random_range(0..9)),
            rng,
            limits,
            now,
            started,
            journal: MemoryJournal::holding(image.clone()),
            context,
            sockets: Vec::new(),
            stalled_link: None,
            forwards_are_stalled: false,
            catalog_is_stalled: false,
            cluster: Cluster::default(),
            operator: OperatorSession::default(),
            transport,
            committer: SlowCommitter::new(catalog),
            shards,
            speeds: [1; 13],
            steps: 0,
        }
    }

    /// Cuts the power, and starts again from what the disk kept.
    pub fn crash(&mut self) {
        let image = self.journal.crash(&mut self.rng);
        *self = Self::boot(self.rng.clone(), self.limits, self.started, self.now, &image);
    }

    /// Opens a socket, and returns its index in `sockets`.
    pub fn accept(&mut self) -> usize {
        let lease_id = self.random_lease();
        self.accept_on(lease_id)
    }

    fn accept_on(&mut self, lease_id: LeaseId) -> usize {
        self.sockets.push(Socket::new(
            lease_id.session(self.sockets.len() as u64),
            self.context.clone(),
            self.now,
        ));
        self.sockets.len() - 1
    }

    /// The shards' clock.
    pub fn millis(&self) -> Millis {
        millis(self.started, self.now)
    }

    fn hosts(&self) -> impl Iterator<Item = &ShardHost> {
        self.shards.iter().chain(self.cluster.hosts())
    }

    pub fn shard_memory(&self) -> usize {
        self.hosts().map(|host| host.shard.memory()).sum()
    }

    pub fn idle_queues(&self) -> usize {
        self.shards
            .iter()
            .map(|host| format!("{:?}", host.shard).matches("IdleQueue").count())
            .sum()
    }

    pub fn throttle_spills(&mut self, millis: Millis) {
        let until = self.millis() + millis;
        self.shards.iter_mut().for_each(|host| host.shard.throttle_paging_until(until));
    }

    /// The length of the shards' printed state. It grows with anything that they keep.
    pub fn shard_state_size(&self) -> usize {
        self.shards.iter().map(|host| format!("{:?}", host.shard).len()).sum()
    }

    /// Takes a step, or else skips to a timer that is near. Returns false if neither can be done.
    pub fn advance(&mut self) -> bool {
        self.step() || {
            let near = self.shard_deadline().filter(|deadline| *deadline < self.now + LOOKAHEAD);
            near.inspect(|deadline| self.now = *deadline).is_some()
        }
    }

    /// Returns false if nothing can happen until time passes.
    pub fn step(&mut self) -> bool {
        if self.rng.random_ratio(1, 200) {
            self.speeds = self.speeds.map(|_| 1 << (2 * self.rng.random_range(0..4)));
        }
        let possible = self.possible_steps();
        let Ok(&(step, _)) = possible.choose_weighted(&mut self.rng, |(_, speed)| *speed) else {
            return false;
        };
        self.steps += 1;
        assert!(self.steps < MAX_STEPS, "the node never comes to rest");
        self.now += self.time_per_step;
        self.take(step);
        self.post();
        self.perhaps_fail_over();
        true
    }

    /// Runs until nothing can happen without time passing.
    pub fn run(&mut self) {
        while self.step() {}
    }

    /// Runs until nothing more would happen but a connection's timeout or a distant timer.
    pub fn settle(&mut self) {
        self.run();
        let end = self.now + LOOKAHEAD;
        while let Some(deadline) = self.shard_deadline().filter(|deadline| *deadline < end) {
            self.now = deadline;
            self.run();
        }
    }

    /// Lets time pass, and meets every deadline on the way.
    pub fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.run();
        while self.now < end {
            let deadlines = self.sockets.iter().filter_map(|socket| socket.connection.deadline());
            self.now = deadlines.chain(self.shard_deadline()).fold(end, Instant::min);
            self.run();
        }
    }

    fn shard_deadline(&self) -> Option<Instant> {
        let time = self.hosts().filter_map(|host| host.shard.deadline()).min()?;
        Some(self.started + Duration::from_millis(time - EPOCH_MS))
    }

    /// Each with its weight.
    fn possible_steps(&mut self) -> Vec<(Step, u32)> {
        let [read, write, turn, there, back, forward, shard, commit, append, complete, load, ..] =
            self.speeds;
        let mut steps = Vec::new();
        let now = self.millis();
        let mut offer = |is_possible: bool, step, speed| {
            if is_possible {
                steps.push((step, speed));
            }
        };
        for (index, socket) in self.sockets.iter_mut().enumerate() {
            offer(socket.can_read(), Step::SocketRead(index), read);
            offer(socket.can_write(), Step::SocketWrite(index), write);
            offer(socket.needs_turn(self.now), Step::ConnectionTurn(index), turn);
        }
        for (link, for_shard, for_connection) in self.transport.traffic() {
            offer(for_shard, Step::ToShard(link), there);
            offer(
                for_connection && self.stalled_link != Some(link),
                Step::ToConnection(link),
                back,
            );
        }
        for (index, host) in self.shards.iter().enumerate() {
            offer(host.has_work(now), Step::ShardTurn(index), shard);
        }
        offer(self.transport.has_forwards() && !self.forwards_are_stalled, Step::Forward, forward);
        offer(self.committer.has_work() && !self.catalog_is_stalled, Step::Commit, commit);
        offer(self.journal.can_write(), Step::JournalWrite, append);
        offer(self.journal.can_complete(), Step::JournalComplete, complete);
        offer(self.journal.can_read(), Step::JournalRead, load);
        self.offer_cluster_steps(|step, speed| steps.push((Step::Cluster(step), speed)));
        steps
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::SocketRead(index) => self.sockets[index].read(&mut self.rng),
            Step::SocketWrite(index) => self.sockets[index].write(&mut self.rng),
            Step::ConnectionTurn(_) => {}
            Step::ToShard(link) => {
                if let Some(event) = self.transport.carry_to_shard(link, &mut self.rng) {
                    self.shards[usize::from(link.1)].tell(event);
                }
            }
            Step::ToConnection(link) => {
                let events = self.transport.carry_to_connection(link);
                self.deliver(link.0, events);
            }
            Step::Forward => match self.transport.carry_forward(&mut self.rng) {
                Some(forward) if self.is_clustered() => self.route_forward(forward),
                Some(it) => self.shards[usize::from(it.shard())].tell(ShardInput::Forward(it)),
                None => {}
            },
            Step::Cluster(step) => self.take_cluster_step(step),
            Step::ShardTurn(index) => self.shard_turn(index),
            Step::Commit => self.commit(),
            Step::JournalWrite => self.journal.write(),
            Step::JournalComplete => self.journal.complete(),
            Step::JournalRead => self.journal.serve_read(&mut self.rng),
        }
        if let Step::SocketRead(index) | Step::SocketWrite(index) | Step::ConnectionTurn(index) =
            step
        {
            let socket = &mut self.sockets[index];
            let committer = &self.committer;
            let transport = self
                .cluster
                .node_of(socket.lease_id())
                .map_or(&self.transport as &dyn Transport, |node| node);
            socket.turn(committer.latest(), transport, committer, &mut self.rng, self.now);
        }
    }

    fn deliver(&mut self, session: SessionId, events: EventBatch) {
        let serial = session.0 - session.lease_id().session(0).0;
        match self.sockets.get(usize::try_from(serial).unwrap()) {
            Some(socket) => socket.post(events),
            None => self.operator.hear(events),
        }
    }

    fn commit(&mut self) {
        let Some(effects) = self.committer.step(&self.journal) else { return };
        let index = self.committer.latest().index();
        for (shard, host) in (0..).zip(&self.shards) {
            events_of(&effects, shard).for_each(|event| host.tell_at(index, event));
        }
        self.install(&effects);
    }

    fn shard_turn(&mut self, index: usize) {
        let others = self.shard_memory() - self.shards[index].shard.memory();
        let spare = self.limits.shared_memory_bytes.saturating_sub(others);
        let budget = spare.max(self.limits.shard_memory_bytes);
        let now = self.millis();
        let host = &mut self.shards[index];
        if self.rng.random_ratio(1, 3) {
            host.catch_up(&self.committer);
        }
        host.handle_events(1 << self.rng.random_range(0..7), &self.committer, now);
        for (session, events) in
            host.finish_turn(budget, &self.journal, &self.committer, &self.transport, now)
        {
            self.transport.send_events(session, events);
        }
    }
}

fn millis(started: Instant, now: Instant) -> Millis {
    EPOCH_MS + Millis::try_from((now - started).as_millis()).unwrap()
}
