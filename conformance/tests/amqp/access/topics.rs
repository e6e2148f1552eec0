//! Topic permissions.

use lebre_conformance::raw::Request;
use lebre_conformance::raw::method::{
    bind, exchange_bind, exchange_delete, exchange_unbind, unbind,
};
use lebre_conformance::{Broker, Product, User, exchange, queue, strings, via};
use serde_json::json;

use super::assert_denied;

/// A user with these patterns on the topic exchange `t`, beside which a queue `q` exists.
fn restricted<'a>(broker: &'a Broker, write: &str, read: &str) -> User<'a> {
    let mut owner = broker.raw();
    owner.call(exchange("t", "topic"));
    owner.call(queue("q"));
    let user = broker.user("").permitted_everything();
    restrict(broker, &user, "t", write, read);
    user
}

fn restrict(broker: &Broker, user: &User, exchange: &str, write: &str, read: &str) {
    let patterns = json!({"exchange": exchange, "write": write, "read": read});
    broker.http().write(&user.path("topic-permissions"), &patterns);
}

#[track_caller]
fn assert_key_denied(user: &User, request: impl Into<Request>, access: &str, key: &str) {
    let access = format!("{access} access to topic '{key}' in exchange 't'");
    assert_denied(&mut user.raw(), user, request, &access);
}

#[test]
fn every_publish_is_judged_by_its_own_key() {
    let broker = Broker::start();
    let user = restricted(&broker, r"^ok\.", ".*");
    let mut session = user.session();
    session.call(bind("q", "t", "#"));
    session.publish(via("t", "ok.1", "allowed"));
    let mut raw = session.into_raw();
    let access = "write access to topic 'no.1' in exchange 't'";
    assert_denied(&mut raw, &user, via("t", "no.1", "denied"), access);
    broker.session().expect_queued("q", &["allowed"]);
}

#[test]
fn copies_are_judged_too() {
    let broker = Broker::start();
    let user = restricted(&broker, "^ok", "");
    for header in ["CC", "BCC"] {
        let copied_to = |keys| via("t", "ok", "m").header(header, strings(keys));
        user.session().publish(copied_to(&["ok.2"]));
        assert_key_denied(&user, copied_to(&["ok.2", "no"]), "write", "no");
    }
}

#[test]
fn binding_and_unbinding_are_judged_by_the_source() {
    let broker = Broker::start();
    let user = restricted(&broker, "", r"^ok\.");
    let mut raw = user.raw();
    let requests = |key| {
        [
            bind("q", "t", key),
            unbind("q", "t", key),
            exchange_bind("amq.fanout", "t", key),
            exchange_unbind("amq.fanout", "t", key),
        ]
    };
    for (allowed, denied) in requests("ok.#").into_iter().zip(requests("#")) {
        raw.call(allowed);
        assert_key_denied(&user, denied, "read", "#");
    }
    let inlet = exchange_bind("t", "amq.topic", "#");
    match broker
        .deliberate_difference("lets no binding get round the destination's topic permission")
    {
        Product::RabbitMq => drop(raw.call(inlet)),
        Product::Lebre => assert_eq!(raw.refusal(inlet).code, 403),
    }
}

#[test]
fn variables_stand_for_literal_names() {
    let broker = Broker::start();
    let user = restricted(&broker, "^{vhost}/{username}$", "^{username}$");
    let key = format!("{}/{}", broker.vhost(), user.name);
    user.session().publish(via("t", &key, "m"));
    user.raw().call(bind("q", "t", &user.name));
    let near_miss = user.name.replace('.', "-");
    assert_key_denied(&user, bind("q", "t", &near_miss), "read", &near_miss);
    assert_key_denied(&user, via("t", &user.name, "m"), "write", &user.name);
}

#[test]
fn an_empty_pattern_allows_only_the_empty_key() {
    let broker = Broker::start();
    let user = restricted(&broker, "", "");
    user.session().publish(via("t", "", "m"));
    assert_key_denied(&user, via("t", "k", "m"), "write", "k");
}

#[test]
fn other_exchanges_and_other_users_are_free() {
    let broker = Broker::start();
    let user = restricted(&broker, "", "");
    restrict(&broker, &user, "amq.direct", "", "");
    let mut session = user.session();
    for exchange in ["amq.topic", "amq.direct"] {
        session.call(bind("q", exchange, "k"));
        session.publish(via(exchange, "k", exchange));
    }
    session.expect_queued("q", &["amq.topic", "amq.direct"]);
    broker.session().publish(via("t", "k", "m"));
}

#[test]
fn they_go_with_their_exchange() {
    let broker = Broker::start();
    let user = restricted(&broker, "", "");
    let mut owner = broker.raw();
    owner.call(exchange_delete("t"));
    owner.call(exchange("t", "topic"));
    user.session().publish(via("t", "k", "m"));
}
