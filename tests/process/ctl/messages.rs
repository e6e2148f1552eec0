//! lebre's own verbs for messages.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixListener;

use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::{bind, consume, discard, get, nack, publish};
use lebre_conformance::{Lebre, Session, exchange, integer, queue, string, via, wait_until};
use serde_json::{Value, json};

use super::Machine;
use crate::connect;

/// Queue `q`, with the messages `m0`, `m1` and so on, whose dead letters go to `dead`.
fn filled(count: usize) -> (Machine, Lebre, Raw) {
    let (machine, lebre) = Machine::with_broker();
    let mut raw = connect(&lebre);
    raw.call(queue("dead"));
    raw.call(queue("q").dead_letters_to("dead"));
    (0..count).for_each(|number| raw.send(publish("", "q").body(format!("m{number}"))));
    raw.call(queue("q").passive());
    (machine, lebre, raw)
}

fn payloads(machine: &Machine, arguments: &str) -> Vec<String> {
    let listed = machine.ok(&format!("lebre ctl -s browse_queue {arguments} payload"));
    listed.lines().map(str::to_owned).collect()
}

#[test]
fn any_part_of_a_queue_is_browsed_and_stays() {
    let (machine, _lebre, mut raw) = filled(1200);
    let all: Vec<_> = (0..1200).map(|number| format!("m{number}")).collect();
    assert_eq!(payloads(&machine, "q --all"), all);
    assert_eq!(payloads(&machine, "q --skip 450 --count 700"), all[450..1150]);
    assert_eq!(payloads(&machine, "q --contains m119 --skip 1 --count 2"), all[1190..1192]);
    let run = machine.run("lebre ctl browse_queue q --count 3");
    let (_, from) = run.stderr.trim_end().split_once("add ").unwrap();
    assert_eq!(payloads(&machine, &format!("q {from} --count 2")), all[3..5]);
    let first = &machine.json("lebre ctl browse_queue q --encoding base64")[0];
    assert_eq!([&first["payload"], &first["state"], &first["routing_key"]], ["bTA=", "ready", "q"]);
    machine.fails("lebre ctl browse_queue nope", 65, "Queue 'nope' was not found");
    assert!(!raw.call(get("q")).get_ok().redelivered);
}

#[test]
fn chosen_messages_are_moved_and_what_stays_is_a_failure() {
    let (machine, _lebre, mut raw) = filled(6);
    raw.call(queue("small").number("x-max-length", 4).text("x-overflow", "reject-publish"));
    let id = machine.ok("lebre ctl -s browse_queue q id --contains m4");
    let by_id = format!("lebre ctl -q move_messages q small --ids {id}");
    assert_eq!(machine.ok(&by_id), "Moved 1 messages\n");
    machine.fails(&by_id, 65, "1 of the ids are not ready");
    assert_eq!(machine.json("lebre ctl move_messages q small --count 2")["moved"], 2);
    let run = machine.fails("lebre ctl -q move_messages q small", 69, "2 could not leave 'q'");
    assert_eq!(run.stdout, "Moved 1 messages\n");
    assert_eq!(payloads(&machine, "small"), ["m4", "m0", "m1", "m2"]);
    assert_eq!(payloads(&machine, "q"), ["m3", "m5"]);
    machine.fails("lebre ctl move_messages q nope", 65, "no queue 'nope'");
}

#[test]
fn dead_letters_are_replayed() {
    let (machine, _lebre, mut raw) = filled(2);
    let tag = raw.call(get("q")).get_ok().delivery_tag;
    raw.send(discard(tag));
    wait_until("the letter arrives", || payloads(&machine, "dead") == ["m0"]);
    assert_eq!(machine.ok("lebre ctl -q replay_messages dead"), "Moved 1 messages\n");
    assert_eq!(payloads(&machine, "q"), ["m1", "m0"]);
}

