//! Declaring, naming, purging and deleting queues.

use lapin::options::{QueueDeleteOptions, QueuePurgeOptions};
use lebre_conformance::raw::method::{
    self, bind, cancel, confirm_select, consume, delete, delete_with, get, publish, purge, unbind,
};
use lebre_conformance::{Broker, Product, Soon, classic_and_quorum, queue, string};

const IF_EMPTY: QueueDeleteOptions =
    QueueDeleteOptions { if_empty: true, if_unused: false, nowait: false };
const IF_UNUSED: QueueDeleteOptions =
    QueueDeleteOptions { if_empty: false, if_unused: true, nowait: false };

#[track_caller]
pub fn assert_generated(name: &str, prefix: &str) {
    let random = name.strip_prefix(prefix).unwrap_or_default();
    let is_base64url = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    assert!(random.len() == 22 && random.bytes().all(is_base64url), "{name}");
}

#[tokio::test]
async fn declare_counts_ready_messages_and_consumers() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.prefetch_per_consumer(1).await;
    for spec in classic_and_quorum() {
        let name = client.declare_with(spec.clone(), &["a", "b", "c"]).await;
        let mut inbox = client.consume(&name).await;
        inbox.expect(&["a"]).await;
        let declared = client.declare(spec).await;
        assert_eq!((declared.message_count(), declared.consumer_count()), (2, 1), "{name}");
        client.cancel(&inbox).await;
    }
}

#[tokio::test]
async fn the_broker_names_a_nameless_queue() {
    let broker = Broker::start();
    let client = broker.client().await;
    let first = client.declare_with(queue(""), &["first"]).await;
    let second = client.declare_with(queue(""), &["second"]).await;
    assert_generated(&first, "amq.gen-");
    assert_eq!(client.drain(&first).await, ["first"]);
    assert_eq!(client.drain(&second).await, ["second"]);
}

#[test]
fn the_amq_prefix_is_reserved_even_for_a_generated_name() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let generated = raw.call(queue("")).declare_ok().queue;
    for name in ["amq.new", generated.as_str()] {
        let text = format!("ACCESS_REFUSED - queue name '{name}' contains reserved prefix 'amq.*'");
        raw.assert_channel_error(queue(name), 403, &text);
    }
    assert!(raw.finds(queue(generated.as_str()).passive()));
}

#[test]
fn names_lose_their_line_breaks_and_nothing_else() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let longest = "n".repeat(255);
    for (asked, given) in [("a\r\nb", "ab"), (" fila/ação\t", " fila/ação\t"), (&longest, &longest)]
    {
        assert_eq!(raw.call(queue(asked).durable()).declare_ok().queue.as_str(), given);
        raw.send(publish("", given).body(given));
        assert_eq!(raw.call(get(given)).content.body, given.as_bytes());
    }
}

#[test]
fn a_missing_queue_is_not_found() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    for request in [queue("q").passive().into(), get("q"), consume("q", ""), purge("q")] {
        raw.assert_channel_error(request, 404, "NOT_FOUND - no queue 'q' in vhost 'V'");
    }
}

#[test]
fn an_empty_name_means_the_last_queue_declared() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("earlier"));
    raw.call(queue("last"));
    raw.call(bind("", "amq.direct", ""));
    raw.send(publish("amq.direct", "last").body("the key defaults too"));
    assert_eq!(raw.call(get("")).content.body, b"the key defaults too");
    raw.call(queue("earlier").passive());
    raw.call(delete(""));
    assert!(!raw.finds(queue("earlier").passive()));
    assert!(raw.finds(queue("last").passive()));
}

#[test]
fn an_empty_name_needs_a_declare_on_the_same_channel() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.call(method::channel_close());
    raw.call(method::channel_open(1));
    for request in [
        get(""),
        consume("", ""),
        purge(""),
        delete(""),
        bind("", "amq.direct", "key"),
        unbind("", "amq.direct", "key"),
    ] {
        raw.assert_channel_error(request, 404, "NOT_FOUND - no previously declared queue");
    }
}

