//! The management API shows the whole cluster from any node, and metrics show each node's part.

use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::raw::Raw;
use lebre_conformance::{Http, queue, segment, to, wait_until};
use serde_json::{Value, json};

use crate::support::cluster::{at_rest, each, fill, queue_names, session};

fn metric(node: &Node, name: &str) -> u64 {
    let text = node.http().get("/metrics").body;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
}

#[test]
fn clients_of_one_node_are_seen_and_closed_from_another() {
    let cluster = Cluster::start(3);
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    let mut consumer = session(&b.amqp);
    let mut publisher = session(&c.amqp);
    let http = a.http();
    consumer.call(queue("own").exclusive());
    consumer.consume("own", "tag", 1, []);
    publisher.publish(to("own", "hello"));
    consumer.delivery();

    let connections = http.read("connections?sort=node");
    assert_eq!(each(&connections, "node"), json!(["b", "c"]));
    assert_eq!(each(&http.read("channels?sort=node"), "messages_unacknowledged"), json!([1, 0]));
    assert_eq!(http.read("consumers")[0]["channel_details"]["node"], "b");
    let own = http.read("queues/%2F/own");
    assert_eq!((&own["node"], own.get("members")), (&json!("b"), None));
    assert_eq!(own["owner_pid_details"]["name"], connections[0]["name"]);
    assert_eq!(own["consumer_details"][0]["consumer_tag"], "tag");
    assert_eq!(http.read("exchanges/%2F/amq.default")["message_stats"]["publish_in"], 1);
    let vhost = http.read("vhosts/%2F");
    assert_eq!(vhost["message_stats"]["deliver"], 1);
    assert_eq!(vhost["cluster_state"], json!({ "a": "running", "b": "running", "c": "running" }));

    let name = http.read("cluster-name")["name"].clone();
    for node in &cluster.nodes {
        let overview = node.http().read("overview");
        assert_eq!((&overview["node"], &overview["cluster_name"]), (&json!(node.name), &name));
        assert_eq!(overview["object_totals"]["connections"], 2);
        assert_eq!(overview["message_stats"]["publish"], 1);
        assert_eq!(each(&overview["listeners"], "node"), json!(["a", "a", "b", "b", "c", "c"]));
        let greeting = Raw::connect(&node.amqp).greet().server_properties;
        let announced = greeting.inner()["cluster_name"].as_long_string().unwrap().to_string();
        assert_eq!(announced, name);
    }
    let pid = c.process.as_ref().unwrap().pid().to_string();
    assert_eq!(http.read("nodes/c")["os_pid"], pid);
    assert_eq!(http.read("auth/attempts/b")[0]["auth_attempts_succeeded"], 1);

    let path = format!("connections/{}", segment(connections[0]["name"].as_str().unwrap()));
    http.clone().with_header("X-Reason", "from afar").remove(&path);
    assert!(consumer.into_raw().receive_close().text.ends_with("from afar"));
    assert_eq!(each(&http.read("connections"), "node"), json!(["c"]));
}

#[test]
fn each_queue_is_counted_once_and_shows_where_it_is() {
    let mut cluster = Cluster::start(3);
    at_rest(&cluster.nodes[0]);
    fill(&cluster.nodes[0].amqp);
    let http = cluster.nodes[0].http();
    let all = queue_names().count() as u64;
    let queues = http.read("queues");
    assert_eq!(each(&queues, "node"), each(&queues, "leader"));
    for node in &cluster.nodes {
        let led = queues.as_array().unwrap().iter().filter(|queue| queue["leader"] == node.name);
        let led = led.count() as u64;
        assert!(0 < led && led < all);
        assert_eq!(metric(node, "rabbitmq_queues"), led);
        assert_eq!(metric(node, "rabbitmq_queue_messages_ready"), led);
        assert_eq!(metric(node, "lebre_cluster_tolerated_losses"), 1);
    }

    cluster.nodes[2].kill();
    wait_until("every queue is led by a survivor", || {
        http.read("queues").as_array().unwrap().iter().all(|queue| {
            (&queue["online"], &queue["messages"]) == (&json!(["a", "b"]), &json!(1))
                && queue["node"] != "c"
        })
    });
    assert_eq!(http.read("queues")[0]["members"], json!(["a", "b", "c"]));
    assert_eq!(each(&http.read("nodes"), "running"), json!([true, true, false]));
    assert_eq!(http.get("nodes/c/memory").status, 503);
    assert_eq!(http.read("overview")["queue_totals"]["messages"], all);
}

#[test]
fn a_queue_without_a_leader_is_down_and_not_empty() {
    let mut cluster = Cluster::plan(3);
    cluster.arguments = ["--replicas", "1"].map(String::from).into();
    (0..3).for_each(|index| cluster.start_node(index));
    at_rest(&cluster.nodes[0]);
    fill(&cluster.nodes[0].amqp);
    let http = cluster.nodes[0].http();
    let check = "health/checks/quorum-queues-without-elected-leaders";
    assert_eq!(http.get(&format!("{check}/all-vhosts")).status, 200);

    cluster.nodes[2].kill();
    let queues = http.read("queues");
    let (lost, kept): (Vec<_>, Vec<_>) =
        queues.as_array().unwrap().iter().partition(|queue| queue["members"] == json!(["c"]));
    for queue in &lost {
        assert_eq!((&queue["state"], &queue["leader"]), (&json!("down"), &Value::Null));
        assert_eq!(queue.get("messages"), None);
    }
    assert!(
        kept.iter().all(|queue| queue["state"] == "running" && queue["messages"] == 1),
        "{kept:?}"
    );
    assert_eq!(http.read("overview")["object_totals"]["queues_down"], lost.len());
    let named = |path: &str| http.get(&format!("{check}/{path}")).json()["queues"].clone();
    assert_eq!(named("vhost/%2F").as_array().unwrap().len(), lost.len());
    let name = lost[0]["name"].as_str().unwrap();
    assert_eq!(each(&named(&format!("all-vhosts/pattern/{name}")), "name"), json!([name]));
    assert_eq!(named("vhost/other"), Value::Null);
}

