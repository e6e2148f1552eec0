//! What holds for every request: paths, methods, bodies and browsers.

use std::time::Duration;

use lebre_conformance::TIMEOUT;
use lebre_engine::catalog::{Change, QueueDeclaration};
use lebre_engine::options::Options;
use lebre_engine::status::Listener;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::rig::{NEAR, Reply, Rig, change, login, request};
use crate::{CallerAddress, Settings};

const MIB: usize = 1024 * 1024;

/// A request whose body, if any, has yet to end.
fn unfinished(rig: &Rig, line: &str, headers: &str, body: &str) -> Reply {
    let text = format!("{line} HTTP/1.1\r\nconnection: close\r\n{headers}\r\n{body}");
    rig.exchange(NEAR, text.as_bytes())
}

#[test]
fn a_body_that_is_too_large_is_refused_before_it_ends() {
    let rig = Rig::start();
    let guest = login("guest", "guest");
    let announced = |size: usize| format!("{guest}content-length: {size}\r\n");
    unfinished(&rig, "PUT /api/queues/%2F/q", &announced(MIB + 1), "")
        .assert_refused(400, "limit of 1048576 bytes");
    unfinished(&rig, "POST /api/exchanges/%2F/amq.default/publish", &announced(23 * MIB), "")
        .assert_refused(400, "body size limit");

    unfinished(&rig, "POST /api/definitions", &announced(64 * MIB + 1), "")
        .assert_refused(400, "body size limit");

    let chunks = format!("400\r\n{}\r\n", " ".repeat(1024)).repeat(1025);
    let chunked = format!("{guest}transfer-encoding: chunked\r\n");
    unfinished(&rig, "PUT /api/queues/%2F/q", &chunked, &chunks).assert_refused(400, "limit of");
    assert_eq!(rig.get("queues"), json!([]));
    rig.create("queues/%2F/q", &" ".repeat(MIB));
}

#[test]
fn a_client_that_sends_it_all_before_it_reads_still_gets_the_refusal() {
    let rig = Rig::start();
    let (mut own_end, far_end) = tokio::io::duplex(64 * 1024);
    rig.runtime.spawn(rig.api.serve(far_end, NEAR));
    let request = request("PUT /api/queues/%2F/q", &login("guest", "guest"), &" ".repeat(2 * MIB));
    rig.runtime.block_on(own_end.write_all(&request)).unwrap();
    rig.converse(own_end, &[]).assert_refused(400, "body size limit");
}

#[test]
fn a_connection_is_kept_until_an_answer_leaves_a_body_unread_and_says_so() {
    let rig = Rig::start();
    let guest = login("guest", "guest");
    let put = |login| format!("PUT /api/queues/%2F/q HTTP/1.1\r\n{login}content-length: 2\r\n\r\n");
    let requests = format!("{}{{}}GET /api/version HTTP/1.1\r\n\r\n{}", put(&*guest), put(""));
    let Reply { status, head, body } = rig.exchange(NEAR, requests.as_bytes());
    let (kept, refusal) = body.split_once("HTTP/1.1 401").unwrap();
    assert!(status == 201 && kept.contains("HTTP/1.1 200"), "{body}");
    assert!(!head.contains("connection:") && !kept.contains("connection:"), "{head}{kept}");
    assert!(refusal.contains("connection: close"), "{refusal}");
}

#[test]
fn a_client_that_stalls_is_let_go() {
    let settings = Settings { client_timeout: Duration::from_millis(200), ..Settings::default() };
    let rig = Rig::with(Options::default(), &settings);
    let half_a_body = "PUT /api/queues/%2F/q HTTP/1.1\r\ncontent-length: 2\r\n\r\n{";
    assert_eq!(rig.exchange(CallerAddress::Local, half_a_body.as_bytes()).status, 408);
    // Nothing, half a head, silence after an answer, and an answer that is never read.
    for sent in
        ["", "GET /api/", "GET /api/version HTTP/1.1\r\n\r\n", "GET /api/nodes HTTP/1.1\r\n\r\n"]
    {
        let (mut own_end, far_end) = tokio::io::duplex(512);
        let served = rig.runtime.block_on(async {
            own_end.write_all(sent.as_bytes()).await.unwrap();
            tokio::time::timeout(TIMEOUT, rig.api.serve(far_end, CallerAddress::Local)).await
        });
        assert!(served.is_ok(), "still waiting after {sent:?}");
    }
}

