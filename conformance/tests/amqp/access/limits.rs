//! Limits on a vhost and on a user.

use lebre_conformance::raw::method::{self, channel_close, channel_open, connection_close, delete};
use lebre_conformance::raw::{Close, Scope};
use lebre_conformance::{Broker, User, pause, queue, wait_until};
use serde_json::json;

fn limit_vhost(broker: &Broker, limit: &str, value: i64) {
    let path = format!("vhost-limits/{}/{limit}", broker.vhost());
    broker.http().write(&path, &json!({"value": value}));
}

fn limit_user(broker: &Broker, user: &User, limit: &str, value: i64) {
    broker.http().write(&format!("user-limits/{}/{limit}", user.name), &json!({"value": value}));
}

/// RabbitMQ counts a connection or channel a moment after it has opened.
#[track_caller]
fn refusal_of(user: &User) -> Close {
    pause(200);
    user.try_raw().err().expect("a refusal")
}

/// Checks a limit on connections: its refusal's text, a limit of zero, a negative limit, and that a
/// close frees a place.
fn assert_limits_connections(user: &User, set: impl Fn(i64), text: impl Fn(i64) -> String) {
    let refusal = |limit| Close::connection(530, method::CONNECTION_OPEN, &text(limit));
    set(0);
    assert_eq!(refusal_of(user), refusal(0));
    set(2);
    let mut first = user.raw();
    let mut second = user.raw();
    assert_eq!(refusal_of(user), refusal(2));
    second.call(connection_close());
    drop(second);
    wait_until("the place is free", || user.try_raw().is_ok());
    set(0);
    first.assert_quiet();
    set(-1);
    let _many = [user.raw(), user.raw(), user.raw()];
}

#[test]
fn a_vhost_limits_its_connections() {
    let broker = Broker::start();
    let user = broker.user("").permitted_everything();
    let elsewhere = broker.other_vhost();
    let _uncounted = elsewhere.raw();
    let text = |limit| {
        format!(
            "NOT_ALLOWED - access to vhost 'V' refused for user '{}': connection limit ({limit}) \
             is reached",
            user.name
        )
    };
    assert_limits_connections(&user, |limit| limit_vhost(&broker, "max-connections", limit), text);
}

#[test]
fn a_user_is_limited_in_connections() {
    let broker = Broker::start();
    let user = broker.user("").permitted_everything();
    let _of_another_user = broker.raw();
    let set = |limit| limit_user(&broker, &user, "max-connections", limit);
    let text = |limit| {
        format!(
            "NOT_ALLOWED - connection refused for user '{}': user connection limit ({limit}) is \
             reached",
            user.name
        )
    };
    assert_limits_connections(&user, set, text);
}

#[test]
fn a_user_is_limited_in_channels_over_all_its_connections() {
    let broker = Broker::start();
    let user = broker.user("").permitted_everything();
    limit_user(&broker, &user, "max-channels", 2);
    let mut raw = user.raw();
    raw.call(channel_open(2));
    let close = refusal_of(&user);
    assert_eq!((close.scope, close.code, close.method), (Scope::Connection, 530, method::NONE));
    // RabbitMQ puts its node's name where the user's belongs.
    assert!(close.text.starts_with("NOT_ALLOWED - number of channels opened for user '"));
    assert!(close.text.ends_with("' has reached the maximum allowed user limit of (2)"));

    raw.call(channel_close().on_channel(2));
    wait_until("a closed channel frees its place", || user.try_raw().is_ok());
    wait_until("a dropped socket frees its channels", || user.try_raw().is_ok());
    limit_user(&broker, &user, "max-channels", -1);
    raw.call(channel_open(2));
    raw.call(channel_open(3));
}

#[test]
fn a_vhost_limits_its_queues() {
    let broker = Broker::start();
    let elsewhere = broker.other_vhost();
    elsewhere.raw().call(queue("uncounted"));
    let mut raw = broker.raw();
    let text = |limit| {
        format!(
            "PRECONDITION_FAILED - cannot declare queue 'b': queue limit in vhost 'V' ({limit}) is \
             reached"
        )
    };
    limit_vhost(&broker, "max-queues", 1);
    raw.call(queue("a"));
    for spec in [queue("b"), queue("b").exclusive(), queue("b").durable().of_type("quorum")] {
        raw.assert_channel_error(spec, 406, &text(1));
    }
    raw.call(delete("a"));
    raw.call(queue("c"));

    limit_vhost(&broker, "max-queues", 0);
    raw.assert_channel_error(queue("b"), 406, &text(0));
    raw.call(queue("c"));
    limit_vhost(&broker, "max-queues", -1);
    raw.call(queue("b"));
}

#[test]
fn a_cleared_limit_no_longer_holds() {
    let broker = Broker::start();
    limit_vhost(&broker, "max-queues", 0);
    broker.http().remove(&format!("vhost-limits/{}/max-queues", broker.vhost()));
    broker.raw().call(queue("q"));
}
