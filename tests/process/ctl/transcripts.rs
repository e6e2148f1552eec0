//! Sessions that were recorded with the real rabbitmqctl, played again.

use lapin::options::BasicConsumeOptions;
use lebre_conformance::raw::method::{
    consume_with_arguments, exchange_bind, prefetch_per_consumer, publish,
};
use lebre_conformance::{Http, exchange, integer, queue, string, table};
use serde_json::json;

use super::Machine;
use crate::connect;

/// RabbitMQ lists rows in no particular order, so all that follows a heading is sorted.
fn comparable<'a>(command: &str, lines: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let lines = lines.filter(|line| !line.is_empty()).map(|line| line.trim_start_matches(','));
    let mut lines: Vec<_> = lines.collect();
    let has_heading = !command.contains(" -s ");
    lines.get_mut(usize::from(has_heading)..).unwrap_or_default().sort_unstable();
    lines
}

fn play(machine: &Machine, transcript: &str) {
    let mut differences = Vec::new();
    let mut played = 0;
    for entry in transcript.split("\n$ ").skip(1) {
        let (command, output) = entry.split_once('\n').unwrap_or((entry, ""));
        let code = output.lines().find_map(|line| line.strip_prefix("? ")).unwrap_or("0");
        let expected = comparable(command, output.lines().filter(|line| !line.starts_with("? ")));
        let run = machine.run(command);
        let stdout = run.stdout.replace("lebre@localhost", "NODE");
        let is_explained = run.code == 0 || !run.stderr.is_empty();
        if comparable(command, stdout.lines()) != expected
            || run.code.to_string() != code
            || !is_explained
        {
            differences.push(format!("$ {entry}\n--- but\n{stdout}{}? {}\n", run.stderr, run.code));
        }
        played += 1;
    }
    assert!(differences.is_empty() && played > 0, "{}", differences.join("\n"));
}

#[test]
fn users_vhosts_and_policies_are_administered_as_in_rabbitmq() {
    let (machine, _lebre) = Machine::with_broker();
    play(&machine, include_str!("administration.txt"));
}

#[test]
fn queues_and_clients_are_listed_and_removed_as_in_rabbitmq() {
    let (machine, lebre) = Machine::with_broker();
    let mut raw = connect(&lebre);
    raw.call(queue("q").durable().number("x-max-length", 9).text("x-dead-letter-exchange", "d"));
    raw.call(queue("qq").durable().of_type("quorum"));
    raw.call(queue("ex").exclusive());
    raw.call(queue("f").durable());
    raw.send(publish("", "f").body("a"));
    raw.call(exchange("x", "headers").argument("alternate-exchange", string("ae")));
    raw.call(exchange_bind("x", "amq.topic", "a.#"));
    let arguments = json!({ "a": 1, "b": true, "c": [1, "z"], "d": { "e": "f" } });
    let binding = json!({ "routing_key": "k", "arguments": arguments });
    assert_eq!(Http::new(lebre.http_address()).post("bindings/%2F/e/x/q/q", &binding).status, 201);
    (0..3).for_each(|_| raw.send(publish("", "q").body("hello")));
    raw.call(prefetch_per_consumer(1));
    let priority = table([("x-priority", integer(2))]);
    raw.call(consume_with_arguments("q", "tag", BasicConsumeOptions::default(), &priority));
    raw.receive().deliver();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(raw.receive_close().text, "CONNECTION_FORCED - bye"));
        play(&machine, include_str!("live.txt"));
    });
}
