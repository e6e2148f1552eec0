//! A thousand instances, while peers and a node of the broker are killed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use lebre_conformance::cluster::Cluster;
use lebre_conformance::pause;
use lebre_workflow::{Client, Event, Outcome, Process, Start};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{endpoint, start_peer};

const INSTANCES: usize = 1000;
const ROUNDS: usize = 2;
const CALLS: usize = INSTANCES * ROUNDS * 3;
const PROCESS: &str = "name = 'storm'\nstart = 'again'\nresult = 'total'
    merges.again.next = 'both'
    forks.both.next = ['left', 'right']
    tasks.left = { service = 'draw', next = 'meet' }
    tasks.right = { service = 'draw', next = 'meet' }
    joins.meet.next = 'add'
    tasks.add = { inputs = { total = 'total', a = 'left.n', b = 'right.n' }, next = 'more' }
    decisions.more.next = [{ to = 'again', when = 'runs.add < rounds' }, 'end']";

/// What the services have seen. Each draw is new, so a result that was taken twice would show.
#[derive(Default)]
struct Services {
    is_open: OnceLock<()>,
    calls: AtomicUsize,
    drawn: Mutex<HashMap<String, Vec<u64>>>,
    added: Mutex<HashMap<String, Vec<Value>>>,
}

impl Services {
    fn answer(&self, path: &str, key: &str, input: Value) -> Value {
        self.is_open.wait();
        self.calls.fetch_add(1, Ordering::SeqCst);
        if path == "/draw" {
            let n = u64::from(rand::random::<u32>());
            self.drawn.lock().unwrap().entry(key.into()).or_default().push(n);
            return json!({ "n": n });
        }
        let total: u64 =
            ["total", "a", "b"].iter().map(|field| input[field].as_u64().unwrap()).sum();
        self.added.lock().unwrap().entry(key.into()).or_default().push(input);
        json!({ "total": total })
    }

    /// What the instance must end with.
    fn total(&self, id: &str, first: u64) -> u64 {
        let drawn = self.drawn.lock().unwrap();
        let added = self.added.lock().unwrap();
        assert!(
            !added.contains_key(&format!("{id}/add/{}", ROUNDS + 1)),
            "{id} has joined once too often"
        );
        (1..=ROUNDS).fold(first, |total, round| {
            let inputs = &added[&format!("{id}/add/{round}")];
            assert!(
                inputs.iter().all(|input| *input == inputs[0] && input["total"] == total),
                "{id}: {inputs:?}"
            );
            let [a, b] = [("a", "left"), ("b", "right")].map(|(pin, task)| {
                let n = inputs[0][pin].as_u64().unwrap();
                assert!(drawn[&format!("{id}/{task}/{round}")].contains(&n));
                n
            });
            total + a + b
        })
    }

    fn await_calls(&self, count: usize) {
        let deadline = Instant::now() + Duration::from_mins(3);
        while self.calls.load(Ordering::SeqCst) < count {
            assert!(Instant::now() < deadline, "the instances have stalled");
            pause(2);
        }
    }
}

#[test]
#[ignore = "make test-flow"]
fn every_instance_ends_right() {
    let mut cluster = Cluster::start(3);
    let folder = TempDir::new().unwrap();
    let services = Arc::new(Services::default());
    let own = services.clone();
    let urls = cluster.nodes.iter().map(|node| format!("amqp://{}", node.amqp)).collect::<Vec<_>>();
    let url = endpoint::serve(move |path, key, input| (200, own.answer(path, key, input)));
    let offers =
        format!("concurrency = 8\nservices = {{ draw.url = '{url}/draw', add.url = '{url}/add' }}");
    let peer = |name, urls: &[String]| start_peer(folder.path(), &urls.join(","), name, &offers);
    // The third peer can reach only the node that will be killed, until that node is back.
    let mut a = peer("a", &urls);
    let mut b = peer("b", &urls);
    let _c = peer("c", &urls[..1]);
    let doomed = peer("doomed", &urls);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let broker = urls.join(",");

    let publisher = Client::new(broker.parse().unwrap());
    let process = Process::from_toml(PROCESS).unwrap();
    let start = async |number| {
        publisher
            .start(&process, Start::with_input(json!({"total": number, "rounds": ROUNDS})).unwrap())
            .await
            .unwrap()
            .id
    };
    let ids: Vec<_> =
        runtime.block_on(stream::iter(0..INSTANCES).map(start).buffered(32).collect());
    drop(publisher);
    services.is_open.set(()).unwrap();

    for step in 1..=7 {
        services.await_calls(CALLS * step / 9);
        match step {
            2 => cluster.nodes[0].kill(),
            4 => doomed.send_kill(),
            6 => cluster.start_node(0),
            1 | 5 => {
                a.send_kill();
                a = peer("a", &urls);
            }
            _ => {
                b.send_kill();
                b = peer("b", &urls);
            }
        }
    }
    services.await_calls(CALLS);

    let operator = Client::new(broker.parse().unwrap());
    let http = cluster.nodes[1].http();
    let queues = || http.read("queues?columns=name,messages");
    let is_left = |queue: &Value| {
        queue["name"].as_str().unwrap().starts_with("flow.instance")
            && (queue["name"] != "flow.instances" || queue["messages"] != 0)
    };
    let deadline = Instant::now() + Duration::from_mins(3);
    while queues().as_array().unwrap().iter().any(is_left) {
        assert!(Instant::now() < deadline, "these are left: {}", queues());
        pause(500);
    }
    let all: HashMap<_, _> = runtime
        .block_on(operator.list())
        .unwrap()
        .into_iter()
        .map(|instance| (instance.id, instance.ending.unwrap()))
        .collect();
    assert_eq!(all.len(), INSTANCES);
    for (number, id) in (0..).zip(&ids) {
        assert_eq!(
            (all[id].outcome, &all[id].result),
            (Outcome::Completed, &services.total(id, number).into()),
            "{id}"
        );
    }
    let histories =
        ids.iter().step_by(20).map(|id| runtime.block_on(operator.history(id)).unwrap());
    let mut moves = 0;
    for history in histories {
        assert_eq!(
            history
                .iter()
                .filter(|entry| matches!(&entry.event, Event::Fired { node, .. } if node == "meet"))
                .count(),
            ROUNDS
        );
        moves += history.iter().filter(|entry| matches!(entry.event, Event::Moved { .. })).count();
    }
    assert!(moves > 0);
    eprintln!(
        "{} calls did the work of {CALLS}; a twentieth of the instances had {moves} moves",
        services.calls.load(Ordering::SeqCst)
    );
}
