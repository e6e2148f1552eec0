//! Opening a vhost or a channel, each of which takes permits from quotas.

use super::call::Reply;
use super::channels::Channels;
use super::open_vhost::OpenVhost;
use super::quota::{Elsewhere, Quota};
use super::shared::Shared;
use super::state::State;
use crate::catalog::Catalog;
use crate::data::records::Name;
use crate::error::Error;
use crate::ids::{LeaseId, SessionId};

#[derive(Debug)]
pub enum Opening {
    Vhost { vhost: Name, user: Name },
    Channel(u16),
}

impl Opening {
    /// Under a limit, a cluster's node first asks the others how many permits they have given out.
    pub fn quotas_to_count(
        &self,
        state: &State,
        session: SessionId,
        catalog: &Catalog,
    ) -> Vec<Quota> {
        let is_clustered = session.lease_id() != LeaseId::default();
        match self {
            _ if !is_clustered => Vec::new(),
            Self::Vhost { vhost, user } => OpenVhost::limited_quotas(vhost, user, catalog),
            Self::Channel(_) => {
                state.vhost().map(OpenVhost::limited_channel_quotas).unwrap_or_default()
            }
        }
    }

    /// Takes the permits, and opens the vhost or the channel.
    pub fn admit(
        self,
        state: &mut State,
        channels: &mut Channels,
        shared: &mut Shared,
        catalog: &Catalog,
        elsewhere: Elsewhere<'_>,
    ) -> Result<Reply, Error> {
        let Shared { context, activity, .. } = shared;
        match self {
            Self::Vhost { vhost, user } => {
                let open = OpenVhost::admit(&vhost, &user, context, catalog, elsewhere)?;
                activity.vhost = Some(open.id);
                activity.churn.connections_opened += 1;
                *state = State::Open(open);
            }
            Self::Channel(number) => {
                let open = state.vhost().ok_or_else(|| Error::not_allowed("no vhost is open"))?;
                let permits = open.admit_channel(context, elsewhere)?;
                activity.churn.channels_opened += 1;
                channels.open(number, permits);
            }
        }
        Ok(Reply::Done)
    }
}
