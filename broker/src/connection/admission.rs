//! Whether a user may open a vhost or a channel, and may go on using them.

use std::time::Instant;

use lebre_codec::MethodId;
use lebre_codec::method::{ChannelOpen, ConnectionOpen};
use lebre_store::catalog::{Limit, Name};

use super::seats::{Elsewhere, Pool, Seat, limit_in};
use super::{Connection, Phase};
use crate::auth::Tag;
use crate::catalog::{Catalog, Vhost};
use crate::epoch::Epoch;
use crate::fault::Fault;

/// An open that waits to hear how many seats the other nodes have given out. No input is handled
/// meanwhile.
#[derive(Debug)]
pub(super) struct Application {
    opening: Opening,
    /// Empty once they have been asked about.
    pools: Vec<Pool>,
}

#[derive(Debug)]
enum Opening {
    Vhost(Name),
    Channel(u16),
}

impl Connection {
    /// Whether the open has to wait, which it does only in a cluster and under a limit.
    fn apply(&mut self, opening: Opening, pools: impl Iterator<Item = Pool>) -> bool {
        if self.shared.session.epoch() != Epoch::default() {
            let pools: Vec<_> = pools.collect();
            self.application = (!pools.is_empty()).then(|| Application { opening, pools }.into());
        }
        self.application.is_some()
    }

    pub(super) fn applies_for_vhost(&mut self, name: &str, catalog: &Catalog) -> bool {
        let user = self.shared.user.as_ref().and_then(|name| catalog.user(name));
        let Some((vhost, user)) = catalog.vhost_named(name).zip(user) else { return false };
        let pools = [
            (Pool::VhostConnections(vhost.record.id), &vhost.record.limits),
            (Pool::UserConnections(user.name.clone()), &user.limits),
        ];
        let limited = |(pool, limits)| limit_in(limits, Limit::Connections).map(|_| pool);
        self.apply(Opening::Vhost(vhost.record.name.clone()), pools.into_iter().filter_map(limited))
    }

    pub(super) fn applies_for_channel(&mut self, number: u16) -> bool {
        let user = self.user_channel_limit.and_then(|_| self.shared.user.clone());
        self.apply(Opening::Channel(number), user.map(Pool::UserChannels).into_iter())
    }

    /// The other nodes must be asked about these, and the result given to `counted`.
    pub fn take_pools_to_count(&mut self) -> Option<Vec<Pool>> {
        Some(std::mem::take(&mut self.application.as_mut()?.pools)).filter(|it| !it.is_empty())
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
        if let Err(fault) = result {
            self.fail(&fault, method, now);
        }
    }

    pub(super) fn admit(
        &self,
        vhost: &Vhost,
        catalog: &Catalog,
        elsewhere: Elsewhere<'_>,
    ) -> Result<Vec<Seat>, Fault> {
        let venue = &self.shared.venue;
        let name = self.shared.user.clone().unwrap_or_default();
        let refused = format!("access to vhost '{}' refused for user '{name}'", vhost.record.name);
        let user = catalog.user(&name).ok_or_else(|| Fault::not_allowed(&refused))?;
        let on_node =
            venue.seat(Pool::Connections, venue.options.caps.connections, &[]).map_err(|max| {
                Fault::not_allowed(format_args!(
                    "connection refused: node connection limit ({max}) is reached"
                ))
            })?;
        let limit = limit_in(&vhost.record.limits, Limit::Connections);
        let in_vhost = venue
            .seat(Pool::VhostConnections(vhost.record.id), limit, elsewhere)
            .map_err(|max| {
                Fault::not_allowed(format_args!("{refused}: connection limit ({max}) is reached"))
            })?;
        let limit = limit_in(&user.limits, Limit::Connections);
        let of_user =
            venue.seat(Pool::UserConnections(name.clone()), limit, elsewhere).map_err(|max| {
                Fault::not_allowed(format_args!(
                    "connection refused for user '{name}': user connection limit ({max}) is reached"
                ))
            })?;
        if !vhost.access(Some(&name)).may_enter() {
            return Err(Fault::not_allowed(refused));
        }
        Ok(vec![on_node, in_vhost, of_user])
    }

    pub(super) fn admit_channel(&self, elsewhere: Elsewhere<'_>) -> Result<Vec<Seat>, Fault> {
        let refuse = |detail: String| Fault::not_allowed(detail).without_method();
        let open = self.channels.len();
        let max = self.client.channel_max;
        if max > 0 && open >= max.into() {
            return Err(refuse(format!(
                "number of channels opened ({open}) has reached the negotiated channel_max ({max})"
            )));
        }
        let venue = &self.shared.venue;
        let name = self.shared.user.clone().unwrap_or_default();
        let on_node = venue.seat(Pool::Channels, venue.options.caps.channels, &[]).map_err(|max| {
            refuse(format!(
                "number of channels opened on node '{}' has reached the maximum allowed limit of ({max})",
                venue.options.node_name
            ))
        })?;
        let pool = Pool::UserChannels(name.clone());
        let of_user = venue.seat(pool, self.user_channel_limit, elsewhere).map_err(|max| {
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
                let fault = Fault::forced(format_args!("user '{name}' is deleted"));
                self.fail(&fault, MethodId::default(), now);
                return false;
            };
            self.shared.may_impersonate = Tag::Impersonator.is_on(user);
            self.user_channel_limit = limit_in(&user.limits, Limit::Channels);
        }
        // The call may be one that starts a consumer, so the review waits for it.
        if self.call.is_none() {
            self.reviewed = Some(catalog.rules_index());
            let reviews = self.channels.iter_mut().filter_map(|(number, channel)| {
                Some((*number, channel.review_consumers(vhost, catalog, &self.shared).err()?))
            });
            for (number, fault) in reviews.collect::<Vec<_>>() {
                self.refuse(number, &fault, MethodId::default(), now);
            }
        }
        true
    }
}