#[test]
fn a_redeclare_names_the_first_differing_flag() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    for (spec, flag) in [
        (queue("q").durable().auto_delete().of_type("quorum"), "durable"),
        (queue("q").auto_delete(), "auto_delete"),
    ] {
        let text = format!(
            "PRECONDITION_FAILED - inequivalent arg '{flag}' for queue 'q' in vhost 'V': \
             received 'true' but current is 'false'"
        );
        raw.assert_channel_error(spec, 406, &text);
    }
    raw.call(queue("q").argument("x-unknown", string("ignored")));
}

#[test]
fn a_passive_declare_ignores_flags_and_arguments() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    assert!(raw.finds(queue("q").durable().exclusive().auto_delete().of_type("odd").passive()));
}

#[tokio::test]
async fn purge_takes_only_ready_messages() {
    let broker = Broker::start();
    let client = broker.client().await;
    for spec in classic_and_quorum() {
        let name = client.declare_with(spec, &["held", "b", "c"]).await;
        let held = client.get(&name).await;
        let purge = client.queue_purge(name.as_str().into(), QueuePurgeOptions::default());
        assert_eq!(purge.soon().await, 2);
        client.requeue(held.delivery_tag).await;
        client.fill(&name, &["later"]).await;
        assert_eq!(client.drain(&name).await, ["held", "later"]);
    }
}

#[tokio::test]
async fn delete_counts_ready_messages_and_is_idempotent() {
    let broker = Broker::start();
    let client = broker.client().await;
    for spec in classic_and_quorum() {
        let name = client.declare_with(spec.clone(), &["held", "b", "c"]).await;
        client.get(&name).await;
        assert_eq!(client.delete(&name).await, 2);
        assert_eq!(client.delete(&name).await, 0);
        assert_eq!(client.declare(spec).await.message_count(), 0);
    }
}

#[tokio::test]
async fn deliveries_outlive_their_queue_and_never_enter_a_namesake() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare_with(queue("q"), &["acked", "requeued"]).await;
    let acked = client.get("q").await;
    let requeued = client.get("q").await;
    client.delete("q").await;
    client.declare_with(queue("q"), &["new"]).await;
    client.ack(acked.delivery_tag).await;
    client.requeue(requeued.delivery_tag).await;
    assert_eq!(client.drain("q").await, ["new"]);
}

#[test]
fn if_empty_sees_only_ready_messages() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.call(confirm_select());
    raw.call(publish("", "q").body("m")).ack();
    let text = "PRECONDITION_FAILED - queue 'q' in vhost 'V' not empty";
    raw.assert_channel_error(delete_with("q", IF_EMPTY), 406, text);
    raw.call(get("q")).get_ok();
    raw.call(delete_with("q", IF_EMPTY));
    assert!(!raw.finds(queue("q").passive()));
}

#[test]
fn if_unused_sees_consumers() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let mut consumer = broker.raw();
    raw.call(queue("q"));
    consumer.call(consume("q", "tag"));
    let text = "PRECONDITION_FAILED - queue 'q' in vhost 'V' in use";
    raw.assert_channel_error(delete_with("q", IF_UNUSED), 406, text);
    consumer.call(cancel("tag"));
    raw.call(delete_with("q", IF_UNUSED));
    assert!(!raw.finds(queue("q").passive()));
}

#[test]
fn conditional_deletion_of_a_quorum_queue() {
    let broker = Broker::start();
    for (options, flag) in [(IF_EMPTY, "if-empty"), (IF_UNUSED, "if-unused")] {
        let mut raw = broker.raw();
        raw.call(queue("q").durable().of_type("quorum"));
        let request = delete_with("q", options);
        match broker.deliberate_difference("accepts classic features on quorum queues") {
            Product::RabbitMq => {
                let text = format!(
                    "NOT_IMPLEMENTED - cannot delete queue 'q' in vhost 'V'. queue.delete \
                     operations with {flag} flag set are not supported by quorum queues"
                );
                raw.assert_connection_error(request, 540, &text);
            }
            Product::Lebre => assert_eq!(raw.call(request).id, method::QUEUE_DELETE_OK),
        }
    }
}
