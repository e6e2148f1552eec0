//! What each kind of node does.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use lebre_workflow::{Event, Failure, Instance, Outcome, Peer, Service, Start, Type, shares};
use serde_json::json;

use crate::fixture::{Fixture, assert_failed, echo, firings, process, reaches, soon, stuck};

#[tokio::test(flavor = "multi_thread")]
async fn a_loop_round_a_fork_and_a_join_has_its_agents_beside_their_tasks() {
    let fixture = Fixture::new();
    let _peers = (
        fixture.peer("a", [echo("left"), echo("count")]).await,
        fixture.peer("b", [echo("right"), echo("sum")]).await,
    );
    let text = "start = 'again'\nresult = 'total'
        merges.again.next = 'count'
        tasks.count = { inputs.n = 'runs.count + 1', next = 'both' }
        forks.both.next = ['left', 'right']
        tasks.left = { inputs.x = 'n', next = 'meet' }
        tasks.right = { inputs.y = 'n * 10', next = 'meet' }
        joins.meet.next = 'sum'
        tasks.sum = { inputs.total = 'total + x + y', next = 'more' }
        decisions.more.next = [{ to = 'end', when = 'else' }, { to = 'again', when = 'n < 3' }, { to = 'stop', when = 'n < 2' }]";
    let (ending, history) = fixture.run(text, json!({"total": 100})).await;
    assert_eq!(ending.result, 166);
    assert_eq!(firings(&history, "meet"), ["b"; 3]);
    let shares = shares(&history);
    assert!(
        shares["a"].agents.iter().eq(["again", "both", "count", "left", "start"]),
        "{shares:?}"
    );
    assert!(
        shares["b"].agents.iter().eq(["end", "meet", "more", "right", "stop", "sum"]),
        "{shares:?}"
    );
    assert_eq!(shares.values().map(|share| share.messages).sum::<u64>(), history.len() as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn stop_ends_one_branch_and_end_ends_all() {
    let fixture = Fixture::new();
    let (slow, running) = stuck("slow");
    let _peer = fixture.peer("a", [slow, echo("quick")]).await;
    let (ending, history) = fixture.run("start = ['stop', 't']\ntimers.t = { after = '150ms', next = 'quick' }\ntasks.quick = {}", json!({})).await;
    assert_eq!(ending.result, json!({"quick": {}}));
    assert!(history.last().unwrap().at >= history[0].at + 150);

    let (ending, history) = fixture
        .run(
            "start = ['slow', 't']\ntasks.slow = {}\ntimers.t = { after = '300ms', next = 'end' }",
            json!({}),
        )
        .await;
    assert_eq!(ending.outcome, Outcome::Completed);
    assert!(history.iter().any(|entry| matches!(entry.event, Event::Began { .. })));
    reaches(&running, 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn retries_back_off_under_one_key_and_then_give_up() {
    let fixture = Fixture::new();
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let flaky = Service::function("flaky", move |call| {
        seen.lock().unwrap().push(call.key);
        async move { if call.attempt < 3 { Err(Failure::passing("not yet")) } else { Ok(json!(null)) } }
    });
    let _peer = fixture.peer("a", [flaky]).await;
    let started = fixture.start("start = 'flaky'\ntasks.flaky.backoff = '50ms'", json!({})).await;
    let key = format!("{}/flaky/1", started.id);
    let (ending, history) = fixture.finish(started).await;
    assert_eq!((ending.outcome, &*calls.lock().unwrap()), (Outcome::Completed, &vec![key; 3]));
    assert!(history.last().unwrap().at >= history[0].at + 150);

    let (ending, _) = fixture
        .run("start = 'flaky'\ntasks.flaky = { backoff = '1ms', retries = 1 }", json!({}))
        .await;
    assert_failed(&ending, r#"task "flaky" failed 2 times: not yet"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_go_on_ends_with_its_reason() {
    let fixture = Fixture::new();
    let services = [
        echo("echo"),
        Service::function("refuses", async |_| Err(Failure::for_good("no such account"))),
        Service::function("lies", async |_| Ok(json!({"n": "one"})))
            .outputs([("n", Type::Integer)]),
        Service::function("huge", async |_| Ok(json!({"n": "x".repeat(300_000)}))),
        Service::function("panics", async |_| panic!("as planned")),
    ];
    let _peer = fixture.peer("a", services).await;
    for (text, words) in [
        ("start = 'refuses'\ntasks.refuses = {}", "task \"refuses\" failed: no such account"),
        ("start = 'lies'\ntasks.lies = {}", "the output \"n\" must be integer, and is string"),
        ("start = 'huge'\ntasks.huge = {}", "larger than 256 KiB"),
        ("start = 'panics'\ntasks.panics.retries = 0", "the service panicked"),
        ("start = 'echo'\ntasks.echo.inputs.x = '1 / n'", "input \"x\""),
        (
            "start = 'd'\ndecisions.d.next = [{ to = 'end', when = 'n > 0' }]",
            "none of its guards holds",
        ),
        (
            "start = [{ to = 'echo', when = 'n > 0' }, 'j']\ntasks.echo.next = 'j'\njoins.j = {}",
            r#"join "j" waits for "echo","#,
        ),
        ("start = 'echo'\nresult = 'echo.x'\ntasks.echo = {}", "there is no result"),
    ] {
        assert_failed(&fixture.run(text, json!({"n": 0})).await.0, words);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_id_starts_once_however_many_ask_at_once() {
    let fixture = Fixture::new();
    let calls = Arc::new(AtomicUsize::new(0));
    let count = calls.clone();
    let service = Service::function("t", move |_| {
        std::future::ready(Ok(json!({"n": count.fetch_add(1, Ordering::SeqCst)})))
    });
    let _peer = fixture.peer("a", [service]).await;
    let process = process("start = 't'\ntasks.t = {}");
    let run = async || {
        let started = fixture
            .client
            .start(&process, Start { id: Some("order-1".into()), ..Start::default() })
            .await
            .unwrap();
        (started.is_new, started.ending().await.unwrap().result)
    };
    let first = soon(futures_util::future::join_all((0..8).map(|_| run()))).await;
    assert!(first.iter().all(|ending| ending.1 == json!({"t": {"n": 0}})));
    assert_eq!(soon(run()).await, (false, json!({"t": {"n": 0}})));
    assert_eq!((calls.load(Ordering::SeqCst), fixture.client.list().await.unwrap().len()), (1, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_runs_only_so_many_at_once_and_a_cancel_stops_them() {
    let fixture = Fixture::new();
    let (slow, running) = stuck("slow");
    let _peer = Peer::new("a")
        .concurrency(2.try_into().unwrap())
        .offer(slow)
        .start(&fixture.broker)
        .await
        .unwrap();
    let text = "start = ['a', 'b', 'c']\ntasks = { a.service = 'slow', b.service = 'slow', c.service = 'slow' }";
    let started = fixture.start(text, json!({})).await;
    let begun = async || {
        Instance::replay(fixture.client.history(&started.id).await.unwrap())
            .unwrap()
            .runs()
            .filter(|(_, run)| run.has_begun)
            .count()
    };
    soon(async { while begun().await < 2 {} }).await;
    assert_eq!(running.load(Ordering::SeqCst), 2);
    assert!(fixture.client.list().await.unwrap()[0].ending.is_none());

    assert_eq!(
        fixture.client.cancel(&started.id, "enough").await.unwrap().ending().unwrap().outcome,
        Outcome::Cancelled
    );
    assert_eq!(soon(started.ending()).await.unwrap().reason, "enough");
    reaches(&running, 0).await;
    assert!(
        fixture
            .client
            .cancel("nobody", "")
            .await
            .unwrap_err()
            .to_string()
            .contains("no instance nobody")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_history_comes_back_whole() {
    let fixture = Fixture::new();
    let _peer = fixture.peer("a", [echo("echo")]).await;
    let text = "start = 'm'\nresult = 'runs.echo'\nmerges.m.next = 'echo'\ntasks.echo = { inputs.text = 'text', next = [{ to = 'm', when = 'runs.echo < 700' }] }";
    let (ending, history) = fixture.run(text, json!({"text": "x".repeat(4000)})).await;
    assert_eq!((ending.result, firings(&history, "echo").len()), (json!(700), 700));
}

#[tokio::test(flavor = "multi_thread")]
async fn rounds_that_overlap_keep_their_own_values() {
    let fixture = Fixture::new();
    let _peer = fixture.peer("a", [echo("make"), echo("save")]).await;
    let text = "start = 'm'\nmerges.m.next = 'make'
        tasks.make = { inputs.i = 'runs.make + 1', next = ['slow', { to = 'm', when = 'i < 3' }] }
        timers.slow = { after = '200ms', next = 'save' }
        tasks.save.inputs = { i = 'i', x = 'x', y = 'has(input.y) ? input.y : 0' }";
    let (_, history) = fixture.run(text, json!({"x": 945.270_695_553_922_3})).await;
    let mut saved: Vec<_> = history
        .into_iter()
        .filter_map(|entry| match entry.event {
            Event::Fired { node, output, .. } if node == "save" => Some(json!(output)),
            _ => None,
        })
        .collect();
    saved.sort_by_key(|output| output["i"].as_u64());
    assert_eq!(saved, [1, 2, 3].map(|i| json!({"i": i, "x": 945.270_695_553_922_3, "y": 0})));
}
