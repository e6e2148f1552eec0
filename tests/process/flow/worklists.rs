//! `lebre flow work`: the worklists from which people take tasks.

use std::time::{Duration, UNIX_EPOCH};
use std::{fs, thread};

use lebre_conformance::{Http, NetworkFault, via, wait_until};
use serde_json::{Value, json};

use super::executors::{Deployment, Executor};
use super::start_peer;
use crate::support::cluster::session;

const TASK: &str = "i/t/1";

fn posting(settings: &str) -> Deployment {
    let deployment = Deployment::new();
    let task = "[tasks.t]\nrole = 'clerk'\noutputs = { n = 'number' }";
    deployment
        .begin(&format!("name = 'p'\nstart = 't'\nresult = 'n'\n{task}\n{settings}"), &json!({}));
    deployment
}

fn clerks<const N: usize>(deployment: &Deployment) -> [Executor; N] {
    std::array::from_fn(|index| deployment.executor(&format!("u{index}"), "clerk"))
}

fn n(value: impl Into<Value>) -> Value {
    json!({"n": value.into()})
}

#[test]
fn of_many_executors_one_wins_and_stays_the_winner_under_a_new_supervisor() {
    let mut deployment = posting("");
    let all = clerks::<6>(&deployment);
    all[0].sees(TASK, "free");
    let runs = thread::scope(|scope| {
        all.each_ref()
            .map(|executor| scope.spawn(|| executor.work(&["take", TASK])))
            .map(|thread| thread.join().unwrap())
    });
    let [winner] = (0..6).filter(|index| runs[*index].code == 0).collect::<Vec<_>>()[..] else {
        panic!("{runs:?}")
    };
    deployment.host = start_peer(deployment.folder.path(), &deployment.url(), "next", "");
    let other = &all[(winner + 1) % 6];
    let name = format!("u{winner}");
    other.work(&["take", TASK]).fails(1, &format!("it is taken by {name}"));
    other.done(TASK, &n(1)).fails(1, "you have not taken");
    all[winner].done(TASK, &n("1")).fails(1, "must be number");
    all[winner].done(TASK, &json!({"n": 1, "m": 2})).fails(1, r#""m" is none of "n""#);
    all[winner].work(&["release", TASK]).says("released");
    other.finish(TASK, &n(2));
    assert_eq!(deployment.ending()["result"], 2);
}

#[test]
fn a_result_after_its_lease_is_lost_is_kept_and_not_applied() {
    let deployment =
        posting("lease = '1s'\nnext = 'u'\n[tasks.u]\nrole = 'clerk'\noutputs = { m = 'number?' }");
    let [slow, quick] = clerks(&deployment);
    slow.take(TASK);
    deployment.recorded(&json!({"event": "lapsed", "user": "u0"}));
    let late = slow.done(TASK, &n(1));
    assert!(
        late.code == 2 && late.stdout.contains("not applied: the lease has run out"),
        "{late:?}"
    );
    assert_eq!(deployment.recorded(&json!({"by": "u0", "action": "done"}))["output"], n(1));
    // A second may be too short for a machine under load.
    while quick.take(TASK).is_object() && quick.done(TASK, &n(2)).code == 2 {}

    slow.take("i/u/1");
    assert_ne!(quick.work(&["release", "i/u/1", "--user", "u0"]).code, 0);
    deployment.flow(&["work", "release", "i/u/1", "--user", "u0"]).says("released");
    quick.take("i/u/1");
    assert_eq!(slow.done("i/u/1", &json!({"m": 1})).code, 2);
    quick.done("i/u/1", &json!({})).says("is handed in");
    assert_eq!(deployment.ending()["result"], 2);
}

#[test]
fn the_broker_decides_who_may_take_a_task_and_says_who_did() {
    let deployment = posting("");
    let [clerk] = clerks(&deployment);
    let cook = deployment.executor("cook", "cook");
    clerk.take(TASK);
    assert_eq!(cook.work(&["list", "--json"]).stdout, "[]\n");
    cook.work(&["take", TASK, "--role", "clerk"]).fails(1, "refuses");

    let lease = &clerk.sees(TASK, "yours")["leases"][0]["id"];
    let forged = json!({"id": "x", "instance": "i", "node": "t", "round": 1, "lease": lease, "action": "done", "output": n(666), "by": "u0"});
    deployment.executor("rival", "clerk");
    let publish = |user: &str, exchange: &str, properties: Value| {
        let http =
            Http::new(deployment.lebre.http_address()).with_credentials(Some(&format!("{user}:x")));
        let body = json!({"routing_key": "flow.requests", "properties": properties, "payload": forged.to_string(), "payload_encoding": "string"});
        http.post(&format!("exchanges/%2F/{exchange}/publish"), &body).status == 200
    };
    assert!(!publish("cook", "flow.role.clerk", json!({"user_id": "cook"})));
    assert!(!publish("rival", "flow.role.clerk", json!({"user_id": "u0"})));
    assert!(!publish("rival", "amq.default", json!({"user_id": "rival"})));
    assert!(publish("rival", "flow.role.clerk", json!({})));
    assert!(publish("rival", "flow.role.clerk", json!({"user_id": "rival"})));
    assert!(deployment.recorded(&json!({"action": "done"}))["refusal"].is_string());
    clerk.done(TASK, &n(1)).says("is handed in");
    assert_eq!(deployment.ending()["result"], 1);
}

#[test]
fn a_result_that_is_sent_again_after_a_crash_counts_once() {
    let deployment =
        posting("disconnectable = true\nreplicas = 2\njoint = true\nconflict = 'first'");
    let [first, second] = clerks(&deployment);
    first.take(TASK);
    first.link.fail(NetworkFault::Close);
    first.done(TASK, &n(1)).says("waits on this device");
    first.done(TASK, &n(9)).fails(1, "is done");
    let [(path, kept)] = &first.kept()[..] else { panic!() };

    let store = path.parent().unwrap().to_str().unwrap();
    deployment.flow(&["work", "sync", "--store", store]).fails(1, "for another user or broker");
    first.link.heal();
    for round in 0..3 {
        // The file is put back, as if the command had crashed between the broker's confirm and the
        // file's removal.
        fs::write(path, kept.to_string()).unwrap();
        first.work(&["sync"]).says("is handed in");
        assert!(first.kept().is_empty());
        if round == 1 {
            second.finish(TASK, &n(2));
            assert_eq!(deployment.ending()["result"], 1);
        }
    }
    deployment.recorded(&json!({"by": "u0", "action": "done"}));
    fs::write(path, "{").unwrap();
    first.work(&["list"]).fails(1, ".task: it is damaged");
}

#[test]
fn a_majority_settles_a_joint_task() {
    for (votes, ending) in [([1.0, 2.0, 2.0], "completed"), ([1.0, 2.0, 3.0], "failed")] {
        let deployment = posting("replicas = 3\njoint = true");
        let [a, b, c] = clerks(&deployment);
        a.finish(TASK, &n(votes[0]));
        b.finish(TASK, &n(votes[1]));
        assert!(!c.sees(TASK, "free").to_string().contains("\"output\""));
        // Without its decimal point, it is the same vote.
        c.finish(TASK, &n(votes[2].to_string().parse::<u8>().unwrap()));
        let found = deployment.ending();
        assert_eq!(found["outcome"], ending);
        assert!(
            found["result"] == 2.0 || found["reason"].as_str().unwrap().contains("no majority")
        );
    }
}

#[test]
fn a_secondary_coordinator_reports_one_result() {
    for (rule, expected) in [(&[][..], 7), (&["--conflict", "first"], 1)] {
        let deployment = posting("");
        let [chief, a, b, idle] = clerks(&deployment);
        chief.take(TASK);
        chief.work(&[&["delegate", TASK, "--to", "u1,u2,u3"], rule].concat()).says("delegated");
        a.sees(TASK, "delegated");
        a.work(&["take", TASK]).says("is taken");
        a.work(&["delegate", TASK, "--to", "x"]).fails(1, "a delegate cannot delegate");
        idle.work(&["release", TASK]).says("released");
        a.done(TASK, &n(1)).says("is handed in");
        b.done(TASK, &n(2)).says("is handed in");
        if rule.is_empty() {
            chief.work(&["list"]).says(r#"u1 gave {"n":1}, u2 gave {"n":2}"#);
            chief.done(TASK, &n(7)).says("is handed in");
        }
        assert_eq!(deployment.ending()["result"], expected);
        assert_eq!(chief.work(&["list", "--json"]).stdout, "[]\n");
    }
}

#[test]
fn a_result_that_reached_the_broker_in_time_counts_after_an_outage() {
    let mut deployment = posting("wait = '4s'\ndefault.n = 0");
    let [clerk] = clerks(&deployment);
    clerk.take(TASK);
    let task = clerk.sees(TASK, "yours");
    deployment.host.send_kill();
    let mut session = session(deployment.lebre.amqp_address());
    let mut request = json!({"id": "x", "instance": "other", "node": "t", "round": 1, "lease": task["leases"][0]["id"], "action": "done", "output": n(1)});
    for _ in 0..600 {
        session.publish(
            via("flow.role.clerk", "", &request.to_string())
                .with(|properties| properties.with_user_id("guest".into())),
        );
    }
    request["instance"] = "i".into();
    let body = json!({"routing_key": "", "properties": {"user_id": "u0"}, "payload": request.to_string(), "payload_encoding": "string"});
    let http = Http::new(deployment.lebre.http_address()).with_credentials(Some("u0:x"));
    assert_eq!(http.post("exchanges/%2F/flow.role.clerk/publish", &body).status, 200);
    let deadline = UNIX_EPOCH + Duration::from_millis(task["overdue_at"].as_u64().unwrap());
    wait_until("the longest wait has passed", || deadline.elapsed().is_ok());
    deployment.host = start_peer(deployment.folder.path(), &deployment.url(), "next", "");
    assert_eq!(deployment.ending()["result"], 1);
}

#[test]
fn a_result_finds_its_broker_at_a_new_address_after_its_task_has_closed() {
    let deployment = posting("disconnectable = true");
    let [clerk] = clerks(&deployment);
    clerk.take(TASK);
    clerk.link.fail(NetworkFault::Close);
    clerk.done(TASK, &n(1)).says("waits on this device");
    deployment.flow(&["cancel", "i"]).says("is cancelled");
    deployment.ending();
    let moved = format!("amqp://u0:x@{}", deployment.lebre.amqp_address());
    assert_eq!(clerk.work(&["sync", "--broker", &moved]).code, 2);
    deployment.recorded(&json!({"action": "done", "refusal": "the task has closed"}));
}
