//! What a transcript cannot show: effects, and where lebre's output is its own.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use lebre_conformance::raw::Raw;
use lebre_conformance::{Lebre, queue};
use serde_json::json;

use super::Machine;
use crate::connect;

fn logs_in(lebre: &Lebre, password: &str) -> bool {
    Raw::open_as(lebre.amqp_address(), "/", "ann", password).is_ok()
}

#[test]
fn a_password_from_standard_input_is_the_same_however_the_line_was_saved() {
    let (machine, lebre) = Machine::with_broker();
    machine.ok(
        "echo 'sésame one' | rabbitmqctl add_user ann; rabbitmqctl set_permissions ann '' '' ''",
    );
    assert!(logs_in(&lebre, "sésame one"));
    machine.ok(r"printf '\357\273\277two\r\n' | rabbitmqctl -q change_password ann");
    machine.ok("rabbitmqctl set_user_tags ann monitoring");
    machine.ok(r#"rabbitmqctl set_user_limits ann '{"max-channels": 9}'"#);
    assert!(logs_in(&lebre, "two") && !logs_in(&lebre, "sésame one"));
    machine.ok("printf two | rabbitmqctl authenticate_user ann");
    machine.ok("rabbitmqctl clear_password ann");
    assert!(!logs_in(&lebre, "two"));
    machine.fails("rabbitmqctl authenticate_user ann ''", 65, "invalid credentials");
    assert_eq!(
        machine.json("rabbitmqctl list_users")[0],
        json!({ "user": "ann", "tags": ["monitoring"] })
    );
}

#[test]
fn a_hash_is_made_without_a_broker_and_without_showing_the_password() {
    let machine = Machine::new();
    let output = machine.ok("rabbitmqctl hash_password hunter2");
    assert!(!output.contains("hunter2"), "{output}");
    let lebre = machine.start("data", "");
    let hash = output.lines().last().unwrap();
    machine.ok(&format!("rabbitmqctl add_user ann {hash} --pre-hashed-password"));
    machine.ok("rabbitmqctl set_permissions ann '' '' ''");
    assert!(logs_in(&lebre, "hunter2"));
}

#[test]
fn names_stay_text_in_every_format() {
    const NAME: &str = "a\tb\u{1b}[2J\u{9b}\u{202e}%2F?é";
    let (machine, lebre) = Machine::with_broker();
    connect(&lebre).call(queue(NAME).durable());
    let shown = r"a\tb\u{1b}[2J\u{9b}\u{202e}%2F?é";
    assert_eq!(machine.ok("rabbitmqctl -s list_queues name"), format!("{shown}\n"));
    assert_eq!(machine.json("rabbitmqctl list_queues name"), json!([{ "name": NAME }]));
    let delete = format!("rabbitmqctl delete_queue '{NAME}'");
    let outputs = [
        machine.ok("rabbitmqctl list_queues --formatter json"),
        machine.ok("rabbitmqctl list_queues --formatter pretty_table"),
        machine.ok(&delete),
        machine.fails(&format!("rabbitmqctl purge_queue '{NAME}'"), 65, shown).stderr,
    ];
    for output in outputs {
        assert!(!output.contains(['\t', '\u{1b}', '\u{9b}', '\u{202e}']), "{output:?}");
    }
}

#[test]
fn an_empty_name_does_not_mean_all() {
    let (machine, _lebre) = Machine::with_broker();
    machine.ok("rabbitmqctl set_topic_permissions guest amq.topic w r");
    machine.fails("rabbitmqctl clear_topic_permissions guest ''", 64, "cannot be empty");
    let kept = "vhost\texchange\twrite\tread\n/\tamq.topic\tw\tr\n";
    assert_eq!(machine.ok("rabbitmqctl -q list_user_topic_permissions guest"), kept);
}

#[test]
fn parameters_are_listed_and_what_is_not_run_is_noted() {
    let (machine, _lebre) = Machine::with_broker();
    let run =
        machine.run(r#"rabbitmqctl set_parameter federation-upstream up '{"uri":"amqp://a"}'"#);
    assert!(run.code == 0 && run.stderr.contains("kept but not run"), "{run:?}");
    let listed = machine.ok("rabbitmqctl -s list_parameters; rabbitmqctl add_vhost v -q; rabbitmqctl -s list_parameters -p v");
    assert_eq!(listed, "federation-upstream\tup\t{\"uri\":\"amqp://a\"}\n");
    machine.ok(r#"rabbitmqctl set_global_parameter g '[1, "x"]'"#);
    assert!(machine.ok("rabbitmqctl list_global_parameters").contains("\ng\t[1,\"x\"]\n"));
}

#[test]
fn a_connection_is_closed_by_the_pid_that_is_listed_or_by_its_user() {
    let (machine, lebre) = Machine::with_broker();
    for line in [
        "for pid in $(rabbitmqctl -s list_connections pid); do rabbitmqctl close_connection $pid 'à bientôt'; done",
        "rabbitmqctl close_all_user_connections guest 'à bientôt'",
    ] {
        let mut raw = connect(&lebre);
        std::thread::scope(|scope| {
            scope.spawn(|| machine.ok(line));
            assert_eq!(raw.receive_close().text, "CONNECTION_FORCED - à bientôt");
        });
    }
}

#[test]
fn definitions_go_from_one_broker_to_another() {
    let (machine, lebre) = Machine::with_broker();
    connect(&lebre).call(queue("kept").durable());
    machine.ok("rabbitmqctl export_definitions defs.json");
    assert_eq!(machine.path("defs.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let exported = fs::read_to_string(machine.path("defs.json")).unwrap();
    assert_eq!(machine.ok("rabbitmqctl export_definitions -"), exported);
    drop(lebre);

    let lebre = machine.start("other", "");
    machine.fails("echo '{bad' | rabbitmqctl import_definitions", 65, "line 1");
    machine.fails("echo '{\"name\": 1}' | rabbitmqctl import_definitions", 65, "no definitions");
    machine.fails("rabbitmqctl import_definitions nope.json", 65, "nope.json");
    fs::write(machine.path("defs.json"), format!("\u{feff}{exported}\r\n")).unwrap();
    machine.ok("rabbitmqctl import_definitions defs.json");
    assert!(connect(&lebre).finds(queue("kept").passive()));

    machine.ok("rabbitmqctl -p / export_definitions one.json");
    machine.fails("rabbitmqctl -p copy import_definitions one.json", 65, "'copy' does not exist");
    machine.ok("rabbitmqctl add_vhost copy && rabbitmqctl -p copy import_definitions one.json");
    assert_eq!(machine.ok("rabbitmqctl -s -p copy list_queues name"), "kept\n");
}

#[test]
fn status_describes_the_node() {
    let (machine, lebre) = Machine::with_broker();
    let status = machine.json("lebre ctl status");
    assert_eq!(status["pid"], lebre.pid());
    assert_eq!(status["data_directory"], json!(machine.path("data").canonicalize().unwrap()));
    assert_eq!(
        status["totals"],
        json!({ "connection_count": 0, "queue_count": 0, "virtual_host_count": 1 })
    );
    let port = lebre.amqp_address().rsplit(':').next().unwrap();
    let listener = format!("127.0.0.1, port: {port}, protocol: amqp,");
    let text = machine.ok("lebre ctl status");
    assert!(text.contains(&listener) && text.contains("\nAlarms\n\n(none)\n"), "{text}");
    assert!(text.contains(&format!("\nRabbitMQ version: {}", machine.ok("rabbitmqctl version"))));
    machine.ok("lebre ctl set_cluster_name prod");
    let text = machine.ok("lebre ctl cluster_status");
    assert!(text.contains(&listener) && text.contains("\nCluster name: prod\n"), "{text}");
    assert_eq!(
        machine.json("lebre ctl cluster_status")["running_nodes"],
        json!(["lebre@localhost"])
    );
}

#[test]
fn status_shows_an_alarm() {
    let machine = Machine::new();
    let _lebre = machine.start("data", "disk_free_limit.absolute = 1000000GB");
    assert!(
        machine.ok("lebre ctl status").contains("Free disk space alarm on node lebre@localhost")
    );
    assert_eq!(machine.json("lebre ctl cluster_status")["alarms"][0]["resource"], "disk");
}

#[test]
fn the_shell_completes_verbs_under_either_name() {
    let machine = Machine::new();
    for (command, words) in [("rabbitmqctl", "rabbitmqctl"), ("lebre ctl", "lebre ctl")] {
        let program = words.split(' ').next().unwrap();
        let count = words.split(' ').count();
        let previous = words.rsplit(' ').next().unwrap();
        let script = format!(
            "source <({command} completions bash); COMP_WORDS=({words} list_q); COMP_CWORD={count}; \
             _{program} {program} list_q {previous}; echo $COMPREPLY"
        );
        assert_eq!(machine.ok(&format!("bash -c '{script}'")), "list_queues\n");
    }
    machine.fails("lebre ctl list_queue", 64, "list_queues");
}
