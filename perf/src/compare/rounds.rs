//! Takes the brokers through their rounds, and records what becomes of each cell.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::broker_run::BrokerRun;
use super::{Cell, Contender, Event, Identity, Outcome, Plan, Presence, Record, Sample, Task};
use crate::printable;

const SAVE_PERIOD: Duration = Duration::from_secs(10);

enum State<'a> {
    Ready(Box<BrokerRun<'a>>),
    /// The broker failed under load, and cannot be started again.
    Down(String),
    Absent,
}

struct Comparison<'a> {
    plan: &'a Plan<'a>,
    contenders: &'a [Contender],
    record: Record,
    saved: Instant,
    /// The brokers that could not be started or reached. The next command tries them again.
    absent: BTreeSet<&'a str>,
    have_failed: BTreeSet<&'a str>,
    tell: &'a dyn Fn(Event<'_>),
}

/// Whatever ends the comparison, the file keeps what was measured.
pub fn run(plan: &Plan<'_>, contenders: &[Contender], tell: &dyn Fn(Event<'_>)) -> Result<Record> {
    let record = plan.open_record()?;
    record.write(&plan.file)?;
    let had = record.samples.len();
    let mut comparison = Comparison {
        plan,
        contenders,
        record,
        saved: Instant::now(),
        absent: BTreeSet::new(),
        have_failed: BTreeSet::new(),
        tell,
    };
    let result = (1..=plan.rounds).try_for_each(|round| comparison.run_round(round));
    comparison.record.write(&plan.file)?;
    result?;
    if had > 0 && comparison.record.samples.len() == had {
        tell(Event::Notice("nothing more was measured: for a new comparison, give another file"));
    }
    Ok(comparison.record)
}

impl<'a> Comparison<'a> {
    /// Each round has its own order, so that no broker or cell always has a cold or a tired machine.
    fn run_round(&mut self, round: u32) -> Result<()> {
        let mut cells: Vec<Cell> = Cell::all().collect();
        cells.shuffle(&mut StdRng::seed_from_u64(round.into()));
        let contenders = self.contenders;
        for contender in contenders.iter().cycle().skip(round as usize - 1).take(contenders.len()) {
            let is_own =
                |sample: &&Sample| sample.round == round && sample.broker == contender.name;
            let done: BTreeSet<Cell> =
                self.record.samples.iter().filter(is_own).map(|sample| sample.cell).collect();
            let due: Vec<Cell> =
                cells.iter().copied().filter(|cell| !done.contains(cell)).collect();
            (self.tell)(Event::Done((cells.len() - due.len()) as u64));
            self.measure(contender, round, &due)?;
        }
        Ok(())
    }

    fn measure(&mut self, contender: &'a Contender, round: u32, cells: &[Cell]) -> Result<()> {
        let name = &contender.name;
        let mut state = None;
        for &cell in cells {
            if state.is_none() {
                (self.tell)(Event::Turn(&format!("round {round} of {}: {name}", self.plan.rounds)));
                state = Some(self.prepare(contender)?);
            }
            (self.tell)(Event::Doing(&format!("round {round}, {name}: {cell}")));
            let outcome = match &state {
                Some(State::Ready(broker_run)) => Some(broker_run.measure(cell)),
                Some(State::Down(reason)) => Some(Outcome::Failed { reason: reason.clone() }),
                _ => None,
            };
            self.plan.check_interrupt()?;
            if let (Some(State::Ready(_)), Some(Outcome::Failed { reason })) = (&state, &outcome) {
                (self.tell)(Event::Notice(&format!("{name} failed at {cell}: {reason}")));
                self.have_failed.insert(name);
                // The next cell gets a fresh broker, so that one failure costs one cell.
                state = None;
            }
            if let Some(outcome) = outcome {
                self.add(Sample { broker: name.clone(), round, cell, outcome })?;
            }
            (self.tell)(Event::Done(1));
        }
        Ok(())
    }

    fn prepare(&mut self, contender: &'a Contender) -> Result<State<'a>> {
        let name = &*contender.name;
        let mut tasks = Task::ALL.to_vec();
        while !self.absent.contains(name) {
            (self.tell)(Event::Doing(&format!("starting {name}, and installing it if need be")));
            let begun = BrokerRun::begin(self.plan, contender);
            self.plan.check_interrupt()?;
            let broker_run = match begun {
                Ok(broker_run) => broker_run,
                Err(error) => return Ok(self.give_up(name, printable(format!("{error:#}")))),
            };
            self.enter(name, &broker_run.identity)?;
            (self.tell)(Event::Doing(&format!("warming {name} up")));
            let warmed = broker_run.warm_up(&tasks);
            self.plan.check_interrupt()?;
            let Err((task, reason)) = warmed else { return Ok(State::Ready(Box::new(broker_run))) };
            (self.tell)(Event::Notice(&format!("{name} failed while warming up: {reason}")));
            self.have_failed.insert(name);
            tasks.retain(|other| *other != task);
        }
        Ok(State::Absent)
    }

    fn give_up(&mut self, name: &'a str, reason: String) -> State<'a> {
        if self.have_failed.contains(name) {
            let reason = format!("it did not come back after a failure: {reason}");
            (self.tell)(Event::Notice(&format!("{name} fails the rest of this round: {reason}")));
            return State::Down(reason);
        }
        (self.tell)(Event::Notice(&format!("{name} is not measured: {reason}")));
        // A broker that already has samples stays unfinished, so that a later command can go on.
        if !self.record.samples.iter().any(|sample| sample.broker == name) {
            self.record.set_entry(name, Presence::NotMeasured { reason });
        }
        self.absent.insert(name);
        State::Absent
    }

    fn enter(&mut self, name: &str, identity: &Identity) -> Result<()> {
        if let Some(Presence::Measured(known)) = self.record.entry(name) {
            ensure!(
                known == identity,
                "the samples so far are of {} ({}), and {name} is now {} ({}): give another file",
                known.version,
                known.settings,
                identity.version,
                identity.settings
            );
        }
        self.record.set_entry(name, Presence::Measured(identity.clone()));
        Ok(())
    }

    fn add(&mut self, sample: Sample) -> Result<()> {
        self.record.samples.push(sample);
        if self.saved.elapsed() >= SAVE_PERIOD {
            self.record.write(&self.plan.file)?;
            self.saved = Instant::now();
        }
        Ok(())
    }
}
