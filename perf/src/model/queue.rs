//! Bokhan and Khudoley's net for a queue with a length, a discipline and a longest wait.

use std::time::Duration;

use super::net::{Firing, Marking, Net, Pick, PlaceId};
use super::{Case, Delay, Discipline, Outcomes};

/// A request ages by its own clock, so the number of ticks changes no result.
const MAX_TICKS: u32 = 100;

pub struct QueueNet {
    pub net: Net,
    /// The places of the served, the timed out and the refused.
    ends: [PlaceId; 3],
    /// For each transition that serves, the age of the place that it takes from.
    serving_ages: Vec<Option<Duration>>,
}

impl QueueNet {
    pub fn new(case: &Case) -> Self {
        let ticks = case.wait.as_nanos().div_ceil(case.arrivals.mean.as_nanos().max(1));
        let ticks = u32::try_from(ticks).unwrap_or(MAX_TICKS).clamp(1, MAX_TICKS);
        let age = |tick| case.wait * tick / ticks;
        let immediate = |priority| Firing::Immediate { priority, takes: Pick::Oldest };

        let mut net = Net::default();
        let source = net.place("source", 1);
        let to_come = net.place("to_come", case.requests);
        let arrived = net.place("arrived", 0);
        let slots = net.place("free_slots", case.length);
        let servers = net.place("free_servers", case.consumers.into());
        let busy = net.place("busy_servers", 0);
        let ends = ["served", "timed_out", "refused"].map(|name| net.place(name, 0));
        let [served, timed_out, refused] = ends;
        let waited: Vec<_> = (0..=ticks).map(|age| net.place(format!("waited_{age}"), 0)).collect();

        // Within an instant the arrival comes first, then service, then expiry.
        let arrive = Firing::Timed(case.arrivals);
        net.transition("arrive", (&[source, to_come], &[source, arrived]), arrive);
        net.transition("admit", (&[arrived, slots], &[waited[0]]), immediate(ticks + 3));
        net.transition("refuse", (&[arrived], &[refused]), immediate(ticks + 2));
        net.transition("finish", (&[busy], &[servers, served]), Firing::Timed(case.service));
        net.transition("reject", (&[waited[ticks as usize]], &[slots, timed_out]), immediate(0));
        for (tick, pair) in (0..).zip(waited.windows(2)) {
            let delay = Firing::Timed(Delay::fixed(age(tick + 1).saturating_sub(age(tick))));
            net.transition(format!("age_{tick}"), (&pair[..1], &pair[1..]), delay);
        }
        let mut serving_ages = vec![None; net.transitions.len()];
        for (tick, &place) in (0..).zip(&waited) {
            let (priority, takes) = match case.discipline {
                Discipline::Fifo => (1 + tick, Pick::Oldest),
                Discipline::Lifo => (1 + ticks - tick, Pick::Newest),
                Discipline::Random => (1, Pick::Any),
            };
            let firing = Firing::Immediate { priority, takes };
            net.transition(format!("serve_{tick}"), (&[place, servers], &[slots, busy]), firing);
            serving_ages.push(Some(age(tick)));
        }
        Self { net, ends, serving_ages }
    }

    pub fn run(&self, seed: u64) -> Outcomes {
        let mut marking = Marking::new(&self.net, seed);
        let mut waits = Duration::ZERO;
        marking.run(|transition, lain| {
            waits += self.serving_ages[transition].map_or(Duration::ZERO, |age| age + lain);
        });
        let [served, timed_out, refused] = self.ends.map(|place| marking.tokens[place]);
        Outcomes { served, timed_out, refused, waits }
    }
}
