//! What keeps memory bounded and queues fair when one party is slow.

use std::time::Duration;

use bytes::Buf;
use lebre_codec::method::BasicPublish;
use lebre_codec::{Properties, content};
use lebre_engine::Limits;
use lebre_engine::ids::SessionId;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{AMPLE, Event, Message, Reading, Sim};

use crate::seeds::for_each_seed;

const KIB: usize = 1024;
const BODY_BYTES: usize = 500;
/// A limit may be passed by one message, with all that goes with it.
const SLACK_BYTES: usize = 2 * BODY_BYTES;
/// Many times what any of the limits admits.
const FLOOD: usize = 400;
const CASES: u64 = 8;

const LIMITS: Limits = Limits {
    max_message_bytes: 16 * KIB,
    uncommitted_bytes: 20 * KIB,
    publish_credit_bytes: 4 * KIB,
    delivery_window_bytes: 4 * KIB,
    free_window_bytes: KIB,
    unacked_messages: 50,
    queue_memory_bytes: 8 * KIB,
    shard_memory_bytes: 32 * KIB,
    shared_memory_bytes: 0,
    consumer_timeout_ms: None,
};

/// A node in which time stands still unless asked, with a durable queue `q` and a client.
fn node(seed: u64, limits: Limits) -> (Sim, usize) {
    let mut sim = Sim::new(seed, limits);
    sim.time_per_step = Duration::ZERO;
    let client = sim.connect();
    sim.declare(client, "q", Kind::Durable, 0);
    (sim, client)
}

fn publish(sim: &mut Sim, client: usize, queue: &str, count: usize, persistent: bool) {
    for id in 0..count as u64 {
        sim.sockets[client].publish(1, Some(queue), Message { id, size: BODY_BYTES, persistent });
    }
}

fn confirmed(sim: &Sim, client: usize) -> usize {
    let tags = sim.sockets[client].events.iter().map(|(_, event)| match event {
        Event::Confirmed { tag, .. } => usize::try_from(*tag).unwrap(),
        _ => 0,
    });
    tags.max().unwrap_or(0)
}

#[test]
fn a_consumer_that_never_reads_is_sent_one_window() {
    for_each_seed(CASES, |seed| {
        let (mut sim, publisher) = node(seed, LIMITS);
        let consumer = sim.connect();
        sim.call_ok(consumer, 1, requests::consume("q", "c", true));
        sim.sockets[consumer].reading = Reading::Never;
        publish(&mut sim, publisher, "q", FLOOD, seed % 2 == 0);
        sim.settle();
        assert!(sim.sockets[publisher].sent.is_empty(), "the publisher is held up");
        let unread = sim.sockets[consumer].output().remaining();
        assert!(unread <= LIMITS.delivery_window_bytes * 3 / 2 + SLACK_BYTES, "{unread}");
        sim.sockets[consumer].reading = Reading::Parses;
        sim.settle();
        assert!(
            sim.take_deliveries(consumer)
                .iter()
                .map(|delivery| delivery.message.id)
                .eq(0..FLOOD as u64)
        );
        sim.assert_nothing_is_left();
    });
}

#[test]
fn a_resting_backlog_holds_up_its_own_publisher_and_only_for_the_rest() {
    for_each_seed(CASES, |seed| {
        let (mut sim, flooder) = node(seed, LIMITS);
        let neighbour = sim.connect();
        sim.declare(neighbour, "near", Kind::Durable, 0);
        sim.call_ok(neighbour, 1, requests::consume("near", "c", true));
        sim.throttle_spills(50);
        publish(&mut sim, flooder, "q", FLOOD, seed % 2 == 0);
        publish(&mut sim, neighbour, "near", FLOOD, true);
        sim.wait(Duration::from_millis(49));
        assert_eq!(sim.take_deliveries(neighbour).len(), FLOOD);
        assert!(sim.ready_count(neighbour, "q") < FLOOD / 4);
        sim.wait(Duration::from_millis(1));
        assert_eq!(sim.ready_count(neighbour, "q"), FLOOD);
    });
}

