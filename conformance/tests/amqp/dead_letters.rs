//! When messages are dead-lettered, and where they go.

use lebre_conformance::Outcome::Nacked;
use lebre_conformance::raw::Request;
use lebre_conformance::raw::method::{
    self, bind, delete, discard, discard_through, exchange_delete, get, purge,
};
use lebre_conformance::{
    Broker, QueueSpec, Session, exchange, pause, queue, string, strings, to, via,
};

use crate::support::{declare_with_dead, on_both_types, on_both_types_with};

fn bound_queue(session: &mut Session, name: &str, exchange: &str, key: &str) {
    session.call(queue(name));
    session.call(bind(name, exchange, key));
}

#[test]
fn a_multiple_nack_dead_letters_in_order() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q);
        session.fill("q", &["1", "2", "3", "4"]);
        session.consume("q", "c", 0, []);
        let held = session.expect(&["1", "2", "3", "4"]);
        session.ack(&held[1]);
        session.send(discard_through(held[3].tag));
        session.expect_queued("dead", &["1", "3", "4"]);
    });
}

#[test]
fn a_dead_letter_keeps_its_key_unless_the_queue_sets_one() {
    on_both_types(|_, session, q| {
        let q = q.text("x-dead-letter-exchange", "amq.topic");
        bound_queue(session, "dead", "amq.topic", "#");
        for (spec, key) in [(q.clone(), "q"), (q.text("x-dead-letter-routing-key", "new"), "new")] {
            session.call(spec);
            session.fill("q", &["m"]);
            session.discard_next("q");
            let dead = session.take("dead");
            assert_eq!((&*dead.exchange, &*dead.key), ("amq.topic", key));
            session.call(delete("q"));
        }
    });
}

fn discard_with_copies(session: &mut Session, q: QueueSpec) {
    session.call(q.text("x-dead-letter-exchange", "amq.direct"));
    for (name, key) in [("main", "q"), ("copy", "cc"), ("blind", "bcc")] {
        bound_queue(session, name, "amq.direct", key);
    }
    session.publish(to("q", "m").header("CC", strings(&["cc"])).header("BCC", strings(&["bcc"])));
    session.discard_next("q");
    let dead = session.take("main");
    assert_eq!(dead.death_field("routing-keys"), Some(&strings(&["q", "cc"])));
    assert_eq!((dead.header("CC"), dead.header("BCC")), (Some(&strings(&["cc"])), None));
}

#[test]
fn cc_and_bcc_keys_route_again() {
    on_both_types(|_, session, q| {
        discard_with_copies(session, q);
        for name in ["copy", "blind"] {
            let dead = session.take(name);
            assert_eq!((&*dead.key, dead.header("BCC")), ("q", None));
        }
    });
}

#[test]
fn a_dead_letter_key_replaces_cc_and_bcc() {
    on_both_types(|_, session, q| {
        discard_with_copies(session, q.text("x-dead-letter-routing-key", "q"));
        session.assert_stays_empty("copy");
        session.expect_queued("blind", &[]);
    });
}

#[test]
fn a_replaced_cc_stays_inert_at_the_next_death() {
    on_both_types(|_, session, q| {
        session.call(q.dead_letters_to("second"));
        session.call(queue("second").text("x-dead-letter-exchange", "amq.direct"));
        bound_queue(session, "main", "amq.direct", "second");
        bound_queue(session, "copy", "amq.direct", "cc");
        session.publish(to("q", "m").header("CC", strings(&["cc"])));
        session.discard_next("q");
        session.discard_next("second");
        assert_eq!(session.take("main").death_field("routing-keys"), Some(&strings(&["second"])));
        session.assert_stays_empty("copy");
    });
}

#[test]
fn the_exchange_is_resolved_at_death_and_may_be_internal() {
    on_both_types(|_, session, q| {
        session.call(q.text("x-dead-letter-exchange", "late"));
        session.fill("q", &["before", "during", "after"]);
        session.discard_next("q");
        let during = session.get("q");
        // RabbitMQ routes a dead letter some time after the reject.
        pause(300);
        session.call(exchange("late", "fanout").internal());
        bound_queue(session, "dead", "late", "");
        session.discard(&during);
        session.expect_queued("dead", &["during"]);
        session.call(exchange_delete("late"));
        session.discard_next("q");
        session.assert_stays_empty("dead");
        session.expect_queued("q", &[]);
    });
}

