//! Expiry, limits, priorities, delivery counts and routing.

use std::time::Instant;

use lebre_conformance::raw::method::bind;
use lebre_conformance::{
    Outcome, Session, assert_lasted, exchange, pause, queue, string, strings, to, via, wait_until,
};

use super::{HOUR_MS, WAIT_MS, for_each_stop, for_each_stop_and_type};
use crate::connect;

#[test]
fn a_ttl_runs_on_while_the_broker_is_down() {
    for_each_stop_and_type(|mut node, q| {
        node.session.call(queue("dead").durable());
        node.session.call(q.number("x-message-ttl", 1000).dead_letters_to("dead"));
        node.session.call(queue("mixed").durable());
        node.session.fill("q", &["stale"]);
        node.session.publish(to("mixed", "stale").expiration(1000));
        node.session.publish(to("mixed", "lasting").expiration(HOUR_MS));
        let mut node = node.restart_after(1100);
        node.session.expect_queued("q", &[]);
        node.session.expect_queued("mixed", &["lasting"]);
        assert_eq!(node.session.take("dead").deaths(), ["q expired 1"]);
        node.session.assert_stays_empty("dead");
    });
}

#[test]
fn an_unread_message_expires_on_time_after_a_restart() {
    for_each_stop(|mut node| {
        node.session.call(queue("dead").durable());
        node.session.call(queue("q").durable().dead_letters_to("dead"));
        let start = Instant::now();
        node.session.publish(to("q", "m").expiration(WAIT_MS));
        let mut node = node.restart();
        let dead = node.session.take("dead");
        dead.assert_not_before(start, WAIT_MS);
        assert_eq!(dead.death_field("original-expiration"), Some(&string(&WAIT_MS.to_string())));
    });
}

#[test]
fn an_unused_queue_still_expires_and_stays_gone() {
    for_each_stop(|mut node| {
        let start = Instant::now();
        node.session.call(queue("q").durable().number("x-expires", WAIT_MS));
        let node = node.restart();
        let mut raw = connect(&node.lebre);
        // A passive declare would renew the queue.
        wait_until("q expires", || !raw.finds(bind("q", "amq.direct", "probe")));
        assert_lasted(start.elapsed(), WAIT_MS);
        drop(raw);
        assert!(!connect(&node.restart().lebre).finds(queue("q").passive()));
    });
}

#[test]
fn priorities_keep_their_order() {
    for_each_stop_and_type(|mut node, q| {
        node.session.call(q.number("x-max-priority", 9));
        for (body, priority) in [("low", 1), ("acked", 9), ("held", 9), ("middle", 5), ("high", 9)]
        {
            node.session.publish(to("q", body).priority(priority));
        }
        node.session.take("q");
        node.session.get("q");
        let mut node = node.restart();
        node.session.publish(to("q", "new").priority(5));
        node.session.expect_queued("q", &["held", "high", "middle", "new", "low"]);
    });
}

#[test]
fn a_byte_limit_remembers_what_is_there_and_what_was_dropped() {
    for_each_stop_and_type(|mut node, q| {
        node.session.call(queue("dead").durable());
        node.session.call(q.number("x-max-length-bytes", 6).dead_letters_to("dead"));
        node.session.fill("q", &["aaa", "bb", "cc", "d"]);
        let mut node = node.restart();
        node.session.fill("q", &["e", "f"]);
        node.session.expect_queued("q", &["cc", "d", "e", "f"]);
        node.session.expect_queued("dead", &["aaa", "bb"]);
    });
}

#[test]
fn a_full_queue_still_rejects() {
    for_each_stop(|mut node| {
        let q = queue("q").durable().number("x-max-length-bytes", 5);
        node.session.call(q.text("x-overflow", "reject-publish"));
        node.session.fill("q", &["aaaa"]);
        assert_eq!(node.session.try_publish(to("q", "bb")), Outcome::Nacked);
        let mut node = node.restart();
        assert_eq!(node.session.try_publish(to("q", "cc")), Outcome::Nacked);
        node.session.fill("q", &["d"]);
        node.session.expect_queued("q", &["aaaa", "d"]);
    });
}

#[test]
fn delivery_counts_go_on_towards_their_limit() {
    for_each_stop_and_type(|mut node, q| {
        node.session.call(queue("dead").durable());
        node.session.call(q.number("x-delivery-limit", 2).dead_letters_to("dead"));
        node.session.fill("q", &["poison", "fresh"]);
        node.session.requeue_next("q");
        node.session.requeue_next("q");
        let mut node = node.restart();
        let last = node.session.requeue_next("q");
        assert_eq!((last.delivery_count(), last.redelivered), (Some(2), true));
        assert_eq!(node.session.take("dead").deaths(), ["q delivery_limit 1"]);
        node.session.expect_queued("q", &["fresh"]);
    });
}

#[test]
fn a_dead_letter_keeps_its_history_and_its_blind_keys() {
    for_each_stop_and_type(|mut node, q| {
        node.session.call(q.text("x-dead-letter-exchange", "amq.direct"));
        node.session.call(queue("blind").durable().dead_letters_to("morgue"));
        node.session.call(queue("morgue").durable());
        node.session.call(bind("blind", "amq.direct", "bcc"));
        node.session.publish(to("q", "m").header("BCC", strings(&["bcc"])));
        let mut node = node.restart();
        node.session.discard_next("q");
        node.session.expect_ready("blind", 1);
        let mut node = node.restart();
        node.session.discard_next("blind");
        assert_eq!(node.session.take("morgue").deaths(), ["blind rejected 1", "q rejected 1"]);
    });
}

#[test]
fn a_dead_letter_without_a_route_is_still_held() {
    for_each_stop_and_type(|mut node, q| {
        let q = q.text("x-dead-letter-strategy", "at-least-once");
        node.session.call(q.text("x-overflow", "reject-publish").dead_letters_to("late"));
        node.session.fill("q", &["m"]);
        node.session.discard_next("q");
        let mut node = node.restart();
        node.session.expect_queued("q", &[]);
        node.session.call(queue("late").durable());
        assert_eq!(node.session.take("late").deaths(), ["q rejected 1"]);
        pause(1200);
        node.session.expect_queued("late", &[]);
    });
}

#[test]
fn a_consistent_hash_places_keys_as_before() {
    // Bound in neither the order of their names nor that of their weights.
    const SHARDS: [(&str, &str); 3] = [("c", "2"), ("a", "3"), ("b", "1")];
    fn placement(session: &mut Session) -> [Vec<String>; 3] {
        for key in (0..100).map(|key: u32| key.to_string()) {
            session.publish(via("x", &key, &key));
        }
        SHARDS.map(|(name, _)| session.drain(name))
    }
    for_each_stop(|mut node| {
        node.session.call(exchange("x", "x-consistent-hash").durable());
        for (name, weight) in SHARDS {
            node.session.call(queue(name).durable());
            node.session.call(bind(name, "x", weight));
        }
        let before = placement(&mut node.session);
        assert!(before.iter().all(|keys| !keys.is_empty()), "{before:?}");
        assert_eq!(placement(&mut node.restart().session), before);
    });
}