#[test]
fn an_empty_and_unused_queue_becomes_idle_and_comes_back_as_it_was() {
    for_each_seed(CASES, |seed| {
        let (mut sim, client) = node(seed, LIMITS);
        for _ in 0..2 {
            publish(&mut sim, client, "q", 30, seed % 2 == 0);
            sim.settle();
            assert_eq!(sim.idle_queues(), 0);
            let deliveries = sim.drain("q");
            assert!(
                deliveries
                    .iter()
                    .map(|delivery| (delivery.message.id, delivery.redelivered))
                    .eq((0..30).map(|id| (id, false)))
            );
            sim.settle();
            assert_eq!(sim.idle_queues(), 1);
        }
        sim.delete_everything(&["q"], &[]);
        sim.assert_nothing_is_left();
    });
}

#[test]
fn a_consumer_that_never_acks_stops_at_the_unacked_limit() {
    for_each_seed(CASES, |seed| {
        let (mut sim, client) = node(seed, Limits { shard_memory_bytes: 4 * KIB, ..LIMITS });
        // A global prefetch above the limit offers consumers credit that they cannot use.
        sim.call_ok(client, 1, requests::qos(if seed % 2 == 0 { 0 } else { 100 }, true));
        for tag in ["first", "second", "third"] {
            sim.call_ok(client, 1, requests::consume("q", tag, false));
        }
        publish(&mut sim, client, "q", FLOOD, false);
        for round in 1..=2 {
            sim.settle();
            assert_eq!(sim.take_deliveries(client).len(), 50);
            assert_eq!(sim.ready_count(client, "q"), FLOOD - 50 * round);
            sim.sockets[client].send(1, requests::ack(0, true));
        }
    });
}

#[test]
fn a_global_prefetch_holds_from_its_answer_on() {
    const LIMIT: u16 = 3;
    for_each_seed(10 * CASES, |seed| {
        let (mut sim, publisher) = node(seed, LIMITS);
        let consumer = sim.connect();
        sim.declare(publisher, "far", Kind::Transient, 1);
        for queue in ["q", "far"] {
            sim.call_ok(consumer, 1, requests::consume(queue, queue, false));
        }
        // One shard has deliveries on their way when the other asks for the first grant.
        sim.stalled_link = Some((SessionId(consumer as u64), 0));
        publish(&mut sim, publisher, "q", 6, false);
        sim.run();
        sim.sockets[consumer].send(1, requests::qos(LIMIT, true));
        sim.run();
        publish(&mut sim, publisher, "far", 6, false);
        for _ in 0..seed % 40 {
            sim.step();
        }
        sim.stalled_link = None;
        sim.settle();
        let events = sim.sockets[consumer].take_events();
        let before = events.iter().position(|(_, event)| matches!(event, Event::Other(_))).unwrap();
        assert_eq!(events.len() - 1, before.max(LIMIT.into()), "{before} came before the answer");
    });
}

#[test]
fn a_message_larger_than_memory_is_not_read_ahead_again_and_again() {
    for_each_seed(CASES, |seed| {
        let (mut sim, client) = node(seed, Limits { shard_memory_bytes: 8 * KIB, ..LIMITS });
        sim.call_ok(client, 1, requests::qos(1, false));
        sim.call_ok(client, 1, requests::consume("q", "c", false));
        for id in 0..3 {
            let message = Message { id, size: LIMITS.max_message_bytes, persistent: true };
            sim.sockets[client].publish(1, Some("q"), message);
        }
        for tag in 1..=3 {
            sim.settle();
            assert_eq!(sim.take_deliveries(client).len(), 1);
            sim.sockets[client].send(1, requests::ack(tag, false));
        }
    });
}

#[test]
fn a_publisher_facing_a_stalled_journal_stops_at_its_credit() {
    for_each_seed(CASES, |seed| {
        let (mut sim, client) = node(seed, LIMITS);
        sim.call_ok(client, 1, requests::CONFIRM_SELECT);
        sim.journal.is_stalled = true;
        publish(&mut sim, client, "q", FLOOD, true);
        sim.wait(Duration::from_mins(1));
        assert_eq!(confirmed(&sim, client), 0);
        assert!(sim.journal.waiting_bytes() <= LIMITS.publish_credit_bytes + SLACK_BYTES);
        assert!(!sim.sockets[client].sent.is_empty(), "the broker went on reading");
        sim.journal.is_stalled = false;
        sim.settle();
        assert_eq!(confirmed(&sim, client), FLOOD);
    });
}

