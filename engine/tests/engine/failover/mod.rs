//! Shards that change their leader and nodes that die, at random moments. The tests of features,
//! dead-letter chains and streams have cases of this kind too.

mod claims;
mod consumers;
mod delays;
mod lifetimes;
mod lost_shards;
mod publishes;
mod sabotage;
mod unacked;

use lebre_simulator::sim::{Faults, Sim};
use rand::Rng;

use crate::seeds::for_each_seed;
use crate::traffic::Traffic;

const OFTEN: Faults = Faults { steps_per_failover: 60, ..Faults::LATE };

fn cluster(seed: u64, faults: Faults) -> Sim {
    Sim::with_random_limits(seed).clustered(faults)
}

/// Takes a step, and returns whether it is a client's turn to act.
fn is_time_to_act(sim: &mut Sim) -> bool {
    !sim.step() || sim.rng.random_ratio(1, 10)
}

/// The ledger checks order, flags, transactions, prefetch, and that nobody gets what another holds.
#[test]
fn clients_of_surviving_nodes_lose_nothing_and_see_nothing_twice() {
    for_each_seed(10, |seed| run_traffic(seed, Faults::PUNCTUAL));
}

#[test]
fn a_node_that_attaches_late_causes_only_flagged_repeats() {
    for_each_seed(10, |seed| run_traffic(seed, Faults::LATE));
}

/// A holding that starts with settled messages, and a budget too small for two chunks.
#[test]
fn reclaiming_gets_on_though_all_that_it_reads_is_evicted() {
    run_traffic(30, Faults::LATE);
}

fn run_traffic(seed: u64, faults: Faults) {
    let mut traffic = Traffic::new(cluster(seed, faults));
    for _ in 0..3 {
        traffic.run(1_500);
        if traffic.sim.rng.random_ratio(1, 3) {
            traffic.kill_a_node();
        }
    }
    traffic.assert_consumers_are_full();
    traffic.wind_down();
    traffic.sim.calm();
    assert_eq!(traffic.losses(), [""; 0], "messages are lost");
    traffic.sim.assert_no_session_is_left();
}
