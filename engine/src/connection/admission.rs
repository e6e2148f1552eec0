//! Whether a user may open a vhost or a channel, and may go on using them.

use std::time::Instant;

use lebre_codec::MethodId;
use lebre_codec::method::{ChannelOpen, ConnectionOpen};

use super::permits::{Elsewhere, Permit, Quota, limit_in};
use super::{Connection, Phase};
use crate::auth::Tag;
use crate::catalog::{Catalog, Vhost};
use crate::data::records::{Limit, Name};
use crate::error::Error;
use crate::ids::LeaseId;

/// An open that waits to hear how many seats the other nodes have given out. No input is handled
/// meanwhile.
#[derive(Debug)]
pub(super) struct Application {
    opening: Opening,
    /// Empty once they have been asked about.
    quotas: Vec<Quota>,
}

#[derive(Debug)]
enum Opening {
    Vhost(Name),
    Channel(u16),
}

impl Connection {
    /// Whether the open has to wait, which it does only in a cluster and under a limit.
    fn apply(&mut self, opening: Opening, quotas: impl Iterator<Item = Quota>) -> bool {
        if self.shared.session.lease_id() != LeaseId::default() {
            let quotas: Vec<_> = quotas.collect();
            self.application = (!quotas.is_empty()).then(|| Application { opening, quotas }.into());
        }
        self.application.is_some()
    }

    pub(super) fn applies_for_vhost(&mut self, name: &str, catalog: &Catalog) -> bool {
        let user = self.shared.user.as_ref().and_then(|name| catalog.user(name));
        let Some((vhost, user)) = catalog.vhost_named(name).zip(user) else { return false };
        let quotas = [
            (Quota::VhostConnections(vhost.record.id), &vhost.record.limits),
            (Quota::UserConnections(user.name.clone()), &user.limits),
        ];
        let limited = |(quota, limits)| limit_in(limits, Limit::Connections).map(|_| quota);
        self.apply(
            Opening::Vhost(vhost.record.name.clone()),
            quotas.into_iter().filter_map(limited),
        )
    }

    pub(super) fn applies_for_channel(&mut self, number: u16) -> bool {
        let user = self.user_channel_limit.and_then(|_| self.shared.user.clone());
        self.apply(Opening::Channel(number), user.map(Quota::UserChannels).into_iter())
    }

    /// The other nodes must be asked about these, and the result given to `counted`.
    pub fn take_quotas_to_count(&mut self) -> Option<Vec<Quota>> {
        Some(std::mem::take(&mut self.application.as_mut()?.quotas)).filter(|it| !it.is_empty())
    }

    pub fn counted(&mut self, elsewhere: Elsewhere<'_>, catalog: &Catalog, now: Instant) {
        let (result, method) = match (self.application.take().map(|it| it.opening), &self.phase) {
            (Some(Opening::Vhost(name)), Phase::AwaitingOpen) => {
                (self.open_vhost(&name, catalog, elsewhere), ConnectionOpen::ID)
            }
            (Some(Opening::Channel(number)), Phase::Running(_)) => {
                (self.open_channel(number, elsewhere), ChannelOpen::ID)
            }
            _ => return,
        };
        if let Err(error) = result {
            self.fail(&error, method, now);
        }
    }

    pub(super) fn admit(
        &self,
        vhost: &Vhost,
        catalog: &Catalog,
        elsewhere: Elsewhere<'_>,
    ) -> Result<Vec<Permit>, Error> {
        let context = &self.shared.context;
        let name = self.shared.user.clone().unwrap_or_default();
        let refused = format!("access to vhost '{}' refused for user '{name}'", vhost.record.name);
        let user = catalog.user(&name).ok_or_else(|| Error::not_allowed(&refused))?;
        let on_node = context
            .permit(Quota::Connections, context.options.caps.connections, &[])
            .map_err(|max| {
                Error::not_allowed(format_args!(
                    "connection refused: node connection limit ({max}) is reached"
                ))
            })?;
        let limit = limit_in(&vhost.record.limits, Limit::Connections);
        let in_vhost = context
            .permit(Quota::VhostConnections(vhost.record.id), limit, elsewhere)
            .map_err(|max| {
            Error::not_allowed(format_args!("{refused}: connection limit ({max}) is reached"))
        })?;
        let limit = limit_in(&user.limits, Limit::Connections);
        let of_user = context
            .permit(Quota::UserConnections(name.clone()), limit, elsewhere)
            .map_err(|max| {
                Error::not_allowed(format_args!(
                    "connection refused for user '{name}': user connection limit ({max}) is reached"
                ))
            })?;
        if !vhost.access(&self.shared.principal).may_enter() {
            return Err(Error::not_allowed(refused));
        }
        Ok(vec![on_node, in_vhost, of_user])
    }

    pub(super) fn admit_channel(&self, elsewhere: Elsewhere<'_>) -> Result<Vec<Permit>, Error> {
        let refuse = |detail: String| Error::not_allowed(detail).without_method();
        let open = self.channels.len();
        let max = self.client.channel_max;
        if max > 0 && open >= max.into() {
            return Err(refuse(format!(
                "number of channels opened ({open}) has reached the negotiated channel_max ({max})"
            )));
        }
        let context = &self.shared.context;
        let name = self.shared.user.clone().unwrap_or_default();
        let on_node = context.permit(Quota::Channels, context.options.caps.channels, &[]).map_err(|max| {
            refuse(format!(
                "number of channels opened on node '{}' has reached the maximum allowed limit of ({max})",
                context.options.node_name
            ))
        })?;
        let quota = Quota::UserChannels(name.clone());
        let of_user = context.permit(quota, self.user_channel_limit, elsewhere).map_err(|max| {
            refuse(format!(
                "number of channels opened for user '{name}' has reached the maximum allowed user limit of ({max})"
            ))
        })?;
        Ok(vec![on_node, of_user])
    }

    /// Takes in a change of users, permissions or policies. Returns false if that ends the
    /// connection.
    #[cold]
    pub(super) fn review(&mut self, vhost: &Vhost, catalog: &Catalog, now: Instant) -> bool {
        if let Some(name) = &self.shared.user {
            let Some(user) = catalog.user(name) else {
                let error = Error::forced(format_args!("user '{name}' is deleted"));
                self.fail(&error, MethodId::default(), now);
                return false;
            };
            self.shared.may_impersonate = Tag::Impersonator.is_on(user);
            self.user_channel_limit = limit_in(&user.limits, Limit::Channels);
        }
        // The call may be one that starts a consumer, so the review waits for it.
        if self.call.is_none() {
            self.reviewed = Some(catalog.revalidation_index());
            let reviews = self.channels.iter_mut().filter_map(|(number, channel)| {
                Some((*number, channel.review_consumers(vhost, catalog, &self.shared).err()?))
            });
            for (number, error) in reviews.collect::<Vec<_>>() {
                self.refuse(number, &error, MethodId::default(), now);
            }
        }
        true
    }
}
