//! The one read that a lane has under way, and the one that it wants next.

use std::ops::Range;

use crate::data::{Query, Seq};

/// A read that a consumer, an expiry or an operator is waiting for.
#[derive(Debug)]
pub enum WantedRead {
    /// The body of the slot that starts here.
    Body(Seq),
    Oldest(Range<Seq>),
    Newest(Range<Seq>),
    /// The last chunk in the range, to choose a random message from.
    Choice(Range<Seq>),
}

/// A read in progress. Only a purge can change the paged range that it covers.
#[derive(Debug, PartialEq, Eq)]
pub enum Loading {
    Body,
    Paged,
    Choice,
    Purged,
}

#[derive(Debug, Default)]
pub struct Reads {
    wanted: Option<WantedRead>,
    loading: Option<Loading>,
}

impl Reads {
    pub fn loading(&self) -> Option<&Loading> {
        self.loading.as_ref()
    }

    pub fn has_wanted(&self) -> bool {
        self.wanted.is_some()
    }

    /// Asks for a read, unless another has been asked for in this turn.
    pub fn want(&mut self, read: WantedRead) {
        self.wanted.get_or_insert(read);
    }

    /// Asks for a read instead of any other.
    pub fn want_first(&mut self, read: WantedRead) {
        self.wanted = Some(read);
    }

    pub fn take_wanted(&mut self) -> Option<WantedRead> {
        self.wanted.take()
    }

    pub fn start(&mut self, read: WantedRead, max_bytes: usize) -> Query {
        assert!(self.loading.is_none(), "a lane has one read under way at a time");
        let (loading, range, backwards, max_bytes) = match read {
            WantedRead::Body(first) => (Loading::Body, first..first + 1, false, 1),
            WantedRead::Oldest(range) => (Loading::Paged, range, false, max_bytes),
            WantedRead::Newest(range) => (Loading::Paged, range, true, max_bytes),
            WantedRead::Choice(range) => (Loading::Choice, range, true, 1),
        };
        self.loading = Some(loading);
        Query::Chunks { range, backwards, max_bytes }
    }

    /// Ends the read under way, and returns what it was for.
    pub fn finish(&mut self) -> Option<Loading> {
        // A chunk that was wanted earlier in this turn may have just come, and must not come twice.
        self.wanted = None;
        self.loading.take()
    }

    /// Makes the lane ignore the result of the read under way, after a purge.
    pub fn cancel(&mut self) {
        self.wanted = None;
        if let Some(loading) = &mut self.loading {
            *loading = Loading::Purged;
        }
    }
}
