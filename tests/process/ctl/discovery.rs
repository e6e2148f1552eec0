//! Which broker on this machine a command goes to.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use super::Machine;

fn pid(machine: &Machine, choice: &str) -> u64 {
    machine.json(&format!("cd / && rabbitmqctl {choice} status"))["pid"].as_u64().unwrap()
}

#[test]
fn the_one_broker_is_found_from_anywhere_even_with_a_long_path() {
    let machine = Machine::new();
    machine.fails("rabbitmqctl list_queues", 69, "no running broker was found");
    let folder = ["long and spaced"; 12].join("/");
    let lebre = machine.start(&folder, "");
    assert_eq!(pid(&machine, ""), u64::from(lebre.pid()));
    machine.ok(&format!("lebre ctl ping --data-dir '{folder}'"));
    let mode = |name: &str| machine.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("run"), mode(&format!("{folder}/ctl.sock"))], [0o700, 0o600]);
}

#[test]
fn of_several_one_must_be_chosen() {
    let (machine, usual) = Machine::with_broker();
    let named = machine.start("second", "node_name = two@localhost");
    let advice = machine.fails("rabbitmqctl add_vhost v", 64, "several brokers").stderr;
    assert!(
        advice.contains("/second  (-n two@localhost)") && advice.contains("/data  "),
        "{advice}"
    );
    let by_folder = format!("--data-dir {}", machine.path("second").display());
    for choice in ["-n two", "-n two@localhost", &by_folder] {
        assert_eq!(pid(&machine, choice), u64::from(named.pid()), "{choice}");
    }
    for choice in ["-n lebre", "-n rabbit", "-n rabbit@$(uname -n)"] {
        assert_eq!(pid(&machine, choice), u64::from(usual.pid()), "{choice}");
    }
    machine.fails("rabbitmqctl -n rabbit@elsewhere ping", 69, "no running broker named");
    machine.fails("rabbitmqctl -n two --data-dir data ping", 64, "not two");
}

#[test]
fn what_a_killed_broker_left_is_ignored_and_then_removed() {
    let (machine, mut killed) = Machine::with_broker();
    killed.kill();
    machine.fails("rabbitmqctl ping", 69, "no running broker was found");
    machine.fails("rabbitmqctl ping --data-dir data", 69, "no broker is running in data");
    let mut lebre = machine.start("data", "");
    assert_eq!(pid(&machine, ""), u64::from(lebre.pid()));
    lebre.terminate();
    lebre.wait();
    assert_eq!(fs::read_dir(machine.path("run")).unwrap().count(), 0);
}

#[test]
fn a_registry_that_others_can_write_to_is_not_believed() {
    let (machine, _lebre) = Machine::with_broker();
    fs::set_permissions(machine.path("run"), Permissions::from_mode(0o1777)).unwrap();
    machine.fails("rabbitmqctl ping", 69, "another user could have put something there");
    let _unlisted = machine.start("second", "");
    assert_eq!(fs::read_dir(machine.path("run")).unwrap().count(), 1);
    machine.ok("rabbitmqctl ping --data-dir second");
}

#[test]
fn await_startup_returns_once_the_definitions_are_in() {
    let machine = Machine::new();
    machine.fails("rabbitmqctl await_startup -t 0", 69, "Gave up");
    fs::write(machine.path("defs.json"), r#"{"vhosts": [{"name": "v"}]}"#).unwrap();
    std::thread::scope(|scope| {
        let waiting = scope
            .spawn(|| machine.ok("rabbitmqctl await_startup -t 20 && rabbitmqctl -s list_vhosts"));
        let _lebre = machine.start("data", "load_definitions = defs.json");
        assert!(waiting.join().unwrap().lines().any(|line| line == "v"));
    });
}

#[test]
fn a_broker_that_does_not_answer_times_out() {
    let machine = Machine::new();
    let _silent = UnixListener::bind(machine.path("ctl.sock")).unwrap();
    machine.fails("rabbitmqctl list_users --data-dir . -t 1", 75, "no answer within 1 s");
}
