//! All that an empty lane has to remember.

use std::ops::Range;

use super::{Backlog, Horizon, Unwritten};
use crate::data::Seq;

#[derive(Debug)]
pub struct Bookmark {
    tail: Seq,
    suspect: Range<Seq>,
    has_stored_state: bool,
}

impl Backlog {
    /// `None` unless it is empty and has nothing under way. Its writes must have been collected.
    pub fn bookmark(&self) -> Option<Bookmark> {
        let Self { tail, delivery_watermark, unwritten, .. } = self;
        let is_at_rest = self.is_empty()
            && self.loading.is_none()
            && *delivery_watermark.latest() == delivery_watermark.suspect;
        is_at_rest.then(|| Bookmark {
            tail: *tail,
            suspect: delivery_watermark.suspect.clone(),
            has_stored_state: unwritten.has_stored_state,
        })
    }
}

impl From<Bookmark> for Backlog {
    fn from(Bookmark { tail, suspect, has_stored_state }: Bookmark) -> Self {
        Self {
            tail,
            unoffered_from: tail,
            delivery_watermark: Horizon::restored(suspect),
            unwritten: Unwritten { has_stored_state, ..Unwritten::default() },
            ..Self::default()
        }
    }
}
