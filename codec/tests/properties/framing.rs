//! Frames in a stream that arrives in pieces.

use amq_protocol::frame::{AMQPFrame, ProtocolVersion};
use lebre_codec::{Frame, FrameError, FrameKind, PROTOCOL_HEADER, frame};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::reference::{bytes, decode, encode, only_frame};
use crate::seeded;

const KINDS: &[FrameKind] =
    &[FrameKind::Method, FrameKind::Header, FrameKind::Body, FrameKind::Heartbeat];

fn written(kind: FrameKind, channel: u16, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Frame { kind, channel, payload }.write(&mut out);
    out
}

#[test]
fn the_constants_are_those_of_the_reference() {
    assert_eq!(encode(&AMQPFrame::Heartbeat), frame::HEARTBEAT);
    assert_eq!(only_frame(&frame::HEARTBEAT).kind, FrameKind::Heartbeat);
    assert_eq!(encode(&AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1())), PROTOCOL_HEADER);
}

#[test]
fn an_unknown_type_or_a_wrong_end_is_refused() {
    for byte in 0..=u8::MAX {
        let known = KINDS.iter().any(|&kind| kind as u8 == byte);
        let fault = Frame::parse(&[byte, 0, 0, 0, 0, 0, 0, frame::END], 0).err();
        assert_eq!(fault, (!known).then_some(FrameError::UnknownKind { kind: byte }));
        let fault = Frame::parse(&[3, 0, 0, 0, 0, 0, 0, byte], 0).err();
        assert_eq!(
            fault,
            (byte != frame::END).then_some(FrameError::BadEnd { kind: 3, end: byte })
        );
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn body_frames_agree_with_the_reference(channel in 1..=u16::MAX, payload in bytes(600)) {
        let theirs = AMQPFrame::Body(channel, payload.clone());
        let bytes = encode(&theirs);
        let ours = Frame { kind: FrameKind::Body, channel, payload: &payload };
        prop_assert_eq!(only_frame(&bytes), ours);
        prop_assert_eq!(decode(&written(FrameKind::Body, channel, &payload)), theirs);
    }

    #[test]
    fn a_prefix_gives_its_whole_frames_and_then_waits(
        frames in vec((select(KINDS), any::<u16>(), bytes(40)), 1..6),
    ) {
        let stream: Vec<u8> =
            frames.iter().flat_map(|(kind, channel, data)| written(*kind, *channel, data)).collect();
        for len in 0..=stream.len() {
            let mut rest = &stream[..len];
            for (kind, channel, payload) in &frames {
                let sent = Frame { kind: *kind, channel: *channel, payload };
                let Some(after) = rest.get(sent.wire_len()..) else { break };
                prop_assert_eq!(Frame::parse(rest, 40), Ok(Some(sent)));
                rest = after;
            }
            prop_assert_eq!(Frame::parse(rest, 40), Ok(None));
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_on_its_head(size in 1..=u32::MAX as usize) {
        let head = frame::head(FrameKind::Body, 1, size);
        let max = size - 1;
        prop_assert_eq!(Frame::parse(&head, max), Err(FrameError::TooLarge { kind: 3, size, max }));
        prop_assert_eq!(Frame::parse(&head, size), Ok(None));
    }
}
