//! Who has logged in with a browser. Nothing is stored, so a restart of all nodes logs everyone out.

use std::collections::HashMap;

use lebre_store::Millis;
use lebre_store::catalog::{Name, UserRecord};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::catalog::Catalog;

/// A further login ends that user's session with the least time left.
const MAX_PER_USER: usize = 100;

/// Stands for a secret, which cannot be had from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(secret: &[u8]) -> Self {
        Self(Sha256::digest(secret).into())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WebSession {
    user: Name,
    /// Of the user's password hash, so that a new password ends the session.
    password: Fingerprint,
    expires_at: Millis,
    /// It is kept, or a node that missed the logout would bring it back to the others.
    is_ended: bool,
}

impl WebSession {
    pub fn new(user: &UserRecord, expires_at: Millis) -> Self {
        Self {
            user: user.name.clone(),
            password: Fingerprint::of(&user.password.hash),
            expires_at,
            is_ended: false,
        }
    }

    fn user<'a>(&self, catalog: &'a Catalog) -> Option<&'a UserRecord> {
        catalog.user(&self.user).filter(|it| Fingerprint::of(&it.password.hash) == self.password)
    }
}

/// By the fingerprint of the token that the browser holds.
#[derive(Default)]
pub struct WebSessions(HashMap<Fingerprint, WebSession>);

impl WebSessions {
    /// Opens one, or with `None` ends it.
    pub fn set(&mut self, token: Fingerprint, session: Option<WebSession>, now: Millis) {
        let known = self.0.get_mut(&token);
        let session = match (known, session) {
            (Some(known), new) => return known.is_ended |= new.is_none_or(|it| it.is_ended),
            (None, Some(new)) => new,
            (None, None) => return,
        };
        self.0.retain(|_, other| other.expires_at > now);
        let own = || self.0.iter().filter(|(_, other)| other.user == session.user);
        let first_to_end =
            own().min_by_key(|(_, it)| (!it.is_ended, it.expires_at)).map(|(token, _)| *token);
        if let Some(token) = first_to_end.filter(|_| own().count() >= MAX_PER_USER) {
            self.0.remove(&token);
        }
        self.0.insert(token, session);
    }

    pub fn get(&self, token: Fingerprint) -> Option<&WebSession> {
        self.0.get(&token)
    }

    /// Or they would hold again once the user was imported with the old password.
    pub fn forget_outdated(&mut self, catalog: &Catalog) {
        self.0.retain(|_, session| session.user(catalog).is_some());
    }

    pub fn user<'a>(
        &self,
        token: Fingerprint,
        catalog: &'a Catalog,
        now: Millis,
    ) -> Option<&'a UserRecord> {
        self.get(token)
            .filter(|session| !session.is_ended && session.expires_at > now)?
            .user(catalog)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;

    #[test]
    fn a_session_ends_at_its_time_or_when_its_user_has_too_many() {
        let (catalog, _) = Catalog::initial(&Options::default()).unwrap();
        let token = |number: u64| Fingerprint::of(&number.to_be_bytes());
        let mut sessions = WebSessions::default();
        for number in 0..=MAX_PER_USER as u64 {
            let session = WebSession::new(catalog.user("guest").unwrap(), 1000 + number);
            sessions.set(token(number), Some(session), 0);
        }
        let holds = |number, now| sessions.user(token(number), &catalog, now).is_some();
        assert!(!holds(0, 0));
        assert!(holds(1, 1000));
        assert!(!holds(1, 1001));
        assert!(holds(2, 1001));

        let stale = sessions.get(token(2)).cloned();
        sessions.set(token(2), None, 0);
        sessions.set(token(2), stale, 0);
        assert!(sessions.user(token(2), &catalog, 0).is_none());
    }
}