#[test]
fn acks_overtake_parked_publishes_up_to_a_budget() {
    for_each_seed(CASES / 2, |seed| {
        let (mut sim, client) = node(seed, LIMITS);
        sim.declare(client, "work", Kind::Transient, 1);
        publish(&mut sim, client, "work", 3, false);
        sim.call_ok(client, 1, requests::qos(1, false));
        sim.call_ok(client, 1, requests::consume("work", "c", false));
        assert_eq!(sim.take_deliveries(client).len(), 1);
        sim.journal.is_stalled = true;
        for (tag, ahead, expected) in [(1, FLOOD, 1), (2, 6 * FLOOD, 0)] {
            publish(&mut sim, client, "q", ahead, true);
            sim.sockets[client].send(1, requests::ack(tag, false));
            sim.settle();
            assert_eq!(sim.take_deliveries(client).len(), expected, "behind {ahead} publishes");
        }
        sim.journal.is_stalled = false;
        sim.settle();
        assert_eq!(sim.take_deliveries(client).len(), 1);
        let ids = sim.drain("q").into_iter().map(|delivery| delivery.message.id);
        assert!(ids.eq((0..FLOOD as u64).chain(0..6 * FLOOD as u64)));
    });
}

#[test]
fn parked_publishes_of_all_connections_share_the_nodes_budget() {
    const WORKERS: usize = 12;
    for_each_seed(2, |seed| {
        let (mut sim, client) = node(seed, LIMITS);
        sim.context.input_budget.resize(4096 * KIB);
        sim.declare(client, "work", Kind::Transient, 1);
        publish(&mut sim, client, "work", 2 * WORKERS, false);
        let workers = [(); WORKERS].map(|()| sim.connect());
        for worker in workers {
            sim.call_ok(worker, 1, requests::qos(1, false));
            sim.call_ok(worker, 1, requests::consume("work", "c", false));
            assert_eq!(sim.take_deliveries(worker).len(), 1);
        }
        sim.journal.is_stalled = true;
        let ack_overtakes = |worker: &usize| {
            publish(&mut sim, *worker, "q", FLOOD, true);
            sim.sockets[*worker].send(1, requests::ack(1, false));
            sim.settle();
            !sim.take_deliveries(*worker).is_empty()
        };
        let overtaken = workers.into_iter().take_while(ack_overtakes).count();
        assert!(
            (1..WORKERS).contains(&overtaken),
            "{overtaken} workers parked all their publishes"
        );
        sim.journal.is_stalled = false;
        sim.settle();
        assert_eq!(sim.drain("q").len(), (overtaken + 1) * FLOOD);
        assert!(!sim.context.input_budget.is_tight());
    });
}

/// A paused connection reads only a little ahead, which is less than one of these frames.
#[test]
fn acks_overtake_parked_publishes_with_large_frames() {
    for_each_seed(CASES, |seed| {
        let (mut sim, client) = node(seed, LIMITS);
        sim.declare(client, "work", Kind::Transient, 1);
        publish(&mut sim, client, "work", 2, false);
        sim.call_ok(client, 1, requests::qos(1, false));
        sim.call_ok(client, 1, requests::consume("work", "c", false));
        assert_eq!(sim.take_deliveries(client).len(), 1);
        sim.journal.is_stalled = true;
        for id in 0..20 {
            let message = Message { id, size: 15 * KIB, persistent: true };
            sim.sockets[client].publish(1, Some("q"), message);
        }
        sim.sockets[client].send(1, requests::ack(1, false));
        sim.settle();
        assert_eq!(sim.take_deliveries(client).len(), 1, "the ack is stuck behind publishes");
        sim.journal.is_stalled = false;
        sim.settle();
        assert!(sim.drain("q").iter().map(|delivery| delivery.message.id).eq(0..20));
    });
}

#[test]
fn pacing_ends_after_its_time() {
    for_each_seed(CASES, |seed| {
        let (mut sim, client) = node(seed, Limits { shard_memory_bytes: AMPLE, ..LIMITS });
        let consumer = sim.connect();
        sim.call_ok(consumer, 1, requests::qos(1, false));
        sim.call_ok(consumer, 1, requests::consume("q", "c", false));
        sim.call_ok(client, 1, requests::CONFIRM_SELECT);
        publish(&mut sim, client, "q", FLOOD, false);
        sim.wait(Duration::from_millis(99));
        // The chunk that the consumer has begun does not count, and can be a whole credit's worth.
        let most = LIMITS.queue_memory_bytes + 2 * (LIMITS.publish_credit_bytes + SLACK_BYTES);
        assert!(confirmed(&sim, client) <= most / BODY_BYTES, "the publisher was not paced");
        assert_eq!(sim.journal.image().chunk_count(), 0, "a paced queue spilled");
        sim.wait(Duration::from_millis(1));
        assert_eq!(confirmed(&sim, client), FLOOD);
        assert!(sim.journal.image().chunk_count() > 0, "a slow consumer's queue did not spill");
    });
}

