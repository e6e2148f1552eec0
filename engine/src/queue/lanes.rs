//! A queue's lanes: two for each priority that is in use. One has new messages. The other has those
//! that come back from a delayed retry, and is served first.

use crate::backlog::Backlog;
use crate::data::{Lane, Seq, Tally};

/// The lanes, in the order in which they are served.
#[derive(Debug, Default)]
pub struct Lanes(Vec<Backlog>);

pub fn for_priority(priority: u8) -> Lane {
    Lane(u16::from(priority) * 2)
}

pub fn for_retry(Lane(lane): Lane) -> Lane {
    Lane(lane | 1)
}

impl Lanes {
    fn search(&self, lane: Lane) -> Result<usize, usize> {
        self.0.binary_search_by(|backlog| lane.cmp(&backlog.lane()))
    }

    pub fn get_or_insert(&mut self, lane: Lane, new: impl FnOnce() -> Backlog) -> &mut Backlog {
        let index = self.search(lane).unwrap_or_else(|index| {
            self.0.reserve_exact(1);
            self.0.insert(index, new());
            index
        });
        &mut self.0[index]
    }

    pub fn get(&mut self, lane: Lane) -> &mut Backlog {
        self.get_or_insert(lane, || Backlog::new(lane))
    }

    pub fn of(&mut self, seq: Seq) -> &mut Backlog {
        self.get(Lane::of(seq))
    }

    pub fn find(&self, seq: Seq) -> Option<&Backlog> {
        self.0.get(self.search(Lane::of(seq)).ok()?)
    }

    pub fn at(&mut self, index: usize) -> Option<&mut Backlog> {
        self.0.get_mut(index)
    }

    pub fn first_ready(&mut self) -> Option<&mut Backlog> {
        self.0.iter_mut().find(|lane| lane.ready().count > 0)
    }

    pub fn ready(&self) -> Tally {
        self.0.iter().map(Backlog::ready).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Backlog> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Backlog> {
        self.0.iter_mut()
    }

    pub fn into_vec(self) -> Vec<Backlog> {
        self.0
    }
}
