//! Who may log in.

use std::net::IpAddr;

use lebre_store::catalog::UserRecord;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::catalog::Catalog;

/// Its password is well known, so it may log in from this machine only.
pub(crate) const GUEST: &str = "guest";
const ADMINISTRATOR: &str = "administrator";
const SALT_BYTES: usize = 4;

/// The user that a new data folder starts with.
pub(crate) fn guest() -> UserRecord {
    let salt: [u8; SALT_BYTES] = rand::random();
    let password_hash = [&salt[..], &digest(&salt, GUEST.as_bytes())].concat().into();
    UserRecord { name: GUEST.into(), password_hash, tags: vec![ADMINISTRATOR.into()] }
}

fn digest(salt: &[u8], password: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(salt).chain_update(password).finalize().into()
}

/// The user, if the password is right and they may log in from `peer`.
pub fn authenticate<'a>(
    catalog: &'a Catalog,
    name: &str,
    password: &[u8],
    peer: IpAddr,
) -> Option<&'a UserRecord> {
    let user = catalog.user(name)?;
    let (salt, expected) = user.password_hash.split_at_checked(SALT_BYTES)?;
    let allowed_from_peer = name != GUEST || peer.to_canonical().is_loopback();
    (bool::from(digest(salt, password).ct_eq(expected)) && allowed_from_peer).then_some(user)
}

pub fn is_administrator(user: &UserRecord) -> bool {
    user.tags.iter().any(|tag| &**tag == ADMINISTRATOR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_logs_in_from_loopback_only() {
        let (catalog, _) = Catalog::initial();
        let login = |password: &str, peer: &str| {
            authenticate(&catalog, "guest", password.as_bytes(), peer.parse().unwrap()).is_some()
        };
        assert!(login("guest", "127.0.0.1"));
        assert!(login("guest", "::1"));
        assert!(login("guest", "::ffff:127.0.0.1"));
        assert!(!login("guest", "192.0.2.1"));
        assert!(!login("Guest", "127.0.0.1"));
        assert!(!login("", "127.0.0.1"));
    }
}
