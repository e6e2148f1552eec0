//! Per-consumer and global prefetch. What a limit holds back stays ready in the queue.

use lebre_conformance::raw::Request;
use lebre_conformance::raw::method::{self, consume, prefetch_global, publish};
use lebre_conformance::{Broker, Client, Product, classic_and_quorum, queue, text};

const SIX: &[&str] = &["1", "2", "3", "4", "5", "6"];

async fn client_with_six_in_q(broker: &Broker) -> Client {
    let client = broker.client().await;
    client.declare_with(queue("q"), SIX).await;
    client
}

#[tokio::test]
async fn each_settlement_lets_one_more_through() {
    let broker = Broker::start();
    for spec in classic_and_quorum() {
        let client = broker.client().await;
        let name = client.declare_with(spec, SIX).await;
        client.prefetch_per_consumer(2).await;
        let mut inbox = client.consume(&name).await;
        inbox.expect(&["1", "2"]).await;
        client.expect_ready(&name, 4).await;
        client.ack(2).await;
        inbox.expect(&["3"]).await;
        client.expect_ready(&name, 3).await;
        client.ack_through(3).await;
        inbox.expect(&["4", "5"]).await;
        client.expect_ready(&name, 1).await;
    }
}

#[tokio::test]
async fn a_requeued_message_comes_before_the_backlog() {
    let broker = Broker::start();
    let client = client_with_six_in_q(&broker).await;
    client.prefetch_per_consumer(1).await;
    let mut inbox = client.consume("q").await;
    inbox.expect(&["1"]).await;
    client.requeue(1).await;
    assert!(inbox.expect(&["1"]).await[0].redelivered);
}

#[tokio::test]
async fn each_consumer_keeps_the_limit_it_started_with() {
    let broker = Broker::start();
    let client = client_with_six_in_q(&broker).await;
    client.prefetch_per_consumer(1).await;
    let mut early = client.consume("q").await;
    early.expect(&["1"]).await;
    client.prefetch_per_consumer(3).await;
    let mut late = client.consume("q").await;
    late.expect(&["2", "3", "4"]).await;
    client.ack(1).await;
    early.expect(&["5"]).await;
    client.expect_ready("q", 1).await;
}

#[tokio::test]
async fn a_full_consumer_loses_its_turn() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare(queue("q")).await;
    client.prefetch_per_consumer(1).await;
    let mut limited = client.consume("q").await;
    client.prefetch_per_consumer(0).await;
    let mut unlimited = client.consume("q").await;
    client.fill("q", SIX).await;
    limited.expect(&SIX[..1]).await;
    unlimited.expect(&SIX[1..]).await;
}

#[tokio::test]
async fn the_per_consumer_limit_ignores_gets_and_no_ack_consumers() {
    let broker = Broker::start();
    let client = client_with_six_in_q(&broker).await;
    client.prefetch_per_consumer(1).await;
    client.get("q").await;
    let mut limited = client.consume("q").await;
    limited.expect(&["2"]).await;
    assert_eq!(text(&client.get("q").await.delivery), "3");
    client.consume_no_ack("q").await.expect(&["4", "5", "6"]).await;
}

#[tokio::test]
async fn the_global_limit_is_shared_across_queues() {
    let broker = Broker::start();
    let client = client_with_six_in_q(&broker).await;
    client.declare_with(queue("short"), &["a", "b"]).await;
    client.prefetch_global(3).await;
    let mut short = client.consume("short").await;
    short.expect(&["a", "b"]).await;
    let mut long = client.consume("q").await;
    long.expect(&["1"]).await;
    client.expect_ready("q", 5).await;
    client.ack_through(2).await;
    long.expect(&["2", "3"]).await;
    client.expect_ready("q", 3).await;
}

#[tokio::test]
async fn the_global_limit_belongs_to_one_channel() {
    let broker = Broker::start();
    let client = client_with_six_in_q(&broker).await;
    client.prefetch_global(1).await;
    let mut limited = client.consume("q").await;
    limited.expect(&SIX[..1]).await;
    let other = client.other_channel().await;
    other.consume("q").await.expect(&SIX[1..]).await;
}

