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

/// If the policy applied, a limit meant for queues would cut into a stream's history.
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

/// A classic queue, a quorum queue and a stream, with a policy of the lowest priority for all.
fn with_each_type() -> Broker {
    let broker = Broker::start();
    let mut raw = broker.raw();
    for spec in classic_and_quorum().into_iter().chain([stream("stream")]) {
        raw.call(spec);
    }
    put(
        &broker,
        "policies",
        "low",
        &json!({"pattern": ".*", "definition": {"max-length-bytes": 100_000}}),
    );
    broker
}

#[track_caller]
fn assert_high_policy_goes_to(broker: &Broker, apply_to: &str, definition: &Value, expected: &str) {
    let policy =
        json!({"pattern": ".*", "priority": 5, "apply-to": apply_to, "definition": definition});
    put(broker, "policies", "high", &policy);
    wait_until(&format!("{definition} is for {expected} alone"), || {
        ["classic", "quorum", "stream"].into_iter().all(|name| {
            policy_of(broker, "queues", name) == if name == expected { "high" } else { "low" }
        })
    });
}

#[test]
fn a_policy_with_a_key_of_another_type_gives_way_to_the_next() {
    let broker = with_each_type();
    for (definition, expected) in [
        (json!({"delivery-limit": 2}), "quorum"),
        (json!({"dead-letter-strategy": "at-least-once", "max-length": 9}), "quorum"),
        (json!({"max-in-memory-length": 2}), "quorum"),
        (json!({"max-in-memory-bytes": 2}), "quorum"),
        (json!({"target-group-size": 3}), "quorum"),
        (json!({"queue-mode": "lazy"}), "classic"),
        (json!({"max-age": "1D"}), "stream"),
        (json!({"queue-mode": "lazy", "delivery-limit": 2}), "none"),
    ] {
        assert_high_policy_goes_to(&broker, "queues", &definition, expected);
    }
    if !broker.lacks("tolerance of ha-mode, which RabbitMQ 3 has for classic queues") {
        assert_high_policy_goes_to(&broker, "all", &json!({"ha-mode": "all"}), "classic");
    }
}

#[test]
fn a_queue_says_which_policies_were_skipped_and_why() {
    let broker = with_each_type();
    if broker.lacks("skipped_policies") {
        return;
    }
    let definition = json!({"delivery-limit": 2});
    for (name, pattern, priority) in
        [("high", "", 5), ("elsewhere", "^other$", 5), ("lowest", "", -1)]
    {
        put(
            &broker,
            "policies",
            name,
            &json!({"pattern": pattern, "priority": priority, "definition": definition}),
        );
    }
    let skipped = |name| {
        broker.http().read(&format!("queues/{}/{name}", broker.vhost()))["skipped_policies"].clone()
    };
    let because = |reason| json!([{"name": "high", "operator": false, "reason": reason}]);
    assert_eq!(
        skipped("classic"),
        because("delivery-limit is for another type of queue, unless apply-to is classic_queues")
    );
    assert_eq!(skipped("stream"), because("delivery-limit has no meaning for a stream queue"));
    assert_eq!(skipped("quorum"), Value::Null);
}

#[test]
fn a_policy_that_names_the_type_applies_with_keys_of_another() {
    let broker = with_each_type();
    if broker.lacks("each type's policy keys on the other") {
        return;
    }
    assert_high_policy_goes_to(&broker, "classic_queues", &json!({"delivery-limit": 2}), "classic");
    for (key, value) in [("queue-mode", "lazy"), ("ha-mode", "all")] {
        assert_high_policy_goes_to(
            &broker,
            "quorum_queues",
            &json!({key: value, "max-length": 1}),
            "quorum",
        );
        assert_keeps(&mut broker.session(), "quorum", 1);
    }
}
