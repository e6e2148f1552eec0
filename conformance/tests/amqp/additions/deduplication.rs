//! `x-message-deduplication`, `x-deduplication-header` and `x-cache-ttl`.

use std::thread;
use std::time::Instant;

use lapin::types::AMQPValue::{Boolean, Double, Timestamp};
use lebre_conformance::Outcome::Nacked;
use lebre_conformance::raw::method::{bind, delete, purge};
use lebre_conformance::{
    Broker, Message, QueueSpec, assert_lasted, integer, queue, stream, string, to, via, wait_until,
};

use crate::streams::from_first;
use crate::support::{assert_bad_argument, declare_with_dead, on_both_types, on_both_types_with};

const ADDITION: &str = "deduplication";
const SWITCH: &str = "x-message-deduplication";
const HEADER: &str = "x-deduplication-header";
const CACHE_TTL: &str = "x-cache-ttl";
const HOUR_MS: i64 = 3_600_000;

fn deduplicating(spec: QueueSpec) -> QueueSpec {
    spec.flag(SWITCH)
}

fn with_id(id: &str, body: &str) -> Message {
    to("q", body).header(HEADER, string(id))
}

#[test]
fn a_duplicate_is_acked_and_dropped() {
    on_both_types(|broker, session, q| {
        declare_with_dead(session, deduplicating(q));
        for (id, body) in [("a", "first"), ("b", "other"), ("a", "again")] {
            session.publish(with_id(id, body).mandatory());
        }
        if broker.lacks(ADDITION) {
            session.expect_queued("q", &["first", "other", "again"]);
        } else {
            session.expect_queued("q", &["first", "other"]);
        }
        session.assert_stays_empty("dead");
    });
}

#[test]
fn an_id_is_any_scalar_and_a_message_without_one_always_enters() {
    on_both_types_with(ADDITION, |_, session, q| {
        session.call(deduplicating(q));
        for id in [integer(1), integer(2), Boolean(true), Double(0.5), Timestamp(9), string("")] {
            session.publish(to("q", "first").header(HEADER, id.clone()));
            session.publish(to("q", "again").header(HEADER, id));
        }
        assert_eq!(session.drain("q"), ["first"; 6]);
        session.fill("q", &["same", "same"]);
        session.expect_queued("q", &["same", "same"]);
    });
}

#[test]
fn each_queue_decides_for_itself() {
    on_both_types_with(ADDITION, |_, session, q| {
        session.call(deduplicating(q));
        session.call(deduplicating(queue("sibling")));
        session.call(queue("off").argument(SWITCH, Boolean(false)));
        for name in ["q", "sibling", "off"] {
            session.call(bind(name, "amq.fanout", ""));
        }
        session.publish(with_id("a", "direct"));
        for body in ["first", "again"] {
            session.publish(via("amq.fanout", "", body).header(HEADER, string("a")));
        }
        session.expect_queued("q", &["direct"]);
        session.expect_queued("sibling", &["first"]);
        session.expect_queued("off", &["first", "again"]);
    });
}

#[test]
fn an_id_is_remembered_until_its_message_is_acked() {
    on_both_types_with(ADDITION, |_, session, q| {
        session.call(deduplicating(q));
        session.publish(with_id("a", "first"));
        let held = session.get("q");
        session.publish(with_id("a", "while unacked"));
        session.requeue(&held);
        session.publish(with_id("a", "while requeued"));
        session.expect_queued("q", &["first"]);
        session.publish(with_id("a", "afterwards"));
        session.expect_queued("q", &["afterwards"]);
    });
}

#[test]
fn an_id_is_remembered_while_its_message_awaits_a_retry() {
    on_both_types_with(ADDITION, |_, session, q| {
        let q = q.text("x-delayed-retry-type", "all").number("x-delayed-retry-min", HOUR_MS);
        session.call(deduplicating(q));
        session.publish(with_id("a", "first"));
        session.requeue_next("q");
        session.publish(with_id("a", "again"));
        session.expect_queued("q", &[]);
    });
}

#[test]
fn every_way_out_of_the_queue_frees_the_id() {
    on_both_types_with(ADDITION, |_, session, q| {
        declare_with_dead(session, deduplicating(q).number("x-max-length", 1));
        session.publish(with_id("a", "no-ack"));
        assert_eq!(session.drain("q"), ["no-ack"]);
        session.publish(with_id("a", "purged"));
        session.call(purge("q"));
        session.publish(with_id("a", "rejected"));
        session.discard_next("q");
        session.expect_queued("dead", &["rejected"]);
        session.publish(with_id("a", "expired").expiration(1));
        session.expect_queued("dead", &["expired"]);
        session.publish(with_id("a", "pushed out"));
        session.fill("q", &["pusher"]);
        session.publish(with_id("a", "last"));
        session.expect_queued("dead", &["pushed out", "pusher"]);
        session.expect_queued("q", &["last"]);
    });
}

