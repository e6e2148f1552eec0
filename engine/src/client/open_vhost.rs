//! The vhost that a client has opened, and for whom: whether they may open it and its channels, and
//! whether they may go on using them.

use std::time::Instant;

use super::context::NodeContext;
use super::quota::{Elsewhere, Permit, Quota};
use crate::auth::Tag;
use crate::catalog::{Access, Catalog, Principal, Vhost};
use crate::data::records::{Limit, LimitValues, Name, VhostId};
use crate::error::Error;

/// A client's vhost as the catalog has it in this turn, and who uses it. Whatever needs a permission
/// takes a view, so no check can be made without a principal.
pub struct View<'a> {
    pub(super) vhost: &'a Vhost,
    pub(super) principal: Principal,
    pub(super) may_impersonate: bool,
    pub(super) catalog_index: u64,
    pub(super) now: Instant,
}

impl View<'_> {
    pub(super) fn access(&self) -> Access<'_> {
        self.vhost.access(&self.principal)
    }
}

#[derive(Debug)]
pub struct OpenVhost {
    pub id: VhostId,
    pub name: Name,
    pub principal: Principal,
    may_impersonate: bool,
    channel_limit: Option<u64>,
    /// Empty for an operator's client, which no limit counts.
    permits: Vec<Permit>,
}

fn limit_in(limits: &LimitValues, limit: Limit) -> Option<u64> {
    u64::try_from(*limits.get(&limit)?).ok()
}

impl OpenVhost {
    /// Opens a vhost for an operator, whose right to it the caller has checked.
    pub fn uncounted(vhost: &Vhost, principal: Principal) -> Self {
        Self {
            id: vhost.record.id,
            name: vhost.record.name.clone(),
            may_impersonate: principal == Principal::Owner,
            principal,
            channel_limit: None,
            permits: Vec::new(),
        }
    }

    /// The quotas with a limit that `admit` would take from, and that span a cluster.
    pub fn limited_quotas(vhost: &str, user: &str, catalog: &Catalog) -> Vec<Quota> {
        let Some((vhost, user)) = catalog.vhost_named(vhost).zip(catalog.user(user)) else {
            return Vec::new();
        };
        let quotas = [
            (Quota::VhostConnections(vhost.record.id), &vhost.record.limits),
            (Quota::UserConnections(user.name.clone()), &user.limits),
        ];
        let limited = |(quota, limits)| limit_in(limits, Limit::Connections).map(|_| quota);
        quotas.into_iter().filter_map(limited).collect()
    }

    /// Opens a vhost for a user who has logged in.
    pub fn admit(
        vhost: &str,
        user: &str,
        context: &NodeContext,
        catalog: &Catalog,
        elsewhere: Elsewhere<'_>,
    ) -> Result<Self, Error> {
        let vhost = catalog
            .vhost_named(vhost)
            .ok_or_else(|| Error::not_allowed(format_args!("vhost {vhost} not found")))?;
        let refused = format!("access to vhost '{}' refused for user '{user}'", vhost.record.name);
        let record = catalog.user(user).ok_or_else(|| Error::not_allowed(&refused))?;
        let quotas = &context.quotas;
        let limit = context.options.caps.connections;
        let on_node = quotas.acquire(Quota::Connections, limit, &[]).map_err(|max| {
            Error::not_allowed(format_args!(
                "connection refused: node connection limit ({max}) is reached"
            ))
        })?;
        let limit = limit_in(&vhost.record.limits, Limit::Connections);
        let quota = Quota::VhostConnections(vhost.record.id);
        let in_vhost = quotas.acquire(quota, limit, elsewhere).map_err(|max| {
            Error::not_allowed(format_args!("{refused}: connection limit ({max}) is reached"))
        })?;
        let limit = limit_in(&record.limits, Limit::Connections);
        let quota = Quota::UserConnections(record.name.clone());
        let of_user = quotas.acquire(quota, limit, elsewhere).map_err(|max| {
            Error::not_allowed(format_args!(
                "connection refused for user '{user}': user connection limit ({max}) is reached"
            ))
        })?;
        // A copy of the name, since every view clones it, and cores would contend for a shared count.
        let principal = Principal::User(user.into());
        if !vhost.access(&principal).may_enter() {
            return Err(Error::not_allowed(refused));
        }
        Ok(Self { permits: vec![on_node, in_vhost, of_user], ..Self::uncounted(vhost, principal) })
    }

    pub fn is_counted(&self) -> bool {
        !self.permits.is_empty()
    }

    /// Like `limited_quotas`, for `admit_channel`.
    pub fn limited_channel_quotas(&self) -> Vec<Quota> {
        let user = self.channel_limit.and(self.principal.user());
        user.cloned().map(Quota::UserChannels).into_iter().collect()
    }

    pub fn admit_channel(
        &self,
        context: &NodeContext,
        elsewhere: Elsewhere<'_>,
    ) -> Result<Vec<Permit>, Error> {
        let Some(user) = self.principal.user().filter(|_| self.is_counted()) else {
            return Ok(Vec::new());
        };
        let NodeContext { quotas, options, .. } = context;
        let on_node = quotas.acquire(Quota::Channels, options.caps.channels, &[]).map_err(|max| {
            Error::not_allowed(format_args!(
                "number of channels opened on node '{}' has reached the maximum allowed limit of ({max})",
                options.node_name
            ))
        })?;
        let quota = Quota::UserChannels(user.clone());
        let of_user = quotas.acquire(quota, self.channel_limit, elsewhere).map_err(|max| {
            Error::not_allowed(format_args!(
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({max})"
            ))
        })?;
        Ok(vec![on_node, of_user])
    }

    /// Fails if the vhost has been deleted.
    pub fn find<'a>(&self, catalog: &'a Catalog) -> Result<&'a Vhost, Error> {
        let deleted = || Error::unavailable(format_args!("vhost '{}' is deleted", self.name));
        catalog.vhost(self.id).ok_or_else(deleted)
    }

    /// Takes in the user's tags and limits. Fails if the user has been deleted.
    pub fn refresh_user(&mut self, catalog: &Catalog) -> Result<(), Error> {
        let Some(name) = self.principal.user() else { return Ok(()) };
        let deleted = || Error::unavailable(format_args!("user '{name}' is deleted"));
        let user = catalog.user(name).ok_or_else(deleted)?;
        self.may_impersonate = Tag::Impersonator.is_on(user);
        self.channel_limit = limit_in(&user.limits, Limit::Channels);
        Ok(())
    }

    pub fn view<'a>(&self, vhost: &'a Vhost, catalog: &Catalog, now: Instant) -> View<'a> {
        View {
            vhost,
            principal: self.principal.clone(),
            may_impersonate: self.may_impersonate,
            catalog_index: catalog.index(),
            now,
        }
    }
}
