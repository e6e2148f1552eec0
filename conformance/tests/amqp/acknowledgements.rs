//! Ack, nack, reject and recover, and what becomes of messages that get none.

use lapin::options::{BasicNackOptions, BasicRecoverOptions, BasicRejectOptions};
use lebre_conformance::raw::Request;
use lebre_conformance::raw::method::{
    self, ack, ack_through, consume, get, get_no_ack, nack, publish, reject,
};
use lebre_conformance::{
    Broker, Client, Product, QueueSpec, Soon, classic_and_quorum, queue, text,
};

const FIVE: &[&str] = &["1", "2", "3", "4", "5"];

/// A new channel that holds the first four of five messages, each tagged with its own number.
async fn holding_four(client: &Client, spec: QueueSpec) -> (Client, String) {
    let name = client.declare_with(spec, FIVE).await;
    let holder = client.other_channel().await;
    for tag in 1..=4 {
        assert_eq!(holder.get(&name).await.delivery_tag, tag);
    }
    (holder, name)
}

/// Drains the queue once `expected` is ready. A `*` marks a redelivery.
async fn assert_holds(client: &Client, name: &str, expected: &[&str]) {
    client.expect_ready(name, expected.len().try_into().unwrap()).await;
    let mut found = Vec::new();
    for _ in expected {
        let message = client.get(name).await;
        found.push(text(&message) + if message.redelivered { "*" } else { "" });
    }
    assert_eq!(found, expected, "in {name}");
}

#[tokio::test]
async fn closing_a_channel_requeues_what_it_did_not_ack() {
    let broker = Broker::start();
    let client = broker.client().await;
    for spec in classic_and_quorum() {
        let (holder, name) = holding_four(&client, spec).await;
        holder.ack(1).await;
        holder.ack(2).await;
        holder.ack(4).await;
        holder.close_channel().await;
        assert_holds(&client, &name, &["3*", "5"]).await;
    }
}

#[tokio::test]
async fn a_multiple_ack_covers_earlier_tags() {
    let broker = Broker::start();
    let client = broker.client().await;
    for spec in classic_and_quorum() {
        let (holder, name) = holding_four(&client, spec).await;
        holder.ack(2).await;
        holder.ack_through(3).await;
        holder.close_channel().await;
        assert_holds(&client, &name, &["4*", "5"]).await;
    }
}

#[tokio::test]
async fn a_multiple_ack_of_zero_covers_everything_even_nothing() {
    let broker = Broker::start();
    let client = broker.client().await;
    let (holder, name) = holding_four(&client, queue("q")).await;
    holder.ack_through(0).await;
    holder.ack_through(0).await;
    holder.close_channel().await;
    assert_holds(&client, &name, &["5"]).await;
}

#[tokio::test]
async fn reject_and_nack_discard_or_requeue() {
    let broker = Broker::start();
    let client = broker.client().await;
    for spec in classic_and_quorum() {
        let (holder, name) = holding_four(&client, spec).await;
        let nack =
            |tag, requeue| holder.basic_nack(tag, BasicNackOptions { multiple: false, requeue });
        holder.basic_reject(1, BasicRejectOptions { requeue: false }).soon().await;
        holder.requeue(2).await;
        nack(3, false).soon().await;
        nack(4, true).soon().await;
        assert_holds(&client, &name, &["2*", "4*", "5"]).await;
    }
}

#[tokio::test]
async fn a_multiple_nack_covers_earlier_tags() {
    let broker = Broker::start();
    let client = broker.client().await;
    let (holder, name) = holding_four(&client, queue("q")).await;
    for (tag, requeue) in [(2, false), (0, true)] {
        holder.basic_nack(tag, BasicNackOptions { multiple: true, requeue }).soon().await;
    }
    assert_holds(&client, &name, &["3*", "4*", "5"]).await;
}

#[tokio::test]
async fn requeued_messages_regain_their_places() {
    let broker = Broker::start();
    let client = broker.client().await;
    for spec in classic_and_quorum() {
        let (holder, name) = holding_four(&client, spec).await;
        for tag in [3, 1, 4, 2] {
            holder.requeue(tag).await;
        }
        let in_order_of_return = name == "quorum"
            && broker.deliberate_difference("puts requeued messages back in place on any queue")
                == Product::RabbitMq;
        if in_order_of_return {
            assert_holds(&client, &name, &["3*", "1*", "4*", "2*", "5"]).await;
        } else {
            assert_holds(&client, &name, &["1*", "2*", "3*", "4*", "5"]).await;
        }
    }
}

