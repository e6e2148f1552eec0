//! One of the engine's clients, with no protocol and no socket, for async code to use.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use lebre_engine::Error;
use lebre_engine::catalog::Catalog;
use lebre_engine::client::{Call, Client, Event, Reply, View};
use lebre_engine::data::QueueKey;
use lebre_engine::ids::ChannelId;
use lebre_engine::rpc::{Answer, QueueRequest, Request};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::node::Node;
use crate::node::sessions::{Kind, SessionInput};
use crate::tasks::session::Session;

/// A task of its own serves the client's session, so that a failover never waits for its owner. When
/// this is dropped, the messages that the client holds are requeued.
pub struct OperatorClient {
    node: Arc<Node>,
    /// Absent once the task has ended.
    driver: Arc<Mutex<Option<Driver>>>,
    events: UnboundedReceiver<Event>,
}

struct Driver {
    session: Session,
    client: Client,
    events: UnboundedSender<Event>,
}

fn lock(driver: &Mutex<Option<Driver>>) -> MutexGuard<'_, Option<Driver>> {
    driver.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Driver {
    fn turn<T>(&mut self, act: impl FnOnce(&Session, &mut Client, &Catalog) -> T) -> T {
        let catalog = self.session.node.catalog();
        let result = act(&self.session, &mut self.client, &catalog);
        let now = Instant::now();
        self.pass_on_events(now);
        self.client.tick(false, now);
        self.session.flush(&mut self.client, &catalog);
        self.pass_on_events(now);
        result
    }

    fn pass_on_events(&mut self, now: Instant) {
        while let Some(event) = self.client.poll(now) {
            let _ = self.events.send(event);
        }
    }
}

/// Runs until `end` completes.
async fn serve(
    driver: Arc<Mutex<Option<Driver>>>,
    mut mailbox: UnboundedReceiver<SessionInput>,
    end: impl Future<Output = ()>,
) {
    let serve = async {
        while let Some(input) = mailbox.recv().await
            && let Some(driver) = &mut *lock(&driver)
        {
            driver.turn(|session, client, catalog| {
                session.apply(input, client, catalog, Instant::now());
            });
        }
    };
    tokio::select! {
        () = serve => {}
        () = end => {}
    }
    if let Some(Driver { session, client, .. }) = lock(&driver).take() {
        session.close(&client);
    }
}

impl OperatorClient {
    pub fn open(node: &Arc<Node>) -> Self {
        let (sender, events) = unbounded_channel();
        let driver = Arc::<Mutex<Option<Driver>>>::default();
        if let Some((session, mailbox)) = Session::open(node.clone(), Kind::Operator) {
            let mut client = Client::for_operator(session.id, node.context.clone());
            client.set_alarms(node.alarms());
            let lease_ended = node.lease.end_of(session.id);
            *lock(&driver) = Some(Driver { session, client, events: sender.clone() });
            let node = node.clone();
            tokio::spawn(serve(driver.clone(), mailbox, async move {
                tokio::select! {
                    () = sender.closed() => {}
                    () = lease_ended.cancelled() => {}
                    () = node.stopping() => {}
                }
            }));
        }
        Self { node: node.clone(), driver, events }
    }

    fn ended(&self) -> Error {
        if self.node.is_stopping() { Error::stopping() } else { Error::cut_off() }
    }

    /// Uses the client, and sends the requests that this makes.
    pub fn with<T>(&self, act: impl FnOnce(&mut Client) -> T) -> Result<T, Error> {
        let mut driver = lock(&self.driver);
        Ok(driver.as_mut().ok_or_else(|| self.ended())?.turn(|_, client, _| act(client)))
    }

    /// Like `with`, for a client that has opened a vhost.
    pub fn with_view<T>(&self, act: impl FnOnce(&mut Client, &View<'_>) -> T) -> Result<T, Error> {
        let catalog = self.node.catalog();
        self.with(|client| {
            let now = Instant::now();
            match (client.view(&catalog, now), client.poll(now)) {
                (_, Some(Event::Failed(error))) => Err(error),
                (view, _) => Ok(act(client, &view.ok_or_else(|| self.ended())?)),
            }
        })?
    }

    pub async fn next_event(&mut self) -> Result<Event, Error> {
        self.events.recv().await.ok_or_else(|| self.ended())
    }

    /// The result of the call that was made last. Events before it are passed over.
    pub async fn reply(&mut self) -> Result<Reply, Error> {
        loop {
            if let Event::Answered(result) = self.next_event().await? {
                return result;
            }
        }
    }

    pub async fn call(&mut self, channel: ChannelId, call: Call<'_>) -> Result<Reply, Error> {
        self.with_view(|client, view| client.call(channel.number, call, view))?;
        self.reply().await
    }

    pub async fn ask_shard(&mut self, shard: u16, question: Request) -> Result<Answer, Error> {
        self.with(|client| client.ask(shard, question))?;
        self.answer().await
    }

    pub async fn ask(&mut self, queue: QueueKey, question: QueueRequest) -> Result<Answer, Error> {
        self.ask_shard(queue.shard, Request::Queue(queue, question)).await
    }

    /// The shard's answer to the question that was asked last.
    pub async fn answer(&mut self) -> Result<Answer, Error> {
        match self.reply().await? {
            Reply::Answer(answer) => Ok(answer),
            other => unreachable!("a question has an answer, and not {other:?}"),
        }
    }
}
