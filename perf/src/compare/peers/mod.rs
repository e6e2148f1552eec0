//! The brokers that can be compared, and how each is installed, started and stopped.

mod java;

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Plan, Profile};
use crate::running::{self, Running};
use crate::{Broker, lavinmq};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Lebre,
    RabbitMq,
    Qpid,
    ActiveMq,
    LavinMq,
}

impl Product {
    pub const ALL: [Self; 5] =
        [Self::Lebre, Self::RabbitMq, Self::Qpid, Self::ActiveMq, Self::LavinMq];

    pub fn name(self) -> &'static str {
        ["lebre", "rabbitmq", "qpid", "activemq", lavinmq::NAME][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|product| product.name().eq_ignore_ascii_case(name))
    }
}

#[derive(Debug)]
pub struct Contender {
    pub name: String,
    pub origin: Origin,
}

#[derive(Debug)]
pub enum Origin {
    Started(Product),
    Running { broker: Broker, pid: Option<u32> },
}

impl Contender {
    pub(super) fn product(&self) -> Option<Product> {
        Product::named(&self.name)
    }

    pub(super) fn start(&self, plan: &Plan<'_>) -> Result<Running> {
        match &self.origin {
            Origin::Running { broker, pid } => Ok(Running::already(broker.clone(), *pid)),
            Origin::Started(Product::Lebre) => Running::child(&plan.data_dir, |folder, port| {
                let mut command = Command::new(&plan.lebre_binary);
                command.arg("serve").arg("--data-dir").arg(folder.join("data"));
                command.arg(format!("--amqp=127.0.0.1:{port}"));
                command.arg(format!("--http=127.0.0.1:{}", running::http_port(port)));
                command
            }),
            Origin::Started(Product::RabbitMq) => Running::rabbitmq(&plan.data_dir),
            Origin::Started(Product::Qpid) => java::QPID.start(plan),
            Origin::Started(Product::ActiveMq) => java::ACTIVEMQ.start(plan),
            Origin::Started(Product::LavinMq) => {
                let program = plan.lavinmq_binary.as_ref().context("no program was given")?;
                lavinmq::start(program, &plan.data_dir)
            }
        }
    }

    /// The version to record for a broker that does not announce one.
    pub(super) fn version(&self) -> String {
        match self.origin {
            Origin::Started(Product::ActiveMq) => {
                format!("ActiveMQ Classic {}", java::ACTIVEMQ.version())
            }
            _ => "an unknown version".to_owned(),
        }
    }

    pub(super) fn settings(&self, plan: &Plan<'_>) -> Result<String> {
        let text = match self.origin {
            Origin::Running { .. } => "running already, with its owner's settings",
            // Two builds can have the same version number, so a hash of the binary tells them
            // apart.
            Origin::Started(Product::Lebre) => {
                let mut hasher = DefaultHasher::new();
                hasher.write(&fs::read(&plan.lebre_binary)?);
                return Ok(format!("defaults, build {:08x}", hasher.finish() >> 32));
            }
            Origin::Started(Product::RabbitMq) => {
                "defaults, with the management and consistent-hash plugins"
            }
            Origin::Started(Product::LavinMq) => "defaults, with no MQTT or metrics listener",
            Origin::Started(Product::Qpid) => {
                "embedded, Berkeley DB JE 18.3, bdbCommiterNotifyThreshold=1, the JVM's default heap"
            }
            Origin::Started(Product::ActiveMq) => {
                "embedded, amqp+nio, no JMX, KahaDB, journalDiskSyncStrategy=always, \
                 concurrentStoreAndDispatchQueues=false, preallocationStrategy=zeros, the JVM's default heap"
            }
        };
        Ok(text.to_owned())
    }

    pub(super) fn durability(&self, profile: Profile, queue_kind: &str) -> String {
        let promise = match (profile, &self.origin) {
            (Profile::Study, _) => "not confirmed",
            (Profile::LikeForLike, Origin::Started(_)) => "confirmed after a sync",
            (Profile::LikeForLike, Origin::Running { .. }) => "confirmed as its owner has set it",
        };
        format!("persistent messages in {queue_kind}, {promise}")
    }
}
