//! An embedded broker with a client, and services for its peers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lebre_broker::Embedded;
use lebre_workflow::{
    Broker, Client, Ending, Entry, Event, Outcome, Peer, Process, RunningPeer, Service, Start,
    Started,
};
use serde_json::Value;

pub struct Fixture {
    pub client: Client,
    pub broker: Broker,
    pub embedded: Embedded,
}

pub fn process(text: &str) -> Process {
    Process::from_toml(&format!("name = 'p'\n{text}")).unwrap()
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), work).await.expect("it happens in time")
}

/// Gives back its input.
pub fn echo(name: &str) -> Service {
    Service::function(name, async |call| Ok(call.input.into()))
}

/// Never ends. The count is of its calls that are running.
pub fn stuck(name: &str) -> (Service, Arc<AtomicUsize>) {
    struct Running(Arc<AtomicUsize>);
    impl Drop for Running {
        fn drop(&mut self) {
            self.0.fetch_sub(1, Ordering::SeqCst);
        }
    }
    let count = Arc::new(AtomicUsize::new(0));
    let own = count.clone();
    let service = Service::function(name, move |_| {
        own.fetch_add(1, Ordering::SeqCst);
        let running = Running(own.clone());
        async move {
            let _running = running;
            std::future::pending().await
        }
    });
    (service, count)
}

pub async fn reaches(count: &AtomicUsize, expected: usize) {
    soon(async {
        while count.load(Ordering::SeqCst) != expected {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

/// The peers on which a node has fired, in order.
pub fn firings<'a>(history: &'a [Entry], name: &str) -> Vec<&'a str> {
    history
        .iter()
        .filter(|entry| matches!(&entry.event, Event::Fired { node, .. } if node == name))
        .map(|entry| &*entry.by)
        .collect()
}

#[track_caller]
pub fn assert_failed(ending: &Ending, words: &str) {
    assert!(ending.outcome == Outcome::Failed && ending.reason.contains(words), "{ending:?}");
}

impl Fixture {
    pub fn new() -> Self {
        let embedded = Embedded::start().unwrap();
        let broker: Broker = embedded.url().parse().unwrap();
        Self { client: Client::new(broker.clone()), broker, embedded }
    }

    pub async fn peer(
        &self,
        name: &str,
        services: impl IntoIterator<Item = Service>,
    ) -> RunningPeer {
        soon(services.into_iter().fold(Peer::new(name), Peer::offer).start(&self.broker))
            .await
            .unwrap()
    }

    pub async fn start(&self, text: &str, input: Value) -> Started {
        soon(self.client.start(&process(text), Start::with_input(input).unwrap())).await.unwrap()
    }

    pub async fn finish(&self, started: Started) -> (Ending, Vec<Entry>) {
        let id = started.id.clone();
        (soon(started.ending()).await.unwrap(), soon(self.client.history(&id)).await.unwrap())
    }

    pub async fn run(&self, text: &str, input: Value) -> (Ending, Vec<Entry>) {
        self.finish(self.start(text, input).await).await
    }
}
