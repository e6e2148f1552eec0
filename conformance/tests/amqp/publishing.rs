//! What happens to a publish: refusal, return or arrival.

use lapin::options::BasicPublishOptions;
use lapin::{BasicProperties, Confirmation};
use lebre_conformance::raw::method::{
    self, channel_close, connection_close, consume, get, publish, publish_with,
};
use lebre_conformance::raw::{Close, Request, wire};
use lebre_conformance::{Broker, Soon, classic_and_quorum, queue};

const MANDATORY: BasicPublishOptions = BasicPublishOptions { mandatory: true, immediate: false };

fn publish_to_q(properties: &BasicProperties) -> Request {
    publish("", "q").content(&wire::properties(properties), "m")
}

#[test]
fn the_exchange_must_exist() {
    let text = "NOT_FOUND - no exchange 'absent' in vhost 'V'";
    Broker::start().raw().assert_channel_error(publish("absent", "").body("m"), 404, text);
}

#[test]
fn immediate_is_not_implemented() {
    let options = BasicPublishOptions { mandatory: false, immediate: true };
    let request = publish_with("", "q", options).body("m");
    Broker::start().raw().assert_connection_error(request, 540, "NOT_IMPLEMENTED - immediate=true");
}

#[test]
fn an_unroutable_message_is_dropped_in_silence() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.send(publish("amq.direct", "nowhere").body("m"));
    raw.assert_quiet();
}

#[tokio::test]
async fn an_unroutable_mandatory_message_is_returned_whole() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.bind_exchange("amq.fanout", "amq.topic", "#").await;
    let properties = BasicProperties::default().with_message_id("id".into());
    let body = vec![7; 200_000];
    // The last of these matches a binding, but to an exchange that leads nowhere.
    for source in ["", "amq.direct", "amq.topic"] {
        let sent =
            client.basic_publish(source.into(), "key".into(), MANDATORY, &body, properties.clone());
        let Confirmation::Ack(Some(returned)) = sent.soon().await.soon().await else {
            panic!("nothing was returned from {source:?}");
        };
        assert_eq!((returned.reply_code, returned.reply_text.as_str()), (312, "NO_ROUTE"));
        assert_eq!((returned.exchange.as_str(), returned.routing_key.as_str()), (source, "key"));
        assert_eq!(returned.properties, properties);
        assert!(returned.data == body, "the body changed");
    }
}

#[tokio::test]
async fn a_routed_mandatory_message_is_not_returned() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare(queue("q")).await;
    let properties = BasicProperties::default();
    let sent = client.basic_publish("".into(), "q".into(), MANDATORY, b"m", properties);
    assert_eq!(sent.soon().await.soon().await, Confirmation::Ack(None));
    assert_eq!(client.drain("q").await, ["m"]);
}

#[test]
fn user_id_must_be_the_publisher() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let from = |user: &str| publish_to_q(&BasicProperties::default().with_user_id(user.into()));
    raw.call(queue("q"));
    let text = "PRECONDITION_FAILED - user_id property set to 'bob' but authenticated user was \
                'guest'";
    raw.assert_channel_error(from("bob"), 406, text);
    raw.send(from("guest"));
    let properties = raw.call(get("q")).content.parsed_properties();
    assert_eq!(properties.user_id(), &Some("guest".into()));
}

#[test]
fn expiration_must_be_a_non_negative_integer() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let expiring =
        |text: &str| publish_to_q(&BasicProperties::default().with_expiration(text.into()));
    for expiration in ["soon", ""] {
        let text = format!("PRECONDITION_FAILED - invalid expiration '{expiration}': no_integer");
        raw.assert_channel_error(expiring(expiration), 406, &text);
    }
    for expiration in ["-1", "1.5", "10s", "315360000001"] {
        let text = format!("PRECONDITION_FAILED - invalid expiration '{expiration}': ");
        let expected = Close::channel(406, method::BASIC_PUBLISH, &text);
        raw.refusal(expiring(expiration)).assert_begins_as(&expected);
    }
    for expiration in ["0", "+5", "315360000000"] {
        raw.send(expiring(expiration));
        raw.assert_quiet();
    }
}

#[test]
fn publishes_sent_just_before_a_close_arrive() {
    let broker = Broker::start();
    let mut consumer = broker.raw();
    consumer.call(queue("q"));
    consumer.call(consume("q", ""));
    for close in [channel_close(), connection_close()] {
        let mut publisher = broker.raw();
        for number in 0..200_u8 {
            publisher.send(publish("", "q").body([number]));
        }
        publisher.call(close);
        for number in 0..200_u8 {
            assert_eq!(consumer.receive().content.body, [number]);
        }
    }
}

#[tokio::test]
async fn a_mixed_backlog_keeps_its_order() {
    let broker = Broker::start();
    let client = broker.client().await;
    for spec in classic_and_quorum() {
        let name = client.declare_with(spec, &[]).await;
        let channel = client.other_channel().await;
        let body = |number: u16| number.to_be_bytes().repeat(usize::from(number % 7).pow(4) + 1);
        for number in 0..2000 {
            let delivery_mode = if number % 3 == 0 { 1 } else { 2 };
            let properties = BasicProperties::default().with_delivery_mode(delivery_mode);
            channel.publish_with("", &name, &body(number), properties).await;
        }
        channel.expect_ready(&name, 2000).await;
        let mut inbox = channel.consume_no_ack(&name).await;
        for number in 0..2000 {
            assert!(inbox.next().await.data == body(number), "message {number} of {name}");
        }
        channel.cancel(&inbox).await;
    }
}
