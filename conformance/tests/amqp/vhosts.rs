//! Creating and deleting virtual hosts, and their isolation.

use lebre_conformance::raw::method::{self, bind, confirm_select, publish, publish_mandatory};
use lebre_conformance::raw::{Close, Raw};
use lebre_conformance::{Broker, exchange, queue};

#[test]
fn put_and_delete_report_what_they_found() {
    let broker = Broker::start();
    let http = broker.http();
    let name = format!("{}/child", broker.vhost());
    assert_eq!(http.put_vhost(&name), 201);
    assert_eq!(http.put_vhost(&name), 204);
    Raw::open(broker.amqp_address(), &name).assert_quiet();
    assert_eq!(http.delete_vhost(&name), 204);
    assert_eq!(http.delete_vhost(&name), 404);
}

#[test]
fn put_and_delete_need_credentials() {
    let broker = Broker::start();
    let absent = format!("{}-absent", broker.vhost());
    for credentials in [None, Some("guest:wrong")] {
        let http = broker.http().with_credentials(credentials);
        assert_eq!(http.put_vhost(&absent), 401);
        assert_eq!(http.delete_vhost(broker.vhost()), 401);
    }
    assert_eq!(broker.http().delete_vhost(&absent), 404);
    broker.raw().assert_quiet();
}

#[test]
fn putting_an_existing_vhost_keeps_its_contents() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    assert_eq!(broker.http().put_vhost(broker.vhost()), 204);
    assert!(raw.finds(queue("q").passive()));
}

#[test]
fn names_are_private_to_a_vhost() {
    let broker = Broker::start();
    let other = broker.other_vhost();
    let mut here = broker.raw();
    let mut there = other.raw();
    here.call(queue("q").durable());
    here.call(exchange("x", "direct"));
    assert!(!there.finds(queue("q").passive()));
    assert!(!there.finds(exchange("x", "direct").passive()));
    there.call(queue("q").exclusive());
    there.call(exchange("x", "topic"));
}

#[tokio::test]
async fn messages_stay_in_their_vhost() {
    let broker = Broker::start();
    let other = broker.other_vhost();
    let here = broker.client().await;
    let there = other.client().await;
    for client in [&here, &there] {
        client.declare(queue("q").durable()).await;
        client.bind("q", "amq.fanout", "").await;
    }
    here.publish("amq.fanout", "", "here").await;
    there.publish("", "q", "there").await;
    assert_eq!(here.drain("q").await, ["here"]);
    assert_eq!(there.drain("q").await, ["there"]);
}

#[test]
fn deleting_a_vhost_closes_only_its_connections() {
    let broker = Broker::start();
    let doomed = broker.other_vhost();
    let mut bystander = broker.raw();
    let mut raw = doomed.raw();
    assert_eq!(broker.http().delete_vhost(doomed.vhost()), 204);
    let text = "CONNECTION_FORCED - vhost 'V' is deleted";
    assert_eq!(raw.receive_close(), Close::connection(320, method::NONE, text));
    raw.assert_dropped();
    bystander.assert_quiet();
}

#[test]
fn a_recreated_vhost_starts_empty() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q").durable());
    raw.call(exchange("x", "direct").durable());
    raw.call(bind("q", "amq.fanout", ""));
    raw.call(confirm_select());
    raw.call(publish("", "q").body("old")).ack();
    assert_eq!(broker.http().delete_vhost(broker.vhost()), 204);
    assert_eq!(raw.receive_close().code, 320);
    assert_eq!(broker.http().put_vhost(broker.vhost()), 201);

    let mut raw = broker.raw();
    assert!(!raw.finds(queue("q").passive()));
    assert!(!raw.finds(exchange("x", "direct").passive()));
    assert_eq!(raw.call(queue("q").durable()).declare_ok().message_count, 0);
    let reply = raw.call(publish_mandatory("amq.fanout", "").body("new"));
    assert_eq!(reply.id, method::BASIC_RETURN);
}
