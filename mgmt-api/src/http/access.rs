//! Who may do what. Tags decide here; permission patterns are the broker's to check.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use lebre_codec::Table;
use lebre_engine::auth::Tag;
use lebre_engine::catalog::{Actor, Change, Command, Name, Principal, UserRecord, Vhost, VhostRef};

use super::error::ApiError;

/// What a route requires of its caller. An administrator passes every rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Needs no login, so the handler gets no [`Caller`].
    Open,
    /// Needs the tag `management`, `policymaker` or `monitoring`. The handler leaves out what the
    /// caller may not see.
    Filtered,
    /// Needs one of the same tags and, if the path has a `{vhost}`, a permission entry there.
    Management,
    /// Like `Management`, except that `monitoring` needs no permission entry.
    Observer,
    /// Needs `policymaker` and, if the path has a `{vhost}`, a permission entry there.
    Policymaker,
    Monitoring,
    Administrator,
}

/// The caller, as the gate has authenticated them. Handlers take this as an argument.
#[derive(Clone, Debug)]
pub enum Caller {
    /// The operating system's user who owns the broker, on the control socket.
    Owner,
    User(UserRecord),
}

impl Rule {
    /// `vhost` is the vhost in the path. It is `None` if that does not exist, and then the handler
    /// answers 404.
    pub fn check(self, caller: &Caller, vhost: Option<&Vhost>) -> Result<(), ApiError> {
        let require = |holds: bool, reason: &str| {
            if holds { Ok(()) } else { Err(ApiError::NotAuthorised(reason.into())) }
        };
        let tags = [Tag::Management, Tag::Policymaker, Tag::Monitoring];
        require(
            self == Self::Open || tags.iter().any(|tag| caller.is(*tag)),
            "Not management user",
        )?;
        let has_entry = vhost.is_none_or(|vhost| caller.may_enter(vhost));
        match self {
            Self::Open | Self::Filtered => Ok(()),
            Self::Management => require(has_entry, "User not authorised to access virtual host"),
            Self::Observer => require(
                vhost.is_none_or(|vhost| caller.may_observe(vhost)),
                "User not authorised to access virtual host",
            ),
            Self::Policymaker => require(
                has_entry && caller.is(Tag::Policymaker),
                "User not authorised to access object",
            ),
            Self::Monitoring => require(caller.is(Tag::Monitoring), "Not monitor user"),
            Self::Administrator => require(caller.is(Tag::Administrator), "Not administrator user"),
        }
    }
}

impl Caller {
    /// Whose permissions the broker checks.
    pub fn principal(&self) -> Principal {
        match self {
            Self::Owner => Principal::Owner,
            Self::User(user) => Principal::User(user.name.clone()),
        }
    }

    /// The owner has none.
    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Owner => None,
            Self::User(user) => Some(&user.name),
        }
    }

    /// Whether the caller has this tag, or is an administrator.
    pub fn is(&self, tag: Tag) -> bool {
        match self {
            Self::Owner => true,
            Self::User(user) => tag.is_on(user) || Tag::Administrator.is_on(user),
        }
    }

    /// Whether the caller may see the vhost's queues, exchanges, bindings and policies.
    pub fn may_enter(&self, vhost: &Vhost) -> bool {
        self.is(Tag::Administrator)
            || self.name().is_some_and(|name| vhost.permission(name).is_some())
    }

    /// A request that moves messages needs a permission entry even from an administrator, as a
    /// connection does.
    pub fn check_may_open(&self, vhost: &Vhost) -> Result<(), ApiError> {
        let has_entry = vhost.access(&self.principal()).may_enter();
        has_entry.then_some(()).ok_or_else(|| ApiError::NotAuthorised("Access refused.".into()))
    }

    /// Whether the caller may see the vhost's name and totals.
    pub fn may_observe(&self, vhost: &Vhost) -> bool {
        self.is(Tag::Monitoring) || self.may_enter(vhost)
    }

    /// Whether the caller is `user`, or has the tag that is needed to act on another user's
    /// objects.
    pub fn is_or_has(&self, user: &str, tag: Tag) -> bool {
        self.is(tag) || self.name().is_some_and(|name| &**name == user)
    }

    pub fn check_is_or_has(&self, user: &str, tag: Tag) -> Result<(), ApiError> {
        let refusal = || ApiError::NotAuthorised("User not authorised to access object".into());
        self.is_or_has(user, tag).then_some(()).ok_or_else(refusal)
    }

    /// Only an administrator's policies may send messages wherever they like.
    pub fn check_policy(&self, vhost: &Vhost, change: &Change) -> Result<(), ApiError> {
        let Change::PutPolicy(policy) = change else { return Ok(()) };
        let principal =
            if self.is(Tag::Administrator) { Principal::Owner } else { self.principal() };
        Ok(vhost.access(&principal).check_policy(Table::trusted(&policy.definition))?)
    }

    /// A change in a vhost, made in their name.
    pub fn command(&self, vhost: &str, change: Change) -> Command {
        let actor = Actor { principal: self.principal(), session: None };
        Command::In(VhostRef::Name(vhost.into()), actor, change)
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parts.extensions.get().cloned().ok_or(ApiError::BadCredentials)
    }
}