#[test]
fn an_unroutable_dead_letter_tries_the_alternate_exchange() {
    on_both_types(|_, session, q| {
        session.call(exchange("x", "direct").argument("alternate-exchange", string("amq.fanout")));
        bound_queue(session, "dead", "amq.fanout", "");
        session.call(q.text("x-dead-letter-exchange", "x"));
        session.fill("q", &["m"]);
        session.discard_next("q");
        assert_eq!(session.take("dead").exchange, "x");
    });
}

#[test]
fn acks_purges_and_deletion_dead_letter_nothing() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q);
        session.fill("q", &["acked", "purged"]);
        session.take("q");
        session.call(purge("q"));
        session.fill("q", &["held", "deleted"]);
        let held = session.get("q");
        session.call(delete("q"));
        session.discard(&held);
        session.assert_stays_empty("dead");
    });
}

#[test]
fn a_cycle_without_a_rejection_is_cut_for_that_target_alone() {
    on_both_types(|_, session, q| {
        session.call(q.number("x-message-ttl", 10).text("x-dead-letter-exchange", "amq.fanout"));
        session.call(bind("q", "amq.fanout", ""));
        bound_queue(session, "witness", "amq.fanout", "");
        session.fill("q", &["m"]);
        assert_eq!(session.take("witness").deaths(), ["q expired 1"]);
        session.assert_stays_empty("witness");
    });
}

#[test]
fn a_cycle_through_two_queues_is_cut() {
    on_both_types(|_, session, q| {
        session.call(q.number("x-max-length", 0).dead_letters_to("next"));
        let next = queue("next").number("x-message-ttl", 10);
        session.call(next.text("x-dead-letter-exchange", "amq.fanout"));
        session.call(bind("q", "amq.fanout", ""));
        bound_queue(session, "witness", "amq.fanout", "");
        session.fill("q", &["m"]);
        assert_eq!(session.take("witness").deaths(), ["next expired 1", "q maxlen 1"]);
        session.assert_stays_empty("witness");
    });
}

#[test]
fn a_rejected_message_may_return_to_its_own_queue() {
    on_both_types(|_, session, q| {
        session.call(q.text("x-dead-letter-exchange", ""));
        session.fill("q", &["first", "second"]);
        session.discard_next("q");
        assert_eq!(session.take("q").body, "second");
        session.discard_next("q");
        assert_eq!(session.take("q").deaths(), ["q rejected 2"]);
    });
}

#[test]
fn a_republished_history_makes_no_cycle() {
    on_both_types(|_, session, q| {
        session.call(q.dead_letters_to("dead"));
        session.call(queue("dead"));
        session.call(queue("back").number("x-message-ttl", 1).dead_letters_to("q"));
        session.publish(to("q", "m").expiration(1));
        let history = session.take("dead").properties;
        session.publish(to("back", "m").with(|_| history));
        assert_eq!(session.take("q").deaths(), ["back expired 1"]);
    });
}

#[test]
fn the_limits_of_the_target_apply_to_dead_letters() {
    on_both_types(|_, session, q| {
        session.call(q.number("x-max-length", 0).dead_letters_to("small"));
        declare_with_dead(session, queue("small").number("x-max-length", 1));
        session.fill("q", &["1", "2"]);
        assert_eq!(session.take("dead").deaths(), ["small maxlen 1", "q maxlen 1"]);
        session.expect_queued("small", &["2"]);
    });
}

#[test]
fn by_default_a_dead_letter_that_is_refused_is_dropped() {
    on_both_types(|_, session, q| {
        session.call(queue("full").number("x-max-length", 1).text("x-overflow", "reject-publish"));
        session.call(bind("full", "amq.fanout", ""));
        bound_queue(session, "witness", "amq.fanout", "");
        session.fill("full", &["resident"]);
        session.call(q.text("x-dead-letter-exchange", "amq.fanout"));
        session.fill("q", &["refused"]);
        session.discard_next("q");
        session.expect_queued("witness", &["refused"]);
        pause(200);
        session.expect_queued("full", &["resident"]);
        pause(1200);
        session.assert_stays_empty("full");
    });
}

#[test]
fn each_copy_of_a_message_dies_apart() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q);
        session.call(bind("q", "amq.fanout", ""));
        bound_queue(session, "sibling", "amq.fanout", "");
        session.publish(via("amq.fanout", "", "m"));
        session.discard_next("q");
        session.expect_queued("dead", &["m"]);
        assert_eq!(session.take("sibling").header("x-death"), None);
    });
}

