//! `backup` and `restore`.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::{confirm_select, consume, publish};
use lebre_conformance::{queue, wait_until};

use super::Machine;
use crate::connect;

const QUEUES: [&str; 4] = ["a", "b", "c", "d"];

fn body(number: u64) -> Vec<u8> {
    number.to_be_bytes().repeat(512)
}

/// Publishes a round to all queues at a time, and counts the rounds that are confirmed.
fn publish_until(raw: &mut Raw, is_enough: &AtomicBool, rounds: &AtomicU64) {
    raw.call(confirm_select());
    let mut confirmed = std::collections::BTreeSet::new();
    while !is_enough.load(SeqCst) {
        let round = rounds.load(SeqCst);
        let tags = round * QUEUES.len() as u64 + 1..=(round + 1) * QUEUES.len() as u64;
        for name in QUEUES {
            raw.send(publish("", name).body(body(round)));
        }
        while confirmed.len() < QUEUES.len() {
            let ack = raw.receive().ack();
            confirmed.extend(
                if ack.multiple { *tags.start() } else { ack.delivery_tag }..=ack.delivery_tag,
            );
        }
        confirmed.clear();
        rounds.fetch_add(1, SeqCst);
    }
}

fn names_in(machine: &Machine, folder: &str) -> String {
    machine.ok(&format!("ls -A {folder}"))
}

#[test]
fn a_backup_taken_under_publishing_holds_all_that_was_confirmed_before_it() {
    let (machine, lebre) = Machine::with_broker();
    let mut raw = connect(&lebre);
    for name in QUEUES {
        raw.call(queue(name).durable().of_type("quorum"));
    }
    machine.ok("lebre ctl add_user ann secret");
    let is_enough = AtomicBool::new(false);
    let rounds = AtomicU64::new(0);
    let (before, run) = std::thread::scope(|scope| {
        scope.spawn(|| publish_until(&mut raw, &is_enough, &rounds));
        let wait_for = |least| wait_until("more is confirmed", || rounds.load(SeqCst) >= least);
        wait_for(100);
        let before = rounds.load(SeqCst);
        let run = machine.run("lebre ctl backup saved.tar");
        wait_for(rounds.load(SeqCst) + 1);
        is_enough.store(true, SeqCst);
        (before, run)
    });
    assert_eq!(run.code, 0, "{run:?}");
    assert_eq!(machine.path("saved.tar").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(names_in(&machine, "data/checkpoints"), "");
    machine.fails("lebre ctl restore saved.tar --data-dir data", 65, "in use");
    drop(lebre);
    machine.fails("lebre ctl restore saved.tar --data-dir data", 65, "is not empty");

    machine.ok("lebre ctl restore saved.tar --data-dir restored");
    let lebre = machine.start("restored", "");
    machine.ok("lebre ctl authenticate_user ann secret");
    for name in QUEUES {
        let mut raw = connect(&lebre);
        let count = u64::from(raw.call(queue(name).passive()).declare_ok().message_count);
        assert!(count >= before, "{name} has {count} of {before}");
        raw.call(consume(name, ""));
        (0..count)
            .for_each(|number| assert!(raw.receive().content.body == body(number), "{number}"));
    }
}

#[test]
fn a_backup_goes_through_pipes_and_is_an_ordinary_tar() {
    let (machine, lebre) = Machine::with_broker();
    connect(&lebre).call(queue("kept").durable());
    machine.ok("lebre ctl backup - | gzip > saved.gz");
    machine.ok("mkdir out && tar -xzf saved.gz -C out && cd out && sha256sum -c SHA256SUMS");
    machine.fails("lebre ctl restore saved.gz --data-dir new", 65, "compressed");
    machine.fails(
        "gzip -dc saved.gz | head -c 3000 | lebre ctl restore - --data-dir new",
        65,
        "incomplete",
    );
    assert!(!machine.path("new").exists());
    machine.ok("gzip -dc saved.gz | lebre ctl restore - --data-dir new");
    assert!(connect(&machine.start("new", "")).finds(queue("kept").passive()));
}

#[test]
fn a_backup_that_breaks_off_does_not_replace_the_last_one() {
    let (machine, _lebre) = Machine::with_broker();
    machine.ok("mkdir saved && lebre ctl backup saved/last.tar");
    let whole = fs::read(machine.path("saved/last.tar")).unwrap();
    let listener = UnixListener::bind(machine.path("ctl.sock")).unwrap();
    let half = [b"HTTP/1.1 200 OK\r\n\r\n", &whole[..whole.len() / 2]].concat();
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        assert_ne!(socket.read(&mut [0; 4096]).unwrap(), 0);
        socket.write_all(&half).unwrap();
    });
    machine.fails("lebre ctl backup saved/last.tar --data-dir .", 65, "incomplete");
    assert_eq!(names_in(&machine, "saved"), "last.tar\n");
    assert!(fs::read(machine.path("saved/last.tar")).unwrap() == whole);
}

#[test]
fn an_interrupted_restore_leaves_no_folder() {
    let (machine, _lebre) = Machine::with_broker();
    machine.ok("lebre ctl backup saved.tar");
    let mut command = machine.shell("exec lebre ctl -q restore - --data-dir new");
    let mut restoring = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let start = &fs::read(machine.path("saved.tar")).unwrap()[..2048];
    restoring.stdin.as_mut().unwrap().write_all(start).unwrap();
    wait_until("the restore has begun", || machine.path("new/restoring/FORMAT").exists());
    machine.ok(&format!("kill -TERM {}", restoring.id()));
    assert_eq!(restoring.wait().unwrap().code(), Some(130));
    assert!(!machine.path("new").exists());
}