#[test]
fn rates_count_every_node_and_do_not_jump_when_one_restarts() {
    let mut cluster = Cluster::start(3);
    let http = cluster.nodes[0].http();
    let samples = || -> Vec<u64> {
        let overview = http.read("overview?msg_rates_age=600&msg_rates_incr=5");
        let samples = each(&overview["message_stats"]["publish_details"]["samples"], "sample");
        serde_json::from_value(samples).unwrap()
    };
    wait_until("there is a first sample", || !samples().is_empty());
    let all = queue_names().count() as u64;
    fill(&cluster.nodes[2].amqp);
    wait_until("the count is sampled", || samples()[0] == all);

    cluster.nodes[2].kill();
    cluster.start_node(2);
    cluster.nodes[2].await_service();
    let before = samples().len();
    wait_until("the count is sampled again", || samples().len() > before + 1);
    assert_eq!(http.read("overview")["message_stats"]["publish"], 0);
    let samples = samples();
    assert!(
        samples[0] == all && samples.is_sorted_by(|newer, older| newer >= older),
        "{samples:?}"
    );
}

/// Logs in at a node, and gives that browser's view of any node.
fn log_in(node: &Node) -> impl Fn(&Node) -> Http + use<> {
    let opened = node.http().post("session", &json!({ "username": "guest", "password": "guest" }));
    assert_eq!(opened.status, 200);
    move |node| {
        let cookie = opened.headers["set-cookie"].split(';').next().unwrap();
        let http = node.http().with_credentials(None).with_header("Cookie", cookie);
        http.with_header("Lebre-Session", opened.json()["key"].as_str().unwrap())
    }
}

#[test]
fn a_browsers_session_holds_on_a_node_that_restarts_and_ends_on_all() {
    let mut cluster = Cluster::start(3);
    let browser = log_in(&cluster.nodes[0]);
    cluster.nodes[0].stop();
    cluster.start_node(0);
    cluster.nodes[0].await_service();
    assert_eq!(browser(&cluster.nodes[0]).read("whoami")["name"], "guest");

    cluster.nodes[2].stop();
    browser(&cluster.nodes[1]).remove("session");
    cluster.start_node(2);
    cluster.nodes[2].await_service();
    for node in &cluster.nodes {
        assert_eq!(browser(node).get("whoami").status, 401);
    }
}

#[test]
fn a_node_that_is_paused_during_a_logout_never_accepts_that_session() {
    let mut cluster = Cluster::start(3);
    let browser = log_in(&cluster.nodes[2]);
    cluster.nodes[2].process().freeze();
    // The logout must come after the links have been dropped, or it would wait in a socket.
    wait_until("the others give the node up", || {
        let _ = cluster.nodes[0].http().put("vhosts/v", &json!({}));
        let status = cluster.nodes[0].http().read("cluster");
        cluster.nodes[0].is_in_service() && status["nodes"][2]["state"] == "down"
    });
    browser(&cluster.nodes[0]).remove("session");
    cluster.nodes[2].process().thaw();
    wait_until("the node serves again, and knows of the logout", || {
        let status = browser(&cluster.nodes[2]).get("session").status;
        assert_ne!(status, 200);
        status == 401
    });
}

#[test]
fn a_node_that_is_out_of_service_takes_logins_for_itself_and_passes_a_logout_on_later() {
    let mut cluster = Cluster::start(3);
    let earlier = log_in(&cluster.nodes[0]);
    let kept = log_in(&cluster.nodes[0]);
    cluster.nodes[1].kill();
    cluster.nodes[2].kill();
    let alone = &cluster.nodes[0];
    wait_until("the node has lost its lease", || alone.http().get("whoami").status == 503);
    assert_eq!(earlier(alone).get("cluster").status, 200);
    assert_eq!(earlier(alone).get("/metrics/per-object").status, 503);
    assert_eq!(earlier(alone).delete("session").status, 503);
    assert_eq!(earlier(alone).get("cluster").status, 503);
    let meanwhile = log_in(alone);
    assert_eq!(meanwhile(alone).read("session")["name"], "guest");

    cluster.start_node(1);
    for node in &cluster.nodes[..2] {
        wait_until("the logout holds", || earlier(node).get("whoami").status == 401);
        assert_eq!(meanwhile(node).get("whoami").status, 401);
        assert_eq!(kept(node).get("whoami").status, 200);
    }
}

#[test]
fn closing_a_users_connections_does_not_succeed_while_a_paused_node_keeps_one() {
    let mut cluster = Cluster::start(3);
    let _client = Raw::open(&cluster.nodes[2].amqp, "/");
    cluster.nodes[2].process().freeze();
    let status = cluster.nodes[0].http().delete("connections/username/guest").status;
    cluster.nodes[2].process().thaw();
    // Unless the answer is 503, the node lost its lease meanwhile, and with it its clients.
    if status != 503 {
        assert_eq!(status, 204);
        cluster.nodes[2].await_service();
        assert_eq!(cluster.nodes[2].http().read("connections"), json!([]));
    }
}
