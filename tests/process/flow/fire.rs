//! The forest fire, with executors that are cut off and come back.

use std::fs;

use lebre_conformance::wait_until;
use serde_json::{Value, json};

use super::crew::{Crew, demo, example};

fn fire(wait: &str) -> Crew {
    let crew = Crew::new();
    let process = fs::read_to_string(example("fire/fire.toml")).unwrap();
    crew.begin(&process.replace("10m", wait), &json!({"place": "Sintra"}));
    crew
}

fn assess(crew: &Crew) {
    let input = crew.executor("ana", "ranger").finish("i/assess/1", &json!({"report": "pines"}));
    assert_eq!(input, json!({"place": "Sintra"}));
}

/// The warden is out of reach while he does it.
fn warn(crew: &Crew) {
    let rui = crew.executor("rui", "warden");
    rui.take("i/warn/1");
    rui.link.cut();
    assert_eq!(rui.sees("i/warn/1", "yours")["input"], json!({"report": "pines"}));
    rui.done("i/warn/1", &json!({"contact": "duty"})).says("waits on this device");
    rui.work(&["sync"]).fails(1, "results left on this device: 1");
    rui.link.restore();
    rui.work(&["sync"]).says("is handed in");
}

fn write_notes(crew: &Crew, notes: [&str; 2]) {
    let officers = ["bia", "gil"].map(|it| crew.executor(it, "press"));
    for (officer, note) in officers.iter().zip(notes) {
        officer.finish("i/press/1", &json!({"note": note}));
    }
}

fn result_of(crew: &Crew, user: &str, task: &str) -> Value {
    crew.recorded(&json!({"by": user, "node": task, "action": "done"}))
}

#[test]
fn everyone_is_in_time() {
    let crew = fire("10m");
    let [north, south] = ["north", "south"].map(|it| crew.executor(it, "station"));
    let drone = crew.executor("drone", "surveyor");
    let [first, _second] = [&north, &south].map(|it| it.peer("fire/station.toml"));
    let _drone = drone.peer("fire/drone.toml");
    drone.let_go("measure");
    assess(&crew);
    for station in [&north, &south] {
        station.is_called("count", 1);
        station.link.cut();
    }

    // It crashes once at work and once with the result, and has no connection meanwhile.
    let first = north.restart(first);
    north.is_called("count", 2);
    for station in [&north, &south] {
        station.let_go("count");
        station.let_go("call_out");
        station.keeps_a_result();
    }
    let _first = north.restart(first);
    north.link.restore();
    warn(&crew);
    write_notes(&crew, ["keep off", "keep off"]);
    assert_eq!(
        crew.ending()["result"],
        json!({"called": 12, "warned": "duty", "note": "keep off"})
    );
    assert_eq!(north.calls("count"), 2);
    assert_eq!(result_of(&crew, "north", "count").get("refusal"), None);
    assert!(crew.entries(&json!({"node": "edit"})).is_empty());

    south.link.restore();
    assert_eq!(result_of(&crew, "south", "count")["refusal"], "the task has closed");
    wait_until("the devices are empty", || north.kept().len() + south.kept().len() == 0);
    assert_eq!(south.calls("call_out"), 0);
}

#[test]
fn all_are_called_out_when_the_size_is_late() {
    let crew = fire("3s");
    let north = crew.executor("north", "station");
    let drone = crew.executor("drone", "surveyor");
    let _peers = [north.peer("fire/station.toml"), drone.peer("fire/drone.toml")];
    north.let_go("count");
    assess(&crew);
    drone.is_called("measure", 1);
    drone.link.cut();
    drone.let_go("measure");
    north.is_called("call_out", 1);
    assert_eq!(crew.recorded(&json!({"event": "fired", "node": "measure"}))["is_default"], true);

    drone.link.restore();
    let late = result_of(&crew, "drone", "measure");
    assert_eq!(
        (&late["output"], &late["refusal"]),
        (&json!({"hectares": 23.5}), &json!("the task has closed"))
    );
    north.let_go("call_out");
    warn(&crew);
    write_notes(&crew, ["keep off", "keep off"]);
    assert_eq!(crew.ending()["result"]["called"], 40);
}

#[test]
fn the_editor_settles_press_notes_that_conflict() {
    let crew = fire("10m");
    let north = crew.executor("north", "station");
    let drone = crew.executor("drone", "surveyor");
    let _peers = [north.peer("fire/station.toml"), drone.peer("fire/drone.toml")];
    north.let_go("count");
    north.let_go("call_out");
    drone.let_go("measure");
    assess(&crew);
    warn(&crew);

    let [bia, gil] = ["bia", "gil"].map(|it| crew.executor(it, "press"));
    bia.finish("i/press/1", &json!({"note": "keep off"}));
    bia.work(&["take", "i/press/1"]).fails(1, "bia has a part in it already");
    gil.take("i/press/1");
    gil.link.cut();
    gil.done("i/press/1", &json!({"note": "all is well"})).fails(1, "no connection");
    gil.link.restore();
    gil.done("i/press/1", &json!({"note": "all is well"})).says("is handed in");

    let seen = crew.executor("eva", "editor").finish("i/edit/1", &json!({"note": "take care"}));
    assert_eq!(seen, json!({"results": [{"note": "keep off"}, {"note": "all is well"}]}));
    assert_eq!(
        crew.ending()["result"],
        json!({"called": 12, "warned": "duty", "note": "take care"})
    );
}

#[test]
fn its_demo_runs() {
    demo("fire").says(r#"{"called":12,"note":"A fire burns in Sintra. Keep off the north slope""#);
}
