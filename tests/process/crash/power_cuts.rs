//! Power cuts at random moments, which unlike SIGKILL take what was written and not synced.
//!
//! `LEBRE_CUTS` sets the number of rounds.

use std::cell::Cell;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::disk::{DiskFault, DiskSwitch, PowerSupply};
use lebre_conformance::raw::Raw;
use lebre_conformance::{Lebre, Session, classic_and_quorum, lebre_binary, queue, to};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use super::messages::{Messages, Mix};
use super::model::QueueModel;
use super::{kill_while_starting, topology, under_load};
use crate::storage::assert_sound;
use crate::support::cluster::at_rest;
use crate::support::setting;

/// One node or three, with a power supply each.
struct Fixture {
    supplies: Vec<PowerSupply>,
    brokers: Brokers,
    has_syncs: bool,
}

enum Brokers {
    Single(TempDir, Option<Lebre>),
    Cluster(Box<Cluster>),
}

impl Fixture {
    fn new(nodes: usize) -> Self {
        let brokers = match nodes {
            1 => Brokers::Single(TempDir::new().unwrap(), None),
            _ => Brokers::Cluster(Cluster::plan(nodes).into()),
        };
        let mut fixture = Self { supplies: Vec::new(), brokers, has_syncs: true };
        fixture.supplies =
            fixture.folders().iter().map(|folder| PowerSupply::of(folder).unwrap()).collect();
        fixture
    }

    fn folders(&self) -> Vec<Box<Path>> {
        match &self.brokers {
            Brokers::Single(folder, _) => vec![folder.path().join("data").into()],
            Brokers::Cluster(cluster) => {
                cluster.nodes.iter().map(|node| node.data_dir.clone().into()).collect()
            }
        }
    }

    fn command(&self, index: usize) -> Command {
        let folder = &self.folders()[index];
        let mut command = match &self.brokers {
            Brokers::Cluster(cluster) => cluster.command(index),
            Brokers::Single(..) => {
                let mut command = Lebre::command(lebre_binary());
                command.arg("--data-dir").arg(&**folder);
                command
            }
        };
        DiskSwitch::of(folder, DiskFault::Unsynced)
            .install(self.supplies[index].install(&mut command));
        command
    }

    /// Returns the nodes' addresses.
    fn start(&mut self) -> Vec<String> {
        let mut all: Vec<_> =
            (0..self.supplies.len()).map(|index| Lebre::spawn(&mut self.command(index))).collect();
        let addresses = all.iter().map(|lebre| lebre.amqp_address().to_owned()).collect();
        match &mut self.brokers {
            Brokers::Single(_, process) => *process = all.pop(),
            Brokers::Cluster(cluster) => {
                cluster
                    .nodes
                    .iter_mut()
                    .zip(all)
                    .for_each(|(node, lebre)| node.process = Some(lebre));
                cluster.nodes.iter().for_each(Node::await_service);
                at_rest(&cluster.nodes[0]);
            }
        }
        addresses
    }

    fn set_syncs(&self, is_on: bool) {
        self.folders()
            .iter()
            .for_each(|folder| DiskSwitch::of(folder, DiskFault::Unsynced).set(!is_on).unwrap());
    }

    fn kill(&mut self) {
        match &mut self.brokers {
            Brokers::Single(_, process) => process.take().unwrap().kill(),
            Brokers::Cluster(cluster) => {
                // The nodes are frozen before any is killed, or the last two would go on as a
                // cluster.
                cluster.nodes.iter_mut().for_each(|node| node.process().freeze());
                cluster.nodes.iter_mut().for_each(Node::kill);
            }
        }
    }

