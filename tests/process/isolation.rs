//! What one client may not do to the others, where RabbitMQ lets it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use lebre_conformance::raw::method::{
    TX_COMMIT, TX_SELECT, bind, channel_open, consume, consume_with, consume_with_arguments,
    exchange_bind, prefetch_per_consumer, publish,
};
use lebre_conformance::raw::{Raw, Request, wire};
use lebre_conformance::{
    Http, Lebre, Session, exchange, queue, stream, string, strings, to, via, wait_until,
};
use serde_json::json;
use tempfile::TempDir;

use crate::{BINARY, connect};

struct Fixture {
    owner: Session,
    http: Http,
    lebre: Lebre,
    folder: TempDir,
}

impl Fixture {
    /// Starts a broker with the policymaker `ana`, who may do anything to the names that begin with
    /// hers.
    fn start(configuration: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("rabbitmq.conf");
        fs::write(&file, configuration).unwrap();
        let lebre = Lebre::start(
            BINARY,
            &folder.path().join("data"),
            &["--config", file.to_str().unwrap()],
        );
        let owner = Session::new(connect(&lebre));
        let http = Http::new(lebre.http_address());
        http.write("users/ana", &json!({"password": "secret", "tags": "policymaker"}));
        let fixture = Self { owner, http, lebre, folder };
        fixture.permit("^ana", "^ana");
        fixture
    }

    fn permit(&self, write: &str, read: &str) {
        self.http.write(
            "permissions/%2F/ana",
            &json!({"configure": "^ana", "write": write, "read": read}),
        );
    }

    fn ana(&self) -> Raw {
        Raw::open_as(self.lebre.amqp_address(), "/", "ana", "secret").unwrap()
    }

    fn set_disk_alarm(&self, is_on: bool) {
        let limit = if is_on { "disk_free_limit.absolute = 1000PB" } else { "" };
        fs::write(self.folder.path().join("rabbitmq.conf"), limit).unwrap();
        self.lebre.hang_up();
        wait_until("the alarm has changed", || {
            (self.http.health_check("alarms").0 == 503) == is_on
        });
    }
}

#[test]
fn a_commit_needs_the_permission_of_its_own_moment() {
    let mut fixture = Fixture::start("");
    fixture.owner.call(queue("q"));
    fixture.permit(".*", "");
    let mut ana = fixture.ana();
    ana.call(Request::new(TX_SELECT));
    ana.send(to("q", "late"));
    ana.assert_quiet();
    fixture.permit("", "");
    assert_eq!(ana.refusal(Request::new(TX_COMMIT)).code, 403);
    assert_eq!(fixture.owner.ready("q"), 0);
}

#[test]
fn no_outlet_gets_round_a_topic_permission() {
    let mut fixture = Fixture::start("");
    fixture.owner.call(exchange("ana.topic", "topic"));
    fixture.owner.call(exchange("ana.in", "fanout"));
    fixture.http.write(
        "topic-permissions/%2F/ana",
        &json!({"exchange": "ana.topic", "write": "^ok", "read": ""}),
    );
    let dead_letters = || queue("ana.q").text("x-dead-letter-exchange", "ana.topic");
    let refused: [Request; 4] = [
        dead_letters().into(),
        dead_letters().text("x-dead-letter-routing-key", "no").into(),
        exchange("ana.e", "direct").argument("alternate-exchange", string("ana.topic")).into(),
        exchange_bind("ana.topic", "ana.in", ""),
    ];
    for request in refused {
        assert_eq!(fixture.ana().refusal(request).code, 403);
    }
    fixture.ana().call(dead_letters().text("x-dead-letter-routing-key", "ok")).declare_ok();
}

#[test]
fn a_policy_diverts_only_what_its_maker_may_read() {
    let fixture = Fixture::start("");
    let ana = fixture.http.clone().with_credentials(Some("ana:secret"));
    let policy = |key: &str, outlet| json!({"pattern": ".*", "definition": {key: outlet}});
    for key in ["dead-letter-exchange", "alternate-exchange"] {
        fixture.permit("^ana", "^ana");
        assert_eq!(ana.put("policies/%2F/p", &policy(key, "ana.x")).status, 401);
        fixture.permit("^ana", ".*");
        assert_eq!(ana.put("policies/%2F/p", &policy(key, "other")).status, 401);
        ana.write("policies/%2F/p", &policy(key, "ana.x"));
    }
}

#[test]
fn a_reply_address_is_no_queue_and_a_cursor_takes_write() {
    let mut fixture = Fixture::start("");
    fixture.owner.call(queue("q"));
    let no_ack = lapin::options::BasicConsumeOptions { no_ack: true, ..Default::default() };
    fixture.owner.call(consume_with("amq.rabbitmq.reply-to", "replies", no_ack));
    fixture.owner.publish(
        to("q", "ask").with(|properties| properties.with_reply_to("amq.rabbitmq.reply-to".into())),
    );
    let request = fixture.owner.take("q");
    let address = request.properties.reply_to().as_ref().unwrap().as_str();
    assert_eq!(fixture.owner.into_raw().refusal(consume(address, "again")).code, 404);

    let mut fixture = Fixture::start("");
    fixture.owner.call(stream("ana.s"));
    fixture.permit("", ".*");
    let mut ana = fixture.ana();
    ana.call(prefetch_per_consumer(1));
    let cursor = consume_with_arguments(
        "ana.s",
        "c",
        lapin::options::BasicConsumeOptions::default(),
        &lebre_conformance::table([("x-stream-cursor", string("c"))]),
    );
    assert_eq!(ana.refusal(cursor).code, 403);
}

