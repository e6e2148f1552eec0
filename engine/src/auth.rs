//! Who may log in.

use std::net::IpAddr;

use md5::Md5;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use crate::catalog::Catalog;
use crate::data::records::{Hashing, Name, Password, UserRecord};
use crate::mechanism::Mechanism;

const SALT_BYTES: usize = 4;

/// The tags that mean something. A user may have others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Administrator,
    Monitoring,
    Policymaker,
    Management,
    /// May publish with any `user_id`.
    Impersonator,
}

impl Tag {
    pub fn name(self) -> &'static str {
        match self {
            Self::Administrator => "administrator",
            Self::Monitoring => "monitoring",
            Self::Policymaker => "policymaker",
            Self::Management => "management",
            Self::Impersonator => "impersonator",
        }
    }

    pub fn is_on(self, user: &UserRecord) -> bool {
        user.tags.iter().any(|tag| &**tag == self.name())
    }
}

pub fn hash_password(hashing: Hashing, password: &[u8]) -> Password {
    let salt: [u8; SALT_BYTES] = rand::random();
    Password { hashing, hash: [&salt[..], &digest(hashing, &salt, password)].concat().into() }
}

fn digest(hashing: Hashing, salt: &[u8], password: &[u8]) -> Vec<u8> {
    fn of<D: Digest>(salt: &[u8], password: &[u8]) -> Vec<u8> {
        D::new().chain_update(salt).chain_update(password).finalize().to_vec()
    }
    match hashing {
        Hashing::Sha256 => of::<Sha256>(salt, password),
        Hashing::Sha512 => of::<Sha512>(salt, password),
        Hashing::Md5 => of::<Md5>(salt, password),
    }
}

/// As in RabbitMQ, the empty password is never right.
pub fn is_password_of(user: &UserRecord, password: &[u8]) -> bool {
    let Password { hashing, hash } = &user.password;
    hash.split_at_checked(SALT_BYTES).is_some_and(|(salt, expected)| {
        bool::from(digest(*hashing, salt, password).ct_eq(expected)) && !password.is_empty()
    })
}

#[derive(Clone, Debug)]
pub struct Login {
    /// The mechanisms, in the order in which they are offered. `External` is offered only to an application that has
    /// shown a certificate.
    pub mechanisms: Vec<Mechanism>,
    /// The users who may log in from this machine only.
    pub loopback_users: Vec<Name>,
    /// The user and password that `Anonymous` stands for.
    pub anonymous: Option<(Name, String)>,
    /// How passwords that are set from now on are hashed.
    pub hashing: Hashing,
}

/// The password of this user is well known, so by default they may log in from this machine only.
pub(crate) const GUEST: &str = "guest";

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

impl Login {
    /// The user, if the password is right and they may log in from `remote`.
    pub fn authenticate<'a>(
        &self,
        catalog: &'a Catalog,
        name: &str,
        password: &[u8],
        remote: IpAddr,
    ) -> Option<&'a UserRecord> {
        let Some(user) = catalog.user(name) else {
            // Hashing anyway keeps the response time from revealing which users exist.
            std::hint::black_box(digest(Hashing::Sha256, &[0; SALT_BYTES], password));
            return None;
        };
        (is_password_of(user, password) && self.admits(name, remote)).then_some(user)
    }

    pub fn admits(&self, name: &str, remote: IpAddr) -> bool {
        remote.to_canonical().is_loopback()
            || !self.loopback_users.iter().any(|user| &**user == name)
    }
}

#[cfg(test)]
mod tests {
    use crate::options::Options;

    #[test]
    fn guest_logs_in_from_loopback_only() {
        let options = Options::default();
        let (catalog, _) = options.initial_catalog().unwrap();
        let login = |password: &str, remote: &str| {
            let password = password.as_bytes();
            let remote = remote.parse().unwrap();
            options.login.authenticate(&catalog, "guest", password, remote).is_some()
        };
        assert!(login("guest", "127.0.0.1"));
        assert!(login("guest", "::1"));
        assert!(login("guest", "::ffff:127.0.0.1"));
        assert!(!login("guest", "192.0.2.1"));
        assert!(!login("Guest", "127.0.0.1"));
        assert!(!login("", "127.0.0.1"));
    }
}
