//! A user that belongs to one test.

use serde_json::json;

use super::Broker;
use crate::Session;
use crate::raw::{Close, Raw};

/// A fresh user without any permission, deleted on drop.
pub struct User<'a> {
    broker: &'a Broker,
    pub name: String,
}

impl<'a> User<'a> {
    pub const PASSWORD: &'static str = "secret";

    pub(super) fn new(broker: &'a Broker, tags: &str) -> Self {
        // The dot shows whether a name that goes into a pattern stays text.
        let name = format!("user.{:08x}", rand::random::<u32>());
        let user = json!({"password": Self::PASSWORD, "tags": tags});
        broker.http().write(&format!("users/{name}"), &user);
        Self { broker, name }
    }

    /// Sets the user's permissions in the test's vhost.
    pub fn permit(&self, configure: &str, write: &str, read: &str) {
        let patterns = json!({"configure": configure, "write": write, "read": read});
        self.broker.http().write(&self.path("permissions"), &patterns);
    }

    #[must_use]
    pub fn permitted_everything(self) -> Self {
        self.permit(".*", ".*", ".*");
        self
    }

    /// The path of the user's `permissions` or `topic-permissions` in the test's vhost.
    pub fn path(&self, collection: &str) -> String {
        format!("{collection}/{}/{}", self.broker.vhost(), self.name)
    }

    /// A new raw connection with channel 1 open, or the refusal.
    pub fn try_raw(&self) -> Result<Raw, Close> {
        Raw::open_as(self.broker.amqp_address(), self.broker.vhost(), &self.name, Self::PASSWORD)
    }

    #[track_caller]
    pub fn raw(&self) -> Raw {
        self.try_raw().expect("the user is let in")
    }

    #[track_caller]
    pub fn session(&self) -> Session {
        Session::new(self.raw())
    }
}

impl Drop for User<'_> {
    fn drop(&mut self) {
        self.broker.http().discard(&format!("users/{}", self.name));
    }
}
