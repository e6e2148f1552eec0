//! Which messages each type of exchange passes on.

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use lebre_conformance::{Broker, Client, exchange, queue, string, table};

#[tokio::test]
async fn the_default_exchange_routes_by_queue_name() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare(queue("a")).await;
    client.declare(queue("b")).await;
    client.publish("", "a", "for a").await;
    client.publish("", "absent", "for nobody").await;
    assert_eq!(client.drain("a").await, ["for a"]);
    client.assert_empty("b").await;
}

/// Binds a queue for each binding key, publishes every routing key, and checks who got which.
async fn assert_routes(kind: &str, keys: &[&str], expected: &[(&str, &[&str])]) {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare_exchange(exchange("x", kind)).await;
    for (index, (binding_key, _)) in expected.iter().enumerate() {
        let name = index.to_string();
        client.declare(queue(&name)).await;
        client.bind(&name, "x", binding_key).await;
    }
    for key in keys {
        client.publish("x", key, key).await;
    }
    for (index, (binding_key, matches)) in expected.iter().enumerate() {
        let routed = client.drain(&index.to_string()).await;
        assert_eq!(routed, *matches, "bound with {binding_key:?}");
    }
}

#[tokio::test]
async fn direct_matches_the_whole_key() {
    let expected: &[(&str, &[&str])] =
        &[("a", &["a"]), ("a", &["a"]), ("", &[""]), ("#", &["#"]), ("a.*", &[])];
    assert_routes("direct", &["a", "A", "a.b", "", "#"], expected).await;
}

#[tokio::test]
async fn fanout_ignores_keys() {
    let keys = &["a", "b", ""];
    assert_routes("fanout", keys, &[("a", keys), ("", keys)]).await;
}

#[tokio::test]
async fn topic_wildcards_stand_for_words() {
    let keys = &["a", "a.b", "a.c", "a.b.c", "b.c", "a.b.b.c"];
    let expected: &[(&str, &[&str])] = &[
        ("a.b", &["a.b"]),
        ("*", &["a"]),
        ("a.*", &["a.b", "a.c"]),
        ("*.*.c", &["a.b.c"]),
        ("#", keys),
        ("#.#", keys),
        ("a.#", &["a", "a.b", "a.c", "a.b.c", "a.b.b.c"]),
        ("#.c", &["a.c", "a.b.c", "b.c", "a.b.b.c"]),
        ("a.#.c", &["a.c", "a.b.c", "a.b.b.c"]),
        ("#.b.#", &["a.b", "a.b.c", "b.c", "a.b.b.c"]),
        ("*.#.*.*", &["a.b.c", "a.b.b.c"]),
    ];
    assert_routes("topic", keys, expected).await;
}

#[tokio::test]
async fn topic_words_may_be_empty_but_the_empty_key_has_none() {
    let keys = &["", ".", "a", "a.", "a..b"];
    let expected: &[(&str, &[&str])] = &[
        ("", &[""]),
        ("#", keys),
        ("*", &["a"]),
        ("*.*", &[".", "a."]),
        ("a.", &["a."]),
        ("a.*.b", &["a..b"]),
    ];
    assert_routes("topic", keys, expected).await;
}

#[tokio::test]
async fn topic_wildcards_work_only_as_whole_words_of_a_binding() {
    let expected: &[(&str, &[&str])] = &[("a*", &["a*"]), ("a#", &[]), ("ab", &["ab"])];
    assert_routes("topic", &["ab", "a*", "*", "#"], expected).await;
}

async fn headers_match(client: &Client, binding: FieldTable, headers: Option<FieldTable>) -> bool {
    let name = client.declare(queue("").exclusive()).await.name().to_string();
    client.bind_with(&name, "amq.headers", "ignored", binding).await;
    let mut properties = BasicProperties::default();
    if let Some(headers) = headers {
        properties = properties.with_headers(headers);
    }
    client.publish_with("amq.headers", "", b"", properties).await;
    client.drain(&name).await.len() == 1
}

/// A table of strings, written as `key=value key=value`.
fn strings(pairs: &str) -> FieldTable {
    let pairs = pairs.split(' ').filter_map(|pair| pair.split_once('='));
    table(pairs.map(|(key, value)| (key, string(value))))
}

#[tokio::test]
async fn headers_follow_x_match() {
    let broker = Broker::start();
    let client = broker.client().await;
    for (binding, headers, expected) in [
        ("a=1 b=2", "a=1 b=2 c=3", true),
        ("a=1 b=2", "a=1", false),
        ("x-match=all a=1 b=2", "a=1 b=2", true),
        ("x-match=all a=1 b=2", "a=1 b=3", false),
        ("x-match=any a=1 b=2", "a=0 b=2", true),
        ("x-match=any a=1 b=2", "a=2 c=1", false),
        ("x-match=all", "a=1", true),
        ("x-match=any", "a=1", false),
        ("x-match=all x-a=1", "x-a=2", true),
        ("x-match=any x-a=1", "x-a=1", false),
        ("x-match=all-with-x x-a=1 b=2", "x-a=1 b=2", true),
        ("x-match=all-with-x x-a=1 b=2", "b=2", false),
        ("x-match=any-with-x x-a=1 b=2", "x-a=1", true),
        ("x-match=any-with-x x-a=1", "x-match=any-with-x", false),
    ] {
        let matched = headers_match(&client, strings(binding), Some(strings(headers))).await;
        assert_eq!(matched, expected, "binding {binding:?}, headers {headers:?}");
    }
}

#[tokio::test]
async fn a_message_without_headers_matches_only_an_empty_all() {
    let broker = Broker::start();
    let client = broker.client().await;
    for (binding, expected) in [("", true), ("x-match=any", false), ("a=1", false)] {
        let matched = headers_match(&client, strings(binding), None).await;
        assert_eq!(matched, expected, "binding {binding:?}");
    }
}

#[tokio::test]
async fn header_values_compare_by_meaning() {
    use AMQPValue::{Boolean, Double, LongInt, LongLongInt, ShortShortUInt, Void};
    let broker = Broker::start();
    let client = broker.client().await;
    for (bound, sent, expected) in [
        (LongInt(7), Some(LongLongInt(7)), true),
        (LongInt(7), Some(ShortShortUInt(7)), true),
        (LongInt(7), Some(LongInt(8)), false),
        (LongInt(7), Some(Double(7.0)), false),
        (LongInt(7), Some(string("7")), false),
        (Boolean(true), Some(Boolean(true)), true),
        (Boolean(true), Some(LongInt(1)), false),
        (Void, Some(string("anything")), true),
        (Void, None, false),
    ] {
        let case = format!("bound {bound:?}, sent {sent:?}");
        let headers = table(sent.map(|value| ("key", value)));
        let matched = headers_match(&client, table([("key", bound)]), Some(headers)).await;
        assert_eq!(matched, expected, "{case}");
    }
}
