//! A broker's URLs, and connecting to one of them.

use std::str::FromStr;
use std::time::Duration;

use lapin::uri::AMQPUri;
use lapin::{Connection, ConnectionProperties};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::Error;

/// A client that falls silent counts as gone after three heartbeats.
const HEARTBEAT_SECONDS: u16 = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// An AMQP URL, or those of a cluster's nodes with commas between.
#[derive(Clone)]
pub struct Broker(Vec<AMQPUri>);

impl FromStr for Broker {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = |url: &str| {
            // No error quotes the URL, which may hold a password.
            let mut uri: AMQPUri = url.trim().parse().map_err(|_| {
                Error::invalid("a broker's URL is like amqp://USER:PASSWORD@HOST:PORT/VHOST")
            })?;
            if uri.vhost.is_empty() {
                uri.vhost = "/".into();
            }
            uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
            Ok(uri)
        };
        text.split(',').map(parse).collect::<Result<_, _>>().map(Self)
    }
}

/// The user, vhost and nodes of a [`Broker`], without the password. It is stored with a task that is
/// taken offline, so that the result goes back to where the task came from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub user: String,
    vhost: String,
    nodes: Vec<String>,
}

impl Origin {
    /// Two origins are the same if they share the user, the vhost and at least one node.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.user, &self.vhost) == (&other.user, &other.vhost)
            && self.nodes.iter().any(|node| other.nodes.contains(node))
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} in vhost {} at {}", self.user, self.vhost, self.nodes.join(","))
    }
}

fn address(node: &AMQPUri) -> String {
    format!("{}:{}", node.authority.host, node.authority.port)
}

impl Broker {
    pub fn origin(&self) -> Origin {
        let AMQPUri { authority, vhost, .. } = self.0.first().cloned().unwrap_or_default();
        Origin {
            user: authority.userinfo.username,
            vhost,
            nodes: self.0.iter().map(address).collect(),
        }
    }

    /// Tries the nodes in random order, and connects to the first that answers.
    pub async fn connect(&self, name: &str) -> Result<Connection, Error> {
        let mut nodes = self.0.clone();
        let mut causes = Vec::new();
        nodes.shuffle(&mut rand::rng());
        for node in nodes {
            let address = address(&node);
            let properties = ConnectionProperties::default().with_connection_name(name.into());
            match tokio::time::timeout(CONNECT_TIMEOUT, Connection::connect_uri(node, properties))
                .await
                .map(|connected| connected.map_err(Error::from))
            {
                Ok(Err(Error::Lost(cause))) => causes.push(format!("{address}: {cause}")),
                Ok(outcome) => return outcome,
                Err(_) => causes.push(format!("{address}: no answer")),
            }
        }
        Err(Error::Lost(causes.join("; ")))
    }
}
