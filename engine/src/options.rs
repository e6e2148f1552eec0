//! How a node is set up.

use std::time::Duration;

use crate::auth::{self, GUEST, Login, Tag};
use crate::catalog::{
    Actor, Catalog, CatalogOptions, Change, Command, Effects, VhostRef, VhostUpdate,
};
use crate::data::Millis;
use crate::data::records::{Name, Permission, QueueKind};
use crate::error::Error;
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
    /// After a reboot, an outage counts towards expiry only if the system's clock shows it as shorter
    /// than this.
    pub max_trusted_outage_ms: Millis,
}

/// What applications are offered. Zero stands for no heartbeats, or no limit.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub heartbeat_seconds: u16,
    pub channel_max: u16,
    pub frame_max: u32,
    /// The limit until the application has logged in and tuned.
    pub initial_frame_max: u32,
    pub handshake_timeout: Duration,
}

/// Node-wide limits on what applications open.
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

impl Options {
    /// What a new data folder holds.
    pub fn initial_catalog(&self) -> Result<(Catalog, Effects), Error> {
        let mut catalog = Catalog::default();
        let mut effects = Effects::default();
        // This record is stored even without a seed, so that the folder does not look new at the next start.
        catalog.apply(Command::AdoptPolicyRules, &mut effects)?;
        if let Some(command) = self.seeding() {
            catalog.apply(self.catalog.attach_to(command), &mut effects)?;
        }
        Ok((catalog, effects))
    }

    /// The command that fills a new data folder.
    fn seeding(&self) -> Option<Command> {
        let Seed { vhost, user, password, tags, configure, write, read } =
            self.seed.clone().filter(|_| !self.expects_data)?;
        let password = Some(auth::hash_password(self.login.hashing, password.as_bytes()));
        let description = Some("Default virtual host".into());
        let update = VhostUpdate { name: vhost.clone(), description, ..VhostUpdate::default() };
        let permission =
            Change::PutPermission(Permission { user: user.clone(), configure, write, read });
        Some(Command::All(vec![
            ("the default vhost".into(), Command::PutVhost(update)),
            (
                "the default user".into(),
                Command::PutUser { name: user, password, tags: Some(tags) },
            ),
            (
                "the default permissions".into(),
                Command::In(VhostRef::Name(vhost), Actor::owner(), permission),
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
