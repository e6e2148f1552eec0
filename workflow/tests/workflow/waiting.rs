//! Longest waits, and peers that take tasks from worklists.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use lebre_workflow::{Action, Event, Failure, Outcome, Peer, RunningPeer, Service};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::Barrier;

use crate::fixture::{Fixture, assert_failed, process, reaches, soon, stuck};

async fn device(fixture: &Fixture, service: Service) -> (RunningPeer, TempDir) {
    let store = TempDir::new().unwrap();
    let peer = Peer::new("device").store(store.path().into()).offer(service.role("r"));
    (soon(peer.start(&fixture.broker)).await.unwrap(), store)
}

#[tokio::test]
async fn a_task_that_is_late_is_stopped_and_gives_its_default() {
    let fixture = Fixture::new();
    let (service, running) = stuck("t");
    let _peer = fixture.peer("a", [service]).await;
    let late = "start = 't'\nresult = 'n'\n[tasks.t]\nwait = '200ms'\n";
    assert_failed(&fixture.run(late, json!({})).await.0, "it had no result in 200ms");
    assert_eq!(fixture.run(&format!("{late}default = {{ n = 5 }}"), json!({})).await.0.result, 5);
    reaches(&running, 0).await;
}

#[tokio::test]
async fn the_first_replica_to_finish_cancels_the_others_and_a_lease_is_renewed_meanwhile() {
    let fixture = Fixture::new();
    let (service, running) = stuck("t");
    let _host = fixture.peer("host", []).await;
    let _slow = device(&fixture, service).await;
    let text =
        "start = 't'\n[tasks.t]\nrole = 'r'\nreplicas = 2\nlease = '3s'\noutputs.n = 'integer'";
    let started = fixture.start(text, json!({})).await;
    let is_renewal = |event: &Event| matches!(event, Event::Asked { request, refusal: None, .. } if matches!(request.action, Action::Renew { .. }));
    soon(async {
        while !fixture
            .client
            .history(&started.id)
            .await
            .unwrap()
            .iter()
            .any(|entry| is_renewal(&entry.event))
        {}
    })
    .await;
    assert_eq!(running.load(Ordering::SeqCst), 1);
    let _quick =
        device(&fixture, Service::function("t", async |_| Ok(json!({"n": 1, "extra": 2})))).await;
    assert_eq!(fixture.finish(started).await.0.result, json!({"t": {"n": 1}}));
    reaches(&running, 0).await;
}

#[tokio::test]
async fn a_device_that_fails_is_retried_and_then_fails_the_instance() {
    let fixture = Fixture::new();
    let flaky = Service::function("t", async |call| {
        if call.attempt < 3 { Err(Failure::passing("no signal")) } else { Ok(json!({})) }
    });
    let _host = fixture.peer("host", []).await;
    let _device = device(&fixture, flaky).await;
    let text = "start = 't'\n[tasks.t]\nrole = 'r'\nbackoff = '1ms'\nretries = ";
    assert_eq!(fixture.run(&format!("{text}2"), json!({})).await.0.outcome, Outcome::Completed);
    assert_failed(
        &fixture.run(&format!("{text}1"), json!({})).await.0,
        "failed 2 times: no signal",
    );
}

#[test]
fn the_faults_of_roles_and_auxiliary_tasks_are_named() {
    for (settings, words) in [
        ("role = 'a.b'", "must be letters"),
        ("role = 'r'\nreplicas = 16", "1 to 15 replicas"),
        ("role = 'r'\njoint = true", "needs replicas"),
        ("default = {}", "no wait"),
        ("wait = '1s'\noutputs.n = 'number'\ndefault.n = 'x'", "must be number"),
        ("compensation = 'nobody'", "which is no task"),
        ("compensation = 't'", "can have no edges"),
        ("outputs = {}\ncompensation = 'u'\n[tasks.u]\ninputs.n = 't.n'", r#"task "u", input "n""#),
        (
            "role = 'r'\nreplicas = 2\njoint = true\nconflict = 'u'\noutputs.n = 'number'\n[tasks.u]\noutputs = {}",
            r#"gives no "n""#,
        ),
    ] {
        let fault = process(&format!("start = 't'\n[tasks.t]\n{settings}"))
            .check()
            .unwrap_err()
            .to_string();
        assert!(fault.contains(words), "{settings}: {fault}");
    }
    let fault = lebre_workflow::Process::from_toml("name = 'p'\nstart = 't'\ntasks.t.replicas = 2")
        .unwrap_err();
    assert!(fault.to_string().contains("needs a role"));
}

#[tokio::test]
async fn replicas_that_share_a_user_and_all_fail_end_the_instance() {
    let fixture = Fixture::new();
    let together = Arc::new(Barrier::new(2));
    let broken = || {
        let together = together.clone();
        Service::function("t", move |_| {
            let together = together.clone();
            async move {
                together.wait().await;
                Err(Failure::for_good("broken"))
            }
        })
    };
    let _all = (
        fixture.peer("host", []).await,
        device(&fixture, broken()).await,
        device(&fixture, broken()).await,
    );
    assert_failed(
        &fixture.run("start = 't'\ntasks.t = { role = 'r', replicas = 2 }", json!({})).await.0,
        "broken",
    );
}