#[test]
fn waiting_and_dropped_messages_are_listed_and_reached() {
    let (machine, lebre, mut raw) = filled(0);
    let retrying = queue("retry").text("x-delayed-retry-type", "all");
    raw.call(retrying.number("x-delayed-retry-min", 3_600_000));
    raw.send(publish("", "retry").body("again"));
    let tag = raw.call(get("retry")).get_ok().delivery_tag;
    raw.send(nack(tag));
    raw.call(exchange("x", "x-delayed-message").argument("x-delayed-type", string("direct")));
    raw.call(queue("retry").passive());
    let mut session = Session::new(connect(&lebre));
    for body in ["a", "b"] {
        session.publish(via("x", "", body).header("x-delay", integer(3_600_000)));
    }
    let lists = |verb: &str, row: &str| {
        let listed = machine
            .ok(&format!("lebre ctl -s {verb} name messages_delayed messages_dropped_by_reason"));
        assert!(listed.lines().any(|line| line == row), "{listed}");
    };
    lists("list_queues", "retry\t1\t[]");
    assert_eq!(payloads(&machine, "retry --state delayed"), ["again"]);
    machine.fails("lebre ctl delete_queue retry --if-empty", 69, "not empty");
    machine.ok("lebre ctl purge_queue retry --dead-lettered");
    lists("list_queues", "retry\t1\t[]");
    machine.ok("lebre ctl purge_queue retry");
    lists("list_queues", "retry\t0\t[{purged, 1}]");

    assert_eq!(
        machine.ok("lebre ctl -s browse_exchange x state payload"),
        "delayed\ta\ndelayed\tb\n"
    );
    machine.ok("lebre ctl move_messages x q --from-exchange --count 1");
    assert_eq!(payloads(&machine, "q"), ["a"]);
    machine.ok("lebre ctl purge_exchange x");
    lists("list_exchanges", "x\t0\t[{purged, 1}]");
    machine.fails("lebre ctl browse_exchange nope", 65, "Exchange 'nope' was not found");
}

/// A real broker asks to be resumed only after seconds of work.
#[test]
fn a_long_move_is_resumed_with_what_is_left_of_the_count() {
    let machine = Machine::new();
    let listener = UnixListener::bind(machine.path("ctl.sock")).unwrap();
    let broker = std::thread::spawn(move || {
        [json!({ "moved": 7, "resume": "7-99" }), json!({ "moved": 3 })].map(|answer| {
            let mut socket = BufReader::new(listener.accept().unwrap().0);
            let head: Vec<_> = (&mut socket)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            let length =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let body =
                serde_json::from_reader::<_, Value>((&mut socket).take(length.parse().unwrap()));
            write!(socket.get_mut(), "HTTP/1.1 200 OK\r\n\r\n{answer}").unwrap();
            body.unwrap()
        })
    });
    assert_eq!(
        machine.ok("lebre ctl -q move_messages a b --count 10 --data-dir ."),
        "Moved 10 messages\n"
    );
    let asked =
        [json!({ "to": "b", "count": 10 }), json!({ "to": "b", "count": 3, "resume": "7-99" })];
    assert_eq!(broker.join().unwrap(), asked);
}

#[test]
fn a_paused_queue_delivers_when_it_is_resumed() {
    let (machine, _lebre, mut raw) = filled(1);
    machine.ok("lebre ctl pause_queue q");
    raw.call(consume("q", "tag")).consume_ok();
    let listed = machine.ok("lebre ctl -s list_queues name paused messages_ready");
    assert_eq!(listed, "dead\tfalse\t0\nq\ttrue\t1\n");
    machine.ok("lebre ctl resume_queue q");
    assert_eq!(raw.receive().content.body, b"m0");
}

#[test]
fn a_route_is_explained() {
    let (machine, _lebre, mut raw) = filled(0);
    raw.call(exchange("x", "topic").argument("alternate-exchange", string("amq.fanout")));
    raw.call(bind("q", "x", "a.*"));
    let explained = machine.ok("lebre ctl -s explain_route x a.b");
    assert_eq!(explained, "x\tbinding\ta.*\t{}\tqueue\tq\tfalse\nIt would reach [q]\n");
    let explained = machine.ok(r#"lebre ctl -s explain_route x b --headers '{"h": 1}'"#);
    assert!(
        explained.contains("alternate-exchange") && explained.ends_with("no queue\n"),
        "{explained}"
    );
    assert_eq!(machine.json("lebre ctl explain_route '' dead")["queues"], json!(["dead"]));
    machine.fails("lebre ctl explain_route nope k", 65, "Exchange 'nope' was not found");
}
