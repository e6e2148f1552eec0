//! The command line, and refusals to start.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use lapin::BasicProperties;
use lebre_conformance::raw::method::{confirm_select, consume, get, publish};
use lebre_conformance::raw::{Raw, wire};
use lebre_conformance::{Lebre, queue};
use tempfile::TempDir;

use crate::{BINARY, connect, start};

const ANY_PORT: &str = "127.0.0.1:0";

#[track_caller]
fn assert_refuses_to_start(data_dir: &Path, amqp: &str, http: &str, culprit: &str) {
    let arguments = ["serve", "--amqp", amqp, "--http", http, "--data-dir"];
    let stderr = Lebre::refusal(Command::new(BINARY).args(arguments).arg(data_dir));
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert!(stderr.contains(culprit), "{stderr:?} does not name {culprit}");
}

#[test]
fn one_line_says_where_it_listens() {
    let folder = TempDir::new().unwrap();
    let mut lebre = start(folder.path());
    let expected = format!(
        "lebre {} listening on amqp://{} and http://{}, data in {}",
        env!("CARGO_PKG_VERSION"),
        lebre.amqp_address(),
        lebre.http_address(),
        folder.path().display()
    );
    assert_eq!(lebre.ready_line(), expected);
    connect(&lebre).assert_quiet();
    lebre.terminate();
    assert_eq!(lebre.later_output(), [""; 0]);
}

#[test]
fn a_folder_serves_one_process() {
    let folder = TempDir::new().unwrap();
    let first = start(folder.path());
    assert_refuses_to_start(folder.path(), ANY_PORT, ANY_PORT, folder.path().to_str().unwrap());
    assert!(connect(&first).finds(queue("unharmed").durable()));
}

#[test]
fn a_port_in_use_is_named() {
    let folder = TempDir::new().unwrap();
    let occupant = TcpListener::bind(ANY_PORT).unwrap();
    let taken = occupant.local_addr().unwrap().to_string();
    assert_refuses_to_start(folder.path(), &taken, ANY_PORT, &taken);
    assert_refuses_to_start(folder.path(), ANY_PORT, &taken, &taken);
}

#[test]
fn the_maximum_message_size_is_configurable() {
    let folder = TempDir::new().unwrap();
    let lebre = Lebre::start(BINARY, folder.path(), &["--max-message-size", "1000"]);
    let mut raw = connect(&lebre);
    raw.call(queue("q"));
    let text = "PRECONDITION_FAILED - message size 1001 is larger than configured max size 1000";
    raw.assert_channel_error(publish("", "q").body([0; 1001]), 406, text);
    raw.send(publish("", "q").body([0; 1000]));
    assert_eq!(raw.call(get("q")).content.body.len(), 1000);
}

#[test]
fn data_goes_to_lebre_data_by_default() {
    let folder = TempDir::new().unwrap();
    let mut lebre = Lebre::spawn(Lebre::command(BINARY).current_dir(folder.path()));
    connect(&lebre).call(queue("kept").durable());
    lebre.kill();

    let lebre = start(&folder.path().join("lebre-data"));
    assert!(connect(&lebre).finds(queue("kept").passive()));
}

fn start_with_few_files(folder: &Path, configuration: &str) -> Lebre {
    std::fs::write(folder.join("rabbitmq.conf"), configuration).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 128 && exec "$@""#, "sh", BINARY]);
    command.args(Lebre::command(BINARY).get_args()).args(["--config", "rabbitmq.conf"]);
    Lebre::spawn(command.current_dir(folder))
}

#[test]
fn clients_that_stop_reading_cannot_take_the_files_that_the_store_needs() {
    let folder = TempDir::new().unwrap();
    let configuration =
        "vm_memory_high_watermark.absolute = 300MB\ntcp_listen_options.sndbuf = 4096";
    let lebre = start_with_few_files(folder.path(), configuration);
    let mut raw = connect(&lebre);
    raw.call(queue("q").durable());
    raw.call(confirm_select());
    let stall = |_| {
        let mut consumer = connect(&lebre);
        consumer.call(consume("q", "tag"));
        consumer
    };
    let _stalled: Vec<_> = (0..56).map(stall).collect();
    let persistent = wire::properties(&BasicProperties::default().with_delivery_mode(2));
    for _ in 0..120 {
        raw.call(publish("", "q").content(&persistent, vec![0; 1 << 20])).ack();
    }
    lebre.logged("its output cannot wait on disk");
    for _ in 0..24 {
        raw.call(publish("", "q").content(&persistent, vec![0; 1 << 20])).ack();
    }
}

#[test]
fn clients_cannot_take_the_files_that_the_store_needs() {
    let folder = TempDir::new().unwrap();
    let lebre = start_with_few_files(folder.path(), "");
    let mut raw = connect(&lebre);
    raw.call(queue("q").durable());
    raw.call(confirm_select());

    let _crowd: Vec<_> = (0..128).map(|_| Raw::connect(lebre.amqp_address())).collect();
    lebre.logged("refusing connections");
    // Enough for the store to start new files.
    let persistent = wire::properties(&BasicProperties::default().with_delivery_mode(2));
    for _ in 0..24 {
        raw.call(publish("", "q").content(&persistent, vec![0; 1 << 20])).ack();
    }
}
