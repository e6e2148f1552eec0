//! A vhost's `default_queue_type`.

use lebre_conformance::{Broker, QueueSpec, queue};
use serde_json::json;

fn set_default(broker: &Broker, kind: &str) {
    broker
        .http()
        .write(&format!("vhosts/{}", broker.vhost()), &json!({"default_queue_type": kind}));
}

/// Declares twice, because clients do, and asserts the type both as reported and as stored.
#[track_caller]
fn assert_becomes(broker: &Broker, spec: &QueueSpec, kind: &str) {
    let mut raw = broker.raw();
    raw.call(spec.clone());
    raw.call(spec.clone());
    let found = broker.http().read(&format!("queues/{}/{}", broker.vhost(), spec.name));
    assert_eq!([&found["type"], &found["arguments"]["x-queue-type"]], [kind; 2], "{spec:?}");
}

#[test]
fn it_decides_only_for_a_plain_durable_queue() {
    for kind in ["classic", "quorum", "stream"] {
        let broker = Broker::start();
        set_default(&broker, kind);
        assert_becomes(&broker, &queue("plain").durable(), kind);
        for spec in [
            queue("transient"),
            queue("exclusive").durable().exclusive(),
            queue("auto-delete").durable().auto_delete(),
            queue("typed").durable().of_type("classic"),
        ] {
            assert_becomes(&broker, &spec, "classic");
        }
    }
}

#[test]
fn a_redeclaration_is_compared_with_the_default_filled_in() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q").durable());
    set_default(&broker, "quorum");
    let text = "PRECONDITION_FAILED - inequivalent arg 'x-queue-type' for queue 'q' in vhost 'V': \
                received 'quorum' but current is 'classic'";
    raw.assert_channel_error(queue("q").durable(), 406, text);
    assert_becomes(&broker, &queue("q").durable().of_type("classic"), "classic");
}

#[test]
fn a_temporary_server_named_queue_still_works() {
    let broker = Broker::start();
    set_default(&broker, "quorum");
    let name = broker.raw().call(queue("").exclusive()).declare_ok().queue;
    assert!(name.as_str().starts_with("amq.gen-"), "{name}");
}
