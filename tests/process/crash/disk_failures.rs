//! A disk that fills up or fails under load.

use std::thread;

use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::disk::{DiskFault, DiskSwitch};
use lebre_conformance::raw::Raw;
use lebre_conformance::{Lebre, Session, classic_and_quorum, queue, to};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tempfile::TempDir;

use super::messages::{Messages, Mix};
use super::model::QueueModel;
use super::{topology, under_load};
use crate::storage::assert_sound;
use crate::{BINARY, connect};

fn stops_says_why_and_recovers(fault: DiskFault, cause: &str) {
    let folder = TempDir::new().unwrap();
    let data_dir = folder.path().join("data");
    let switch = DiskSwitch::of(&data_dir, fault);
    let mut command = Lebre::command(BINARY);
    switch.install(&mut command).arg("--data-dir").arg(&data_dir);
    let mut lebre = Lebre::spawn(&mut command);
    let mut raw = connect(&lebre);
    let mut random = SmallRng::seed_from_u64(1);
    topology::declare_durable(&mut raw);
    let mut models = classic_and_quorum()
        .map(|spec| QueueModel::declare(&mut raw, spec, Messages::new(Mix::Varied, &mut random)));
    drop(raw);
    for model in &mut models {
        model.fill(connect(&lebre), 200);
    }

    under_load(models.iter_mut(), || connect(&lebre), 0, || switch.set(true).unwrap());
    assert_eq!(lebre.wait().code(), Some(1));
    for words in [lebre.logged("lebre: "), Lebre::refusal(&mut command)] {
        assert!(words.contains(cause) && words.contains("start lebre again"), "{words}");
    }

    switch.set(false).unwrap();
    assert_sound(&data_dir);
    let lebre = Lebre::spawn(&mut command);
    for model in &mut models {
        model.audit(connect(&lebre));
    }
}

#[test]
fn a_full_disk() {
    stops_says_why_and_recovers(DiskFault::Full, "No space left on device");
}

#[test]
fn a_failing_write() {
    stops_says_why_and_recovers(DiskFault::FailingWrites, "Input/output error");
}

#[test]
fn a_failing_sync() {
    stops_says_why_and_recovers(DiskFault::FailingSyncs, "Input/output error");
}

#[test]
fn a_stalled_sync_holds_up_only_those_who_wait_for_it() {
    let folder = TempDir::new().unwrap();
    let data_dir = folder.path().join("data");
    let stall = DiskSwitch::of(&data_dir, DiskFault::Stalled);
    let mut command = Lebre::command(BINARY);
    let lebre = Lebre::spawn(stall.install(&mut command).arg("--data-dir").arg(&data_dir));
    let persistent = to("safe", "body").with(|properties| properties.with_delivery_mode(2));
    let mut publisher = Session::new(connect(&lebre));
    let mut other = Session::new(connect(&lebre));
    publisher.call(queue("safe").durable());
    other.call(queue("quick"));
    stall.set(true).unwrap();
    thread::scope(|scope| {
        let confirm = scope.spawn(|| publisher.publish(persistent));
        for _ in 0..20 {
            other.publish(to("quick", "passing"));
            assert_eq!(other.take("quick").body, "passing");
            Session::new(connect(&lebre)).round_trip();
        }
        assert!(!confirm.is_finished());
        stall.set(false).unwrap();
    });
}

#[test]
fn members_stop_on_failing_disks_and_return_with_their_data() {
    let mut cluster = Cluster::plan(3);
    let faults = [DiskFault::Full, DiskFault::FailingWrites, DiskFault::FailingSyncs];
    let switches: Vec<_> = cluster
        .nodes
        .iter()
        .zip(faults)
        .map(|(node, fault)| DiskSwitch::of(&node.data_dir, fault))
        .collect();
    let start = |cluster: &mut Cluster| {
        for (index, switch) in switches.iter().enumerate() {
            switch.set(false).unwrap();
            cluster.nodes[index].process =
                Some(Lebre::spawn(switch.install(&mut cluster.command(index))));
        }
        cluster.nodes.iter().for_each(Node::await_service);
    };
    start(&mut cluster);
    let address = cluster.nodes[0].amqp.clone();
    let connect = || Raw::open(&address, "/");
    let mut random = SmallRng::seed_from_u64(1);
    topology::declare_durable(&mut connect());
    let mut models = classic_and_quorum().map(|spec| {
        QueueModel::declare(&mut connect(), spec, Messages::new(Mix::Varied, &mut random))
            .mirrored(true)
    });
    for model in &mut models {
        model.fill(connect(), 200);
    }

    under_load(models.iter_mut(), connect, 0, || {
        switches.iter().try_for_each(|switch| switch.set(true)).unwrap();
    });
    for node in &mut cluster.nodes {
        assert_eq!(node.process().wait().code(), Some(1));
        let words = node.process().logged("lebre: ");
        assert!(words.contains("storage failed") && words.contains("start lebre again"), "{words}");
        assert_sound(&node.data_dir);
    }
    start(&mut cluster);
    for model in &mut models {
        model.audit(connect());
    }
}