#[test]
fn routing_work_has_limits() {
    let mut fixture = Fixture::start("");
    fixture.owner.call(queue("q"));
    fixture.owner.call(bind("q", "amq.topic", "#.*.".repeat(60)));
    let key = ".".repeat(255);
    let mut raw = connect(&fixture.lebre);
    fixture.owner.publish(via("amq.topic", &key, "passes"));
    assert_eq!(fixture.owner.drain("q"), ["passes"]);
    let close = raw.refusal(via("amq.topic", "", "m").header("CC", strings(&[&*key; 200])));
    assert!(close.code == 406 && close.text.contains("steps"), "{close:?}");

    fixture.owner.call(exchange("hash", "x-consistent-hash"));
    (1..=64).for_each(|weight| drop(fixture.owner.call(bind("q", "hash", weight.to_string()))));
    assert_eq!(connect(&fixture.lebre).refusal(bind("q", "hash", "65")).code, 406);
}

#[test]
fn small_half_sent_messages_take_room_too_and_make_way() {
    let mut fixture = Fixture::start("total_memory_available_override_value = 400MiB");
    fixture.owner.call(queue("q"));
    let mut hog = connect(&fixture.lebre);
    (2..300).for_each(|channel| drop(hog.call(channel_open(channel))));
    for channel in 2..300 {
        hog.send(publish("", "q").on_channel(channel));
        hog.write(&wire::content_header(channel, 250_000, wire::NO_PROPERTIES));
    }
    let close = hog.receive().close();
    assert!(close.code == 406 && close.text.contains("exceed this node's"), "{close:?}");
    fixture.owner.publish(to("q", &"x".repeat(1 << 20)));
}

#[test]
fn the_disk_alarm_holds_commits_and_letters_that_multiply() {
    let mut fixture = Fixture::start("");
    for name in ["a", "b"] {
        fixture.owner.call(queue(name));
        fixture.owner.call(bind(name, "amq.fanout", ""));
    }
    fixture.owner.call(queue("many").text("x-dead-letter-exchange", "amq.fanout"));
    fixture.owner.call(queue("one").dead_letters_to("a"));
    fixture.owner.publish(to("many", "copied"));
    fixture.owner.publish(to("one", "moved"));
    let mut committer = connect(&fixture.lebre);
    committer.call(Request::new(TX_SELECT));
    committer.send(to("b", "committed"));
    committer.assert_quiet();

    fixture.set_disk_alarm(true);
    committer.send(Request::new(TX_COMMIT));
    fixture.owner.discard_next("many");
    fixture.owner.discard_next("one");
    fixture.owner.expect_queued("a", &["moved"]);
    fixture.owner.assert_stays_empty("b");
    fixture.set_disk_alarm(false);
    fixture.owner.expect_queued("a", &["copied"]);
    fixture.owner.expect_ready("b", 2);
}

#[test]
fn large_bodies_share_a_budget_over_http() {
    let fixture = Fixture::start("");
    let head = "POST /api/definitions HTTP/1.1\r\nContent-Length: 67000000\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n";
    let half = vec![b' '; 66_900_000];
    let stalled = [(); 2].map(|()| {
        let mut raw = Raw::connect(fixture.lebre.http_address());
        raw.write(head.as_bytes());
        raw.write(&half);
        raw
    });
    let status = |bytes| {
        fixture.http.request("POST", "definitions", " ".repeat(bytes) + "{\"queues\":[]}").status
    };
    wait_until("a third is refused", || status(1_000_000) == 503);
    assert_eq!(status(10), 204);
    drop(stalled);
    wait_until("there is room again", || status(1_000_000) == 204);
}

#[test]
fn guest_is_not_local_behind_a_proxy_or_a_foreign_name() {
    let fixture = Fixture::start("");
    let status = |name, value| fixture.http.clone().with_header(name, value).get("whoami").status;
    assert_eq!(status("X-Forwarded-For", "127.0.0.1"), 401);
    assert_eq!(status("Forwarded", "for=127.0.0.1"), 401);
    assert_eq!(status("X-Other", ""), 200);
    for (host, code) in [("page.example:15672", "401"), ("localhost:1", "200"), ("[::1]:1", "200")]
    {
        let mut raw = Raw::connect(fixture.lebre.http_address());
        raw.write(format!("GET /api/whoami HTTP/1.1\r\nHost: {host}\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n").as_bytes());
        assert_eq!(&raw.read(12).unwrap()[9..], code.as_bytes(), "{host}");
    }
}

#[test]
fn changes_are_logged_and_data_is_closed_to_others() {
    let fixture = Fixture::start("");
    let line = fixture.lebre.logged("PUT /api/users/ana");
    assert!(line.contains("guest") && line.contains("201") && !line.contains("secret"), "{line}");
    for entry in fs::read_dir(fixture.folder.path().join("data")).unwrap() {
        assert_eq!(entry.unwrap().metadata().unwrap().permissions().mode() & 0o007, 0);
    }
}

#[test]
fn a_move_pushes_nothing_out_of_a_full_queue() {
    let mut fixture = Fixture::start("");
    fixture.owner.call(queue("from"));
    fixture.owner.call(queue("to").number("x-max-length", 2));
    fixture.owner.fill("from", &["a", "b", "c"]);
    fixture.http.post("queues/%2F/from/move", &json!({"to": "to"}));
    assert_eq!(
        [fixture.owner.drain("to"), fixture.owner.drain("from")],
        [vec!["a", "b"], vec!["c"]]
    );
}