#[test]
fn a_stranger_is_refused_before_the_body_is_asked_for() {
    let headers = "content-length: 10\r\nexpect: 100-continue\r\n";
    let reply = unfinished(&Rig::start(), "PUT /api/queues/%2F/q", headers, "");
    assert_eq!(reply.status, 401);
    assert!(reply.head.contains("www-authenticate: Basic"), "{reply:?}");
}

#[test]
fn a_body_may_have_a_byte_order_mark_and_strings_for_flags() {
    let rig = Rig::start();
    rig.create("queues/%2F/q", "\u{feff}{\r\n \"durable\": \"true\", \"arguments\": null}\r\n");
    assert_eq!(rig.get("queues/%2F/q?columns=durable"), json!({ "durable": true }));
}

#[test]
fn a_bad_body_is_refused_with_its_cause() {
    let rig = Rig::start();
    let nested =
        |depth| format!(r#"{{"arguments":{{"a":{}{}}}}}"#, "[".repeat(depth), "]".repeat(depth));
    for (body, cause) in [
        ("{\n\"durable\": tru}", "line 2"),
        ("[]", "must be a JSON object"),
        (r#"{"durable": 1}"#, "'durable' must be true or false"),
        (r#"{"arguments": 3}"#, "'arguments' must be an object"),
        (r#"{"arguments": {"a": 9223372036854775808}}"#, "too large"),
        (&format!(r#"{{"arguments": {{"{}": 1}}}}"#, "k".repeat(256)), "longer than 255"),
        (&nested(64), "nested more than 64"),
        (&nested(100_000), "recursion limit"),
    ] {
        rig.call("PUT /api/queues/%2F/q", body).assert_refused(400, cause);
    }
    rig.create("queues/%2F/q", &nested(63));
}

#[test]
fn a_runaway_or_invalid_pattern_is_refused() {
    let rig = Rig::start();
    rig.create(&format!("queues/%2F/q-{}!", "a".repeat(200)), "");
    for (pattern, cause) in
        [("(", "not a valid"), ("%5E(a%2B)%2B$", "steps"), ("%5Eq-(a%2B)%2B$", "too long")]
    {
        let line = format!("GET /api/queues?page=1&use_regex=true&name={pattern}");
        rig.call(&line, "").assert_refused(400, cause);
    }
}

#[test]
fn a_page_from_another_site_cannot_write() {
    let rig = Rig::start();
    let put = |headers: &str| {
        let headers = format!("{}host: broker:15672\r\n{headers}", login("guest", "guest"));
        rig.exchange(NEAR, &request("PUT /api/queues/%2F/q", &headers, "{}"))
    };
    for headers in [
        "origin: http://other.example\r\n",
        "origin: http://broker:8080\r\n",
        "origin: null\r\n",
        "sec-fetch-site: cross-site\r\n",
        "sec-fetch-site: same-site\r\n",
    ] {
        let reply = put(headers);
        reply.assert_refused(401, "Cross-site");
        assert!(!reply.head.contains("access-control"), "{reply:?}");
    }
    assert_eq!(put("content-type: application/x-www-form-urlencoded\r\n").status, 201);
    assert_eq!(put("origin: http://broker:15672\r\n").status, 204);
    assert_eq!(put("origin: https://proxy.example\r\nsec-fetch-site: same-origin\r\n").status, 204);
}

#[test]
fn paths_and_methods_are_read_as_rabbitmq_reads_them() {
    let rig = Rig::start();
    rig.create("queues/%2f/a+b%20%2F%C3%A9%2525%0D/", "");
    assert_eq!(rig.get("queues/?columns=name"), json!([{ "name": "a+b /é%25" }]));
    assert_eq!(rig.get("exchanges/%2F/amq.default")["name"], "");
    assert_eq!(rig.get("exchanges/%2F//bindings/source")[0]["destination"], "a+b /é%25");

    let head = rig.call("HEAD /api/overview", "");
    assert_eq!((head.status, head.body.as_str()), (200, ""));
    assert_eq!(rig.exchange(NEAR, &request("HEAD /api/overview", "", "")).status, 401);
    let post = rig.call("POST /api/overview", "");
    assert!(post.status == 405 && post.head.contains("allow: GET,HEAD"), "{post:?}");
    rig.call("GET /api/nothing", "").assert_refused(404, "Not Found");
    rig.call("GET /api/queues/nowhere", "").assert_refused(404, "Not Found");
    rig.call("PUT /api/queues/nowhere/q", "").assert_refused(404, "vhost_not_found");
    rig.call("GET /api/queues/%FF", "").assert_refused(400, "UTF-8");
}

#[test]
fn a_path_prefix_holds_on_the_management_port_only() {
    let settings = Settings { path_prefix: "/mq/".into(), ..Settings::default() };
    let rig = Rig::with(Options::default(), &settings);
    for (path, status) in
        [("/mq/api/overview", 200), ("/api/overview", 404), ("/mqapi/overview", 404)]
    {
        assert_eq!(rig.call(&format!("GET {path}"), "").status, status, "{path}");
    }
    assert_eq!(
        rig.exchange(CallerAddress::Local, &request("GET /api/overview", "", "")).status,
        200
    );
}

#[test]
fn contexts_say_where_http_is_served() {
    let settings = Settings { path_prefix: "mq/".into(), ..Settings::default() };
    let rig = Rig::with(Options::default(), &settings);
    for (protocol, port) in [("https", 15671), ("http/prometheus", 15692)] {
        rig.node.add_listener(Listener {
            protocol: protocol.into(),
            address: ([127, 0, 0, 1], port).into(),
        });
    }
    let columns = "columns=contexts.node,contexts.path,contexts.port";
    let node = &rig.node.options().node_name;
    assert_eq!(
        rig.call(&format!("GET /mq/api/overview?{columns}"), "").json()["contexts"],
        json!([
            {"node": node, "path": "/mq", "port": "15671"},
            {"node": node, "path": "/", "port": "15692"},
        ])
    );
}

#[test]
fn the_port_for_metrics_has_no_api() {
    let rig = Rig::start();
    let (own_end, far_end) = tokio::io::duplex(1024);
    rig.runtime.spawn(rig.api.serve_metrics(far_end));
    let request = request("GET /api/overview", &login("guest", "guest"), "");
    assert_eq!(rig.converse(own_end, &request).status, 404);
}

#[test]
fn a_misspelt_condition_deletes_nothing() {
    let rig = Rig::start();
    rig.create("queues/%2F/q", "");
    rig.session().fill("q", &["kept"]);
    rig.call("DELETE /api/queues/%2F/q?if-empty=yes", "").assert_refused(400, "true or false");
    rig.call("DELETE /api/queues/%2F/q?if-empty=True", "").assert_refused(400, "not empty");
    assert_eq!(rig.call("DELETE /api/queues/%2F/q?if-empty=false", "").status, 204);
}

#[test]
fn a_long_listing_arrives_whole() {
    let rig = Rig::start();
    let names: Vec<_> = (0..1500).map(|number| format!("q{number:04}")).collect();
    let queue =
        |name: &String| QueueDeclaration { name: name.as_str().into(), ..Default::default() };
    rig.commit(names.iter().map(|name| change("/", Change::DeclareQueue(queue(name)))));
    let reply = rig.call("GET /api/queues", "");
    assert!(!reply.head.contains("content-length"), "it was not streamed: {}", reply.head);
    let listed = reply.json();
    assert!(listed.as_array().unwrap().iter().map(|queue| &queue["name"]).eq(&names));
}