#[tokio::test]
async fn one_multiple_ack_spans_queues() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare_with(queue("a"), &["a1", "a2"]).await;
    client.declare_with(queue("b"), &["b1", "b2"]).await;
    let holder = client.other_channel().await;
    for name in ["a", "b", "a", "b"] {
        holder.get(name).await;
    }
    holder.ack_through(2).await;
    holder.close_channel().await;
    assert_holds(&client, "a", &["a2*"]).await;
    assert_holds(&client, "b", &["b2*"]).await;
}

#[tokio::test]
async fn copies_in_different_queues_are_settled_apart() {
    let broker = Broker::start();
    let client = broker.client().await;
    for name in ["acked", "requeued", "untouched"] {
        client.declare(queue(name).durable()).await;
        client.bind(name, "amq.fanout", "").await;
    }
    client.publish("amq.fanout", "", "m").await;
    client.ack(client.get("acked").await.delivery_tag).await;
    client.requeue(client.get("requeued").await.delivery_tag).await;
    assert_holds(&client, "acked", &[]).await;
    assert_holds(&client, "requeued", &["m*"]).await;
    assert_holds(&client, "untouched", &["m"]).await;
}

#[tokio::test]
async fn no_ack_deliveries_never_come_back() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare_with(queue("q"), &["a", "b"]).await;
    let consumer = broker.client().await;
    let mut inbox = consumer.consume_no_ack("q").await;
    inbox.expect(&["a", "b"]).await;
    consumer.close_connection().await;
    client.fill("q", &["sentinel"]).await;
    assert_eq!(client.drain("q").await, ["sentinel"]);
}

#[test]
fn a_vanished_consumer_hands_its_messages_to_the_next() {
    let broker = Broker::start();
    let mut vanishing = broker.raw();
    let mut heir = broker.raw();
    vanishing.call(queue("q"));
    vanishing.call(consume("q", ""));
    for body in FIVE {
        vanishing.call(publish("", "q").body(body)).deliver();
    }
    heir.call(consume("q", ""));
    drop(vanishing);
    for body in FIVE {
        let delivery = heir.receive();
        assert_eq!(delivery.content.body, body.as_bytes());
        assert!(delivery.deliver().redelivered);
    }
}

#[test]
fn a_channel_error_requeues_what_the_channel_held() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.send(publish("", "q").body("m"));
    raw.call(get("q")).get_ok();
    assert_eq!(raw.refusal(get("absent")).code, 404);
    raw.call(consume("q", ""));
    let delivery = raw.receive().deliver();
    assert_eq!((delivery.delivery_tag, delivery.redelivered), (1, true));
}

#[tokio::test]
async fn recover_redelivers_under_new_tags() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare_with(queue("q"), &["a", "b", "c"]).await;
    let mut inbox = client.consume("q").await;
    inbox.expect(&["a", "b", "c"]).await;
    client.ack(2).await;
    client.basic_recover(BasicRecoverOptions { requeue: true }).soon().await;
    for (delivery, tag) in inbox.expect(&["a", "c"]).await.iter().zip(4..) {
        assert_eq!((delivery.delivery_tag, delivery.redelivered), (tag, true));
    }
}

#[test]
fn recover_async_requeues_unanswered() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.call(consume("q", ""));
    raw.call(publish("", "q").body("m")).deliver();
    let recover = Request::new(method::BASIC_RECOVER_ASYNC).bits(&[true]);
    assert!(raw.call(recover).deliver().redelivered);
}

#[test]
fn recover_without_requeue_is_not_implemented() {
    let broker = Broker::start();
    for id in [method::BASIC_RECOVER, method::BASIC_RECOVER_ASYNC] {
        let request = Request::new(id).bits(&[false]);
        broker.raw().assert_connection_error(request, 540, "NOT_IMPLEMENTED - requeue=false");
    }
}

#[test]
fn a_tag_that_was_never_given_is_unknown() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    for (request, tag) in [
        (ack(82), 82),
        (ack_through(82), 82),
        (nack(82), 82),
        (reject(82), 82),
        (ack(0), 0),
        (reject(0), 0),
    ] {
        let text = format!("PRECONDITION_FAILED - unknown delivery tag {tag}");
        raw.assert_channel_error(request, 406, &text);
    }
}

#[test]
fn a_tag_that_is_already_settled_is_unknown() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let text = "PRECONDITION_FAILED - unknown delivery tag 2";
    raw.call(queue("q"));
    for body in FIVE {
        raw.send(publish("", "q").body(body));
    }
    raw.call(get("q"));
    raw.call(get_no_ack("q"));
    raw.assert_channel_error(ack(2), 406, text);

    raw.call(get("q"));
    raw.call(get("q"));
    raw.send(ack(2));
    raw.assert_channel_error(ack_through(2), 406, text);
}
