//! Content headers, properties, bodies, and the shortcuts for publish and deliver.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame};
use amq_protocol::protocol::BasicProperties;
use lebre_codec::content::{self, Address, BASIC_CLASS, DeliverWriter};
use lebre_codec::method::{BasicDeliver, BasicPublish};
use lebre_codec::{ContentHeader, FrameKind, Properties, SyntaxError, frame};
use proptest::prelude::*;

use crate::reference::{AsOurs, Field, Fields, bytes, decode, encode, fields, only_frame};
use crate::seeded;

macro_rules! properties {
    ($($name:ident $setter:ident,)*) => {
        /// Has the properties whose bits are set in `present`.
        pub fn their_properties(fields: &Fields, present: u16) -> BasicProperties {
            let mut theirs = BasicProperties::default();
            let mut places = 0..;
            $(if let Some(place) = places.next().filter(|place| present >> place & 1 == 1) {
                theirs = theirs.$setter(Field::pick(fields, place));
            })*
            theirs
        }

        fn our_properties<'a>(theirs: &'a BasicProperties, fields: &'a Fields) -> Properties<'a> {
            Properties { $($name: theirs.$name().as_ref().map(|value| value.as_ours(fields)),)* }
        }
    };
}

properties! {
    content_type with_content_type,
    content_encoding with_content_encoding,
    headers with_headers,
    delivery_mode with_delivery_mode,
    priority with_priority,
    correlation_id with_correlation_id,
    reply_to with_reply_to,
    expiration with_expiration,
    message_id with_message_id,
    timestamp with_timestamp,
    kind with_type,
    user_id with_user_id,
    app_id with_app_id,
    cluster_id with_cluster_id,
}

pub fn their_header(channel: u16, properties: BasicProperties, body_size: usize) -> AMQPFrame {
    let body_size = body_size as u64;
    AMQPFrame::Header(channel, AMQPContentHeader { class_id: BASIC_CLASS, body_size, properties })
}

#[test]
fn unknown_flags_are_refused() {
    for flags in [[0, 1], [0, 2]] {
        assert_eq!(Properties::parse(&flags), Err(SyntaxError::UnknownProperties));
    }
}

#[test]
fn only_delivery_mode_two_is_persistent() {
    let persistent =
        |delivery_mode| Properties { delivery_mode, ..Default::default() }.is_persistent();
    assert_eq!([None, Some(1), Some(2), Some(3)].map(persistent), [false, false, true, false]);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_reference_reads_our_headers(
        fields in fields(), present: u16, body_size: usize, channel in 1..=u16::MAX,
    ) {
        let theirs = their_properties(&fields, present);
        let ours = our_properties(&theirs, &fields);
        let mut out = Vec::new();
        content::write_header(&mut out, channel, &ours.to_bytes(), body_size);
        prop_assert_eq!(decode(&out), their_header(channel, theirs, body_size));
    }

    #[test]
    fn we_read_the_references_headers(
        fields in fields(), present: u16, body_size: usize, channel in 1..=u16::MAX,
    ) {
        let theirs = their_properties(&fields, present);
        let bytes = encode(&their_header(channel, theirs.clone(), body_size));
        let frame = only_frame(&bytes);
        prop_assert_eq!((frame.kind, frame.channel), (FrameKind::Header, channel));
        let header = ContentHeader::parse(frame.payload).unwrap();
        prop_assert_eq!((header.class, header.body_size), (BASIC_CLASS, body_size as u64));
        prop_assert_eq!(Properties::parse(header.properties), Ok(our_properties(&theirs, &fields)));
    }

    #[test]
    fn properties_that_are_cut_or_extended_are_refused(
        fields in fields(), present: u16, cut: prop::sample::Index,
    ) {
        let bytes = our_properties(&their_properties(&fields, present), &fields).to_bytes();
        let prefix = &bytes[..cut.index(bytes.len())];
        let extended = [&bytes[..], &[0]].concat();
        prop_assert_eq!(Properties::parse(prefix), Err(SyntaxError::Truncated));
        prop_assert_eq!(Properties::parse(&extended), Err(SyntaxError::TrailingBytes));
    }

    #[test]
    fn binary_ids_round_trip(correlation_id in bytes(255), message_id in bytes(255)) {
        let properties = Properties {
            correlation_id: Some(&correlation_id),
            message_id: Some(&message_id),
            ..Default::default()
        };
        let bytes = properties.to_bytes();
        prop_assert_eq!(Properties::parse(&bytes), Ok(properties));
    }

    #[test]
    fn a_body_fills_frames_of_the_agreed_size(
        body in bytes(200), payload_max in 1..100_usize, channel in 1..=u16::MAX,
    ) {
        let mut ours = Vec::new();
        content::write_body(&mut ours, channel, &body, payload_max + frame::OVERHEAD_BYTES);
        let frames = body.chunks(payload_max).map(|part| AMQPFrame::Body(channel, part.into()));
        prop_assert_eq!(ours, frames.flat_map(|frame| encode(&frame)).collect::<Vec<_>>());
    }

    #[test]
    fn a_publishs_address_becomes_the_same_deliver(
        (exchange, routing_key, consumer_tag) in (bytes(255), bytes(255), bytes(255)),
        (mandatory, immediate, redelivered) in any::<(bool, bool, bool)>(),
        channel: u16,
        delivery_tag: u64,
    ) {
        let exchange = &*exchange;
        let routing_key = &*routing_key;
        let consumer_tag = &*consumer_tag;
        let mut publish = Vec::new();
        BasicPublish { exchange, routing_key, mandatory, immediate }.write(&mut publish, channel);
        let address = Address::of_publish(only_frame(&publish).payload);
        prop_assert_eq!(address.split(), (exchange, routing_key));

        // Both must append to what a buffer holds already.
        let mut quick = publish.clone();
        let mut plain = publish.clone();
        let writer = DeliverWriter::new(channel, consumer_tag);
        writer.write(&mut quick, delivery_tag, redelivered, address);
        BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key }
            .write(&mut plain, channel);
        prop_assert_eq!(quick, plain);
    }
}
