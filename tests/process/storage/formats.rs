//! Every release opens the archives in `folders/`, which hold each kind of thing that is stored.
//!
//! An archive is named for its format, or for the commit whose build wrote it: `56da913` is the
//! first release. Archives are never rewritten. To add those of another build, run
//! `LEBRE_WRITE_FORMAT=NAME LEBRE_BIN=THAT_BUILD cargo test --test process formats`.

mod clients;
mod commands;

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use lapin::BasicProperties;
use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::disk::PowerSupply;
use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::bind;
use lebre_conformance::{
    Http, Lebre, Message, Process, Run, Session, integer, lebre_binary, queue, string, to, via,
};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::assert_sound;
use crate::{connect, http};

const DEFINITIONS: &str = include_str!("folders/definitions.json");
const FOLDERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/process/storage/folders");
const SHARED_BYTES: usize = 100_000;
/// From format 2 on, a message of this size is stored in pieces.
const LARGE_BYTES: usize = 3_000_000;

fn start(data_dir: &Path) -> Lebre {
    Lebre::start(lebre_binary(), data_dir, &[])
}

/// Whether the archive has one of these names, after its kind.
fn is_one_of(archive: &Path, names: &[&str]) -> bool {
    names.iter().any(|name| archive.to_str().unwrap().ends_with(&format!("-{name}.tar.gz")))
}

fn persistent(message: Message) -> Message {
    message.with(|properties: BasicProperties| properties.with_delivery_mode(2))
}

fn tar(arguments: &str, archive: &Path, folder: &Path) {
    let mut command = Command::new("tar");
    command.arg(arguments).arg(archive).arg("-C").arg(folder);
    command.args(["--owner=0", "--group=0", "--sparse", "--exclude=LOG*", "--exclude=secret"]);
    assert!(command.args((arguments == "-czf").then_some(".")).status().unwrap().success());
}

/// The archives of one kind. With `LEBRE_WRITE_FORMAT`, `make` adds one unless it exists, and none
/// is returned, since the build that writes may be too old to open the others.
fn archives(kind: &str, make: impl FnOnce(&Path)) -> Vec<PathBuf> {
    let folder = Path::new(FOLDERS);
    if let Ok(name) = env::var("LEBRE_WRITE_FORMAT") {
        let archive = folder.join(format!("{kind}-{name}.tar.gz"));
        if !archive.exists() {
            make(&archive);
        }
        return Vec::new();
    }
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let archives: Vec<_> = paths
        .filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with(kind))
        .collect();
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

/// Half goes into tables at a restart, and the rest is in the log when `finish` ends the broker.
fn write(mut start: impl FnMut() -> Lebre, finish: impl FnOnce(Lebre)) {
    let mut lebre = start();
    clients::start_workflow(&lebre);
    clients::count_visits(&lebre, &["1", "2"]);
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

    let lebre = start();
    let _owner = commands::write(&lebre);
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
    write_fan_out_and_drop(&mut session);
    session.get("plain");
    let cursor = [("x-stream-cursor", string("reader")), ("x-stream-offset", string("first"))];
    session.consume("events", "tag", 1, cursor);
    let first = session.delivery();
    session.ack(&first);
    session.delivery();
    session.reopen();
    session.publish(persistent(to("plain", "last")));
    let large = "x".repeat(LARGE_BYTES);
    session.publish(persistent(to("imported", &large)));
    session.publish(persistent(via("later", "", &large).header("x-delay", integer(2000))));
    finish(lebre);
}

fn wide_queues() -> impl Iterator<Item = String> {
    (0..80).map(|number| format!("wide{number}"))
}

