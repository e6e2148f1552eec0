//! A run of faults, chosen from a seed, followed by a drain that shows whether a message was lost.

use std::time::Instant;

use anyhow::{Result, ensure};
use lebre_conformance::TIMEOUT;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::fan_out::FanOut;
use crate::fault::{Fault, Kind};
use crate::history::Event;
use crate::summary::Summary;
use crate::trial::{POLL_INTERVAL, Trial};
use crate::workload;

const OVERLAPPING_SHARE: f64 = 0.4;

/// Deals every kind before it deals any again.
struct Deck<'a> {
    kinds: &'a [Kind],
    cards: Vec<Kind>,
    random: StdRng,
}

impl Deck<'_> {
    fn next(&mut self) -> Kind {
        if self.cards.is_empty() {
            self.cards = self.kinds.to_vec();
            self.cards.shuffle(&mut self.random);
        }
        self.cards.remove(0)
    }

    /// A second fault, for some rounds.
    fn overlapping(&mut self, first: Kind) -> Option<Kind> {
        let place = self.cards.iter().position(|kind| kind.can_overlap())?;
        let is_dealt = self.random.random_bool(OVERLAPPING_SHARE) && !first.takes_all_nodes();
        is_dealt.then(|| self.cards.remove(place))
    }
}

pub struct Campaign<'a> {
    pub kinds: &'a [Kind],
    pub seed: u64,
    pub faults: usize,
    pub rate: u32,
}

impl Campaign<'_> {
    pub fn run(&self, trial: &mut Trial, summary: &mut Summary) -> Result<()> {
        workload::declare(&mut trial.channel()?)?;
        workload::start(&mut trial.clients, &trial.cluster.nodes(), self.rate, self.seed)?;
        trial.recover()?;
        let mut deck =
            Deck { kinds: self.kinds, cards: Vec::new(), random: StdRng::seed_from_u64(self.seed) };
        let mut fan_out = FanOut::default();
        let goal = summary.faults() + self.faults;
        while summary.faults() < goal {
            // The spare node takes turns at joining and leaving, whichever of the two was dealt.
            let first = match (deck.next(), trial.cluster.outsider()) {
                (Kind::Join | Kind::Remove, Some(_)) => Kind::Join,
                (Kind::Join | Kind::Remove, None) => Kind::Remove,
                (kind, _) => kind,
            };
            let second = deck.overlapping(first).filter(|_| summary.faults() + 1 < goal);
            let random = &mut StdRng::from_rng(&mut deck.random);
            round(trial, &mut fan_out, [first].into_iter().chain(second), random, summary)?;
        }
        drain(trial)
    }
}

fn round(
    trial: &mut Trial,
    fan_out: &mut FanOut,
    kinds: impl Iterator<Item = Kind>,
    random: &mut StdRng,
    summary: &mut Summary,
) -> Result<()> {
    let mut faults = Vec::new();
    let mut end = Instant::now();
    for kind in kinds {
        trial.wait_for(end.saturating_duration_since(Instant::now()).mul_f64(random.random()))?;
        let fault = Fault::aim(kind, trial, random)?;
        summary.count(kind, !faults.is_empty());
        eprint!("{} {fault}", if faults.is_empty() { summary.progress() } else { ", and".into() });
        fault.begin(trial, fan_out, random)?;
        faults.push(fault);
        end = end.max(Instant::now() + kind.duration(random));
    }
    trial.wait_for(end.saturating_duration_since(Instant::now()))?;
    trial.heal()?;
    let healed_at = Instant::now();
    faults.iter().try_for_each(|fault| fault.end(trial, fan_out))?;
    trial.recover()?;
    let confirmed = trial.recorder.checker().counts.confirmed;
    eprintln!(": whole after {:.1?}, {confirmed} confirmed", healed_at.elapsed());
    Ok(())
}

/// Reads until every confirmed message has been delivered, or nothing more comes.
fn drain(trial: &mut Trial) -> Result<()> {
    eprintln!("reading what is left");
    trial.clients.stop_publishing();
    trial.recorder.record(&Event::FaultsEnded);
    workload::drain(&mut trial.clients);
    let owed = |trial: &Trial| trial.recorder.checker().owed();
    let mut least = owed(trial);
    let mut fell_at = Instant::now();
    while least > 0 {
        trial.wait_for(POLL_INTERVAL)?;
        if owed(trial) < least {
            least = owed(trial);
            fell_at = Instant::now();
        } else if fell_at.elapsed() > TIMEOUT {
            trial.recorder.checker().conclude();
            return trial.watch();
        }
    }
    trial.until("the queues are empty", |trial| {
        workload::is_drained(&mut trial.channel()?)?;
        ensure!(owed(trial) == 0, "{} messages are owed", owed(trial));
        Ok(())
    })?;
    trial.watch()
}
