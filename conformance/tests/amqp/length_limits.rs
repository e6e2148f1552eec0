//! `x-max-length`, `x-max-length-bytes` and `x-overflow`.

use lapin::protocol::{AMQPClass, basic};
use lebre_conformance::Outcome::{Acked, Nacked};
use lebre_conformance::raw::Request;
use lebre_conformance::raw::method::{self, bind, purge};
use lebre_conformance::{Broker, QueueSpec, queue, string, to, via};

use crate::support::{SHARES_FEATURES, declare_with_dead, is_rabbitmq_quorum, on_both_types};

fn rejecting(spec: QueueSpec) -> QueueSpec {
    spec.text("x-overflow", "reject-publish")
}

#[test]
fn by_default_the_head_is_dropped() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q.number("x-max-length", 2));
        session.fill("q", &["1", "2", "3", "4"]);
        session.expect_queued("q", &["3", "4"]);
        assert_eq!(session.take("dead").deaths(), ["q maxlen 1"]);
        session.expect_queued("dead", &["2"]);
    });
}

#[test]
fn the_byte_limit_counts_only_bodies() {
    on_both_types(|_, session, q| {
        session.call(q.number("x-max-length-bytes", 6).text("x-overflow", "drop-head"));
        for body in ["a", "bb", "ccc", "d"] {
            session.publish(to("q", body).header("padding", string(&"x".repeat(100))));
        }
        session.expect_queued("q", &["bb", "ccc", "d"]);
    });
}

#[test]
fn a_message_over_the_byte_limit_pushes_out_everything_and_itself() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q.number("x-max-length-bytes", 5));
        session.fill("q", &["a", "b", "too long"]);
        session.expect_queued("q", &[]);
        session.expect_queued("dead", &["a", "b", "too long"]);
    });
}

#[test]
fn both_limits_apply() {
    on_both_types(|_, session, q| {
        session.call(q.number("x-max-length", 2).number("x-max-length-bytes", 5));
        session.fill("q", &["a", "b", "c"]);
        session.expect_queued("q", &["b", "c"]);
        session.fill("q", &["aaa", "bbb"]);
        session.expect_queued("q", &["bbb"]);
    });
}

#[test]
fn unacked_messages_do_not_count() {
    for limit in ["x-max-length", "x-max-length-bytes"] {
        on_both_types(|_, session, q| {
            declare_with_dead(session, q.number(limit, 2));
            session.consume("q", "c", 3, []);
            session.fill("q", &["1", "2", "3", "4", "5"]);
            session.expect(&["1", "2", "3"]);
            session.expect_queued("q", &["4", "5"]);
            session.assert_stays_empty("dead");
        });
    }
}

#[test]
fn a_length_of_zero_feeds_only_a_ready_consumer() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q.number("x-max-length", 0));
        session.consume("q", "c", 1, []);
        session.fill("q", &["delivered", "consumer full"]);
        session.expect(&["delivered"]);
        session.expect_queued("dead", &["consumer full"]);
    });
}

#[test]
fn requeueing_into_a_full_queue_drops_the_head() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q.number("x-max-length", 1));
        session.fill("q", &["old"]);
        let held = session.get("q");
        session.fill("q", &["new"]);
        session.requeue(&held);
        session.expect_queued("dead", &["old"]);
        session.expect_queued("q", &["new"]);
    });
}

#[test]
fn requeueing_exceeds_the_limit_under_reject_publish() {
    on_both_types(|_, session, q| {
        session.call(rejecting(q).number("x-max-length", 1));
        session.fill("q", &["old"]);
        let held = session.get("q");
        session.fill("q", &["new"]);
        session.requeue(&held);
        session.expect_ready("q", 2);
        session.expect_queued("q", &["old", "new"]);
    });
}

#[test]
fn reject_publish_nacks_until_there_is_room() {
    let broker = Broker::start();
    let mut session = broker.session();
    declare_with_dead(&mut session, rejecting(queue("q")).number("x-max-length", 2));
    session.fill("q", &["1", "2"]);
    assert_eq!(session.try_publish(to("q", "refused").mandatory()), Nacked);
    session.get("q");
    session.fill("q", &["3"]);
    session.expect_queued("q", &["2", "3"]);
    session.assert_stays_empty("dead");
}

#[test]
fn a_quorum_queue_may_overshoot_by_one_before_it_rejects() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(rejecting(queue("q").durable().of_type("quorum")).number("x-max-length", 2));
    session.fill("q", &["1", "2"]);
    let overshot = session.try_publish(to("q", "3")) == Acked;
    assert_eq!(session.try_publish(to("q", "4")), Nacked);
    session.expect_queued("q", if overshot { &["1", "2", "3"] } else { &["1", "2"] });
}

