//! The kinds of fault, and how each begins. [`Trial::heal`] ends most of them.

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rand::Rng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use crate::cluster::damage::{self, Corruption, Part};
use crate::fan_out::FanOut;
use crate::history::Node;
use crate::reversion;
use crate::trial::Trial;
use crate::workload::TTL_HOURS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kill,
    KillAll,
    Stop,
    ShortPause,
    LongPause,
    StallDisk,
    FullDisk,
    SlowClock,
    FastClock,
    CutNode,
    CutLink,
    CutOneWay,
    Reset,
    Wipe,
    Revert,
    RevertBesideOutage,
    Damage(Part, Corruption),
    Join,
    Remove,
    Drain,
    FanOut,
    FanOutDeadLetter,
}

impl Kind {
    /// Every kind, and the most common ones more than once.
    pub fn deck() -> Vec<Self> {
        let mut deck = vec![Self::Kill, Self::Kill, Self::Kill, Self::KillAll];
        deck.extend([Self::Stop, Self::Stop, Self::ShortPause, Self::LongPause]);
        deck.extend([Self::CutNode, Self::CutNode, Self::CutLink, Self::CutOneWay, Self::Reset]);
        deck.extend([Self::Wipe, Self::Join, Self::Remove, Self::Drain, Self::StallDisk]);
        deck.extend([Self::FullDisk, Self::SlowClock, Self::FastClock]);
        deck.extend([Self::Revert, Self::RevertBesideOutage, Self::FanOut, Self::FanOutDeadLetter]);
        for corruption in [Corruption::FlipBit, Corruption::Truncate, Corruption::Delete] {
            deck.extend([
                Self::Damage(Part::Log, corruption),
                Self::Damage(Part::Database, corruption),
            ]);
        }
        deck
    }

    /// Whether this kind may begin while another fault lasts. The kinds that may not either destroy
    /// data, which is safe only in a whole cluster, or need a cluster that answers, or could give a
    /// majority wrong clocks.
    pub fn can_overlap(self) -> bool {
        let destroys_data =
            matches!(self, Self::Wipe | Self::Damage(..) | Self::Revert | Self::RevertBesideOutage);
        let needs_answers = matches!(
            self,
            Self::Join | Self::Remove | Self::Drain | Self::FanOut | Self::FanOutDeadLetter
        );
        !(destroys_data || needs_answers || matches!(self, Self::SlowClock | Self::FastClock))
    }

    /// Whether this kind stops every node, in which case no second fault is added.
    pub fn takes_all_nodes(self) -> bool {
        matches!(self, Self::KillAll | Self::RevertBesideOutage)
    }

    /// How long a fault lasts. The ranges follow from two limits: a lease lasts 5 s, and a silent
    /// link is given up after 1 s.
    pub fn duration(self, random: &mut impl Rng) -> Duration {
        let brief = 0..400;
        let short = 200..3000;
        let long = 5500..7000;
        Duration::from_millis(match self {
            Self::LongPause => random.random_range(long),
            // Time for the nodes that have just started to be elected, if nothing stops them.
            Self::SlowClock | Self::FastClock | Self::RevertBesideOutage => {
                random.random_range(1500..3000)
            }
            Self::FullDisk => random.random_range(200..1500),
            Self::StallDisk => random.random_range(short.start..long.end),
            Self::Kill | Self::CutNode | Self::CutLink | Self::CutOneWay
                if random.random_bool(0.3) =>
            {
                random.random_range(long)
            }
            Self::ShortPause | Self::CutNode | Self::CutLink | Self::CutOneWay | Self::Kill => {
                random.random_range(short)
            }
            _ => random.random_range(brief),
        })
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kill => "kill",
            Self::KillAll => "kill all nodes",
            Self::Stop => "SIGTERM",
            Self::ShortPause => "pause within the lease",
            Self::LongPause => "pause beyond the lease",
            Self::StallDisk => "stall a disk",
            Self::FullDisk => "fill a disk",
            Self::SlowClock => "start with a slow clock",
            Self::FastClock => "start with a fast clock",
            Self::Revert => "revert a folder in a whole cluster",
            Self::RevertBesideOutage => "revert a folder while the up-to-date nodes are down",
            Self::FanOut => "fan out a large message",
            Self::FanOutDeadLetter => "fan out a large dead letter",
            Self::CutNode => "cut a node off",
            Self::CutLink => "cut one link",
            Self::CutOneWay => "cut one way",
            Self::Reset => "reset links",
            Self::Wipe => "wipe",
            Self::Damage(Part::Log, Corruption::FlipBit) => "flip a bit in the log",
            Self::Damage(Part::Log, Corruption::Truncate) => "truncate a file of the log",
            Self::Damage(Part::Log, Corruption::Delete) => "delete a file of the log",
            Self::Damage(Part::Database, Corruption::FlipBit) => "flip a bit in RocksDB",
            Self::Damage(Part::Database, Corruption::Truncate) => "truncate a file of RocksDB",
            Self::Damage(Part::Database, Corruption::Delete) => "delete a file of RocksDB",
            Self::Join => "join",
            Self::Remove => "remove",
            Self::Drain => "drain",
        })
    }
}

#[derive(Clone, Copy)]
pub struct Fault {
    pub kind: Kind,
    pub node: Node,
    /// The far end of a link, or the node that lags beside a reverted one.
    other: Node,
    /// Whether a node is restarted once its clock is right.
    restarts: bool,
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::KillAll | Kind::FanOut | Kind::FanOutDeadLetter => write!(f, "{}", self.kind),
            Kind::CutLink => write!(f, "{} ({}-{})", self.kind, self.node, self.other),
            _ => write!(f, "{} ({})", self.kind, self.node),
        }
    }
}

