//! Opens and runs the broker, either as a single node or as a member of a cluster.

use std::sync::Arc;

use anyhow::{Context, Result};
use lebre_broker::{Acceptor, Broker, Node};
use lebre_cluster::net::Secret;
use lebre_cluster::{Cluster, Settings};
use tokio::net::TcpListener;

use crate::config::Config;

pub enum Deployment {
    Single(Broker),
    Clustered(Cluster),
}

impl Deployment {
    pub async fn open(config: &Config) -> Result<Self> {
        let data_dir = &config.data_dir;
        let options = config.broker.clone();
        let Some(cluster) = &config.cluster else {
            return Ok(Self::Single(Broker::open(data_dir, options).await?));
        };
        let settings = Settings {
            node: options.node_name.clone(),
            peers: cluster.peers.clone(),
            secret: Secret::read(&cluster.secret_file)?,
            replicas: cluster.replicas,
        };
        let listener = TcpListener::bind(&cluster.listen).await;
        let listener = listener.with_context(|| format!("cannot listen on {}", cluster.listen))?;
        Ok(Self::Clustered(Cluster::open(data_dir, options, settings, listener)?))
    }

    pub fn node(&self) -> &Arc<Node> {
        match self {
            Self::Single(broker) => broker.node(),
            Self::Clustered(cluster) => cluster.node(),
        }
    }

    pub fn acceptor(&self) -> Acceptor {
        match self {
            Self::Single(broker) => broker.acceptor(),
            Self::Clustered(cluster) => cluster.acceptor(),
        }
    }

    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        match self {
            Self::Single(broker) => Ok(broker.run_until(stop).await?),
            Self::Clustered(cluster) => Ok(cluster.run_until(stop).await?),
        }
    }
}
