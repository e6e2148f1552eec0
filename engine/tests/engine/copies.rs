//! The copies that queues make of messages take from a budget of the node.

use std::time::Duration;

use lebre_codec::TableBuilder;
use lebre_engine::Limits;
use lebre_engine::status::Alarms;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{Event, Message, Sim};

use crate::seeds::for_each_seed;

const QUEUES: usize = 20;
const BODY_BYTES: usize = 70_000;
const BUDGET_BYTES: usize = 3 * BODY_BYTES;
const A_WHILE: Duration = Duration::from_secs(20);

fn publish(sim: &mut Sim, client: usize, queue: Option<&str>, id: u64) {
    sim.sockets[client].publish(1, queue, Message { id, size: BODY_BYTES, persistent: true });
}

fn dead_letters_to(queue: &str) -> TableBuilder {
    TableBuilder::default()
        .string("x-dead-letter-exchange", "")
        .string("x-dead-letter-routing-key", queue)
}

#[test]
fn queues_that_expire_a_message_together_copy_it_a_few_at_a_time() {
    for_each_seed(3, |seed| {
        let mut sim = Sim::new(seed, Limits::default());
        sim.context.copy_budget.resize(BUDGET_BYTES);
        let client = sim.connect();
        sim.declare(client, "dead", Kind::Durable, 0);
        for name in (0..QUEUES).map(|number| format!("q{number}")) {
            let arguments = dead_letters_to("dead").integer("x-message-ttl", 60_000);
            sim.declare_with(client, &name, Kind::Durable, 0, arguments);
            sim.call_ok(client, 1, requests::bind_to_fanout(&name));
        }
        publish(&mut sim, client, None, 7);
        sim.settle();
        sim.journal.is_stalled = true;
        sim.wait(Duration::from_secs(61));
        let waiting = sim.journal.waiting_bytes();
        assert!((BODY_BYTES..=BUDGET_BYTES + BODY_BYTES).contains(&waiting), "{waiting}");
        sim.journal.is_stalled = false;
        sim.wait(A_WHILE);
        assert_eq!(sim.drained_ids("dead"), [7; QUEUES]);
    });
}

#[test]
fn a_letter_whose_target_is_full_leaves_the_budget_to_others() {
    for_each_seed(3, |seed| {
        let mut sim = Sim::new(seed, Limits::default());
        sim.context.copy_budget.resize(1);
        let client = sim.connect();
        let one = TableBuilder::default().integer("x-max-length", 1);
        sim.declare_with(
            client,
            "full",
            Kind::Durable,
            0,
            one.string("x-overflow", "reject-publish"),
        );
        sim.declare(client, "open", Kind::Durable, 0);
        for target in ["full", "open"] {
            let arguments = dead_letters_to(target)
                .integer("x-max-length", 0)
                .string("x-dead-letter-strategy", "at-least-once");
            let source = format!("to-{target}");
            sim.declare_with(client, &source, Kind::Durable, 1, arguments);
            (0..2).for_each(|id| publish(&mut sim, client, Some(&source), id));
            sim.wait(A_WHILE);
        }
        assert_eq!(sim.drained_ids("open"), [0, 1]);
        sim.call_ok(client, 1, requests::consume("full", "c", true));
        sim.wait(A_WHILE);
        assert!(sim.take_deliveries(client).iter().map(|delivery| delivery.message.id).eq([0, 1]));
    });
}

#[test]
fn a_letter_whose_target_is_silent_leaves_the_budget_to_others() {
    for_each_seed(3, |seed| {
        let mut sim = Sim::new(seed, Limits::default());
        sim.context.copy_budget.resize(1);
        let client = sim.connect();
        sim.declare(client, "dead", Kind::Durable, 0);
        sim.forwards_are_stalled = true;
        for name in ["first", "second"] {
            let arguments = dead_letters_to("dead").integer("x-message-ttl", 0);
            sim.declare_with(client, name, Kind::Durable, 1, arguments);
            publish(&mut sim, client, Some(name), 7);
            sim.wait(A_WHILE);
        }
        let is_budget_free = (0..100).any(|_| {
            sim.wait(Duration::from_millis(200));
            !sim.context.copy_budget.is_tight()
        });
        assert!(is_budget_free);
        sim.forwards_are_stalled = false;
        sim.wait(2 * A_WHILE);
        assert_eq!(sim.drained_ids("dead"), [7, 7]);
    });
}

#[test]
fn acks_pass_a_fan_out_that_waits_for_the_disk_alarm() {
    for_each_seed(5, |seed| {
        let limits = Limits { publish_credit_bytes: BODY_BYTES / 2, ..Limits::default() };
        let mut sim = Sim::new(seed, limits);
        let client = sim.connect();
        let names = ["q0", "q1", "q2"];
        for (shard, name) in (0..).zip(names) {
            sim.declare(client, name, Kind::Durable, shard);
            sim.call_ok(client, 1, requests::bind_to_fanout(name));
        }
        publish(&mut sim, client, None, 1);
        for name in names {
            sim.call(client, 1, requests::get(name, false));
        }
        sim.call_ok(client, 2, requests::OPEN);
        sim.call_ok(client, 2, requests::CONFIRM_SELECT);
        sim.journal.is_stalled = true;
        sim.sockets[client].publish(2, None, Message { id: 2, size: BODY_BYTES, persistent: true });
        sim.settle();
        sim.sockets[client].set_alarms(Alarms { disk: true, memory: false });
        sim.journal.is_stalled = false;
        sim.sockets[client].send(1, requests::ack(3, true));
        sim.wait(A_WHILE);
        assert_eq!(sim.journal.image().chunk_count(), 1, "one copy was under way");
        let is_confirmed = |sim: &mut Sim| {
            let events = sim.sockets[client].take_events();
            events.iter().any(|(_, event)| matches!(event, Event::Confirmed { .. }))
        };
        assert!(!is_confirmed(&mut sim));

        sim.sockets[client].set_alarms(Alarms::default());
        sim.sockets[client].send(1, requests::qos(1, false));
        sim.wait(A_WHILE);
        assert!(is_confirmed(&mut sim));
        for name in names {
            assert_eq!(sim.drained_ids(name), [2]);
        }
    });
}
