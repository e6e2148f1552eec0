//! Diagrams in the dialects of Papyrus, Enterprise Architect and `StarUML`.

use lebre_workflow::{Outcome, Process, Service, Start};
use serde_json::json;

use crate::fixture::{Fixture, echo, soon};

const PAPYRUS: &[u8] = include_bytes!("diagrams/papyrus.uml");

fn edges(process: &Process) -> Vec<String> {
    let node = |name: &String| {
        process
            .nodes
            .iter()
            .find(|node| node.name == *name)
            .map(|node| format!("{}:{name}", node.kind.name()))
            .unwrap()
    };
    process
        .edges
        .iter()
        .map(|edge| {
            format!(
                "{} [{}] {}",
                node(&edge.from),
                edge.guard.as_deref().unwrap_or(""),
                node(&edge.to)
            )
        })
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn guards_pins_and_timers_come_through_and_run() {
    let process = Process::from_xmi(PAPYRUS, Some("boiler")).unwrap();
    assert_eq!(
        edges(&process),
        [
            "start:start [] task:Read meter",
            "task:Read meter [] decision:hot?",
            "decision:hot? [temperature > 500] timer:after 10ms",
            "decision:hot? [else] end:end",
            "decision:hot? [false] end:end",
            "timer:after 10ms [] task:Alarm",
            "task:Read meter [] task:Alarm",
            "task:Alarm [] end:end",
        ]
    );
    let fixture = Fixture::new();
    let meter = Service::function("read-meter", async |_| Ok(json!({"temperature": 501.5})));
    let _peer = fixture.peer("a", [meter, echo("alarm")]).await;
    let ending = soon(fixture.client.start(&process, Start::default()).await.unwrap().ending())
        .await
        .unwrap();
    assert_eq!(
        (ending.outcome, &ending.result["Alarm"]),
        (Outcome::Completed, &json!({"degrees": 501.5}))
    );
}

#[test]
fn a_model_says_which_activities_it_has_and_where_one_dangles() {
    let error = Process::from_xmi(PAPYRUS, None).unwrap_err().to_string();
    assert!(error.contains(r#"has "boiler", "other""#), "{error}");
    let error = Process::from_xmi(PAPYRUS, Some("other")).unwrap().check().unwrap_err().to_string();
    assert!(error.contains(r#"nothing is named "deleted""#), "{error}");
}

#[test]
fn edges_decide_what_a_control_node_is_and_extensions_do_not_count() {
    let (bytes, ..) = encoding_rs::WINDOWS_1252.encode(include_str!("diagrams/architect.xmi"));
    assert_eq!(
        edges(&Process::from_xmi(&bytes, None).unwrap()),
        [
            "start:Begin [] task:Cotação",
            "task:Cotação [] merge:Order",
            "merge:Order [] join:join",
            "task:Cotação [] task:Ship",
            "join:join [] merge:merge",
            "start:Begin [] merge:merge",
            "task:Ship [] join:join",
        ]
    );
}

#[test]
fn lanes_hold_nodes_and_names_are_decoded() {
    let process = Process::from_xmi(include_bytes!("diagrams/staruml.xmi"), None).unwrap();
    assert_eq!(process.name, "Pay day");
    assert_eq!(
        edges(&process),
        [
            "start:start [] decision:decision",
            "decision:decision [due > 0] task:Pay 100%",
            "decision:decision [else] stop:stop"
        ]
    );
}

#[test]
fn a_file_nested_without_end_is_refused() {
    let text = "<a>".repeat(200_000) + &"</a>".repeat(200_000);
    assert!(Process::from_xmi(text.as_bytes(), None).is_err());
}
