//! A timed Petri net with priorities, and how it runs.
//!
//! A timed transition takes each token of its first input when that token has lain there for the
//! delay, unless an immediate transition has taken it first. At one instant every timed transition
//! that is due fires, and then the immediate ones do, by priority.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Delay, Draws};

pub type PlaceId = usize;

#[derive(Default)]
pub struct Net {
    pub places: Vec<Place>,
    pub transitions: Vec<Transition>,
}

pub struct Place {
    pub name: String,
    pub tokens: u64,
}

pub struct Transition {
    pub name: String,
    /// A transition has at least one input.
    pub inputs: Vec<PlaceId>,
    pub outputs: Vec<PlaceId>,
    pub firing: Firing,
}

#[derive(Clone, Copy)]
pub enum Firing {
    /// A place is the first input of one such transition at most.
    Timed(Delay),
    /// Among equal priorities, the chance is in proportion to the tokens in the first input.
    Immediate { priority: u32, takes: Pick },
}

/// Which token of a timed place goes.
#[derive(Clone, Copy, Debug)]
pub enum Pick {
    Oldest,
    Newest,
    Any,
}

#[derive(Clone, Copy)]
struct Token {
    arrived: Duration,
    due: Duration,
}

/// The state of one run.
pub struct Marking<'a> {
    pub tokens: Vec<u64>,
    net: &'a Net,
    now: Duration,
    /// For each place, its timed transition and the delays that it draws.
    timers: Vec<Option<(usize, Draws)>>,
    /// The tokens of timed places, in order of their due times.
    waiting: Vec<VecDeque<Token>>,
    agenda: BinaryHeap<Reverse<(Duration, PlaceId)>>,
    /// For each place, the immediate transitions that take from it.
    takers: Vec<Vec<usize>>,
    /// The immediate transitions that may be enabled.
    candidates: Vec<usize>,
    choices: StdRng,
}

impl Net {
    pub fn place(&mut self, name: impl Into<String>, tokens: u64) -> PlaceId {
        self.places.push(Place { name: name.into(), tokens });
        self.places.len() - 1
    }

    pub fn transition(
        &mut self,
        name: impl Into<String>,
        (inputs, outputs): (&[PlaceId], &[PlaceId]),
        firing: Firing,
    ) -> usize {
        let name = name.into();
        let inputs = inputs.into();
        let outputs = outputs.into();
        self.transitions.push(Transition { name, inputs, outputs, firing });
        self.transitions.len() - 1
    }
}

impl<'a> Marking<'a> {
    pub fn new(net: &'a Net, seed: u64) -> Self {
        let mut marking = Self {
            net,
            now: Duration::ZERO,
            tokens: vec![0; net.places.len()],
            timers: net.places.iter().map(|_| None).collect(),
            waiting: vec![VecDeque::new(); net.places.len()],
            agenda: BinaryHeap::new(),
            takers: vec![Vec::new(); net.places.len()],
            candidates: Vec::new(),
            choices: StdRng::seed_from_u64(seed),
        };
        for (id, Transition { inputs, firing, .. }) in net.transitions.iter().enumerate() {
            match firing {
                Firing::Timed(delay) => {
                    marking.timers[inputs[0]] = Some((id, delay.draws(seed)));
                }
                Firing::Immediate { .. } => {
                    for &place in inputs {
                        marking.takers[place].push(id);
                    }
                }
            }
        }
        net.places.iter().enumerate().for_each(|(id, place)| marking.put(id, place.tokens));
        marking
    }

    /// Runs until nothing can fire. `fired` hears of each immediate transition, and of how long
    /// the token of its first input had lain there.
    pub fn run(&mut self, mut fired: impl FnMut(usize, Duration)) {
        loop {
            while let Some((id, takes)) = self.choose() {
                fired(id, self.fire(id, takes));
            }
            let Some(&Reverse((instant, _))) = self.agenda.peek() else { return };
            self.now = instant;
            while let Some(&Reverse((_, place))) =
                self.agenda.peek().filter(|entry| entry.0.0 == instant)
            {
                self.agenda.pop();
                let is_due = self.waiting[place].front().is_some_and(|token| token.due == instant);
                let timed = self.timers[place].as_ref().map(|(id, _)| *id);
                if let Some(id) = timed.filter(|&id| is_due && self.is_enabled(id)) {
                    self.fire(id, Pick::Oldest);
                }
            }
        }
    }

    fn is_enabled(&self, id: usize) -> bool {
        self.net.transitions[id].inputs.iter().all(|&place| self.tokens[place] > 0)
    }

    fn choose(&mut self) -> Option<(usize, Pick)> {
        let mut candidates = std::mem::take(&mut self.candidates);
        candidates.retain(|&id| self.is_enabled(id));
        candidates.sort_unstable();
        candidates.dedup();
        self.candidates = candidates;
        let mut best = None;
        let mut weights = 0;
        for &id in &self.candidates {
            let transition = &self.net.transitions[id];
            let Firing::Immediate { priority, takes } = transition.firing else { continue };
            match best.map(|(top, _)| priority.cmp(&top)) {
                Some(std::cmp::Ordering::Less) => continue,
                Some(std::cmp::Ordering::Equal) => {}
                _ => weights = 0,
            }
            let weight = self.tokens[transition.inputs[0]];
            weights += weight;
            if weight == weights || self.choices.random_range(0..weights) < weight {
                best = Some((priority, (id, takes)));
            }
        }
        best.map(|(_, choice)| choice)
    }

    fn fire(&mut self, id: usize, takes: Pick) -> Duration {
        let Transition { inputs, outputs, .. } = &self.net.transitions[id];
        let lain = self.take(inputs[0], takes);
        for &place in &inputs[1..] {
            self.take(place, Pick::Oldest);
        }
        for &place in outputs {
            self.put(place, 1);
        }
        lain
    }

    fn take(&mut self, place: PlaceId, pick: Pick) -> Duration {
        self.tokens[place] -= 1;
        let waiting = &mut self.waiting[place];
        let token = match pick {
            Pick::Any if waiting.len() > 1 => {
                waiting.remove(self.choices.random_range(..waiting.len()))
            }
            Pick::Oldest | Pick::Any => waiting.pop_front(),
            Pick::Newest => waiting.pop_back(),
        };
        token.map_or(Duration::ZERO, |token| self.now.saturating_sub(token.arrived))
    }

    fn put(&mut self, place: PlaceId, count: u64) {
        self.tokens[place] += count;
        self.candidates.extend(&self.takers[place]);
        let Some((_, draw)) = &mut self.timers[place] else { return };
        for _ in 0..count {
            let waiting = &mut self.waiting[place];
            let due = self.now + draw();
            let at = waiting.partition_point(|token| token.due <= due);
            waiting.insert(at, Token { arrived: self.now, due });
            self.agenda.push(Reverse((due, place)));
        }
    }
}