#[test]
fn reject_publish_takes_whatever_still_fits_in_bytes() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(rejecting(queue("q")).number("x-max-length-bytes", 5));
    let outcomes = ["aaa", "bbb", "cc", "d"].map(|body| session.try_publish(to("q", body)));
    assert_eq!(outcomes, [Acked, Nacked, Acked, Nacked]);
    session.call(purge("q"));
    assert_eq!(session.try_publish(to("q", "eeeee")), Acked);
}

#[test]
fn reject_publish_at_length_zero_refuses_despite_a_ready_consumer() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(rejecting(queue("q")).number("x-max-length", 0));
    session.consume("q", "c", 0, []);
    assert_eq!(session.try_publish(to("q", "m")), Nacked);
    session.assert_no_delivery();
}

#[test]
fn one_rejecting_queue_nacks_and_the_others_keep_their_copies() {
    on_both_types(|_, session, q| {
        session.call(q);
        session.call(rejecting(queue("full")).number("x-max-length", 0));
        for name in ["q", "full"] {
            session.call(bind(name, "amq.fanout", ""));
        }
        assert_eq!(session.try_publish(via("amq.fanout", "", "m")), Nacked);
        session.expect_queued("q", &["m"]);
        session.expect_queued("full", &[]);
    });
}

#[test]
fn without_confirms_a_rejection_is_silent() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(rejecting(queue("q")).number("x-max-length", 1));
    raw.send(to("q", "kept"));
    raw.send(to("q", "refused").mandatory());
    assert_eq!(raw.call(method::get("q")).content.body, b"kept");
    assert_eq!(raw.call(method::get("q")).id, method::BASIC_GET_EMPTY);
}

#[test]
fn a_rejection_fails_a_commit() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(rejecting(queue("q").durable()).number("x-max-length", 1));
    raw.call(Request::new(method::TX_SELECT));
    raw.send(to("q", "kept"));
    raw.send(to("q", "refused"));
    let text = "PRECONDITION_FAILED - partial tx completion";
    raw.assert_channel_error(Request::new(method::TX_COMMIT), 406, text);
    broker.session().expect_queued("q", &["kept"]);
}

#[test]
fn reject_publish_dlx_nacks_and_dead_letters_the_newcomer() {
    on_both_types(|broker, session, q| {
        let drops_head = is_rabbitmq_quorum(broker, &q, SHARES_FEATURES);
        let q = q.number("x-max-length", 1).text("x-overflow", "reject-publish-dlx");
        declare_with_dead(session, q);
        session.fill("q", &["old"]);
        let (outcome, kept, lost) =
            if drops_head { (Acked, "new", "old") } else { (Nacked, "old", "new") };
        assert_eq!(session.try_publish(to("q", "new")), outcome);
        let dead = session.take("dead");
        assert_eq!(dead.body, lost);
        assert_eq!(dead.deaths(), ["q maxlen 1"]);
        session.expect_queued("q", &[kept]);
    });
}

#[test]
fn expiry_makes_room() {
    let broker = Broker::start();
    let mut session = broker.session();
    declare_with_dead(&mut session, rejecting(queue("q")).number("x-max-length-bytes", 5));
    session.publish(to("q", "stale").expiration(50));
    session.expect_queued("dead", &["stale"]);
    session.fill("q", &["fresh"]);
    session.expect_queued("q", &["fresh"]);
}

#[test]
fn the_nack_of_a_refused_publish_says_requeue() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(rejecting(queue("q").number("x-max-length", 0)));
    let nack = basic::Nack { delivery_tag: 1, multiple: true, requeue: true };
    let answer = session.call(to("q", "m")).parsed();
    assert_eq!(answer, AMQPClass::Basic(basic::AMQPMethod::Nack(nack)));
}

#[test]
fn a_limit_applies_before_a_ttl_of_zero() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q.number("x-message-ttl", 0).number("x-max-length-bytes", 0));
        session.fill("q", &["m"]);
        assert_eq!(session.take("dead").deaths(), ["q maxlen 1"]);
    });
}

#[test]
fn a_full_quorum_queue_still_takes_dead_letters() {
    on_both_types(|_, session, q| {
        session
            .call(rejecting(queue("dead").durable().of_type("quorum")).number("x-max-length", 1));
        session.call(q.number("x-max-length", 0).dead_letters_to("dead"));
        session.fill("q", &["a", "b", "c", "d"]);
        session.expect_ready("dead", 4);
    });
}
