//! Exchanges that pick one destination: `x-consistent-hash` and `x-local-random`.

use std::collections::BTreeMap;

use lebre_conformance::Outcome::Returned;
use lebre_conformance::raw::method::{bind, delete, exchange_bind, unbind};
use lebre_conformance::{
    Broker, ExchangeSpec, Message, Session, exchange, integer, queue, string, via,
};

const MESSAGES: usize = 200;

fn hashing() -> ExchangeSpec {
    exchange("x", "x-consistent-hash")
}

fn with_queues(broker: &Broker, spec: ExchangeSpec, bindings: &[(&str, &str)]) -> Session {
    let mut session = broker.session();
    session.call(spec);
    for (name, key) in bindings {
        session.call(queue(name));
        session.call(bind(name, "x", key));
    }
    session
}

fn by_key(id: &str) -> Message {
    via("x", id, id)
}

/// Publishes a message for each of many ids, and returns the one queue that each reached.
fn placement(
    session: &mut Session,
    queues: &[&'static str],
    message: impl Fn(&str) -> Message,
) -> BTreeMap<String, &'static str> {
    for id in 0..MESSAGES {
        session.publish(message(&id.to_string()));
    }
    let mut places = BTreeMap::new();
    for name in queues {
        for id in session.drain(name) {
            assert_eq!(places.insert(id, *name), None, "a second copy is in {name}");
        }
    }
    assert_eq!(places.len(), MESSAGES);
    places
}

fn share(places: &BTreeMap<String, &str>, queue: &str) -> usize {
    places.values().filter(|name| **name == queue).count()
}

#[test]
fn a_key_always_reaches_the_same_queue_and_weights_set_the_shares() {
    let broker = Broker::start();
    let mut session = with_queues(&broker, hashing(), &[("light", "1"), ("heavy", "4")]);
    let places = placement(&mut session, &["light", "heavy"], by_key);
    assert!((15..=70).contains(&share(&places, "light")), "{places:?}");
    assert_eq!(placement(&mut session, &["light", "heavy"], by_key), places);
}

#[test]
fn adding_a_queue_moves_keys_only_to_it() {
    let broker = Broker::start();
    let mut session = with_queues(&broker, hashing(), &[("b", "2"), ("c", "2")]);
    let before = placement(&mut session, &["b", "c"], by_key);
    session.call(queue("a"));
    session.call(bind("a", "x", "2"));
    let after = placement(&mut session, &["a", "b", "c"], by_key);
    assert!(share(&after, "a") > 0);
    for (id, place) in &after {
        assert!([before[id], "a"].contains(place), "{id} moved to {place}");
    }
}

#[test]
fn the_keys_of_a_removed_queue_go_to_those_that_remain() {
    let broker = Broker::start();
    let mut session = with_queues(&broker, hashing(), &[("a", "1"), ("b", "1"), ("c", "1")]);
    session.call(unbind("a", "x", "1"));
    session.call(delete("c"));
    assert_eq!(share(&placement(&mut session, &["a", "b"], by_key), "b"), MESSAGES);
    session.call(delete("b"));
    assert_eq!(session.try_publish(by_key("k").mandatory()), Returned);
}

#[test]
fn a_second_binding_of_a_queue_adds_no_weight() {
    let broker = Broker::start();
    let mut session = with_queues(&broker, hashing(), &[("a", "1"), ("b", "1")]);
    let before = placement(&mut session, &["a", "b"], by_key);
    session.call(bind("a", "x", "100"));
    assert_eq!(placement(&mut session, &["a", "b"], by_key), before);
}

#[test]
fn a_header_or_a_property_can_replace_the_key() {
    type Labeller = fn(Message, &str) -> Message;
    let cases: [(&str, &str, Labeller); 5] = [
        ("hash-header", "h", |message, id| message.header("h", string(id))),
        ("hash-header", "h", |message, id| message.header("h", integer(id.parse().unwrap()))),
        ("hash-property", "message_id", |message, id| {
            message.with(|properties| properties.with_message_id(id.into()))
        }),
        ("hash-property", "correlation_id", |message, id| {
            message.with(|properties| properties.with_correlation_id(id.into()))
        }),
        ("hash-property", "timestamp", |message, id| {
            message.with(|properties| properties.with_timestamp(id.parse().unwrap()))
        }),
    ];
    for (argument, value, label) in cases {
        let broker = Broker::start();
        let spec = hashing().argument(argument, string(value));
        let mut session = with_queues(&broker, spec, &[("a", "1"), ("b", "1")]);
        let queues = ["a", "b"];
        let places = placement(&mut session, &queues, |id| label(via("x", "same", id), id));
        assert!((50..=150).contains(&share(&places, "a")), "by {value}: {places:?}");
        assert_eq!(placement(&mut session, &queues, |id| label(by_key(id), id)), places);
        let unlabelled = placement(&mut session, &queues, by_key);
        assert!([0, MESSAGES].contains(&share(&unlabelled, "a")), "without {value}");
    }
}

#[test]
fn a_hash_may_pick_an_exchange_and_spread_dead_letters() {
    let broker = Broker::start();
    let mut session = with_queues(&broker, hashing(), &[]);
    session.call(exchange_bind("amq.fanout", "x", "1"));
    session.call(queue("dead"));
    session.call(bind("dead", "amq.fanout", ""));
    session.call(queue("q").number("x-max-length", 0).text("x-dead-letter-exchange", "x"));
    session.fill("q", &["m"]);
    session.expect_queued("dead", &["m"]);
}

#[test]
fn a_weight_must_be_a_positive_integer() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(hashing());
    raw.call(queue("q"));
    for key in ["", "a", "1.5", " 1"] {
        let close = raw.refusal(bind("q", "x", key));
        let text = "PRECONDITION_FAILED - The binding key must be an integer";
        assert!(close.code == 406 && close.text.starts_with(text), "{close:?}");
    }
    for key in ["0", "-1"] {
        let text = "PRECONDITION_FAILED - The binding key must be greater than 0";
        raw.assert_channel_error(bind("q", "x", key), 406, text);
    }
}

#[test]
fn what_to_hash_must_be_one_known_thing() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let by_property = |name| hashing().argument("hash-property", string(name));
    let text = "PRECONDITION_FAILED - Unsupported property: odd";
    raw.assert_channel_error(by_property("odd"), 406, text);
    let text = "PRECONDITION_FAILED - hash-header and hash-property are mutually exclusive";
    let both = by_property("message_id").argument("hash-header", string("h"));
    raw.assert_channel_error(both, 406, text);
    assert!(!raw.finds(hashing().passive()));
}

#[test]
fn local_random_picks_one_queue_whatever_the_key() {
    let broker = Broker::start();
    let spec = exchange("x", "x-local-random");
    let mut session = with_queues(&broker, spec, &[("a", ""), ("b", "")]);
    let places = placement(&mut session, &["a", "b"], |id| via("x", "same", id));
    assert!((50..=150).contains(&share(&places, "a")), "{places:?}");
}

#[test]
fn local_random_binds_only_queues_and_only_by_the_empty_key() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(exchange("x", "x-local-random"));
    raw.call(queue("q"));
    let text = "PRECONDITION_FAILED - Non empty binding 'k' key not permitted";
    raw.assert_channel_error(bind("q", "x", "k"), 406, text);
    assert_eq!(raw.refusal(exchange_bind("amq.fanout", "x", "")).code, 406);
    assert_eq!(broker.session().try_publish(by_key("").mandatory()), Returned);
}
