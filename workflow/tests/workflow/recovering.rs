//! Peers that go, and tasks that overrun.

use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lebre_workflow::{Event, Outcome};
use serde_json::json;

use crate::fixture::{Fixture, assert_failed, echo, firings, reaches, soon, stuck};

const TASK: &str = "start = 't'\ntasks.t.next = 'end'";

async fn outsider(fixture: &Fixture) -> lapin::Connection {
    let properties = lapin::ConnectionProperties::default();
    lapin::Connection::connect(&fixture.embedded.url(), properties).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_runner_up_takes_over_from_a_peer_that_goes() {
    let fixture = Fixture::new();
    let (slow, running) = stuck("t");
    let winner = fixture.peer("winner", [slow]).await;
    let _others = (
        fixture.peer("third", [echo("t").cost(3.0, 3.0)]).await,
        fixture.peer("second", [echo("t").cost(2.0, 2.0)]).await,
    );
    // Each peer is the supervisor of one.
    let all = [
        fixture.start(TASK, json!({})).await,
        fixture.start(TASK, json!({})).await,
        fixture.start(TASK, json!({})).await,
    ];
    reaches(&running, 3).await;
    drop(winner);
    for started in all {
        let (ending, history) = fixture.finish(started).await;
        assert_eq!((ending.outcome, firings(&history, "t")), (Outcome::Completed, vec!["second"]));
        assert!(history.iter().any(
            |entry| matches!(&entry.event, Event::Moved { reason, .. } if reason == "winner has disconnected")
        ));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_runner_up_takes_over_a_task_that_overruns() {
    let fixture = Fixture::new();
    let (slow, running) = stuck("t");
    let text = "start = 't'\ntasks.t = { timeout = '200ms', backoff = '1ms', retries = 1 }";
    let _winner = fixture.peer("winner", [slow]).await;
    assert_failed(
        &fixture.run(text, json!({})).await.0,
        "failed 2 times: it took longer than 200ms",
    );
    let _second = fixture.peer("second", [echo("t").cost(2.0, 2.0)]).await;
    assert_eq!(firings(&fixture.run(text, json!({})).await.1, "t"), ["second"]);
    reaches(&running, 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_outlives_every_peer_that_knew_of_it() {
    let fixture = Fixture::new();
    let (slow, running) = stuck("t");
    let only = fixture.peer("only", [slow, echo("before")]).await;
    let started = fixture
        .start("start = 'before'\ntasks.before.next = 't'\ntasks.t.next = 'end'", json!({}))
        .await;
    reaches(&running, 1).await;
    drop(only);
    reaches(&running, 0).await;
    let _stranger = fixture.peer("stranger", [echo("t"), echo("before")]).await;
    let (_, history) = fixture.finish(started).await;
    assert_eq!([firings(&history, "before"), firings(&history, "t")], [["only"], ["stranger"]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_stays_without_a_provider_ends_the_instance() {
    let fixture = Fixture::new();
    let (slow, running) = stuck("t");
    let only = fixture.peer("only", [slow]).await;
    let _host = fixture.peer("host", []).await;
    let started = fixture.start(&format!("patience = '300ms'\n{TASK}"), json!({})).await;
    reaches(&running, 1).await;
    drop(only);
    assert_failed(
        &fixture.finish(started).await.0,
        r#"task "t" failed: it has had no provider for 300ms: no peer offers the service "t""#,
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn nonsense_in_the_queues_harms_no_instance_and_nothing_is_left() {
    let fixture = Fixture::new();
    let (slow, running) = stuck("t");
    let first = fixture.peer("first", [slow]).await;
    let _second = fixture.peer("second", [echo("t").cost(2.0, 2.0)]).await;
    let started = fixture.start(TASK, json!({})).await;
    reaches(&running, 1).await;
    let connection = outsider(&fixture).await;
    let channel = connection.create_channel().await.unwrap();
    let stream = format!("flow.instance.{}", started.id);
    for (exchange, key) in
        [("flow.peers", ""), ("", "flow.instances"), ("", "flow.index"), ("", &*stream)]
    {
        for body in [
            "",
            "[]",
            r#"{"type":"place","instance":"absent"}"#,
            r#"{"at":1,"by":"x","event":"fired","node":"end","round":1,"edges":[99]}"#,
        ] {
            channel
                .basic_publish(
                    exchange.into(),
                    key.into(),
                    BasicPublishOptions::default(),
                    body.as_bytes(),
                    lapin::BasicProperties::default(),
                )
                .await
                .unwrap();
        }
    }
    let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
    let exists = async || {
        channel
            .queue_declare(stream.as_str().into(), passive, lapin::types::FieldTable::default())
            .await
            .is_ok()
    };
    assert!(exists().await);
    drop(first);
    assert_eq!(firings(&fixture.finish(started).await.1, "t"), ["second"]);
    soon(async { while exists().await {} }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_whose_stream_is_deleted_fails_and_does_not_run_again() {
    let fixture = Fixture::new();
    let (slow, running) = stuck("t");
    let _peer = fixture.peer("a", [slow]).await;
    let started = fixture.start(TASK, json!({})).await;
    reaches(&running, 1).await;
    let connection = outsider(&fixture).await;
    let stream = format!("flow.instance.{}", started.id);
    let options = lapin::options::QueueDeleteOptions::default();
    connection.create_channel().await.unwrap().queue_delete(stream.into(), options).await.unwrap();
    assert_failed(&fixture.finish(started).await.0, "its stream was deleted");
    reaches(&running, 0).await;
}