#[tokio::test]
async fn raising_the_global_limit_applies_at_once() {
    let broker = Broker::start();
    let client = client_with_six_in_q(&broker).await;
    client.prefetch_global(1).await;
    let mut inbox = client.consume("q").await;
    inbox.expect(&["1"]).await;
    client.prefetch_global(3).await;
    inbox.expect(&["2", "3"]).await;
    client.expect_ready("q", 3).await;
    client.prefetch_global(0).await;
    inbox.expect(&["4", "5", "6"]).await;
}

#[tokio::test]
async fn a_new_global_limit_counts_earlier_deliveries() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare_with(queue("q"), &SIX[..3]).await;
    let mut inbox = client.consume("q").await;
    inbox.expect(&SIX[..3]).await;
    client.prefetch_global(2).await;
    client.fill("q", &SIX[3..]).await;
    client.expect_ready("q", 3).await;
    client.ack_through(2).await;
    inbox.expect(&["4"]).await;
    client.expect_ready("q", 2).await;
}

#[tokio::test]
async fn the_global_limit_ignores_gets() {
    let broker = Broker::start();
    let client = client_with_six_in_q(&broker).await;
    client.prefetch_global(1).await;
    client.get("q").await;
    let mut inbox = client.consume("q").await;
    inbox.expect(&["2"]).await;
    assert_eq!(text(&client.get("q").await.delivery), "3");
}

#[tokio::test]
async fn a_no_ack_consumer_never_fills_the_global_limit() {
    let broker = Broker::start();
    let client = client_with_six_in_q(&broker).await;
    client.prefetch_global(1).await;
    client.consume_no_ack("q").await.expect(SIX).await;
}

#[tokio::test]
async fn a_full_global_limit_holds_back_a_no_ack_consumer() {
    let broker = Broker::start();
    let client = client_with_six_in_q(&broker).await;
    client.declare_with(queue("filler"), &["held"]).await;
    client.prefetch_global(1).await;
    let mut filler = client.consume("filler").await;
    filler.expect(&["held"]).await;
    let mut no_ack = client.consume_no_ack("q").await;
    assert_eq!(text(&client.get("q").await.delivery), "1");
    client.ack(1).await;
    no_ack.expect(&SIX[1..]).await;
}

#[tokio::test]
async fn setting_a_per_consumer_limit_clears_the_global_one() {
    let broker = Broker::start();
    let client = client_with_six_in_q(&broker).await;
    client.prefetch_global(2).await;
    client.prefetch_per_consumer(4).await;
    let mut inbox = client.consume("q").await;
    inbox.expect(&SIX[..4]).await;
    client.expect_ready("q", 2).await;
}

#[tokio::test]
async fn a_global_limit_set_second_applies_beside_the_per_consumer_one() {
    let broker = Broker::start();
    let client = client_with_six_in_q(&broker).await;
    client.prefetch_per_consumer(2).await;
    client.prefetch_global(3).await;
    let mut first = client.consume("q").await;
    first.expect(&["1", "2"]).await;
    let mut second = client.consume("q").await;
    second.expect(&["3"]).await;
    client.expect_ready("q", 3).await;
}

#[test]
fn a_global_limit_on_a_quorum_queue() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q").durable().of_type("quorum"));
    raw.call(prefetch_global(1));
    match broker.deliberate_difference("accepts classic features on quorum queues") {
        Product::RabbitMq => {
            let text = "NOT_IMPLEMENTED - queue 'q' in vhost 'V' does not support global qos";
            raw.assert_connection_error(consume("q", ""), 540, text);
        }
        Product::Lebre => {
            raw.call(consume("q", ""));
            raw.call(publish("", "q").body("delivered")).deliver();
            raw.send(publish("", "q").body("held back"));
            assert_eq!(raw.call(method::get("q")).id, method::BASIC_GET_OK);
        }
    }
}

#[test]
fn prefetch_size_is_not_implemented() {
    let request = Request::new(method::BASIC_QOS).long(5).short(0).bits(&[]);
    let text = "NOT_IMPLEMENTED - prefetch_size!=0 (5)";
    Broker::start().raw().assert_connection_error(request, 540, text);
}
