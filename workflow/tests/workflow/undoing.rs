use std::sync::Arc;

use lebre_workflow::{Failure, Outcome, Peer, Service};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::fixture::{Fixture, assert_failed, echo, reaches, soon, stuck};

/// It notes its input `n`, and cannot undo 13.
fn undo() -> (Service, Arc<Mutex<Vec<Value>>>) {
    let undone = Arc::<Mutex<Vec<Value>>>::default();
    let own = undone.clone();
    let service = Service::function("undo", move |call| {
        own.lock().push(call.input["n"].clone());
        async move {
            if call.input["n"] == 13 { Err(Failure::for_good("stuck")) } else { Ok(Value::Null) }
        }
    });
    (service, undone)
}

const LOOP: &str = "start = 'again'\nmerges.again.next = 'echo'\ntasks.undo.inputs.n = 'n'
tasks.echo = { inputs.n = 'n + 1', compensation = 'undo', next = [{ to = 'again', when = 'n % 5 != 4' }, { to = 'last', when = 'else' }] }";

#[tokio::test]
async fn every_round_of_a_loop_is_undone_also_after_one_that_cannot_be() {
    let fixture = Fixture::new();
    let (undo, undone) = undo();
    let broken = Service::function("broken", async |_| Err(Failure::for_good("no")));
    let _peer = fixture.peer("a", [echo("echo"), undo, broken]).await;
    let (ending, _) =
        fixture.run(&format!("{LOOP}\ntasks.last.service = 'broken'"), json!({"n": 10})).await;
    assert_failed(
        &ending,
        r#"task "last" failed: no; and not all is undone, since task "undo" failed: stuck"#,
    );
    assert_eq!(std::mem::take(&mut *undone.lock()), [14, 13, 12, 11]);

    let (ending, _) =
        fixture.run(&format!("{LOOP}\ntasks.last.service = 'echo'"), json!({"n": 2})).await;
    assert_eq!((ending.outcome, undone.lock().len()), (Outcome::Completed, 0));
}

#[tokio::test]
async fn a_guard_or_a_result_that_cannot_be_had_undoes_all_before_it() {
    let fixture = Fixture::new();
    let (undo, undone) = undo();
    let _peer = fixture.peer("a", [echo("echo"), undo]).await;
    let tasks = "start = 'echo'\ntasks.undo.inputs.n = 'n'\n[tasks.echo]\ninputs.n = 'n'\ncompensation = 'undo'";
    let guard = format!("{tasks}\nnext = [{{ to = 'end', when = '1 / n > 0' }}]");
    let result = format!("result = '1 / n'\n{tasks}");
    assert_failed(&fixture.run(&guard, json!({"n": 0})).await.0, "the guard");
    assert_failed(&fixture.run(&result, json!({"n": 0})).await.0, "no result");
    assert_eq!(*undone.lock(), [0, 0]);
}

#[tokio::test]
async fn a_cancel_lets_a_task_finish_if_it_can_be_undone_unless_it_is_forced() {
    let fixture = Fixture::new();
    let (undo, undone) = undo();
    let (other, running) = stuck("other");
    let gate = Arc::new(Semaphore::new(0));
    let own = gate.clone();
    let slow = Service::function("slow", move |_| {
        let gate = own.clone();
        async move {
            gate.acquire().await.unwrap().forget();
            Ok(json!({"n": 1}))
        }
    });
    let _peer = fixture.peer("a", [slow, undo, other]).await;
    let text = "start = ['slow', 'other']\ntasks.other = {}\ntasks.undo.inputs.n = 'slow.n'\ntasks.slow.compensation = 'undo'";
    for is_forced in [false, true] {
        let started = fixture.start(text, json!({})).await;
        reaches(&running, 1).await;
        assert!(fixture.client.cancel(&started.id, "enough").await.unwrap().stopping().is_some());
        reaches(&running, 0).await;
        if is_forced {
            assert!(fixture.client.abandon(&started.id, "enough").await.unwrap().is_over());
        } else {
            gate.add_permits(1);
        }
        assert_eq!(soon(started.ending()).await.unwrap().outcome, Outcome::Cancelled);
        assert_eq!(*undone.lock(), [1]);
    }
}

#[tokio::test]
async fn a_cancel_begins_no_task_that_was_waiting_for_its_turn() {
    let fixture = Fixture::new();
    let (undo, undone) = undo();
    let (slow, running) = stuck("slow");
    let peer = Peer::new("a")
        .concurrency(1.try_into().unwrap())
        .offer(slow)
        .offer(undo)
        .offer(echo("echo"));
    let _peer = soon(peer.start(&fixture.broker)).await.unwrap();
    let _busy = fixture.start("start = 'slow'\ntasks.slow = {}", json!({})).await;
    reaches(&running, 1).await;
    let text = "start = 'echo'\ntasks.undo = {}\ntasks.echo.compensation = 'undo'";
    let started = fixture.start(text, json!({})).await;
    soon(async { while fixture.client.history(&started.id).await.unwrap().len() < 2 {} }).await;
    fixture.client.cancel(&started.id, "").await.unwrap();
    assert_eq!(soon(started.ending()).await.unwrap().outcome, Outcome::Cancelled);
    assert!(undone.lock().is_empty());
}