#[test]
fn in_a_transaction_a_rejection_waits_for_the_commit() {
    on_both_types(|broker, session, q| {
        declare_with_dead(session, q);
        session.fill("q", &["m"]);
        let mut raw = broker.raw();
        raw.call(Request::new(method::TX_SELECT));
        let tag = raw.call(get("q")).get_ok().delivery_tag;
        raw.send(discard(tag));
        session.assert_stays_empty("dead");
        raw.call(Request::new(method::TX_COMMIT));
        session.expect_queued("dead", &["m"]);
    });
}

#[test]
fn a_backlog_expires_into_its_target_whole_and_in_order() {
    on_both_types(|broker, session, q| {
        declare_with_dead(session, q.number("x-message-ttl", 100));
        session.consume("dead", "c", 0, []);
        let mut publisher = broker.raw();
        for number in 0..2000 {
            publisher.send(to("q", &number.to_string()));
        }
        for number in 0..2000 {
            session.expect(&[&number.to_string()]);
        }
        session.assert_no_delivery();
    });
}

/// RabbitMQ honours the strategy only together with `reject-publish`.
fn at_least_once(spec: QueueSpec) -> QueueSpec {
    spec.text("x-dead-letter-strategy", "at-least-once").text("x-overflow", "reject-publish")
}

#[test]
fn at_least_once_gives_the_same_dead_letters() {
    let broker = Broker::start();
    let mut session = broker.session();
    declare_with_dead(&mut session, at_least_once(queue("q").durable().of_type("quorum")));
    session.fill("q", &["m"]);
    session.discard_next("q");
    assert_eq!(session.take("dead").deaths(), ["q rejected 1"]);
    session.publish(to("q", "m").expiration(1));
    assert_eq!(session.take("dead").deaths(), ["q expired 1"]);
    session.assert_stays_empty("dead");
}

/// RabbitMQ retries too, but only every three minutes.
const PROMPT_RETRIES: &str = "a retry of held dead letters every second";

#[test]
fn at_least_once_keeps_a_dead_letter_until_it_has_a_route() {
    on_both_types_with(PROMPT_RETRIES, |_, session, q| {
        session.call(at_least_once(q).text("x-dead-letter-exchange", "late"));
        session.fill("q", &["m"]);
        session.discard_next("q");
        session.assert_stays_empty("q");
        session.call(exchange("late", "fanout"));
        pause(1200);
        bound_queue(session, "dead", "late", "");
        assert_eq!(session.take("dead").deaths(), ["q rejected 1"]);
        pause(1200);
        session.assert_stays_empty("dead");
    });
}

#[test]
fn at_least_once_keeps_a_dead_letter_until_the_target_has_room() {
    on_both_types_with(PROMPT_RETRIES, |_, session, q| {
        session.call(queue("full").number("x-max-length", 1).text("x-overflow", "reject-publish"));
        session.fill("full", &["resident"]);
        session.call(at_least_once(q).dead_letters_to("full"));
        session.fill("q", &["patient"]);
        session.discard_next("q");
        session.assert_stays_empty("q");
        session.expect_queued("full", &["resident", "patient"]);
    });
}

#[test]
fn letters_that_wait_for_their_target_count_against_the_length_limit() {
    let broker = Broker::start();
    let mut session = broker.session();
    let spec = queue("q").durable().of_type("quorum").dead_letters_to("missing");
    let spec = spec.text("x-dead-letter-strategy", "at-least-once");
    session.call(spec.text("x-overflow", "reject-publish").number("x-max-length", 1));
    for body in ["first", "over the limit by one"] {
        session.publish(to("q", body));
        session.discard_next("q");
        session.expect_ready("q", 0);
    }
    assert_eq!(session.try_publish(to("q", "refused")), Nacked);
}

#[test]
fn a_waiting_letter_can_be_rerouted_to_a_queue_that_has_had_a_later_one() {
    on_both_types_with(PROMPT_RETRIES, |_, session, q| {
        session.call(exchange("rest", "fanout"));
        session.call(exchange("dlx", "direct").argument("alternate-exchange", string("rest")));
        session.call(queue("full").number("x-max-length", 0).text("x-overflow", "reject-publish"));
        session.call(queue("other"));
        session.call(at_least_once(q).text("x-dead-letter-exchange", "dlx"));
        session.call(bind("full", "dlx", "earlier"));
        session.call(bind("other", "rest", ""));
        session.call(bind("q", "amq.fanout", ""));
        for key in ["earlier", "later"] {
            session.publish(via("amq.fanout", key, key));
            session.get("q");
        }
        session.send(discard_through(0));
        session.expect_queued("other", &["later"]);
        session.call(delete("full"));
        session.expect_queued("other", &["earlier"]);
    });
}
