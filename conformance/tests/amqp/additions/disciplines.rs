//! `x-queue-discipline`.

use lebre_conformance::{QueueSpec, Session, pause, to};

use crate::support::{
    assert_bad_argument, declare_with_dead, on_both_types, on_both_types_with, with_priorities,
};

const ADDITION: &str = "LIFO and random service";
const DISCIPLINE: &str = "x-queue-discipline";

fn serving(spec: QueueSpec, discipline: &str) -> QueueSpec {
    spec.text(DISCIPLINE, discipline)
}

/// Publishes bodies that sort in order of age, and returns them.
fn fill_numbered(session: &mut Session, count: usize) -> Vec<String> {
    let bodies: Vec<_> = (0..count).map(|number| format!("{number:03}")).collect();
    for body in &bodies {
        session.publish(to("q", body));
    }
    bodies
}

fn sorted(mut bodies: Vec<String>) -> Vec<String> {
    bodies.sort();
    bodies
}

#[test]
fn fifo_is_the_usual_order() {
    on_both_types(|_, session, q| {
        session.call(serving(q, "fifo"));
        session.fill("q", &["1", "2", "3"]);
        session.expect_queued("q", &["1", "2", "3"]);
    });
}

#[test]
fn lifo_serves_the_newest() {
    on_both_types(|broker, session, q| {
        session.call(serving(q, "lifo"));
        session.fill("q", &["1", "2", "3"]);
        if broker.lacks(ADDITION) {
            return session.expect_queued("q", &["1", "2", "3"]);
        }
        session.consume("q", "c", 1, []);
        let held = session.expect(&["3"]);
        session.fill("q", &["4"]);
        session.ack(&held[0]);
        session.expect(&["4"]);
        session.expect_queued("q", &["2", "1"]);
    });
}

#[test]
fn under_lifo_a_requeued_message_regains_its_place() {
    on_both_types_with(ADDITION, |_, session, q| {
        session.call(serving(q, "lifo"));
        session.fill("q", &["1", "2"]);
        let held = session.get("q");
        session.fill("q", &["3"]);
        session.requeue(&held);
        session.expect_queued("q", &["3", "2", "1"]);
    });
}

#[test]
fn lifo_reverses_a_large_backlog() {
    on_both_types_with(ADDITION, |broker, session, q| {
        session.call(serving(q, "lifo"));
        let mut publisher = broker.raw();
        let body = |number| format!("{number:02000}");
        for number in 0..5000 {
            publisher.send(to("q", &body(number)));
        }
        session.expect_ready("q", 5000);
        session.consume("q", "c", 0, []);
        for number in (0..5000).rev() {
            assert_eq!(session.delivery().body.parse(), Ok(number));
        }
    });
}

#[test]
fn random_serves_each_message_once_in_no_fixed_order() {
    on_both_types_with(ADDITION, |_, session, q| {
        session.call(serving(q, "random"));
        let bodies = fill_numbered(session, 50);
        let served = session.drain("q");
        assert!(!served.is_sorted() && !served.iter().rev().is_sorted(), "{served:?}");
        assert_eq!(sorted(served), bodies);
    });
}

#[test]
fn higher_priorities_still_go_first() {
    for discipline in ["lifo", "random"] {
        on_both_types_with(ADDITION, |_, session, q| {
            session.call(serving(with_priorities(q), discipline));
            for priority in [9, 1, 5].repeat(5) {
                session.publish(to("q", &priority.to_string()).priority(priority));
            }
            assert_eq!(session.drain("q").concat(), "999995555511111");
        });
    }
}

#[test]
fn drop_head_drops_the_oldest() {
    for discipline in ["lifo", "random"] {
        on_both_types_with(ADDITION, |_, session, q| {
            declare_with_dead(session, serving(q, discipline).number("x-max-length", 10));
            let bodies = fill_numbered(session, 20);
            session.expect_ready("dead", 10);
            assert_eq!(session.drain("dead"), bodies[..10]);
            assert_eq!(sorted(session.drain("q")), bodies[10..]);
        });
    }
}

#[test]
fn the_oldest_expires_beneath_newer_messages_and_frees_its_place() {
    for discipline in ["lifo", "random"] {
        on_both_types_with(ADDITION, |_, session, q| {
            let q = serving(q, discipline).number("x-max-length", 3);
            declare_with_dead(session, q.text("x-overflow", "reject-publish"));
            session.publish(to("q", "stale").expiration(300));
            session.fill("q", &["1", "2"]);
            session.expect_queued("dead", &["stale"]);
            session.fill("q", &["3"]);
            assert_eq!(sorted(session.drain("q")), ["1", "2", "3"]);
        });
    }
}

#[test]
fn lifo_never_serves_an_expired_message() {
    on_both_types_with(ADDITION, |_, session, q| {
        declare_with_dead(session, serving(q, "lifo"));
        session.fill("q", &["lasting"]);
        session.publish(to("q", "stale").expiration(1));
        pause(50);
        session.expect_queued("q", &["lasting"]);
        session.expect_queued("dead", &["stale"]);
    });
}

#[test]
fn bad_values_are_refused() {
    on_both_types_with(ADDITION, |broker, _, q| {
        assert_bad_argument(broker, serving(q.clone(), "odd"), DISCIPLINE);
        assert_bad_argument(broker, q.number(DISCIPLINE, 1), DISCIPLINE);
    });
}
