//! Every release opens the folders in `folders/`, which hold each kind of thing that is stored.
//!
//! They are never rewritten. For a new format, add one:
//! `LEBRE_WRITE_FORMAT=N cargo test --test process formats`

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use lapin::BasicProperties;
use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::bind;
use lebre_conformance::{Http, Lebre, Message, Session, integer, queue, string, to, via};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::assert_sound;
use crate::{connect, http, start};

const DEFINITIONS: &str = include_str!("folders/definitions.json");
const SHARED_BYTES: usize = 100_000;

fn persistent(message: Message) -> Message {
    message.with(|it: BasicProperties| it.with_delivery_mode(2))
}

fn tar(arguments: &str, archive: &Path, folder: &Path) {
    let mut command = Command::new("tar");
    command.arg(arguments).arg(archive).arg("-C").arg(folder);
    command.args(["--owner=0", "--group=0", "--sparse", "--exclude=LOG*", "--exclude=secret"]);
    assert!(command.args((arguments == "-czf").then_some(".")).status().unwrap().success());
}

/// Those whose name starts so. With `LEBRE_WRITE_FORMAT`, `make` first adds one, unless it is there.
fn archives(kind: &str, make: impl FnOnce(&Path)) -> Vec<PathBuf> {
    let folder = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/process/storage/folders"));
    let new = env::var("LEBRE_WRITE_FORMAT").map(|it| folder.join(format!("{kind}-{it}.tar.gz")));
    new.iter().find(|it| !it.exists()).inspect(|it| make(it));
    let all = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let archives: Vec<_> =
        all.filter(|it| it.file_name().unwrap().to_str().unwrap().starts_with(kind)).collect();
    assert!(!archives.is_empty());
    archives
}

/// Returns the first node. Dropping it leaves the others running.
fn restart(cluster: &mut Cluster) -> Lebre {
    cluster.nodes.iter_mut().for_each(|node| node.process = None);
    (0..3).for_each(|index| cluster.start_node(index));
    cluster.nodes.iter().for_each(Node::await_service);
    cluster.nodes[0].process.take().unwrap()
}

/// Half goes into tables at a restart, and the rest is in the log at a kill.
fn write(mut start: impl FnMut() -> Lebre) {
    let mut lebre = start();
    let http = Http::new(lebre.http_address());
    assert_eq!(http.request("POST", "definitions", DEFINITIONS).status, 204);
    let mut session = Session::new(connect(&lebre));
    for body in ["acked", "returned", "waiting"] {
        session.publish(persistent(to("plain", body).header("n", integer(7))));
        session.publish(to("events", body));
    }
    session.take("plain");
    session.publish(persistent(to("priorities", "low").priority(1)));
    session.publish(persistent(to("priorities", "high").priority(5)));
    session
        .publish(persistent(to("unique", "first").header("x-deduplication-header", string("id"))));
    session.publish(persistent(via("later", "", "due").header("x-delay", integer(2000))));
    session.publish(persistent(to("paused", "held")));
    http.write("queues/%2F/paused/pause", &json!({}));
    lebre.kill();

    let mut lebre = start();
    let mut session = Session::new(connect(&lebre));
    session.publish(to("counted", "again"));
    session.requeue_next("counted");
    session.publish(persistent(to("retried", "retry")));
    session.requeue_next("retried");
    for name in ["dying", "insisting"] {
        session.publish(persistent(to(name, name)));
        session.discard_next(name);
    }
    session.expect_ready("dead", 1);
    write_format_2(&mut session);
    session.get("plain");
    let cursor = [("x-stream-cursor", string("reader")), ("x-stream-offset", string("first"))];
    session.consume("events", "tag", 1, cursor);
    let first = session.delivery();
    session.ack(&first);
    session.delivery();
    session.reopen();
    session.publish(persistent(to("plain", "last")));
    lebre.kill();
}

fn wide_queues() -> impl Iterator<Item = String> {
    (0..80).map(|number| format!("wide{number}"))
}

/// A message that many queues share, and a count of drops.
fn write_format_2(session: &mut Session) {
    for name in wide_queues() {
        session.call(queue(&name).durable());
        session.call(bind(&name, "amq.fanout", ""));
    }
    session.publish(persistent(via("amq.fanout", "", &"x".repeat(SHARED_BYTES))));
    session.call(queue("bounded").durable().number("x-max-length", 1));
    for body in ["dropped", "kept"] {
        session.publish(persistent(to("bounded", body)));
    }
}

