//! The broker under test, seen through a virtual host that belongs to one test.

mod user;

use std::env;

use tempfile::TempDir;

pub use self::user::User;
use crate::raw::Raw;
use crate::{Client, Http, Lebre, Session, lebre_binary};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Lebre,
    RabbitMq,
}

/// A fresh virtual host, deleted on drop.
pub struct Broker {
    amqp: String,
    http: String,
    vhost: String,
    owns_vhost: bool,
    own_process: Option<(Lebre, TempDir)>,
}

impl Broker {
    /// Uses the broker that the environment names, or starts a lebre.
    pub fn start() -> Self {
        let amqp = env::var("LEBRE_CONFORMANCE_AMQP");
        let http = env::var("LEBRE_CONFORMANCE_HTTP");
        match (amqp, http) {
            (Ok(amqp), Ok(http)) => Self::with_fresh_vhost(&amqp, &http),
            (Err(_), Err(_)) => {
                let folder = TempDir::new().expect("a temporary folder is created");
                let lebre = Lebre::start(lebre_binary(), folder.path(), &[]);
                let mut broker = Self::with_fresh_vhost(lebre.amqp_address(), lebre.http_address());
                broker.own_process = Some((lebre, folder));
                broker
            }
            _ => panic!("set both LEBRE_CONFORMANCE_AMQP and LEBRE_CONFORMANCE_HTTP, or neither"),
        }
    }

    /// A second virtual host on the same broker.
    #[must_use]
    pub fn other_vhost(&self) -> Self {
        Self::with_fresh_vhost(&self.amqp, &self.http)
    }

    fn with_fresh_vhost(amqp: &str, http: &str) -> Self {
        let vhost = format!("test-{:08x}", rand::random::<u32>());
        assert_eq!(Http::new(http).put_vhost(&vhost), 201, "creating {vhost}");
        let mut broker = Self::at(amqp, http, &vhost);
        broker.owns_vhost = true;
        broker
    }

    /// A vhost that exists, and is left as it is on drop.
    pub fn at(amqp: &str, http: &str, vhost: &str) -> Self {
        let [amqp, http, vhost] = [amqp, http, vhost].map(str::to_owned);
        Self { amqp, http, vhost, owns_vhost: false, own_process: None }
    }

    pub fn vhost(&self) -> &str {
        &self.vhost
    }

    pub fn amqp_address(&self) -> &str {
        &self.amqp
    }

    pub fn http(&self) -> Http {
        Http::new(&self.http)
    }

    /// A new user with these comma-separated tags.
    pub fn user(&self, tags: &str) -> User<'_> {
        User::new(self, tags)
    }

    /// A new lapin connection, with one channel in confirm mode.
    pub async fn client(&self) -> Client {
        Client::connect(&self.amqp, &self.vhost).await
    }

    /// A new raw connection, with channel 1 open.
    pub fn raw(&self) -> Raw {
        Raw::open(&self.amqp, &self.vhost)
    }

    /// A new raw connection, with channel 1 in confirm mode.
    pub fn session(&self) -> Session {
        Session::new(self.raw())
    }

    /// A socket on which nothing has been sent.
    pub fn socket(&self) -> Raw {
        Raw::connect(&self.amqp)
    }

    /// Marks a place where lebre departs from RabbitMQ on purpose, and says which is under test.
    pub fn deliberate_difference(&self, lebre_instead: &str) -> Product {
        // lebre announces RabbitMQ's product name, so only a property of its own tells them apart.
        let properties = self.socket().greet().server_properties;
        let product = if properties.contains_key("lebre_version") {
            Product::Lebre
        } else {
            Product::RabbitMq
        };
        eprintln!("testing {product:?}; by design, lebre {lebre_instead}");
        product
    }

    /// Marks a test of something that lebre adds, and says whether this broker is without it.
    pub fn lacks(&self, addition: &str) -> bool {
        self.deliberate_difference(&format!("adds {addition}")) == Product::RabbitMq
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if self.owns_vhost && self.own_process.is_none() {
            self.http().discard(&format!("vhosts/{}", self.vhost));
        }
    }
}
