//! The grid over AMQP 1.0, with ActiveMQ's addresses.
//!
//! A queue stands for a direct exchange. The others are a topic with a durable subscription: a
//! plain one, one with a wildcard, and one with a selector. The protocol can neither count nor
//! delete a queue, so each cell ends by draining and checking all that it sent.

mod client;
mod route;

use std::time::{Duration, Instant};

use fe2o3_amqp::types::messaging::{Data, Outcome};
use fe2o3_amqp::{Receiver, Sender};
use tokio::sync::{Semaphore, mpsc, watch};

use self::client::{Client, within};
use self::route::Route;
use super::Driver;
use super::receipts::Receipts;
use super::trial::{Share, Trial};
use crate::compare::{Figures, Profile, Task};
use crate::error::{Error, Result};
use crate::load::body::Stamp;
use crate::{Broker, threads};

pub struct Amqp10 {
    broker: Broker,
    profile: Profile,

    /// The start of every destination's name.
    prefix: String,
}

impl Amqp10 {
    pub fn connect(broker: Broker, profile: Profile, timeout: Duration) -> Result<Self> {
        let prefix = format!("perf-{:08x}", rand::random::<u32>());
        Client::open(&broker, &prefix, timeout)?.close()?;
        Ok(Self { broker, profile, prefix })
    }

    fn open(&self, trial: &Trial<'_>, role: &str, index: u16) -> Result<Client> {
        Client::open(&self.broker, &format!("{}-{role}-{index}", self.prefix), trial.timeout)
    }

    /// Also sends a message that the selector must keep out, which shows that the selector is in
    /// force.
    fn subscribe(&self, trial: &Trial<'_>, route: &Route) -> Result<()> {
        let mut client = self.open(trial, "consumer", 0)?;
        let receiver = client.receiver(route)?;
        client.run(async { receiver.detach().await.map_err(|(_, error)| error) })?;
        if let Some(decoy) = route.decoy() {
            let mut sender = client.sender(route, true)?;
            client.run(sender.send(decoy))?;
            client.run(sender.close())?;
        }
        client.close()
    }

    fn produce(&self, trial: &Trial<'_>, route: &Route) -> Result<(Figures, Vec<u64>)> {
        let mut producers = Vec::new();
        for index in 0..trial.workload.publishers {
            let mut client = self.open(trial, "producer", index)?;
            let sender = client.sender(route, trial.workload.confirm_window.is_some())?;
            producers.push((client, Some(Producer { index, sender, trial, route })));
        }
        let timed = trial.time(|started| {
            let turns = producers
                .iter_mut()
                .filter_map(|(client, producer)| Some((&*client, producer.take()?)));
            threads::each(turns, |(client, producer)| client.block_on(producer.publish(started)))
        })?;
        producers.into_iter().try_for_each(|(client, _)| client.close())?;
        Ok(timed)
    }

    /// Gives the figures of the time box, and then drains what is left.
    fn consume(&self, trial: &Trial<'_>, route: &Route, sent: &[u64]) -> Result<Figures> {
        let count = if trial.cell.task == Task::Consume { trial.cell.clients } else { 1 };
        let mut consumers = Vec::new();
        for index in 0..count {
            let mut client = self.open(trial, "consumer", index)?;
            let receiver = client.receiver(route)?;
            consumers.push((client, receiver));
        }
        let receipts = Receipts::new(&trial.bodies, sent);
        let mut drain = |is_over: &(dyn Fn() -> bool + Sync)| {
            let drain =
                Drain { trial, receipts: &receipts, is_over, ended: watch::Sender::new(false) };
            threads::each(&mut consumers, |(client, receiver)| {
                client.block_on(drain.receive(receiver))
            })
        };
        let (figures, _) = trial.time(|started| drain(&|| trial.is_over(started)))?;
        if receipts.missing() > 0 {
            drain(&|| false)?;
        }
        for (client, receiver) in consumers {
            client.run(receiver.close())?;
            client.close()?;
        }
        Ok(figures)
    }
}

