//! Transactions over publishes and acknowledgements.

use lebre_conformance::raw::Request;
use lebre_conformance::raw::method::{self, ack, get, publish, publish_mandatory};
use lebre_conformance::{Broker, Client, Soon, classic_and_quorum, queue, text};

async fn transactional(client: &Client) -> Client {
    let channel = client.other_channel().await;
    channel.tx_select().soon().await;
    channel
}

#[tokio::test]
async fn publishes_wait_for_the_commit() {
    let broker = Broker::start();
    let client = broker.client().await;
    let tx = transactional(&client).await;
    for spec in classic_and_quorum() {
        let name = tx.declare_with(spec, &["a", "b"]).await;
        tx.assert_empty(&name).await;
        tx.tx_commit().soon().await;
        assert_eq!(client.drain(&name).await, ["a", "b"]);
    }
}

#[tokio::test]
async fn rollback_discards_publishes() {
    let broker = Broker::start();
    let client = broker.client().await;
    let tx = transactional(&client).await;
    tx.declare_with(queue("q"), &["discarded"]).await;
    tx.tx_rollback().soon().await;
    tx.fill("q", &["kept"]).await;
    tx.tx_commit().soon().await;
    assert_eq!(client.drain("q").await, ["kept"]);
}

#[tokio::test]
async fn a_second_select_and_an_empty_commit_change_nothing() {
    let broker = Broker::start();
    let client = broker.client().await;
    let tx = transactional(&client).await;
    tx.declare_with(queue("q"), &["once"]).await;
    tx.tx_select().soon().await;
    tx.tx_commit().soon().await;
    tx.tx_commit().soon().await;
    assert_eq!(client.drain("q").await, ["once"]);
}

#[tokio::test]
async fn closing_the_channel_undoes_what_was_not_committed() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare_with(queue("q"), &["committed", "uncommitted"]).await;
    let tx = transactional(&client).await;
    tx.ack(tx.get("q").await.delivery_tag).await;
    tx.tx_commit().soon().await;
    tx.ack(tx.get("q").await.delivery_tag).await;
    tx.fill("q", &["never published"]).await;
    tx.close_channel().await;
    client.expect_ready("q", 1).await;
    assert_eq!(client.drain("q").await, ["uncommitted"]);
}

#[tokio::test]
async fn rollback_makes_acks_outstanding_again_without_requeueing() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare_with(queue("q"), &["a", "b"]).await;
    let tx = transactional(&client).await;
    tx.get("q").await;
    tx.get("q").await;
    tx.ack_through(2).await;
    tx.tx_rollback().soon().await;
    tx.assert_empty("q").await;
    tx.ack(1).await;
    tx.tx_commit().soon().await;
    tx.close_channel().await;
    client.expect_ready("q", 1).await;
    assert_eq!(client.drain("q").await, ["b"]);
}

#[tokio::test]
async fn a_requeue_waits_for_the_commit() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare_with(queue("q"), &["m"]).await;
    let tx = transactional(&client).await;
    tx.requeue(tx.get("q").await.delivery_tag).await;
    tx.assert_empty("q").await;
    tx.tx_commit().soon().await;
    assert!(tx.get("q").await.redelivered);
}

#[tokio::test]
async fn an_ack_frees_prefetch_only_at_the_commit() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare_with(queue("q"), &["a", "b", "c"]).await;
    let tx = transactional(&client).await;
    tx.prefetch_per_consumer(1).await;
    let mut inbox = tx.consume("q").await;
    tx.ack(inbox.next().await.delivery_tag).await;
    assert_eq!(text(&tx.get("q").await.delivery), "b");
    tx.tx_commit().soon().await;
    inbox.expect(&["c"]).await;
}

#[test]
fn returns_wait_for_the_commit() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(Request::new(method::TX_SELECT));
    raw.send(publish_mandatory("", "nowhere").body("m"));
    raw.assert_quiet();
    assert_eq!(raw.call(Request::new(method::TX_COMMIT)).id, method::BASIC_RETURN);
    assert_eq!(raw.receive().id, method::TX_COMMIT_OK);
}

#[test]
fn exchanges_and_tags_are_checked_at_once() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(Request::new(method::TX_SELECT));
    let text = "NOT_FOUND - no exchange 'absent' in vhost 'V'";
    raw.assert_channel_error(publish("absent", "").body("m"), 404, text);

    raw.call(queue("q"));
    raw.send(publish("", "q").body("m"));
    raw.call(Request::new(method::TX_SELECT));
    raw.call(get("q")).get_ok();
    raw.send(ack(1));
    raw.assert_channel_error(ack(1), 406, "PRECONDITION_FAILED - unknown delivery tag 1");
}

#[test]
fn commit_and_rollback_need_a_transaction() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    for id in [method::TX_COMMIT, method::TX_ROLLBACK] {
        let text = "PRECONDITION_FAILED - channel is not transactional";
        raw.assert_channel_error(Request::new(id), 406, text);
    }
}