fn assert_format_2_is_whole(lebre: &Lebre) {
    let mut session = Session::new(connect(lebre));
    for name in wide_queues() {
        assert!(session.drain(&name) == ["x".repeat(SHARED_BYTES)], "{name} has other messages");
    }
    assert_eq!(http(lebre).read("queues/%2F/bounded")["messages_dropped"], 1);
}

fn assert_whole(lebre: &Lebre, archive: &Path) {
    if !archive.to_str().unwrap().ends_with("-1.tar.gz") {
        assert_format_2_is_whole(lebre);
    }
    let http = http(lebre);
    let exported = http.read("definitions");
    let defined = serde_json::from_str::<Value>(DEFINITIONS).unwrap();
    for (section, items) in defined.as_object().unwrap() {
        for item in items.as_array().unwrap() {
            let has_all = |it: &Value| {
                item.as_object()
                    .unwrap()
                    .iter()
                    .all(|(key, value)| key == "password" || it[key] == *value)
            };
            assert!(
                exported[section].as_array().unwrap().iter().any(has_all),
                "{item} is not in {}",
                exported[section]
            );
        }
    }
    Raw::open_as(lebre.amqp_address(), "shop", "clerk", "secret").unwrap();

    let mut session = Session::new(connect(lebre));
    let returned = session.take("plain");
    assert_eq!(
        (&*returned.body, returned.redelivered, returned.header("n")),
        ("returned", true, Some(&integer(7)))
    );
    assert_eq!(session.drain("plain"), ["waiting", "last"]);
    assert_eq!(session.drain("priorities"), ["high", "low"]);
    session.publish(to("unique", "second").header("x-deduplication-header", string("id")));
    assert_eq!(session.drain("unique"), ["first"]);
    assert_eq!(session.take("counted").delivery_count(), Some(1));
    assert_eq!(session.take("retried").body, "retry");
    assert_eq!(session.take("arrivals").body, "due");
    assert_eq!(session.take("dead").body, "dying");
    http.write("queues/%2F/absent", &json!({ "durable": true }));
    assert_eq!(session.take("absent").body, "insisting");
    let paused = http.read("queues/%2F/paused");
    assert_eq!((&paused["paused"], &paused["messages"]), (&json!(true), &json!(1)));
    session.consume("events", "tag", 9, [("x-stream-cursor", string("reader"))]);
    assert_eq!(session.expect(&["returned", "waiting"])[0].offset(), 1);
}

#[test]
fn a_folder_of_each_format_opens_whole() {
    let make = |archive: &Path| {
        let folder = TempDir::new().unwrap();
        write(|| start(folder.path()));
        tar("-czf", archive, folder.path());
    };
    for archive in archives("format", make) {
        let folder = TempDir::new().unwrap();
        let salvaged = TempDir::new().unwrap();
        tar("-xzf", &archive, folder.path());
        assert_sound(folder.path());
        assert!(super::check(folder.path(), Some(salvaged.path())).0);
        assert_whole(&start(folder.path()), &archive);
        assert_whole(&start(salvaged.path()), &archive);
    }
}

#[test]
fn the_folders_of_a_cluster_of_each_format_open_whole() {
    let root = |cluster: &Cluster| cluster.nodes[0].data_dir.parent().unwrap().to_owned();
    let make = |archive: &Path| {
        let mut cluster = Cluster::plan(3);
        write(|| restart(&mut cluster));
        cluster.nodes.iter_mut().for_each(|node| node.process = None);
        tar("-czf", archive, &root(&cluster));
    };
    for archive in archives("cluster", make) {
        let mut cluster = Cluster::plan(3);
        tar("-xzf", &archive, &root(&cluster));
        cluster.nodes.iter().for_each(|node| assert_sound(&node.data_dir));
        let salvaged = TempDir::new().unwrap();
        let (is_done, words) = super::check(&cluster.nodes[0].data_dir, Some(salvaged.path()));
        assert!(is_done, "{words}");
        assert_whole(&start(salvaged.path()), &archive);
        assert_whole(&restart(&mut cluster), &archive);
    }
}
