//! The forest fire example, with executors that are cut off and come back.

use std::fs;

use lebre_conformance::{NetworkFault, wait_until};
use serde_json::{Value, json};

use super::executors::{Deployment, demo, example};

fn fire(wait: &str) -> Deployment {
    let deployment = Deployment::new();
    let process = fs::read_to_string(example("fire/fire.toml")).unwrap();
    deployment.begin(&process.replace("10m", wait), &json!({"place": "Sintra"}));
    deployment
}

fn assess(deployment: &Deployment) {
    let input =
        deployment.executor("ana", "ranger").finish("i/assess/1", &json!({"report": "pines"}));
    assert_eq!(input, json!({"place": "Sintra"}));
}

/// The warden is cut off from the broker while doing the task.
fn warn(deployment: &Deployment) {
    let rui = deployment.executor("rui", "warden");
    rui.take("i/warn/1");
    rui.link.fail(NetworkFault::Close);
    assert_eq!(rui.sees("i/warn/1", "yours")["input"], json!({"report": "pines"}));
    rui.done("i/warn/1", &json!({"contact": "duty"})).says("waits on this device");
    rui.work(&["sync"]).fails(1, "results left on this device: 1");
    rui.link.heal();
    rui.work(&["sync"]).says("is handed in");
}

fn write_notes(deployment: &Deployment, notes: [&str; 2]) {
    let officers = ["bia", "gil"].map(|name| deployment.executor(name, "press"));
    for (officer, note) in officers.iter().zip(notes) {
        officer.finish("i/press/1", &json!({"note": note}));
    }
}

fn result_of(deployment: &Deployment, user: &str, task: &str) -> Value {
    deployment.recorded(&json!({"by": user, "node": task, "action": "done"}))
}

#[test]
fn everyone_is_in_time() {
    let deployment = fire("10m");
    let [north, south] = ["north", "south"].map(|name| deployment.executor(name, "station"));
    let drone = deployment.executor("drone", "surveyor");
    let [first, _second] = [&north, &south].map(|station| station.peer("fire/station.toml"));
    let _drone = drone.peer("fire/drone.toml");
    drone.let_go("measure");
    assess(&deployment);
    for station in [&north, &south] {
        station.is_called("count", 1);
        station.link.fail(NetworkFault::Close);
    }

    // The peer crashes once during the call and once with the result, and has no connection
    // meanwhile.
    let first = north.restart(first);
    north.is_called("count", 2);
    for station in [&north, &south] {
        station.let_go("count");
        station.let_go("call_out");
        station.keeps_a_result();
    }
    let _first = north.restart(first);
    north.link.heal();
    warn(&deployment);
    write_notes(&deployment, ["keep off", "keep off"]);
    assert_eq!(
        deployment.ending()["result"],
        json!({"called": 12, "warned": "duty", "note": "keep off"})
    );
    assert_eq!(north.calls("count"), 2);
    assert_eq!(result_of(&deployment, "north", "count").get("refusal"), None);
    assert!(deployment.entries(&json!({"node": "edit"})).is_empty());

    south.link.heal();
    assert_eq!(result_of(&deployment, "south", "count")["refusal"], "the task has closed");
    wait_until("the devices are empty", || north.kept().len() + south.kept().len() == 0);
    assert_eq!(south.calls("call_out"), 0);
}

#[test]
fn all_are_called_out_when_the_size_is_late() {
    let deployment = fire("3s");
    let north = deployment.executor("north", "station");
    let drone = deployment.executor("drone", "surveyor");
    let _peers = [north.peer("fire/station.toml"), drone.peer("fire/drone.toml")];
    north.let_go("count");
    assess(&deployment);
    drone.is_called("measure", 1);
    drone.link.fail(NetworkFault::Close);
    drone.let_go("measure");
    north.is_called("call_out", 1);
    assert_eq!(
        deployment.recorded(&json!({"event": "fired", "node": "measure"}))["is_default"],
        true
    );

    drone.link.heal();
    let late = result_of(&deployment, "drone", "measure");
    assert_eq!(
        (&late["output"], &late["refusal"]),
        (&json!({"hectares": 23.5}), &json!("the task has closed"))
    );
    north.let_go("call_out");
    warn(&deployment);
    write_notes(&deployment, ["keep off", "keep off"]);
    assert_eq!(deployment.ending()["result"]["called"], 40);
}

#[test]
fn the_editor_settles_press_notes_that_conflict() {
    let deployment = fire("10m");
    let north = deployment.executor("north", "station");
    let drone = deployment.executor("drone", "surveyor");
    let _peers = [north.peer("fire/station.toml"), drone.peer("fire/drone.toml")];
    north.let_go("count");
    north.let_go("call_out");
    drone.let_go("measure");
    assess(&deployment);
    warn(&deployment);

    let [bia, gil] = ["bia", "gil"].map(|name| deployment.executor(name, "press"));
    bia.finish("i/press/1", &json!({"note": "keep off"}));
    bia.work(&["take", "i/press/1"]).fails(1, "bia has a part in it already");
    gil.take("i/press/1");
    gil.link.fail(NetworkFault::Close);
    gil.done("i/press/1", &json!({"note": "all is well"})).fails(1, "no connection");
    gil.link.heal();
    gil.done("i/press/1", &json!({"note": "all is well"})).says("is handed in");

    let seen =
        deployment.executor("eva", "editor").finish("i/edit/1", &json!({"note": "take care"}));
    assert_eq!(seen, json!({"results": [{"note": "keep off"}, {"note": "all is well"}]}));
    assert_eq!(
        deployment.ending()["result"],
        json!({"called": 12, "warned": "duty", "note": "take care"})
    );
}

#[test]
fn its_demo_runs() {
    demo("fire").says(r#"{"called":12,"note":"A fire burns in Sintra. Keep off the north slope""#);
}
