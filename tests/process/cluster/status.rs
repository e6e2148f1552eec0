//! `/api/cluster` and the health checks, as nodes come and go.

use lebre_conformance::cluster::Cluster;
use lebre_conformance::wait_until;
use serde_json::json;

use crate::support::cluster::{at_rest, counts, each, lebre, status_when};

#[test]
fn the_status_follows_the_loss_of_one_node_and_then_of_the_majority() {
    let mut cluster = Cluster::start(3);
    let status = at_rest(&cluster.nodes[0]);
    assert_eq!((&status["node"], &status["tolerates_losses"]), (&json!("a"), &json!(1)));
    assert_eq!(each(&status["nodes"], "state"), json!(["running", "running", "running"]));
    assert_eq!(counts(&status, "leaders"), [5, 5, 6]);
    assert_eq!(counts(&status, "replicas"), [16, 16, 16]);
    assert_eq!(each(&status["groups"][0]["replicas"], "node"), json!(["a", "b", "c"]));
    let http = cluster.nodes[0].http();
    assert_eq!(http.health_check("node-is-quorum-critical").0, 200);
    lebre(&cluster.nodes[1], "cluster status").says("The cluster can lose 1 more node.\nEvery");

    cluster.nodes[2].kill();
    let status = status_when(&cluster.nodes[0], "two nodes lead all", |status| {
        status["is_balanced"] == true && counts(status, "leaders") == [0, 8, 8]
    });
    assert_eq!((&status["tolerates_losses"], &status["is_settled"]), (&json!(0), &json!(false)));
    assert_eq!(status["nodes"][2]["state"], "down");
    assert!(status["problems"][0].as_str().unwrap().starts_with("node c is down: "), "{status}");
    assert_eq!(http.health_check("node-is-quorum-critical").0, 503);
    lebre(&cluster.nodes[1], "cluster status").says("cannot lose another").says("- node c is down");
    lebre(&cluster.nodes[1], "ctl cluster_status").says("Running Nodes\n\na\nb\n\n");

    cluster.nodes[1].kill();
    let status =
        status_when(&cluster.nodes[0], "a gives up", |status| status["is_in_service"] == false);
    assert_eq!(status["tolerates_losses"], -1);
    assert_eq!(counts(&status, "leaders"), [0, 0, 0]);
    let reason = "this node is in touch with 1 of 3 nodes, which is no majority";
    assert_eq!(http.health_check("ready-to-serve-clients").0, 503);
    wait_until("a's lease has ended", || http.get("whoami").status == 503);
    for path in ["queues", "overview", "health/checks/is-in-service", "health/checks/alarms"] {
        let answer = http.get(path);
        assert_eq!((answer.status, &answer.json()["reason"]), (503, &json!(reason)), "{path}");
    }
    assert_eq!(http.delete("cluster/nodes/c").status, 503);
    assert_eq!(http.clone().with_credentials(Some("guest:wrong")).get("cluster").status, 401);
    assert!(http.get("/metrics").body.contains("\nlebre_cluster_tolerated_losses -1\n"));
    lebre(&cluster.nodes[0], "ctl ping").says("Ping succeeded");
    lebre(&cluster.nodes[0], "ctl cluster_status").says("Running Nodes\n\na\n\n").says(reason);
    lebre(&cluster.nodes[0], "ctl list_queues").fails(69, reason);
}

#[test]
fn a_node_with_no_catalog_fails_probes_and_says_whom_it_waits_for() {
    let mut cluster = Cluster::plan(3);
    cluster.start_node(0);
    let http = cluster.nodes[0].http();
    let reason = "there is no cluster yet: waiting for b, c";
    wait_until("a has looked around", || http.get("cluster").json()["reason"] == reason);
    for path in ["health/checks/is-in-service", "health/checks/alarms", "aliveness-test/%2F"] {
        let answer = http.get(path);
        assert_eq!(answer.status, 503, "{path}");
        assert_eq!(answer.json(), json!({ "status": "failed", "reason": reason }));
    }
    assert_eq!(http.get("overview").status, 503);
    lebre(&cluster.nodes[0], "cluster status").says("not part of a cluster yet").says(reason);
    assert_eq!(http.get("/metrics").status, 200);
}