    /// A cut must never look like damage, or a member would be rebuilt and hide what it has lost.
    fn cut(&mut self, random: &mut SmallRng) {
        for supply in &mut self.supplies {
            // Without syncs, a partial write would leave damage, and the test must see a loss.
            let keeps_unsynced_data = self.has_syncs && random.random();
            supply.cut(keeps_unsynced_data.then_some(&mut *random)).unwrap();
        }
        if self.has_syncs {
            self.folders().iter().for_each(|folder| assert_sound(folder));
        }
    }
}

/// Writes so much that the log goes on in a file which still has the records of an earlier use.
fn reach_a_recycled_segment(raw: Raw) {
    let mut session = Session::new(raw);
    session.call(queue("churn").durable().number("x-max-length", 0));
    let large =
        to("churn", &"x".repeat(4 << 20)).with(|properties| properties.with_delivery_mode(2));
    (0..42).for_each(|_| session.publish(large.clone()));
}

fn run(mut fixture: Fixture, default_cuts: u64) {
    let seed = setting("LEBRE_SEED").unwrap_or_else(rand::random);
    let cuts = setting("LEBRE_CUTS").unwrap_or(default_cuts);
    eprintln!("repeat with LEBRE_SEED={seed} LEBRE_CUTS={cuts}");
    let mut random = SmallRng::seed_from_u64(seed);
    let mut addresses = fixture.start();
    let is_mirrored = addresses.len() > 1;

    let mut raw = Raw::open(&addresses[0], "/");
    topology::declare_durable(&mut raw);
    let [classic, quorum] = classic_and_quorum();
    let mut models = [classic, quorum, queue("unread").durable()].map(|spec| {
        let is_read = spec.name != "unread";
        let mix = if is_read { Mix::Varied } else { Mix::Bulky };
        let model = QueueModel::declare(&mut raw, spec, Messages::new(mix, &mut random))
            .mirrored(is_mirrored);
        if is_read { model.read_with(20) } else { model }
    });

    let mut confirmed = 0;
    for round in 0..cuts {
        eprintln!("round {round}");
        let next = Cell::new(0);
        let connect = |addresses: &[String]| {
            Raw::open(&addresses[next.replace(next.get() + 1) % addresses.len()], "/")
        };
        fixture.set_syncs(fixture.has_syncs);
        if !is_mirrored && round % 5 == 1 {
            reach_a_recycled_segment(connect(&addresses));
        }
        models[2].fill(connect(&addresses), random.random_range(10..250));
        let delay = Duration::from_micros(random.random_range(0..400_000));
        under_load(
            models.iter_mut(),
            || connect(&addresses),
            usize::MAX,
            || {
                thread::sleep(delay);
                fixture.kill();
            },
        );
        confirmed += models.iter().map(QueueModel::confirmed).sum::<usize>();
        fixture.cut(&mut random);
        fixture.set_syncs(true);
        if random.random_ratio(1, 4) {
            let delay = Duration::from_millis(random.random_range(0..120));
            (0..addresses.len())
                .for_each(|index| kill_while_starting(&mut fixture.command(index), delay));
            fixture.cut(&mut random);
        }

        addresses = fixture.start();
        for model in &mut models {
            model.audit(connect(&addresses));
        }
        topology::assert_durable_survived(&mut connect(&addresses));
    }
    eprintln!("{confirmed} messages were confirmed over {cuts} cuts");
}

#[test]
fn what_was_confirmed_survives_power_cuts() {
    run(Fixture::new(1), 10);
}

#[test]
fn what_was_confirmed_survives_power_cuts_of_a_whole_cluster() {
    run(Fixture::new(3), 2);
}

#[test]
#[should_panic(expected = "confirmed and unacked, but lost")]
fn without_syncs_a_power_cut_loses_messages() {
    run(Fixture { has_syncs: false, ..Fixture::new(1) }, 10);
}

#[test]
#[should_panic(expected = "confirmed and unacked, but lost")]
fn without_syncs_a_power_cut_of_a_whole_cluster_loses_messages() {
    run(Fixture { has_syncs: false, ..Fixture::new(3) }, 10);
}
