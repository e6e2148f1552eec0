//! Whether a user may open a vhost or a channel, and may go on using them.

use std::time::Instant;

use lebre_codec::MethodId;
use lebre_store::catalog::Limit;

use super::Connection;
use super::seats::{Pool, Seat, limit_in};
use crate::auth::Tag;
use crate::catalog::{Catalog, Vhost};
use crate::fault::Fault;

impl Connection {
    pub(super) fn admit(&self, vhost: &Vhost, catalog: &Catalog) -> Result<Vec<Seat>, Fault> {
        let (venue, name) = (&self.shared.venue, self.shared.user.clone().unwrap_or_default());
        let refused = format!("access to vhost '{}' refused for user '{name}'", vhost.record.name);
        let user = catalog.user(&name).ok_or_else(|| Fault::not_allowed(&refused))?;
        let on_node =
            venue.seat(Pool::Connections, venue.options.caps.connections).map_err(|max| {
                Fault::not_allowed(format_args!(
                    "connection refused: node connection limit ({max}) is reached"
                ))
            })?;
        let limit = limit_in(&vhost.record.limits, Limit::Connections);
        let in_vhost =
            venue.seat(Pool::VhostConnections(vhost.record.id), limit).map_err(|max| {
                Fault::not_allowed(format_args!("{refused}: connection limit ({max}) is reached"))
            })?;
        let limit = limit_in(&user.limits, Limit::Connections);
        let of_user = venue.seat(Pool::UserConnections(name.clone()), limit).map_err(|max| {
            Fault::not_allowed(format_args!(
                "connection refused for user '{name}': user connection limit ({max}) is reached"
            ))
        })?;
        if !vhost.access(Some(&name)).may_enter() {
            return Err(Fault::not_allowed(refused));
        }
        Ok(vec![on_node, in_vhost, of_user])
    }

    pub(super) fn admit_channel(&self) -> Result<Vec<Seat>, Fault> {
        let refuse = |detail: String| Fault::not_allowed(detail).without_method();
        let (open, max) = (self.channels.len(), self.client.channel_max);
        if max > 0 && open >= max.into() {
            return Err(refuse(format!(
                "number of channels opened ({open}) has reached the negotiated channel_max ({max})"
            )));
        }
        let (venue, name) = (&self.shared.venue, self.shared.user.clone().unwrap_or_default());
        let on_node = venue.seat(Pool::Channels, venue.options.caps.channels).map_err(|max| {
            refuse(format!(
                "number of channels opened on node '{}' has reached the maximum allowed limit of ({max})",
                venue.options.node_name
            ))
        })?;
        let pool = Pool::UserChannels(name.clone());
        let of_user = venue.seat(pool, self.user_channel_limit).map_err(|max| {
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