impl Driver for Amqp10 {
    fn version(&self) -> Option<&str> {
        None
    }

    fn protocol(&self) -> &'static str {
        "AMQP 1.0"
    }

    fn queue_kind(&self) -> &'static str {
        match self.profile {
            Profile::LikeForLike => "queues and durable subscriptions",
            Profile::Study => "queues",
        }
    }

    fn offers(&self, task: Task) -> bool {
        self.profile == Profile::LikeForLike || matches!(task, Task::Direct | Task::Consume)
    }

    fn measure(&self, trial: &Trial<'_>) -> Result<Figures> {
        let route = Route::new(&self.prefix, trial.cell.task);
        if route.is_subscription() {
            self.subscribe(trial, &route)?;
        }
        let (produced, sent) = self.produce(trial, &route)?;
        let consumed = self.consume(trial, &route, &sent)?;
        Ok(if trial.cell.task == Task::Consume { consumed } else { produced })
    }
}

struct Producer<'a> {
    index: u16,
    sender: Sender,
    trial: &'a Trial<'a>,
    route: &'a Route,
}

impl Producer<'_> {
    /// Sends and hears outcomes side by side, so that each is timed when it comes.
    async fn publish(self, started: Instant) -> Result<Share> {
        let Self { index, mut sender, trial, route } = self;
        let window = trial.workload.confirm_window;
        let timeout = trial.timeout;
        let room = Semaphore::new(window.and_then(|size| size.try_into().ok()).unwrap_or(1));
        let (unsettled, mut outcomes) = mpsc::unbounded_channel();
        let send = async {
            let unsettled = unsettled;
            for sequence in 0.. {
                let permit = within(timeout, room.acquire()).await?;
                if trial.allowance(index, sequence, started) == 0 {
                    break;
                }
                let body = trial.bodies.body(Stamp { publisher: index, route: 0, sequence });
                let time = Instant::now();
                let outcome = within(timeout, sender.send_batchable(route.message(body))).await?;
                // The receiving half ends first only by failing, which ends this half too.
                let _ = unsettled.send((outcome, time, permit));
            }
            Ok(())
        };
        let hear = async {
            let mut share = Share::new();
            while let Some((outcome, time, _permit)) = outcomes.recv().await {
                match within(timeout, outcome).await? {
                    Outcome::Accepted(_) => share.messages += 1,
                    other => {
                        return Err(Error::Amqp10(format!("a message was refused: {other:?}")));
                    }
                }
                if window.is_some() {
                    share.record(time.elapsed(), 1);
                }
            }
            Ok(share)
        };
        let ((), share) = tokio::try_join!(send, hear)?;
        // Without confirms, only this round trip shows that the broker has taken everything.
        if window.is_none() {
            within(timeout, sender.close()).await?;
        }
        Ok(share)
    }
}

struct Drain<'a> {
    trial: &'a Trial<'a>,
    receipts: &'a Receipts<'a>,
    is_over: &'a (dyn Fn() -> bool + Sync),
    ended: watch::Sender<bool>,
}

impl Drain<'_> {
    async fn receive(&self, receiver: &mut Receiver) -> Result<Share> {
        let mut share = Share::new();
        let mut ended = self.ended.subscribe();
        let timeout = self.trial.timeout;
        client::grant(receiver, self.trial.prefetch, timeout).await?;
        loop {
            let delivery = tokio::select! {
                biased;
                _ = ended.wait_for(|ended| *ended) => return Ok(share),
                delivery = within(timeout, receiver.recv::<Data>()) => delivery?,
            };
            self.receipts.check(&delivery.body().0)?;
            share.messages += 1;
            within(timeout, receiver.accept(&delivery)).await?;
            if self.receipts.missing() == 0 || (self.is_over)() {
                self.ended.send_replace(true);
            }
        }
    }
}
