//! How far a replica has come, and whether a log can take it further.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::wire::Entry;

/// How far a replica has come. As text it is `OFFSET.INDEX.ID`, and an empty replica's is `0`, or
/// nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The offset of the next request's entry. `index` is that request's index in the entry.
    offset: u64,
    index: usize,
    /// The id of the last entry that the replica has had anything of. The id tells this log from
    /// another.
    id: u64,
}

/// What a replica has yet to apply of one entry.
pub struct Work {
    pub offset: u64,
    pub entry: Entry,
    pub from: usize,
}

impl Work {
    /// The replica's position once `count` of the entry's requests are applied.
    pub fn position_after(&self, count: usize) -> Position {
        let (offset, index) = if count < self.entry.requests.len() {
            (self.offset, count)
        } else {
            (self.offset + 1, 0)
        };
        Position { offset, index, id: self.entry.id }
    }

    pub fn end(&self) -> Position {
        self.position_after(usize::MAX)
    }
}

impl Position {
    /// The offset to read from: that of the entry whose id the position has.
    pub(crate) fn anchor(self) -> u64 {
        self.offset.saturating_sub(u64::from(self.index == 0))
    }

    /// Whether the replica has had any of that entry.
    pub(crate) fn has_begun(self, offset: u64) -> bool {
        self != Self::default() && self.anchor() >= offset
    }

    pub(crate) fn check_within(self, end: u64) -> Result<(), String> {
        if self.offset > end { Err(self.foreign()) } else { Ok(()) }
    }

    fn foreign(self) -> String {
        format!(
            "its position, {self}, is not in this log: it is another service's, or the log was deleted or restored. Empty it to rebuild it from this log; or, to begin a new log with its data, use `lebre replicate seed`"
        )
    }

    /// Takes the next entry that the log gives. An error says why the replica cannot go on.
    pub(crate) fn admit(&mut self, offset: u64, entry: Entry) -> Result<Option<Work>, String> {
        let is_anchor = *self != Self::default() && offset == self.anchor();
        if offset > self.offset {
            return Err(format!(
                "it needs entry {}, and the log now begins at {offset}. Give it a copy of another replica's data, with that replica's position",
                self.offset
            ));
        }
        if offset < self.anchor() || (is_anchor && entry.id != self.id) {
            return Err(self.foreign());
        }
        if offset == self.offset && entry.is_seed {
            return Err("the service began with data that is not in the log. Give it a copy of another replica's data; or load what the service began with, and use `lebre replicate seed`".into());
        }
        let work = (offset == self.offset).then_some(Work { offset, entry, from: self.index });
        *self = work.as_ref().map_or(*self, Work::end);
        Ok(work)
    }
}

/// Names a request by its entry's offset and its index there. As text it is `OFFSET.INDEX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub u64, pub usize);

impl FromStr for RequestId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text
            .split_once('.')
            .and_then(|(offset, index)| offset.parse().ok().zip(index.parse().ok()));
        parts.map(|(offset, index)| Self(offset, index)).ok_or("a request is named like 1204.0")
    }
}

impl Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::default() {
            return out.write_str("0");
        }
        write!(out, "{}.{}.{:x}", self.offset, self.index, self.id)
    }
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |offset: &str, index: &str, id| {
            let offset = offset.parse::<i64>().ok()?.try_into().ok()?;
            Some(Self { offset, index: index.parse().ok()?, id: u64::from_str_radix(id, 16).ok()? })
        };
        match text.trim().split('.').collect::<Vec<_>>()[..] {
            ["" | "0"] => Some(Self::default()),
            [offset, index, id] => read(offset, index, id),
            _ => None,
        }
        .ok_or("a position is 0, or like 1204.0.9f3c")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Entry N has the id N + 100, and two requests.
    fn resume(position: &str, offsets: std::ops::Range<u64>) -> Result<Vec<(u64, usize)>, String> {
        let mut position: Position = position.parse().unwrap();
        let entry =
            |offset| Entry { id: offset + 100, requests: vec!["".into(); 2], ..Entry::default() };
        let all = offsets.filter_map(|offset| position.admit(offset, entry(offset)).transpose());
        all.map(|admitted| admitted.map(|work| (work.offset, work.from))).collect()
    }

    #[test]
    fn a_replica_goes_on_just_where_it_is_or_not_at_all() {
        assert_eq!(resume("", 0..2).unwrap(), [(0, 0), (1, 0)]);
        assert_eq!(resume("0.1.64", 0..2).unwrap(), [(0, 1), (1, 0)]);
        assert_eq!(resume("5.0.68", 4..6).unwrap(), [(5, 0)]);
        assert_eq!(resume("5.0.68", 5..6).unwrap(), [(5, 0)]);
        assert_eq!(resume("5.1.69", 5..7).unwrap(), [(5, 1), (6, 0)]);
        for (position, first) in [("0", 1), ("5.0.68", 6), ("5.1.69", 6)] {
            assert!(resume(position, first..9).unwrap_err().contains("now begins"));
        }
        for (position, first) in [("5.0.1", 4), ("5.1.68", 5), ("5.0.68", 2)] {
            assert!(resume(position, first..9).unwrap_err().contains("not in this log"));
        }
    }
}
