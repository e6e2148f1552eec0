//! Which policy applies to what.

use lebre_conformance::{Broker, classic_and_quorum, exchange, queue, stream, wait_until};
use serde_json::{Value, json};

use super::{assert_keeps, put, set_policy};

fn policy_of(broker: &Broker, collection: &str, name: &str) -> Value {
    broker.http().read(&format!("{collection}/{}/{name}?disable_stats=true", broker.vhost()))
        ["policy"]
        .clone()
}

#[test]
fn only_the_highest_priority_applies() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(queue("q"));
    for (name, priority, definition) in [
        ("low", -1, json!({"max-length": 1})),
        ("high", 10, json!({"max-length-bytes": 4})),
        ("middle", 9, json!({"max-length": 2})),
    ] {
        let policy = json!({"pattern": "", "priority": priority, "definition": definition});
        put(&broker, "policies", name, &policy);
    }
    assert_keeps(&mut session, "q", 4);
    put(&broker, "policies", "high", &Value::Null);
    assert_keeps(&mut session, "q", 2);
}

#[test]
fn a_pattern_is_unanchored_may_look_ahead_and_stays_in_its_vhost() {
    let broker = Broker::start();
    let elsewhere = broker.other_vhost();
    let policy = json!({"pattern": r"job(?!\.keep)", "definition": {"max-length": 1}});
    put(&broker, "policies", "p", &policy);
    for (vhost, name, kept) in
        [(&broker, "my-jobs", 1), (&broker, "job.keep", 6), (&elsewhere, "my-jobs", 6)]
    {
        let mut session = vhost.session();
        session.call(queue(name));
        assert_keeps(&mut session, name, kept);
    }
}

#[test]
fn an_exclusive_queue_obeys_too() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(queue("q").exclusive());
    set_policy(&broker, json!({"max-length": 1}));
    assert_keeps(&mut session, "q", 1);
}

#[test]
fn apply_to_picks_the_kinds() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    for spec in classic_and_quorum().into_iter().chain([stream("stream")]) {
        raw.call(spec);
    }
    raw.call(exchange("x", "direct"));
    let all =
        [("queues", "classic"), ("queues", "quorum"), ("queues", "stream"), ("exchanges", "x")];
    for (apply_to, expected) in [
        ("all", &["classic", "quorum", "stream", "x"][..]),
        ("queues", &["classic", "quorum", "stream"]),
        ("classic_queues", &["classic"]),
        ("quorum_queues", &["quorum"]),
        ("streams", &["stream"]),
        ("exchanges", &["x"]),
    ] {
        let definition = json!({"max-length-bytes": 1_000_000});
        let policy = json!({"pattern": "", "apply-to": apply_to, "definition": definition});
        put(&broker, "policies", "p", &policy);
        wait_until(&format!("{apply_to} means {expected:?}"), || {
            all.iter().all(|(collection, name)| {
                (policy_of(&broker, collection, name) == "p") == expected.contains(name)
            })
        });
    }
}

/// Otherwise a limit meant for queues would cut into a stream's history.
#[test]
fn a_stream_passes_over_a_policy_with_a_key_for_queues() {
    let broker = Broker::start();
    broker.raw().call(stream("s"));
    for (name, priority, definition) in [
        ("for-streams", 0, json!({"max-age": "7D"})),
        ("for-queues", 1, json!({"max-length-bytes": 1000, "message-ttl": 1000})),
    ] {
        let policy = json!({"pattern": "", "priority": priority, "definition": definition});
        put(&broker, "policies", name, &policy);
    }
    assert_eq!(policy_of(&broker, "queues", "s"), "for-streams");
}

#[test]
fn keys_of_older_times_do_not_disable_a_policy() {
    for (key, value) in [("queue-mode", "lazy"), ("ha-mode", "all")] {
        let broker = Broker::start();
        if broker.lacks("tolerance of queue-mode and ha-mode on every queue") {
            return;
        }
        let mut session = broker.session();
        session.call(queue("q").durable().of_type("quorum"));
        set_policy(&broker, json!({key: value, "max-length": 1}));
        assert_keeps(&mut session, "q", 1);
    }
}
