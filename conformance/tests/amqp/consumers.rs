//! Consuming, getting and cancelling.

use lapin::options::BasicConsumeOptions;
use lebre_conformance::raw::method::{self, cancel, consume, consume_with, delete, get, publish};
use lebre_conformance::raw::{Raw, Request};
use lebre_conformance::{Broker, Product, classic_and_quorum, queue, text};

use crate::queues::assert_generated;

fn consume_exclusively(queue: &str, tag: &str) -> Request {
    let options = BasicConsumeOptions { exclusive: true, ..BasicConsumeOptions::default() };
    consume_with(queue, tag, options)
}

#[tokio::test]
async fn a_consumer_gets_the_backlog_and_then_new_messages() {
    let broker = Broker::start();
    for spec in classic_and_quorum() {
        let client = broker.client().await;
        let name = client.declare_with(spec, &["a", "b"]).await;
        let mut inbox = client.consume(&name).await;
        client.fill(&name, &["c"]).await;
        for (delivery, tag) in inbox.expect(&["a", "b", "c"]).await.iter().zip(1..) {
            assert_eq!((delivery.delivery_tag, delivery.redelivered), (tag, false));
            assert_eq!((delivery.exchange.as_str(), delivery.routing_key.as_str()), ("", &*name));
        }
    }
}

#[tokio::test]
async fn get_says_how_many_remain() {
    let broker = Broker::start();
    let client = broker.client().await;
    for spec in classic_and_quorum() {
        let name = client.declare_with(spec, &["a", "b"]).await;
        for (body, remaining) in [("a", 1), ("b", 0)] {
            let message = client.get(&name).await;
            assert_eq!((text(&message).as_str(), message.message_count), (body, remaining));
            assert!(!message.redelivered);
        }
        client.assert_empty(&name).await;
    }
}

#[tokio::test]
async fn gets_and_consumers_share_the_delivery_tags_of_their_channel() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare_with(queue("got"), &["a", "b", "c"]).await;
    client.declare_with(queue("consumed"), &["d"]).await;
    assert_eq!(client.get("got").await.delivery_tag, 1);
    let mut inbox = client.consume_no_ack("consumed").await;
    assert_eq!(inbox.next().await.delivery_tag, 2);
    assert_eq!(client.get("got").await.delivery_tag, 3);
    let other = client.other_channel().await;
    assert_eq!(other.get("got").await.delivery_tag, 1);
}

#[tokio::test]
async fn consumers_take_strict_turns() {
    let broker = Broker::start();
    let client = broker.client().await;
    for spec in classic_and_quorum() {
        let name = client.declare_with(spec, &[]).await;
        let elsewhere = broker.client().await;
        let mut first = client.consume(&name).await;
        let mut second = elsewhere.consume(&name).await;
        let mut third = client.consume(&name).await;
        client.fill(&name, &["1", "2", "3", "4", "5", "6"]).await;
        first.expect(&["1", "4"]).await;
        second.expect(&["2", "5"]).await;
        third.expect(&["3", "6"]).await;
        client.cancel(&first).await;
        client.cancel(&third).await;
    }
}

#[test]
fn turns_hold_within_a_burst() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let tags = ["first", "second", "third"];
    raw.call(queue("q"));
    for tag in tags {
        raw.call(consume("q", tag));
    }
    let burst = (0..90_u8).flat_map(|number| publish("", "q").body([number]).encode());
    raw.write(&burst.collect::<Vec<_>>());
    for _ in 0..90 {
        let delivery = raw.receive();
        let turn = usize::from(delivery.content.body[0]) % tags.len();
        assert_eq!(delivery.deliver().consumer_tag.as_str(), tags[turn]);
    }
}

#[test]
fn consume_ok_gives_the_tag_before_any_delivery() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.send(publish("", "q").body("m"));
    let tag = raw.call(consume("q", "")).consume_ok().consumer_tag;
    assert_generated(tag.as_str(), "amq.ctag-");
    assert_eq!(raw.receive().deliver().consumer_tag, tag);
    assert_eq!(raw.call(consume("q", "mine")).consume_ok().consumer_tag.as_str(), "mine");
}

#[test]
fn consume_and_cancel_honour_nowait() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    let options = BasicConsumeOptions { nowait: true, ..BasicConsumeOptions::default() };
    raw.send(consume_with("q", "tag", options));
    assert_eq!(raw.call(publish("", "q").body("delivered")).id, method::BASIC_DELIVER);
    raw.send(Request::new(method::BASIC_CANCEL).short_string("tag").bits(&[true]));
    raw.send(publish("", "q").body("left"));
    assert_eq!(raw.call(get("q")).get_ok().delivery_tag, 2);
}