#[test]
fn a_refused_publish_does_not_claim_its_id() {
    on_both_types_with(ADDITION, |_, session, q| {
        let q = q.number("x-max-length", 1).text("x-overflow", "reject-publish");
        session.call(deduplicating(q).number(CACHE_TTL, HOUR_MS));
        wait_until("q is full", || session.try_publish(to("q", "filler")) == Nacked);
        assert_eq!(session.try_publish(with_id("a", "refused")), Nacked);
        session.drain("q");
        session.publish(with_id("a", "retried"));
        session.expect_queued("q", &["retried"]);
    });
}

#[test]
fn with_a_cache_ttl_an_id_outlives_its_message_but_not_its_queue() {
    on_both_types_with(ADDITION, |_, session, q| {
        let q = deduplicating(q).number(CACHE_TTL, HOUR_MS);
        for _ in 0..2 {
            session.call(q.clone());
            session.publish(with_id("a", "first"));
            session.expect_queued("q", &["first"]);
            session.publish(with_id("a", "again"));
            session.expect_queued("q", &[]);
            session.call(delete("q"));
        }
    });
}

#[test]
fn with_a_cache_ttl_an_id_is_forgotten_on_time_even_if_its_message_stays() {
    on_both_types_with(ADDITION, |_, session, q| {
        session.call(deduplicating(q).number(CACHE_TTL, 400));
        let start = Instant::now();
        wait_until("the id is accepted twice", || {
            session.publish(with_id("a", "m"));
            session.ready("q") == 2
        });
        assert_lasted(start.elapsed(), 400);
    });
}

#[test]
fn of_racing_publishers_one_wins_each_id() {
    on_both_types_with(ADDITION, |broker, session, q| {
        session.call(deduplicating(q));
        let ids: Vec<_> = (0..50).map(|id: u32| id.to_string()).collect();
        thread::scope(|scope| {
            for mut publisher in [broker.session(), broker.session(), broker.session()] {
                let ids = &ids;
                scope.spawn(move || {
                    for id in ids {
                        publisher.publish(with_id(id, id));
                    }
                });
            }
        });
        assert_eq!(session.drain("q"), ids);
    });
}

#[test]
fn dead_letters_are_deduplicated_in_their_target() {
    on_both_types_with(ADDITION, |_, session, q| {
        session.call(deduplicating(queue("dead")));
        session.call(q.number("x-max-length", 0).dead_letters_to("dead"));
        for (id, body) in [("a", "first"), ("a", "again"), ("b", "other")] {
            session.publish(with_id(id, body));
        }
        session.expect_ready("dead", 2);
        session.expect_queued("dead", &["first", "other"]);
    });
}

#[test]
fn a_stream_needs_a_cache_ttl_and_gives_duplicates_no_offset() {
    let broker = Broker::start();
    if broker.lacks(ADDITION) {
        return;
    }
    assert_bad_argument(&broker, deduplicating(stream("q")), CACHE_TTL);
    let mut session = broker.session();
    session.call(deduplicating(stream("q")).number(CACHE_TTL, HOUR_MS));
    for (id, body) in [("a", "first"), ("a", "again"), ("b", "other")] {
        session.publish(with_id(id, body));
    }
    session.consume("q", "c", 10, [from_first()]);
    assert_eq!(session.expect(&["first", "other"])[1].offset(), 1);
}

#[test]
fn bad_values_are_refused() {
    on_both_types_with(ADDITION, |broker, _, q| {
        assert_bad_argument(broker, q.clone().text(SWITCH, "odd"), SWITCH);
        for ttl in [integer(-1), string("100")] {
            let spec = deduplicating(q.clone()).argument(CACHE_TTL, ttl);
            assert_bad_argument(broker, spec, CACHE_TTL);
        }
    });
}

#[test]
fn a_message_that_returns_through_a_retry_queue_is_not_its_own_duplicate() {
    on_both_types_with(ADDITION, |_, session, q| {
        session.call(queue("retry").number("x-message-ttl", 0).dead_letters_to("q"));
        session.call(deduplicating(q).number(CACHE_TTL, HOUR_MS).dead_letters_to("retry"));
        session.publish(with_id("a", "first"));
        session.discard_next("q");
        session.publish(with_id("a", "again"));
        session.expect_queued("q", &["first"]);
    });
}
