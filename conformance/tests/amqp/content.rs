//! Properties, headers and bodies arrive as they were sent.

use lapin::BasicProperties;
use lapin::types::{AMQPValue, DecimalValue};
use lebre_conformance::raw::method::{self, get, publish};
use lebre_conformance::raw::{Close, wire};
use lebre_conformance::{Broker, Product, classic_and_quorum, queue, string, table};

const PASSES_HEADERS_THROUGH: &str = "passes headers through untouched";

fn every_property() -> BasicProperties {
    let nested = table([("inner", AMQPValue::FieldArray(vec![AMQPValue::Void].into()))]);
    let headers = table([
        ("boolean", AMQPValue::Boolean(true)),
        ("i8", AMQPValue::ShortShortInt(i8::MIN)),
        ("u8", AMQPValue::ShortShortUInt(u8::MAX)),
        ("i16", AMQPValue::ShortInt(i16::MIN)),
        ("u16", AMQPValue::ShortUInt(u16::MAX)),
        ("i32", AMQPValue::LongInt(i32::MIN)),
        ("u32", AMQPValue::LongUInt(u32::MAX)),
        ("i64", AMQPValue::LongLongInt(i64::MIN)),
        ("f32", AMQPValue::Float(1.5)),
        ("f64", AMQPValue::Double(-2.25)),
        ("decimal", AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 314 })),
        ("string", string("ação")),
        ("array", AMQPValue::FieldArray(vec![string(""), AMQPValue::LongInt(1)].into())),
        ("timestamp", AMQPValue::Timestamp(1_700_000_000)),
        ("table", AMQPValue::FieldTable(nested)),
        ("bytes", AMQPValue::ByteArray(vec![0, 255].into())),
        ("void", AMQPValue::Void),
    ]);
    BasicProperties::default()
        .with_content_type("text/plain".into())
        .with_content_encoding("utf-8".into())
        .with_headers(headers)
        .with_delivery_mode(2)
        .with_priority(3)
        .with_correlation_id("correlation".into())
        .with_reply_to("replies".into())
        .with_expiration("600000".into())
        .with_message_id("id".into())
        .with_timestamp(1_700_000_001)
        .with_type("type".into())
        .with_user_id("guest".into())
        .with_app_id("app".into())
        .with_cluster_id("cluster".into())
}

fn round_trip(broker: &Broker, properties: &[u8]) -> Vec<u8> {
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.send(publish("", "q").content(properties, "m"));
    raw.call(method::get_no_ack("q")).content.properties
}

#[tokio::test]
async fn every_property_and_header_type_survives() {
    let broker = Broker::start();
    let client = broker.client().await;
    for spec in classic_and_quorum() {
        let name = client.declare_with(spec, &[]).await;
        let mut inbox = client.consume(&name).await;
        for properties in [every_property(), BasicProperties::default()] {
            client.publish_with("", &name, b"m", properties.clone()).await;
            assert_eq!(inbox.next().await.properties, properties, "{name}");
        }
        client.cancel(&inbox).await;
    }
}

#[tokio::test]
async fn bodies_of_any_size_survive() {
    let broker = Broker::start();
    let client = broker.client().await;
    let persistent = BasicProperties::default().with_delivery_mode(2);
    let pattern: Vec<u8> = (0..=250).cycle().take(1 << 20).collect();
    for spec in classic_and_quorum() {
        let name = client.declare_with(spec, &[]).await;
        // The middle sizes lie either side of one full frame.
        for size in [0, 1, 131_063, 131_064, 131_065, 1 << 20] {
            client.publish_with("", &name, &pattern[..size], persistent.clone()).await;
            assert!(client.get(&name).await.data == pattern[..size], "{size} bytes in {name}");
        }
    }
}

#[test]
fn an_empty_body_has_no_frame() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.send(publish("", "q").body(""));
    assert_eq!(raw.call(get("q")).id, method::BASIC_GET_OK);
    raw.assert_quiet();
}

#[test]
fn a_body_may_come_in_frames_of_any_size() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.send(publish("", "q"));
    raw.write(&wire::content_header(1, 4, wire::NO_PROPERTIES));
    for part in ["a", "", "bcd"] {
        raw.write(&wire::frame(wire::BODY, 1, part.as_bytes()));
    }
    assert_eq!(raw.call(get("q")).content.body, b"abcd");
}

#[test]
fn properties_and_headers_may_be_any_bytes() {
    let broker = Broker::start();
    let binary_correlation_id = b"\x04\x00\x03\xFF\x00\xFE".to_vec();
    let binary_header = wire::literal_headers(&[(b"\xFF", b"S\0\0\0\x02\xFE\x00")]);
    for properties in [binary_correlation_id, binary_header] {
        assert_eq!(round_trip(&broker, &properties), properties);
    }
}

#[test]
fn nested_tables_keep_their_order() {
    let nested = [&b"F"[..], &wire::literal_table(&[(b"z", b"V"), (b"a", b"V")])].concat();
    let properties = wire::literal_headers(&[(b"nested", &nested)]);
    assert_eq!(round_trip(&Broker::start(), &properties), properties);
}

#[test]
fn the_order_of_headers() {
    let broker = Broker::start();
    let sent = wire::literal_headers(&[(b"z", b"V"), (b"a", b"V")]);
    let expected = match broker.deliberate_difference(PASSES_HEADERS_THROUGH) {
        Product::RabbitMq => wire::literal_headers(&[(b"a", b"V"), (b"z", b"V")]),
        Product::Lebre => sent.clone(),
    };
    assert_eq!(round_trip(&broker, &sent), expected);
}

#[test]
fn repeated_headers_and_type_upper_l() {
    let broker = Broker::start();
    let long = |letter: u8| [&[letter][..], &7_i64.to_be_bytes()].concat();
    let (first, second): (&[u8], &[u8]) = (b"t\x01", b"t\x00");
    let sent = wire::literal_headers(&[(b"a", first), (b"a", second), (b"b", &long(b'L'))]);
    let expected = match broker.deliberate_difference(PASSES_HEADERS_THROUGH) {
        Product::RabbitMq => wire::literal_headers(&[(b"a", first), (b"b", &long(b'l'))]),
        Product::Lebre => sent.clone(),
    };
    assert_eq!(round_trip(&broker, &sent), expected);
}

#[test]
fn a_header_that_is_not_a_number_or_has_type_upper_u() {
    let broker = Broker::start();
    let not_a_number = [&b"d"[..], &f64::NAN.to_be_bytes()].concat();
    for value in [&not_a_number[..], b"U\x00\x07"] {
        let sent = wire::literal_headers(&[(b"key", value)]);
        match broker.deliberate_difference(PASSES_HEADERS_THROUGH) {
            Product::RabbitMq => {
                let close = broker.raw().refusal(publish("", "q").content(&sent, "m"));
                assert_eq!(close, Close::connection(541, method::NONE, "INTERNAL_ERROR"));
            }
            Product::Lebre => assert_eq!(round_trip(&broker, &sent), sent),
        }
    }
}
