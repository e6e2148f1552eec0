//! `x-message-ttl` and the `expiration` property.

use std::time::Instant;

use lebre_conformance::raw::method::bind;
use lebre_conformance::{pause, queue, to, via};

use crate::support::{declare_with_dead, on_both_types};

const HOUR_MS: i64 = 3_600_000;

#[test]
fn the_lower_ttl_wins() {
    for (of_queue, of_message) in [(300, HOUR_MS), (HOUR_MS, 300)] {
        on_both_types(|_, session, q| {
            declare_with_dead(session, q.number("x-message-ttl", of_queue));
            let start = Instant::now();
            session.publish(to("q", "m").expiration(of_message));
            let dead = session.take("dead");
            dead.assert_not_before(start, 300);
            assert_eq!(dead.deaths(), ["q expired 1"]);
            session.expect_queued("q", &[]);
        });
    }
}

#[test]
fn an_unread_queue_empties_by_itself() {
    on_both_types(|_, session, q| {
        session.call(q.number("x-message-ttl", 100));
        session.fill("q", &["1", "2", "3"]);
        session.expect_ready("q", 0);
    });
}

#[test]
fn each_message_has_its_own_deadline() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q.number("x-message-ttl", 400));
        session.fill("q", &["early"]);
        pause(200);
        let start = Instant::now();
        session.fill("q", &["late"]);
        assert_eq!(session.take("dead").body, "early");
        session.take("dead").assert_not_before(start, 400);
    });
}

#[test]
fn a_live_message_keeps_its_expiration_property() {
    on_both_types(|_, session, q| {
        session.call(q);
        session.publish(to("q", "m").expiration(HOUR_MS));
        assert_eq!(session.take("q").properties.expiration(), &Some("3600000".into()));
    });
}

#[test]
fn messages_expire_only_at_the_head() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q);
        session.fill("q", &["head"]);
        session.publish(to("q", "stale").expiration(1));
        session.fill("q", &["tail"]);
        session.assert_stays_empty("dead");
        session.expect_ready("q", 3);
        session.expect_queued("q", &["head", "tail"]);
        session.expect_queued("dead", &["stale"]);
    });
}

#[test]
fn a_consumer_never_sees_an_expired_message() {
    on_both_types(|_, session, q| {
        session.call(q);
        session.fill("q", &["head"]);
        session.publish(to("q", "stale").expiration(1));
        session.fill("q", &["tail"]);
        pause(50);
        session.consume("q", "c", 0, []);
        session.expect(&["head", "tail"]);
    });
}

#[test]
fn an_unacked_message_does_not_expire_and_requeueing_does_not_renew_it() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q.number("x-message-ttl", 500));
        session.consume("q", "c", 0, []);
        session.fill("q", &["m"]);
        let held = session.delivery();
        pause(500);
        session.assert_stays_empty("dead");
        session.requeue(&held);
        assert_eq!(session.take("dead").deaths(), ["q expired 1"]);
        session.assert_no_delivery();
    });
}

#[test]
fn a_ttl_of_zero_feeds_only_a_ready_consumer() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q.number("x-message-ttl", 0));
        session.fill("q", &["nobody there"]);
        session.expect_queued("dead", &["nobody there"]);
        session.consume("q", "c", 1, []);
        session.fill("q", &["delivered", "consumer full"]);
        session.expect(&["delivered"]);
        session.expect_queued("dead", &["consumer full"]);
    });
}

#[test]
fn an_expiration_of_zero_feeds_only_a_ready_consumer() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q);
        session.consume("q", "c", 1, []);
        session.publish(to("q", "delivered").expiration(0));
        session.publish(to("q", "consumer full").expiration(0));
        session.expect(&["delivered"]);
        session.expect_queued("dead", &["consumer full"]);
    });
}

#[test]
fn copies_expire_apart() {
    on_both_types(|_, session, q| {
        session.call(q.number("x-message-ttl", 50));
        session.call(queue("lasting"));
        for name in ["q", "lasting"] {
            session.call(bind(name, "amq.fanout", ""));
        }
        session.publish(via("amq.fanout", "", "m"));
        session.expect_ready("q", 0);
        session.expect_queued("lasting", &["m"]);
    });
}
