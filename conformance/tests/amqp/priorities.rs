//! Priorities of messages.

use lebre_conformance::raw::method::purge;
use lebre_conformance::{Broker, Product, Session, queue, to};

use crate::support::{declare_with_dead, on_both_types, with_priorities};

const STRICT: &str = "has strict priorities on quorum queues";

/// Each body is a letter and then its priority, if it has one.
fn fill(session: &mut Session, bodies: &[&str]) {
    for body in bodies {
        let message = to("q", body);
        session.publish(match body[1..].parse() {
            Ok(priority) => message.priority(priority),
            Err(_) => message,
        });
    }
}

fn classic(broker: &Broker, max_priority: i64) -> Session {
    let mut session = broker.session();
    session.call(queue("q").number("x-max-priority", max_priority));
    session
}

#[test]
fn higher_goes_first_and_equals_keep_their_order() {
    let broker = Broker::start();
    let mut session = classic(&broker, 10);
    fill(&mut session, &["a1", "b10", "c5", "d1", "e10", "f5"]);
    session.consume("q", "c", 0, []);
    session.expect(&["b10", "e10", "c5", "f5", "a1", "d1"]);
}

#[test]
fn no_priority_means_zero() {
    let broker = Broker::start();
    let mut session = classic(&broker, 10);
    fill(&mut session, &["a", "b0", "c", "d1"]);
    session.expect_queued("q", &["d1", "a", "b0", "c"]);
}

#[test]
fn above_the_maximum_ranks_as_the_maximum_and_keeps_its_value() {
    let broker = Broker::start();
    let mut session = classic(&broker, 3);
    fill(&mut session, &["a2", "b3", "c255", "d3"]);
    assert_eq!(session.take("q").body, "b3");
    assert_eq!(session.take("q").properties.priority(), &Some(255));
    session.expect_queued("q", &["d3", "a2"]);
}

#[test]
fn the_maximum_may_be_255() {
    let broker = Broker::start();
    let mut session = classic(&broker, 255);
    fill(&mut session, &["a0", "b254", "c255", "d128"]);
    session.expect_queued("q", &["c255", "b254", "d128", "a0"]);
}

#[test]
fn a_classic_queue_without_a_maximum_ignores_priorities() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(queue("q"));
    fill(&mut session, &["a1", "b9", "c5"]);
    session.expect_queued("q", &["a1", "b9", "c5"]);
}

#[test]
fn a_maximum_of_zero_counts_as_one() {
    let broker = Broker::start();
    let mut session = classic(&broker, 0);
    fill(&mut session, &["a", "b0", "c1", "d9"]);
    session.expect_queued("q", &["c1", "d9", "a", "b0"]);
}

#[test]
fn a_requeued_message_regains_its_place_within_its_priority() {
    let broker = Broker::start();
    let mut session = classic(&broker, 10);
    fill(&mut session, &["a1", "b1"]);
    let held = session.get("q");
    fill(&mut session, &["c9"]);
    session.requeue(&held);
    session.expect_ready("q", 3);
    session.expect_queued("q", &["c9", "a1", "b1"]);
}

#[test]
fn a_newcomer_overtakes_the_backlog_of_a_full_consumer() {
    on_both_types(|_, session, q| {
        session.call(with_priorities(q));
        session.consume("q", "c", 1, []);
        fill(session, &["a1", "b1", "c9"]);
        for body in ["a1", "c9", "b1"] {
            let held = session.expect(&[body]);
            session.ack(&held[0]);
        }
    });
}

#[test]
fn counts_and_purge_cover_every_priority() {
    on_both_types(|_, session, q| {
        session.call(with_priorities(q));
        fill(session, &["a1", "b9", "c"]);
        session.expect_ready("q", 3);
        session.call(purge("q"));
        session.expect_queued("q", &[]);
    });
}

#[test]
fn drop_head_drops_the_highest_priority_first() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, with_priorities(q).number("x-max-length", 3));
        fill(session, &["a1", "b9", "c1", "d9", "e1"]);
        session.expect_queued("q", &["a1", "c1", "e1"]);
        session.expect_queued("dead", &["b9", "d9"]);
    });
}

#[test]
fn messages_of_every_priority_expire() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, with_priorities(q).number("x-message-ttl", 100));
        fill(session, &["a1", "b9", "c"]);
        session.expect_ready("dead", 3);
        session.expect_queued("q", &[]);
    });
}

#[test]
fn a_dead_letter_ranks_by_its_priority_in_the_target() {
    on_both_types(|_, session, q| {
        session.call(queue("dead").number("x-max-priority", 10));
        session.call(q.number("x-max-length", 0).dead_letters_to("dead"));
        fill(session, &["a1", "b9", "c5"]);
        session.expect_ready("dead", 3);
        session.expect_queued("dead", &["b9", "c5", "a1"]);
    });
}

fn quorum_order(broker: &Broker, bodies: &[&str]) -> Vec<String> {
    let mut session = broker.session();
    session.call(queue("q").durable().of_type("quorum"));
    fill(&mut session, bodies);
    session.drain("q")
}

#[test]
fn how_a_quorum_queue_shares_turns_between_priorities() {
    let broker = Broker::start();
    let order = quorum_order(&broker, &["a4", "b4", "c5", "d5", "e5", "f5", "g5"]);
    match broker.deliberate_difference(STRICT) {
        Product::RabbitMq => assert_eq!(order, ["c5", "d5", "a4", "e5", "f5", "b4", "g5"]),
        Product::Lebre => assert_eq!(order, ["c5", "d5", "e5", "f5", "g5", "a4", "b4"]),
    }
}

#[test]
fn the_levels_of_a_quorum_queue() {
    let broker = Broker::start();
    let order = quorum_order(&broker, &["a0", "b3", "c", "d4", "e", "f30", "g31", "h200", "i31"]);
    let expected = match broker.deliberate_difference(STRICT) {
        Product::RabbitMq => ["f30", "g31", "a0", "h200", "i31", "b3", "c", "d4", "e"],
        Product::Lebre => ["g31", "h200", "i31", "f30", "c", "d4", "e", "b3", "a0"],
    };
    assert_eq!(order, expected);
}
