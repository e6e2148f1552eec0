//! How a node is set up.

use std::time::Duration;

use lebre_store::Millis;
use lebre_store::catalog::{Hashing, Name, Permission, QueueKind};

use crate::auth::{self, Tag};
use crate::catalog::{Actor, CatalogOptions, Change, Command, VhostRef, VhostUpdate};
use crate::limits::Limits;

/// The defaults are RabbitMQ's.
#[derive(Clone, Debug)]
pub struct Options {
    pub node_name: Name,
    pub limits: Limits,
    pub tuning: Tuning,
    pub login: Login,
    pub caps: Caps,
    pub default_queue_kind: QueueKind,
    /// What a new data folder starts with.
    pub seed: Option<Seed>,
    /// The data folder has been in use, so an empty one has lost its data and gets no seed.
    pub expects_data: bool,
    pub catalog: CatalogOptions,
    /// After a reboot, an outage counts for expiry only if the system's clock makes it shorter.
    pub max_trusted_outage_ms: Millis,
}

/// What clients are offered. Zero stands for no heartbeats, or no limit.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub heartbeat_seconds: u16,
    pub channel_max: u16,
    pub frame_max: u32,
    /// The limit until the client has logged in and tuned.
    pub initial_frame_max: u32,
    pub handshake_timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct Login {
    /// In the order in which they are offered. `External` is offered only to a client that has
    /// shown a certificate.
    pub mechanisms: Vec<Mechanism>,
    /// Those who may log in from this machine only.
    pub loopback_users: Vec<Name>,
    /// The user and password that `Anonymous` stands for.
    pub anonymous: Option<(Name, String)>,
    /// For passwords that are set from now on.
    pub hashing: Hashing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Mechanism {
    Plain,
    AmqPlain,
    Anonymous,
    External,
}

/// Node-wide limits on what clients open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caps {
    pub connections: Option<u64>,
    pub channels: Option<u64>,
    pub consumers_per_channel: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Seed {
    pub vhost: Name,
    pub user: Name,
    pub password: String,
    pub tags: Vec<Name>,
    pub configure: Name,
    pub write: Name,
    pub read: Name,
}

impl Mechanism {
    pub const ALL: [Self; 4] = [Self::Plain, Self::AmqPlain, Self::Anonymous, Self::External];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::Anonymous => "ANONYMOUS",
            Self::External => "EXTERNAL",
        }
    }
}

impl Options {
    /// Fills a new data folder.
    pub(crate) fn seeding(&self) -> Option<Command> {
        let Seed { vhost, user, password, tags, configure, write, read } =
            self.seed.clone().filter(|_| !self.expects_data)?;
        let password = Some(auth::hash_password(self.login.hashing, password.as_bytes()));
        let description = Some("Default virtual host".into());
        let update = VhostUpdate { name: vhost.clone(), description, ..VhostUpdate::default() };
        let grant =
            Change::PutPermission(Permission { user: user.clone(), configure, write, read });
        Some(Command::All(vec![
            ("the default vhost".into(), Command::PutVhost(update)),
            (
                "the default user".into(),
                Command::PutUser { name: user, password, tags: Some(tags) },
            ),
            (
                "the default permissions".into(),
                Command::In(VhostRef::Name(vhost), Actor::default(), grant),
            ),
        ]))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            node_name: "lebre@localhost".into(),
            limits: Limits::default(),
            tuning: Tuning::default(),
            login: Login::default(),
            caps: Caps::default(),
            default_queue_kind: QueueKind::Classic,
            seed: Some(Seed::default()),
            expects_data: false,
            catalog: CatalogOptions::default(),
            // A clock that is set to the wrong time zone is off by at least this.
            max_trusted_outage_ms: 3_600_000,
        }
    }
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            heartbeat_seconds: 60,
            channel_max: 2047,
            frame_max: 131_072,
            initial_frame_max: 8192,
            handshake_timeout: Duration::from_secs(10),
        }
    }
}

/// Its password is well known, so by default it may log in from this machine only.
const GUEST: &str = "guest";

impl Default for Login {
    fn default() -> Self {
        Self {
            mechanisms: vec![Mechanism::Plain, Mechanism::AmqPlain, Mechanism::Anonymous],
            loopback_users: vec![GUEST.into()],
            anonymous: Some((GUEST.into(), GUEST.into())),
            hashing: Hashing::default(),
        }
    }
}

impl Default for Seed {
    fn default() -> Self {
        Self {
            vhost: "/".into(),
            user: GUEST.into(),
            password: GUEST.into(),
            tags: vec![Tag::Administrator.name().into()],
            configure: ".*".into(),
            write: ".*".into(),
            read: ".*".into(),
        }
    }
}
