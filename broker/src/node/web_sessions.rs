//! Logging a browser in and out, also on a cluster's node that is out of service.
//!
//! Such a node cannot commit a login, and an operator needs one to see what is wrong. So it keeps
//! web sessions of its own, which hold only there and only until it serves again.

use std::collections::HashSet;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use lebre_engine::Error;
use lebre_engine::catalog::{Catalog, Command, WebSessionRecord, WebSessionTable};
use lebre_engine::data::Millis;
use lebre_engine::data::records::{Name, UserRecord};
use sha2::{Digest, Sha256};

use crate::node::Node;

/// A hash of a web session's secret. Only this is stored, so the catalog reveals no secret.
pub fn token_of(secret: &[u8]) -> Name {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(secret)).into()
}

pub enum WebSession<'a> {
    Open(&'a UserRecord),
    /// The web session was open when this node last served, and may have been ended since.
    Unconfirmed(&'a UserRecord),
    Unknown,
}

/// What a node knows of web sessions beyond the catalog.
#[derive(Default)]
pub(crate) struct WebSessions {
    /// The web sessions that were opened while the node was out of service.
    local: WebSessionTable,
    /// The revalidation index of the catalog that `local` was checked against.
    revalidation_index: u64,
    latest_lease: u32,
    /// The tokens of logouts that have yet to be committed.
    ending: HashSet<Name>,
}

impl WebSessions {
    /// Ends the local sessions when a password may have changed, or the node may serve again.
    pub fn forget_outdated(&mut self, catalog: &Catalog) {
        let latest_lease = catalog.leases().map(|(lease_id, _)| lease_id.0).max().unwrap_or(0);
        if latest_lease > self.latest_lease
            || catalog.revalidation_index() != self.revalidation_index
        {
            self.local = WebSessionTable::default();
        }
        self.latest_lease = latest_lease;
        self.revalidation_index = catalog.revalidation_index();
    }
}

impl Node {
    fn may_lack_changes(&self) -> bool {
        self.is_clustered() && !self.is_in_service()
    }

    /// `user` is the record that the password was checked against.
    pub async fn open_web_session(
        &self,
        token: Name,
        user: &UserRecord,
        expires_at: Millis,
    ) -> Result<(), Error> {
        let session = WebSessionRecord { token, user: user.name.clone(), expires_at };
        if !self.may_lack_changes() {
            let password = user.password.clone();
            return self.commit(Command::OpenWebSession { session, password }).await.map(drop);
        }
        let local = &mut self.web_sessions().local;
        if let Some(surplus) = local.session_to_evict(&user.name) {
            local.remove(&surplus);
        }
        local.insert(session);
        Ok(())
    }

    /// Once this has succeeded, no node that serves accepts the web session. If it fails, this node ends
    /// the web session when it serves again, provided that it has heard of the login.
    pub async fn end_web_session(self: &Arc<Self>, token: Name) -> Result<(), Error> {
        if self.web_sessions().local.get(&token).is_some() {
            self.web_sessions().local.remove(&token);
            return Ok(());
        }
        let may_lack_changes = self.may_lack_changes();
        // Anyone may ask, so a token that is nobody's must cost no commit.
        if self.catalog().web_sessions().get(&token).is_none() {
            return if may_lack_changes { Err(Error::cut_off()) } else { Ok(()) };
        }
        let ended = self.commit(Command::EndWebSession { token: token.clone() }).await;
        if ended.is_err() && self.web_sessions().ending.insert(token.clone()) {
            tokio::spawn(self.clone().end_web_session_later(token));
        }
        ended.map(drop)
    }

    async fn end_web_session_later(self: Arc<Self>, token: Name) {
        let commit = async {
            loop {
                self.in_service().await;
                if self.commit(Command::EndWebSession { token: token.clone() }).await.is_ok() {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            () = self.stopping() => {}
            () = commit => drop(self.web_sessions().ending.remove(&token)),
        }
    }

    /// `catalog` must have been taken after the node was found to be in or out of service.
    pub fn web_session<'a>(
        &self,
        token: &str,
        catalog: &'a Catalog,
        is_in_service: bool,
    ) -> WebSession<'a> {
        let sessions = self.web_sessions();
        let now = self.wall_time();
        let shared = catalog
            .web_sessions()
            .user(token, catalog, now)
            .filter(|_| !sessions.ending.contains(token));
        match shared {
            Some(user) if is_in_service => WebSession::Open(user),
            Some(user) => WebSession::Unconfirmed(user),
            None if is_in_service => WebSession::Unknown,
            None => sessions
                .local
                .user(token, catalog, now)
                .map_or(WebSession::Unknown, WebSession::Open),
        }
    }
}