#[test]
fn a_queue_without_a_consumer_never_paces() {
    for_each_seed(CASES, |seed| {
        let (mut sim, client) = node(seed, Limits { shard_memory_bytes: AMPLE, ..LIMITS });
        sim.call_ok(client, 1, requests::CONFIRM_SELECT);
        publish(&mut sim, client, "q", FLOOD, seed % 2 == 0);
        sim.run();
        assert_eq!(confirmed(&sim, client), FLOOD);
        let most = LIMITS.queue_memory_bytes + LIMITS.publish_credit_bytes + 2 * SLACK_BYTES;
        assert!(sim.shard_memory() <= most);
    });
}

#[test]
fn a_busy_queue_does_not_starve_its_neighbours() {
    const FEW: usize = 10;
    for_each_seed(4 * CASES, |seed| {
        let roomy = Limits { queue_memory_bytes: AMPLE, shard_memory_bytes: AMPLE, ..LIMITS };
        let (mut sim, publisher) = node(seed, if seed % 4 < 2 { roomy } else { LIMITS });
        let consumer = sim.connect();
        // By turns, what the queues compete for is the window and the unacked limit.
        let no_ack = seed % 2 == 0;
        let queues = [("q", FLOOD), ("second", FLOOD), ("quiet", FEW)];
        for (queue, count) in queues {
            if queue != "q" {
                sim.declare(publisher, queue, Kind::Durable, 0);
            }
            publish(&mut sim, publisher, queue, count, false);
            sim.settle();
            sim.sockets[consumer].reading = Reading::Never;
            sim.sockets[consumer].send(1, requests::consume(queue, queue, no_ack));
        }
        sim.settle();
        sim.sockets[consumer].reading = Reading::Parses;
        let mut quiet = 0;
        let mut busy = 0;
        while quiet < FEW {
            assert!(sim.step(), "the quiet queue is left waiting");
            for delivery in sim.take_deliveries(consumer) {
                *if delivery.consumer == "quiet" { &mut quiet } else { &mut busy } += 1;
                if !no_ack {
                    sim.sockets[consumer].send(1, requests::ack(delivery.tag, false));
                }
            }
        }
        assert!(busy < FLOOD / 2, "{busy} messages went before the quiet queue's {FEW}");
    });
}

#[test]
fn an_oversized_transaction_is_refused_and_its_room_freed() {
    for_each_seed(CASES, |seed| {
        let (mut sim, client) = node(seed, LIMITS);
        sim.call_ok(client, 1, requests::TX_SELECT);
        publish(&mut sim, client, "q", LIMITS.uncommitted_bytes / BODY_BYTES + 1, true);
        assert_eq!(sim.call(client, 1, requests::COMMIT), Event::ChannelClosed(406));
        sim.sockets[client].send(1, requests::CLOSE_OK);
        sim.call_ok(client, 1, requests::OPEN);
        sim.call_ok(client, 1, requests::TX_SELECT);
        for end in [requests::COMMIT, requests::ROLLBACK, requests::COMMIT] {
            publish(&mut sim, client, "q", 25, true);
            sim.call_ok(client, 1, end);
        }
        assert_eq!(sim.ready_count(client, "q"), 50);
    });
}

#[test]
fn half_sent_messages_are_refused_on_their_headers() {
    let (mut sim, client) = node(0, LIMITS);
    let mut announce = |channel, size| {
        sim.call_ok(client, channel, requests::OPEN);
        let out = &mut sim.sockets[client].sent;
        BasicPublish { routing_key: b"q", ..BasicPublish::default() }.write(out, channel);
        content::write_header(out, channel, &Properties::default().to_bytes(), size);
        sim.settle();
        sim.sockets[client].take_events()
    };
    assert_eq!(announce(2, LIMITS.max_message_bytes + 1), [(2, Event::ChannelClosed(406))]);
    assert_eq!(announce(3, LIMITS.max_message_bytes), []);
    assert_eq!(announce(4, 5 * KIB), [(4, Event::ChannelClosed(406))]);
    assert_eq!(announce(5, 3 * KIB), []);
}
