//! What `scripts/fuzz` runs. A target panics if its input shows a fault.

mod config;
mod connection;
mod frames;
mod http;
mod records;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 5] = [
    Target { name: "frames", run: frames::run, seeds: connection::seeds },
    Target { name: "connection", run: connection::run, seeds: connection::seeds },
    Target { name: "records", run: records::run, seeds: records::seeds },
    Target { name: "config", run: config::run, seeds: config::seeds },
    Target { name: "http", run: http::run, seeds: http::seeds },
];

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    #[test]
    fn every_target_bears_its_seeds_and_some_mutations() {
        for target in super::TARGETS {
            let seeds = (target.seeds)();
            let mut rng = StdRng::seed_from_u64(1);
            for seed in &seeds {
                (target.run)(seed);
            }
            for _ in 0..500 {
                let mut input = seeds.choose(&mut rng).unwrap().clone();
                let place = rng.random_range(0..input.len());
                input[place] = *[0, 1, 0x7F, 0xFF, rng.random()].choose(&mut rng).unwrap();
                (target.run)(&input);
            }
        }
    }
}
