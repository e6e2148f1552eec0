//! What changes of users and permissions do to connections that are already open.

use lebre_conformance::raw::method::{self, consume, get};
use lebre_conformance::raw::{Close, Raw};
use lebre_conformance::{Broker, User, queue, segment, to, via, wait_until};
use serde_json::json;

use super::assert_denied;

#[track_caller]
fn assert_forced(raw: &mut Raw, reason: &str) {
    let text = format!("CONNECTION_FORCED - {reason}");
    assert_eq!(raw.receive_close(), Close::connection(320, method::NONE, &text));
    raw.assert_dropped();
}

#[test]
fn deleting_a_user_closes_only_its_connections() {
    let broker = Broker::start();
    let user = broker.user("").permitted_everything();
    let mut raw = user.raw();
    let mut bystander = broker.raw();
    broker.http().remove(&format!("users/{}", user.name));
    assert_forced(&mut raw, &format!("user '{}' is deleted", user.name));
    assert_eq!(user.try_raw().err().map(|close| close.code), Some(403));
    bystander.assert_quiet();
}

#[test]
fn a_new_password_concerns_only_new_logins() {
    let broker = Broker::start();
    let user = broker.user("").permitted_everything();
    let mut raw = user.raw();
    broker.http().write(&format!("users/{}", user.name), &json!({"password": "new", "tags": ""}));
    raw.call(queue("q"));
    assert_eq!(user.try_raw().err().map(|close| close.code), Some(403));
    assert!(Raw::open_as(broker.amqp_address(), broker.vhost(), &user.name, "new").is_ok());
}

/// Runs `test` with each way to take every permission from a user.
fn with_each_revocation(test: impl Fn(&Broker, &User, &dyn Fn())) {
    for is_cleared in [false, true] {
        let broker = Broker::start();
        let user = broker.user("").permitted_everything();
        broker.raw().call(queue("q"));
        test(&broker, &user, &|| {
            if is_cleared {
                broker.http().remove(&user.path("permissions"));
            } else {
                user.permit("", "", "");
            }
        });
    }
}

#[test]
fn a_revocation_reaches_an_open_channel() {
    with_each_revocation(|_, user, revoke| {
        let mut raw = user.raw();
        revoke();
        assert_denied(&mut raw, user, get("q"), "read access to queue 'q'");
    });
}

#[test]
fn a_grant_reaches_an_open_connection() {
    let broker = Broker::start();
    let user = broker.user("");
    user.permit("", "", "");
    let mut raw = user.raw();
    assert_denied(&mut raw, &user, queue("q"), "configure access to queue 'q'");
    user.permit("q", "", "");
    raw.call(queue("q"));
}

#[test]
fn a_revocation_stops_a_publisher_that_was_allowed_before() {
    with_each_revocation(|broker, user, revoke| {
        if broker.lacks("checks that no channel outlives") {
            return;
        }
        let mut session = user.session();
        session.publish(to("q", "before"));
        revoke();
        let access = "write access to exchange 'amq.default'";
        assert_denied(&mut session.into_raw(), user, to("q", "after"), access);
        broker.session().expect_queued("q", &["before"]);
    });
}

#[test]
fn a_revocation_stops_a_consumer() {
    with_each_revocation(|broker, user, revoke| {
        if broker.lacks("the stopping of consumers that lose their permission") {
            return;
        }
        let mut raw = user.raw();
        let mut owner = broker.session();
        raw.call(consume("q", "tag"));
        revoke();
        let told = raw.receive().id;
        let endings = [method::BASIC_CANCEL, method::CHANNEL_CLOSE, method::CONNECTION_CLOSE];
        assert!(endings.contains(&told), "{told:?}");
        owner.fill("q", &["after"]);
        owner.expect_queued("q", &["after"]);
    });
}

#[test]
fn a_consumer_that_keeps_its_permission_goes_on() {
    let broker = Broker::start();
    let user = broker.user("").permitted_everything();
    let mut session = user.session();
    session.call(queue("q"));
    session.consume("q", "tag", 0, []);
    user.permit("", "", "^q$");
    broker.session().fill("q", &["m"]);
    session.expect(&["m"]);
}

#[test]
fn a_new_topic_permission_stops_a_key_that_was_allowed_before() {
    let broker = Broker::start();
    if broker.lacks("checks that no channel outlives") {
        return;
    }
    let user = broker.user("").permitted_everything();
    let mut session = user.session();
    session.publish(via("amq.topic", "k", "m"));
    let nothing = json!({"exchange": "amq.topic", "write": "", "read": ""});
    broker.http().write(&user.path("topic-permissions"), &nothing);
    let access = "write access to topic 'k' in exchange 'amq.topic'";
    assert_denied(&mut session.into_raw(), &user, via("amq.topic", "k", "m"), access);
}

fn name_of(broker: &Broker, user: &User) -> Option<String> {
    let connections = broker.http().read(&format!("vhosts/{}/connections", broker.vhost()));
    let own = connections.as_array()?.iter().find(|connection| connection["user"] == user.name)?;
    Some(own["name"].as_str()?.to_owned())
}

#[test]
fn an_operator_closes_a_connection_with_a_reason_or_without() {
    let broker = Broker::start();
    let ways = [
        (broker.http(), "Closed via management plugin"),
        (broker.http().with_header("X-Reason", "maintenance"), "maintenance"),
    ];
    for (http, reason) in ways {
        let user = broker.user("").permitted_everything();
        let mut named = user.raw();
        let mut name = None;
        wait_until("the connection is listed", || {
            name = name_of(&broker, &user);
            name.is_some()
        });
        let mut other = user.raw();
        http.remove(&format!("connections/{}", segment(&name.unwrap())));
        assert_forced(&mut named, reason);
        other.assert_quiet();
        http.remove(&format!("connections/username/{}", user.name));
        assert_forced(&mut other, reason);
    }
}