/// A message that many queues share, and a count of drops.
fn write_fan_out_and_drop(session: &mut Session) {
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

fn assert_whole(lebre: &Lebre, archive: &Path) {
    assert_basics_are_whole(lebre);
    let mut session = Session::new(connect(lebre));
    if !is_one_of(archive, &["1"]) {
        for name in wide_queues() {
            assert!(
                session.drain(&name) == ["x".repeat(SHARED_BYTES)],
                "{name} has other messages"
            );
        }
    }
    // The first release did not count drops.
    if !is_one_of(archive, &["1", "56da913"]) {
        assert_eq!(http(lebre).read("queues/%2F/bounded")["messages_dropped"], 1);
    }
    if !is_one_of(archive, &["1", "2"]) {
        for name in ["imported", "arrivals"] {
            assert!(session.take(name).body == "x".repeat(LARGE_BYTES), "{name} has another body");
        }
        commands::assert_applied(lebre);
        clients::assert_workflow_ends(lebre);
        clients::count_visits(lebre, &["3"]);
    }
}

/// What every archive has.
fn assert_basics_are_whole(lebre: &Lebre) {
    let http = http(lebre);
    let exported = http.read("definitions");
    let defined = serde_json::from_str::<Value>(DEFINITIONS).unwrap();
    for (section, items) in defined.as_object().unwrap() {
        for item in items.as_array().unwrap() {
            let has_all = |found: &Value| {
                item.as_object()
                    .unwrap()
                    .iter()
                    .all(|(key, value)| key == "password" || found[key] == *value)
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
        write(|| start(folder.path()), |mut lebre| lebre.kill());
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

fn unpack_first_release() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let archive = Path::new(FOLDERS).join("format-56da913.tar.gz");
    fs::create_dir(folder.path().join("data")).unwrap();
    tar("-xzf", &archive, &folder.path().join("data"));
    (folder, archive)
}

#[test]
fn a_migration_that_a_power_cut_interrupts_at_any_sync_loses_nothing() {
    let mut random = SmallRng::seed_from_u64(1);
    let count_messages = |data_dir: &Path| {
        let (is_sound, words) = super::check(data_dir, None);
        assert!(is_sound, "{words}");
        words.rsplit_once("messages: ").unwrap().1.trim().parse::<u32>().unwrap()
    };
    let stored = count_messages(&unpack_first_release().0.path().join("data"));
    for syncs in 0.. {
        let (folder, archive) = unpack_first_release();
        let data_dir = folder.path().join("data");
        let mut supply = PowerSupply::of(&data_dir).unwrap();
        let mut command = Lebre::command(lebre_binary());
        supply.install_until_sync(&mut command, syncs).arg("--data-dir").arg(&data_dir);
        let mut process = Process::spawn(&mut command);
        assert_eq!(process.wait().signal(), Some(9));
        supply.cut(Some(&mut random)).unwrap();
        if process.output().contains("listening") {
            assert!(syncs > 20);
            return assert_whole(&start(&data_dir), &archive);
        }
        // A delayed message that is on its way to its queue is stored twice.
        assert!(count_messages(&data_dir) >= stored, "after {syncs} syncs");
        start(&data_dir).kill();
        assert!(count_messages(&data_dir) >= stored, "after {syncs} syncs and a start");
    }
}

#[test]
fn a_first_release_log_that_is_cut_short_or_missing_is_damage() {
    for (size, cause) in [(Some(1_000_000), "lacks writes"), (None, "has no write-ahead log")] {
        let (folder, _) = unpack_first_release();
        let data_dir = folder.path().join("data");
        let log = data_dir.join("rocksdb/000019.log");
        match size {
            Some(size) => fs::File::options().write(true).open(log).unwrap().set_len(size).unwrap(),
            None => fs::remove_file(log).unwrap(),
        }
        for _ in 0..2 {
            assert!(super::check(&data_dir, None).1.contains(cause));
            let words =
                Lebre::refusal(Lebre::command(lebre_binary()).arg("--data-dir").arg(&data_dir));
            assert!(words.contains(cause), "{words}");
        }
    }
}

#[test]
fn a_backup_of_each_format_is_restored_whole() {
    let run = |script: &str, archive: &Path, target: &std::ffi::OsStr| {
        let mut command = Command::new("bash");
        command.args(["-o", "pipefail", "-c", script]).arg(lebre_binary()).arg(archive).arg(target);
        Run::of(command.env("LEBRE_PASSWORD", "guest")).says("");
    };
    let make = |archive: &Path| {
        let folder = TempDir::new().unwrap();
        let back_up = |lebre: Lebre| {
            let url = format!("http://guest@{}", lebre.http_address());
            run(r#""$0" ctl --url "$2" backup - | gzip -n > "$1""#, archive, url.as_ref());
        };
        write(|| start(folder.path()), back_up);
    };
    for archive in archives("backup", make) {
        let folder = TempDir::new().unwrap();
        let restore = r#"gzip -dc "$1" | "$0" ctl restore - --data-dir "$2""#;
        run(restore, &archive, folder.path().as_ref());
        assert_sound(folder.path());
        assert_whole(&start(folder.path()), &archive);
    }
}

#[test]
fn the_folders_of_a_cluster_of_each_format_open_whole() {
    let root = |cluster: &Cluster| cluster.nodes[0].data_dir.parent().unwrap().to_owned();
    let make = |archive: &Path| {
        let mut cluster = Cluster::plan(3);
        write(|| restart(&mut cluster), |mut lebre| lebre.kill());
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
        if !is_one_of(&archive, &["1", "2"]) {
            for group in ["catalog", "shard"] {
                let has_unapplied = |line: &str| {
                    line.starts_with(group)
                        && line.contains("from the log")
                        && !line.contains("(0 from")
                };
                assert!(words.lines().any(has_unapplied), "{words}");
            }
        }
        assert_whole(&start(salvaged.path()), &archive);
        assert_whole(&restart(&mut cluster), &archive);
    }
}
