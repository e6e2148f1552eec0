//! The counters with which two data folders detect that one of them has gone back in time.
//!
//! Each of the two folders stores a generation. A folder advances to one more than the other's
//! generation, and announces that only after the sync. No crash can therefore put the two more than
//! one apart, and neither can advance without the other. A folder that is two or more behind is an
//! older copy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// When one folder has advanced by this much, every earlier copy of the other is two behind it.
const PROOF: u64 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generation {
    pub reached: u64,
    /// Both folders advance without a pause until they reach the goal, which is not stored.
    pub goal: u64,
}

/// How one folder stands to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Behind,
    InStep,
    Ahead,
}

impl Generation {
    pub fn compare(self, other: Self) -> Order {
        match self.reached.abs_diff(other.reached) {
            0 | 1 => Order::InStep,
            _ if self.reached < other.reached => Order::Behind,
            _ => Order::Ahead,
        }
    }

    /// The generation to store next, unless the other folder has to advance first.
    pub fn next(self, other: Self) -> Option<u64> {
        let may_advance = self.compare(other) == Order::InStep && other.reached >= self.reached;
        may_advance.then(|| other.reached.saturating_add(1))
    }

    /// Sets a goal that outdates every copy of the other folder that exists now.
    pub fn expedite(&mut self) {
        self.goal = self.reached.saturating_add(PROOF);
    }

    pub fn is_expedited(self, other: Self) -> bool {
        self.reached < self.goal.max(other.goal)
    }
}

/// One folder's generations, by the id of the other folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generations(BTreeMap<u64, Generation>);

impl Generations {
    pub fn restored(stored: BTreeMap<u64, u64>) -> Self {
        let restore = |(folder, reached)| (folder, Generation { reached, goal: 0 });
        Self(stored.into_iter().map(restore).collect())
    }

    pub fn stored(&self) -> BTreeMap<u64, u64> {
        self.0.iter().map(|(folder, generation)| (*folder, generation.reached)).collect()
    }

    pub fn with(&self, folder: u64) -> Generation {
        self.0.get(&folder).copied().unwrap_or_default()
    }

    pub fn with_mut(&mut self, folder: u64) -> &mut Generation {
        self.0.entry(folder).or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Two folders, and what each has last heard of the other.
    #[derive(Default)]
    struct Pair {
        stored: [Generation; 2],
        heard: [Generation; 2],
    }

    impl Pair {
        fn hear(&mut self, side: usize) {
            self.heard[side] = self.stored[1 - side];
        }

        fn advance(&mut self, side: usize) {
            if let Some(next) = self.stored[side].next(self.heard[side]) {
                self.stored[side].reached = next;
            }
        }

        fn after(steps: Vec<(bool, usize)>) -> Self {
            let mut pair = Self::default();
            for (is_heartbeat, side) in steps {
                if is_heartbeat { pair.hear(side) } else { pair.advance(side) }
            }
            pair
        }
    }

    fn steps() -> impl Strategy<Value = Vec<(bool, usize)>> {
        prop::collection::vec((any::<bool>(), 0..2_usize), 0..60)
    }

    proptest! {
        #[test]
        fn folders_are_in_step_wherever_a_crash_stops_them(steps in steps()) {
            let [first, second] = Pair::after(steps).stored;
            prop_assert_eq!(first.compare(second), Order::InStep);
        }

        #[test]
        fn expediting_leaves_every_earlier_copy_behind(steps in steps()) {
            let mut pair = Pair::after(steps);
            let copy = pair.stored[1];
            pair.stored[0].expedite();
            for side in [0, 1].repeat(4) {
                pair.hear(side);
                if pair.stored[side].is_expedited(pair.heard[side]) {
                    pair.advance(side);
                }
            }
            prop_assert!(!pair.stored[0].is_expedited(pair.stored[1]));
            prop_assert_eq!(copy.compare(pair.stored[0]), Order::Behind);
            prop_assert_eq!(copy.next(pair.stored[0]), None);
        }
    }
}