#[test]
fn a_tag_is_unique_among_the_live_consumers_of_a_channel() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.call(consume("q", "tag"));
    raw.call(cancel("tag"));
    raw.call(consume("q", "tag"));
    raw.call(method::channel_open(2));
    raw.call(consume("q", "tag").on_channel(2));
    let text = "NOT_ALLOWED - attempt to reuse consumer tag 'tag'";
    raw.assert_connection_error(consume("q", "tag"), 530, text);
}

#[test]
fn an_exclusive_consumer_is_the_only_one() {
    let broker = Broker::start();
    let mut holder = broker.raw();
    let mut rival = broker.raw();
    let text = "ACCESS_REFUSED - queue 'q' in vhost 'V' in exclusive use";
    holder.call(queue("q"));
    holder.call(consume("q", "shared"));
    rival.assert_channel_error(consume_exclusively("q", ""), 403, text);
    holder.call(cancel("shared"));

    holder.call(consume_exclusively("q", "sole"));
    rival.assert_channel_error(consume("q", ""), 403, text);
    assert_eq!(rival.call(get("q")).id, method::BASIC_GET_EMPTY);
    holder.call(cancel("sole"));
    assert_eq!(rival.call(consume("q", "")).id, method::BASIC_CONSUME_OK);
}

#[test]
fn an_exclusive_consumer_of_a_quorum_queue() {
    let broker = Broker::start();
    let mut holder = broker.raw();
    let mut rival = broker.raw();
    holder.call(queue("q").durable().of_type("quorum"));
    holder.call(consume_exclusively("q", ""));
    match broker.deliberate_difference("accepts classic features on quorum queues") {
        Product::RabbitMq => assert_eq!(rival.call(consume("q", "")).id, method::BASIC_CONSUME_OK),
        Product::Lebre => {
            let text = "ACCESS_REFUSED - queue 'q' in vhost 'V' in exclusive use";
            rival.assert_channel_error(consume("q", ""), 403, text);
        }
    }
}

#[tokio::test]
async fn cancelling_stops_deliveries_and_requeues_nothing() {
    let broker = Broker::start();
    let client = broker.client().await;
    for spec in classic_and_quorum() {
        let name = client.declare_with(spec, &["acked", "requeued"]).await;
        let mut inbox = client.consume(&name).await;
        let held = inbox.expect(&["acked", "requeued"]).await;
        client.cancel(&inbox).await;
        client.fill(&name, &["later"]).await;
        inbox.expect_end().await;
        assert_eq!(client.drain(&name).await, ["later"]);

        client.ack(held[0].delivery_tag).await;
        client.requeue(held[1].delivery_tag).await;
        client.expect_ready(&name, 1).await;
        assert_eq!(client.drain(&name).await, ["requeued"]);
    }
}

#[test]
fn cancelling_an_unknown_tag_succeeds() {
    let broker = Broker::start();
    let reply = broker.raw().call(cancel("unknown")).cancel_ok();
    assert_eq!(reply.consumer_tag.as_str(), "unknown");
}

#[test]
fn deleting_a_queue_cancels_its_consumers() {
    let broker = Broker::start();
    let mut consumer = broker.raw();
    let mut deleter = broker.raw();
    for spec in classic_and_quorum() {
        let name = spec.name.clone();
        consumer.call(spec);
        // The second round also shows that the cancellation freed the tag.
        consumer.call(consume(&name, "tag"));
        deleter.call(delete(&name));
        let notice = consumer.receive().cancel();
        assert_eq!((notice.consumer_tag.as_str(), notice.nowait), ("tag", true));
    }
}

#[test]
fn a_channel_that_deletes_its_own_queue_gets_delete_ok_before_the_cancel() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    for spec in classic_and_quorum() {
        let name = spec.name.clone();
        raw.call(spec);
        raw.call(consume(&name, "first"));
        raw.call(consume(&name, "second"));
        raw.send(delete(&name));
        assert_eq!(raw.receive().id, method::QUEUE_DELETE_OK);
        let mut tags =
            [raw.receive(), raw.receive()].map(|frame| frame.cancel().consumer_tag.to_string());
        tags.sort();
        assert_eq!(tags, ["first", "second"]);
    }
}

#[test]
fn only_clients_that_ask_hear_of_a_cancellation() {
    let broker = Broker::start();
    let mut asking = broker.raw();
    let mut unaware = broker.socket();
    unaware.log_in(&[]);
    unaware.enter(broker.vhost(), &Raw::TUNING);
    asking.call(queue("q"));
    unaware.call(consume("q", ""));
    asking.call(consume("q", ""));
    broker.raw().call(delete("q"));
    assert_eq!(asking.receive().id, method::BASIC_CANCEL);
    unaware.assert_quiet();
}
