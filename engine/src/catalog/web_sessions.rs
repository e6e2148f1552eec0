//! Who has logged in with a browser.
//!
//! Web sessions are in the catalog so that a logout reaches the nodes as any revocation does: it is
//! answered only once each node has applied it or has stopped serving.

use serde::{Deserialize, Serialize};

use super::edit::Edit;
use super::{Catalog, CommandOutcome};
use crate::data::Millis;
use crate::data::records::{Name, Parameter, Password, Record, UserRecord};
use crate::error::Error;
use crate::persistent::Map;

/// A login beyond this ends the user's web session that has the least time left. That is also how expired
/// sessions are removed.
const MAX_PER_USER: usize = 100;

/// The component of the hidden parameters that hold web sessions.
pub(super) const COMPONENT: &str = "web_session";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WebSessionRecord {
    /// A digest of the secrets that the browser holds. The secrets cannot be derived from it.
    pub token: Name,
    pub user: Name,
    pub expires_at: Millis,
}

impl WebSessionRecord {
    fn to_record(&self) -> Record {
        let json = serde_json::json!(self).to_string().into();
        Record::Parameter(
            None,
            Parameter { component: COMPONENT.into(), name: self.token.clone(), json },
        )
    }
}

/// The web sessions, by token.
#[derive(Clone, Default)]
pub struct WebSessionTable(Map<Name, WebSessionRecord>);

impl WebSessionTable {
    pub fn get(&self, token: &str) -> Option<&WebSessionRecord> {
        self.0.get(token)
    }

    pub fn insert(&mut self, session: WebSessionRecord) {
        self.0.insert_mut(session.token.clone(), session);
    }

    pub fn remove(&mut self, token: &str) {
        self.0.remove_mut(token);
    }

    fn of_user(&self, user: &str) -> Vec<&WebSessionRecord> {
        self.0.values().filter(|session| &*session.user == user).collect()
    }

    /// The token of the web session that must end before the user opens another.
    pub fn session_to_evict(&self, user: &str) -> Option<Name> {
        let own = Some(self.of_user(user)).filter(|own| own.len() >= MAX_PER_USER)?;
        // The token breaks ties, since every node must choose the same.
        let first_to_end =
            own.into_iter().min_by_key(|session| (session.expires_at, &session.token))?;
        Some(first_to_end.token.clone())
    }

    pub fn user<'a>(
        &self,
        token: &str,
        catalog: &'a Catalog,
        now: Millis,
    ) -> Option<&'a UserRecord> {
        catalog.user(&self.get(token).filter(|session| session.expires_at > now)?.user)
    }
}

pub fn open(
    edit: &mut Edit<'_>,
    session: &WebSessionRecord,
    password: &Password,
) -> Result<CommandOutcome, Error> {
    if edit.catalog().user(&session.user).is_none_or(|user| user.password != *password) {
        return Err(Error::refused("the password has just been changed"));
    }
    if let Some(token) = edit.catalog().web_sessions().session_to_evict(&session.user) {
        end(edit, &token);
    }
    edit.put(session.to_record()).map(|()| CommandOutcome::Created)
}

pub fn end(edit: &mut Edit<'_>, token: &str) -> bool {
    let Some(session) = edit.catalog().web_sessions().get(token).cloned() else { return false };
    edit.remove(session.to_record());
    true
}

pub fn end_all_of(edit: &mut Edit<'_>, user: &str) {
    for session in edit.catalog().web_sessions().clone().of_user(user) {
        end(edit, &session.token);
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Command, Effects};
    use super::*;
    use crate::options::Options;

    #[test]
    fn a_session_ends_at_its_time_or_when_its_user_has_too_many() {
        let (mut catalog, _) = Options::default().initial_catalog().unwrap();
        let current = catalog.user("guest").unwrap().password.clone();
        let mut open = |number: u64, password| {
            let token = number.to_string().into();
            let session =
                WebSessionRecord { token, user: "guest".into(), expires_at: 1000 + number };
            catalog.apply(Command::OpenWebSession { session, password }, &mut Effects::default())
        };
        for number in 0..=MAX_PER_USER as u64 {
            open(number, current.clone()).unwrap();
        }
        open(500, Password::default()).unwrap_err();

        let holds = |token, now| catalog.web_sessions.user(token, &catalog, now).is_some();
        assert!(!holds("0", 0));
        assert!(holds("1", 1000));
        assert!(!holds("1", 1001));
        assert!(holds("2", 1001));
        assert!(!holds("500", 0));
    }
}
