//! Counts are current, so none of these tests waits for one.

use lebre_conformance::raw::method;
use lebre_conformance::{segment, to, via};
use serde_json::{Value, json};

use super::rig::{NEAR, Rig, login, request};

const LENGTHS: &str = "columns=messages,messages_ready,messages_unacknowledged";

fn lengths(ready: u64, unacked: u64) -> Value {
    json!({ "messages": ready + unacked, "messages_ready": ready, "messages_unacknowledged": unacked })
}

#[test]
fn queue_lengths_follow_every_step() {
    let rig = Rig::start();
    let expect = |ready, unacked| {
        assert_eq!(rig.get(&format!("queues/%2F/q?{LENGTHS}")), lengths(ready, unacked));
        assert_eq!(
            rig.get(&format!("queues?page=1&{LENGTHS}"))["items"][0],
            lengths(ready, unacked)
        );
        assert_eq!(rig.get("overview")["queue_totals"]["messages"], ready + unacked);
    };
    rig.create("queues/%2F/q", "");
    expect(0, 0);
    let mut session = rig.session();
    session.fill("q", &["a", "b", "c"]);
    expect(3, 0);
    let held = session.get("q");
    expect(2, 1);
    session.ack(&held);
    assert_eq!(session.ready("q"), 2);
    expect(2, 0);
    assert_eq!(rig.call("DELETE /api/queues/%2F/q/contents", "").status, 204);
    expect(0, 0);
}

#[test]
fn counters_agree_wherever_they_are_shown() {
    let rig = Rig::start();
    rig.create("queues/%2F/q", "");
    assert_eq!(rig.get("queues/%2F/q").get("message_stats"), None);
    let mut session = rig.session();
    session.call(method::bind("q", "amq.direct", "k"));
    for key in ["k", "k", "nowhere"] {
        session.publish(via("amq.direct", key, "body"));
    }
    session.get("q");

    let stats =
        |object: &Value, names: [&str; 2]| names.map(|name| object["message_stats"][name].clone());
    assert_eq!(stats(&rig.get("queues/%2F/q"), ["publish", "deliver_get"]), [2, 1]);
    assert_eq!(stats(&rig.get("channels")[0], ["publish", "drop_unroutable"]), [3, 1]);
    assert_eq!(stats(&rig.get("exchanges/%2F/amq.direct"), ["publish_in", "publish_out"]), [3, 2]);
    assert_eq!(stats(&rig.get("overview"), ["confirm", "get"]), [3, 1]);
}

#[test]
fn pages_are_sorted_by_current_lengths() {
    let rig = Rig::start();
    let mut session = rig.session();
    for (name, length) in [("a", 1), ("b", 3), ("c", 0), ("d", 2)] {
        rig.create(&format!("queues/%2F/{name}"), "");
        (0..length).for_each(|_| session.publish(to(name, "body")));
    }
    let page = rig.get("queues?page=1&page_size=2&sort=messages&sort_reverse=true&columns=name");
    assert_eq!(page["items"], json!([{ "name": "b" }, { "name": "d" }]));
}

#[test]
fn figures_can_be_left_out() {
    let rig = Rig::start();
    rig.create("queues/%2F/q", "");
    rig.session().fill("q", &["a"]);
    let bare = &rig.get("queues?disable_stats=true")[0];
    assert!(bare["name"] == "q" && bare.get("messages").is_none(), "{bare}");
    let totals = &rig.get("queues?disable_stats=true&enable_queue_totals=true")[0];
    assert!(totals["messages"] == 1 && totals.get("messages_details").is_none(), "{totals}");
}

#[test]
fn consumers_say_which_is_active() {
    let rig = Rig::start();
    let arguments = json!({ "x-queue-type": "quorum", "x-single-active-consumer": true });
    rig.create("queues/%2F/q", &json!({ "durable": true, "arguments": arguments }).to_string());
    let mut session = rig.session();
    session.consume("q", "first", 5, []);
    session.consume("q", "second", 5, []);
    let expected = json!([
        { "consumer_tag": "first", "activity_status": "single_active" },
        { "consumer_tag": "second", "activity_status": "waiting" },
    ]);
    assert_eq!(rig.get("consumers?columns=consumer_tag,activity_status"), expected);
    assert_eq!(rig.get("queues")[0]["single_active_consumer_tag"], "first");
    let queue = rig.get("queues/%2F/q");
    assert_eq!(queue["single_active_consumer_tag"], "first");
    assert_eq!(queue["consumer_details"].as_array().unwrap().len(), 2);
}

#[test]
fn a_new_connection_can_be_closed_at_once() {
    let rig = Rig::start();
    let mut raw = rig.session().into_raw();
    let name = segment(rig.get("connections")[0]["name"].as_str().unwrap());
    let headers = login("guest", "guest") + "x-reason: maintenance\r\n";
    let reply =
        rig.exchange(NEAR, &request(&format!("DELETE /api/connections/{name}"), &headers, ""));
    assert_eq!(reply.status, 204);
    assert_eq!(rig.get("connections"), json!([]));
    let close = raw.receive_close();
    assert_eq!((close.code, close.text.as_str()), (320, "CONNECTION_FORCED - maintenance"));
}

#[test]
fn the_sampler_reports_what_happened() {
    let rig = Rig::start();
    rig.create("queues/%2F/q", "");
    let mut session = rig.session();
    let details = |path: &str| rig.get(path)["message_stats"]["publish_details"].clone();
    lebre_conformance::wait_until("a rate", || {
        session.publish(to("q", "body"));
        let paths = ["overview", "queues/%2F/q"];
        paths.iter().all(|path| details(path)["rate"].as_f64() > Some(0.0))
    });
    let samples = &details("queues/%2F/q?msg_rates_age=60&msg_rates_incr=5")["samples"];
    assert!(samples[0]["sample"].as_u64() > samples[1]["sample"].as_u64(), "{samples}");
}