impl Fault {
    pub fn aim(kind: Kind, trial: &Trial, random: &mut impl Rng) -> Result<Self> {
        let cluster = &trial.cluster;
        let is_awake = |node: &Node| cluster.hosts[node].is_awake();
        let awake: Vec<_> = cluster.members.iter().copied().filter(is_awake).collect();
        let any = *awake.choose(random).context("no node is left for a fault")?;
        // Damage can go unnoticed for long, and until then no other node may lose its data.
        let node = match kind {
            Kind::Wipe | Kind::Damage(..) | Kind::Remove => cluster.damaged().unwrap_or(any),
            Kind::Join => cluster.outsider().context("no node is left to join")?,
            _ => any,
        };
        let others: Vec<_> =
            cluster.members.iter().copied().filter(|member| *member != node).collect();
        let other = *others.choose(random).context("a node is alone")?;
        Ok(Self { kind, node, other, restarts: random.random() })
    }

    pub fn begin(
        self,
        trial: &mut Trial,
        fan_out: &mut FanOut,
        random: &mut impl Rng,
    ) -> Result<()> {
        let Self { kind, node, other, .. } = self;
        trial.watch()?;
        trial.recorder.note(format_args!("FAULT {self}"));
        trial.affect(&match kind {
            Kind::KillAll => trial.cluster.members.clone(),
            Kind::CutLink => vec![node, other],
            Kind::Reset | Kind::FanOut | Kind::FanOutDeadLetter => Vec::new(),
            _ => vec![node],
        });
        let cluster = &mut trial.cluster;
        match kind {
            Kind::Kill => cluster.host(node).kill(),
            Kind::KillAll => cluster.kill_all(),
            Kind::Stop => trial.stop(node)?,
            Kind::ShortPause | Kind::LongPause => cluster.host(node).set_paused(true),
            Kind::StallDisk => cluster.host(node).stall().set(true)?,
            Kind::FullDisk => cluster.host(node).set_disk_full(true)?,
            Kind::SlowClock | Kind::FastClock => {
                let hours = if random.random() { TTL_HOURS + 1 } else { 24 };
                let sign = if kind == Kind::FastClock { 1 } else { -1 };
                cluster.host(node).kill();
                cluster.host(node).set_wrong_clock(sign * hours * 3600, random.random());
                cluster.start(node)?;
                trial.await_listening(node)?;
            }
            Kind::Revert => reversion::revert(trial, node)?,
            Kind::RevertBesideOutage => reversion::revert_beside_outage(trial, node, other)?,
            Kind::FanOut => fan_out.publish(trial, false)?,
            Kind::FanOutDeadLetter => fan_out.publish(trial, true)?,
            Kind::CutNode => cluster.cut_off(node, true, true),
            Kind::CutLink => cluster.network.cut([(node, other), (other, node)]),
            Kind::CutOneWay => {
                let outward = random.random();
                cluster.cut_off(node, outward, !outward);
            }
            Kind::Reset => {
                for _ in 0..3 {
                    trial.cluster.network.reset(node);
                    trial.wait_for(kind.duration(random))?;
                }
            }
            Kind::Wipe => cluster.replace_disk(node)?,
            Kind::Damage(part, corruption) => self.damage(trial, part, corruption, random)?,
            Kind::Join => {
                cluster.start(node)?;
                let address = json!({"address": cluster.hosts[&node].listener()});
                self.request(trial, "PUT", "", &address)?;
                trial.cluster.members.push(node);
            }
            Kind::Remove => self.request(trial, "DELETE", "", &Value::Null)?,
            Kind::Drain => {
                self.request(trial, "PUT", "/drain", &Value::Null)?;
                trial.until("a drained node stops serving", |trial| {
                    ensure!(trial.cluster.hosts[&node].is_in_service().is_err(), "{node} serves");
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    /// Does what is left once the nodes and links are back.
    pub fn end(self, trial: &mut Trial, fan_out: &FanOut) -> Result<()> {
        let node = self.node;
        match self.kind {
            Kind::Drain => self.request(trial, "DELETE", "/drain", &Value::Null),
            Kind::SlowClock | Kind::FastClock if self.restarts => {
                trial.cluster.host(node).kill();
                trial.cluster.start(node)
            }
            Kind::FanOut | Kind::FanOutDeadLetter => fan_out.await_copies(trial),
            Kind::Remove => {
                trial.cluster.members.retain(|member| *member != node);
                trial.until("a node has left", |trial| trial.cluster.is_whole())?;
                trial.stop(node)?;
                trial.cluster.host(node).kill();
                trial.cluster.host(node).wipe()
            }
            _ => Ok(()),
        }
    }

    fn damage(
        self,
        trial: &mut Trial,
        part: Part,
        corruption: Corruption,
        random: &mut impl Rng,
    ) -> Result<()> {
        if random.random() {
            trial.stop(self.node)?;
        }
        let host = trial.cluster.host(self.node);
        host.kill();
        host.disk.is_damaged = true;
        let description = damage::inflict(&host.data(), part, corruption, random)?;
        trial.recorder.note(format_args!("{description}"));
        trial.cluster.start(self.node)
    }

    fn request(self, trial: &mut Trial, method: &str, rest: &str, body: &Value) -> Result<()> {
        let path = format!("cluster/nodes/{}{rest}", self.node);
        trial.until("the API takes a change", |trial| {
            trial.cluster.serving()?.ask(method, &path, body)
        })?;
        Ok(())
    }
}
