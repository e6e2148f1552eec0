//! Publishes that came while the client had no credit. They are set aside so that the acks behind them
//! can be handled: an application that consumes and publishes on one connection could otherwise be waiting
//! for itself.

use std::sync::Arc;

use lebre_codec::method::BasicPublish;
use lebre_codec::{Frame, FrameKind, Method};
use lebre_engine::budget::{Budget, Share};
use lebre_engine::client::Client;

use crate::methods;

const MAX_BYTES: usize = 1024 * 1024;
/// A connection may park this much without taking from the node's budget.
const FREE_BYTES: usize = 32 * 1024;

#[derive(Debug)]
pub struct Parked {
    frames: Vec<u8>,
    share: Share,
    /// Parking stopped only because the input did.
    wants_input: bool,
}

impl Parked {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { frames: Vec::new(), share: Share::empty(budget), wants_input: false }
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn wants_input(&self) -> bool {
        self.wants_input
    }

    /// Takes the frames, to be handled before any new input.
    pub fn take(&mut self) -> Vec<u8> {
        self.wants_input = false;
        std::mem::take(&mut self.frames)
    }

    /// Puts back what `take` gave, less its first `used` bytes.
    pub fn put_back(&mut self, mut frames: Vec<u8>, used: usize) {
        if used < frames.len() {
            frames.drain(..used);
            self.frames = frames;
        }
    }

    /// Parks the publishes at the start of `input`, settles what is between them, and returns how many
    /// bytes that took.
    pub fn park(&mut self, input: &[u8], frame_max: usize, client: &mut Client) -> usize {
        if !client.has_unacked() {
            return 0;
        }
        let mut used = 0;
        while let Ok(frame) = Frame::parse(&input[used..], frame_max) {
            let Some(frame) = frame else {
                self.wants_input = true;
                break;
            };
            if frame.kind != FrameKind::Method || BasicPublish::parse(frame.payload).is_some() {
                let charge = (self.frames.len() + frame.wire_len()).saturating_sub(FREE_BYTES);
                if self.frames.len() >= MAX_BYTES || !self.share.request(charge, 0) {
                    break;
                }
                frame.write(&mut self.frames);
            } else if !settle_early(frame, client) {
                break;
            }
            used += frame.wire_len();
        }
        used
    }

    /// Makes the share of the budget match the buffer.
    pub fn charge(&mut self) {
        self.share.cover(self.frames.capacity().saturating_sub(FREE_BYTES));
    }
}

/// Handles a method ahead of the parked publishes, if it is a settlement that may overtake them.
fn settle_early(frame: Frame<'_>, client: &mut Client) -> bool {
    let is_transactional = client.uncommitted_publishes(frame.channel).is_some();
    let settlement = Method::parse(frame.payload).ok().as_ref().and_then(methods::settlement);
    !is_transactional
        && settlement.is_some_and(|(tag, multiple, outcome)| {
            client.settle(frame.channel, tag, multiple, outcome).is_ok()
        })
}
