//! One cycle of a publisher's messages, encoded once and stamped anew on each lap.

use lebre_codec::method::BasicPublish;
use lebre_codec::{Properties, content, frame};

use super::body::{Bodies, STAMP_BYTES, Stamp};
use super::{Workload, routing};
use crate::client::CHANNEL;

pub struct Ring {
    frames: Vec<u8>,
    slots: Vec<Slot>,
    next: usize,
    period: u64,
}

struct Slot {
    start: usize,
    stamp_start: usize,
    /// The stamp for the coming lap.
    stamp: Stamp,
}

impl Ring {
    pub fn new(
        workload: &Workload,
        bodies: &Bodies,
        exchange: &str,
        publisher: u16,
        frame_max: usize,
    ) -> Self {
        let headers = routing::message_headers(workload.headers);
        let properties = Properties {
            headers: (workload.headers > 0).then(|| headers.as_table()),
            delivery_mode: workload.persistent.then_some(2),
            ..Properties::default()
        }
        .to_bytes();
        let mut frames = Vec::new();
        let mut slots = Vec::new();
        for sequence in 0..bodies.period() {
            for route in 0..workload.routes() {
                let start = frames.len();
                let stamp = Stamp { publisher, route, sequence };
                BasicPublish {
                    exchange: exchange.as_bytes(),
                    routing_key: routing::key(workload.routing, route, sequence).as_bytes(),
                    // Without this flag, a message that went nowhere would be confirmed like any
                    // other.
                    mandatory: workload.confirm_window.is_some(),
                    immediate: false,
                }
                .write(&mut frames, CHANNEL);
                content::write_header(&mut frames, CHANNEL, &properties, workload.body_bytes);
                slots.push(Slot { start, stamp_start: frames.len() + frame::HEAD_BYTES, stamp });
                content::write_body(&mut frames, CHANNEL, &bodies.body(stamp), frame_max);
            }
        }
        Self { frames, slots, next: 0, period: bodies.period() }
    }

    /// The frames of the next messages and their count: `wanted`, or the rest of this lap.
    pub fn take(&mut self, wanted: u64) -> (&[u8], u64) {
        let first = self.next;
        let count = (self.slots.len() - first).min(wanted.try_into().unwrap_or(usize::MAX));
        for slot in &mut self.slots[first..first + count] {
            self.frames[slot.stamp_start..][..STAMP_BYTES].copy_from_slice(&slot.stamp.to_bytes());
            slot.stamp.sequence += self.period;
        }
        let end = self.slots.get(first + count).map_or(self.frames.len(), |slot| slot.start);
        self.next = (first + count) % self.slots.len();
        (&self.frames[self.slots[first].start..end], count as u64)
    }
}
