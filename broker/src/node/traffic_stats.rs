//! Adding up what connections have done. Each counts for itself, and adds its counts here only when
//! it is asked to or ends.

use std::sync::{Mutex, MutexGuard, PoisonError};

use lebre_engine::catalog::{Catalog, Effects};
use lebre_engine::client::Activity;
use lebre_engine::status::{NodeDrops, Traffic};

/// How many entries of deleted vhosts or exchanges may stay until the next `read`.
const SLACK: usize = 64;

#[derive(Default)]
pub struct TrafficStats(Mutex<Traffic>);

impl TrafficStats {
    fn lock(&self) -> MutexGuard<'_, Traffic> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, activity: Activity, [received, sent]: [u64; 2], catalog: &Catalog) {
        let Activity { vhost, counters, exchanges, sizes, churn } = activity;
        let traffic = &mut *self.lock();
        traffic.total += counters;
        traffic.sizes.total_bytes += sizes.total_bytes;
        traffic.sizes.above.iter_mut().zip(sizes.above).for_each(|(total, more)| *total += more);
        traffic.churn.connections_opened += churn.connections_opened;
        traffic.churn.connections_closed += churn.connections_closed;
        traffic.churn.channels_opened += churn.channels_opened;
        traffic.churn.channels_closed += churn.channels_closed;
        traffic.churn.logins_accepted += churn.logins_accepted;
        traffic.churn.logins_refused += churn.logins_refused;
        let Some(vhost) = vhost.and_then(|id| catalog.vhost(id)) else { return };
        let own = traffic.vhosts.entry(vhost.record.id).or_default();
        own.counters += counters;
        own.received_bytes += received;
        own.sent_bytes += sent;
        for (name, more) in exchanges {
            *own.exchanges.entry(name).or_default() += more;
        }
        if own.exchanges.len() > 2 * vhost.exchange_count() + SLACK
            || traffic.vhosts.len() > 2 * catalog.vhost_count() + SLACK
        {
            catalog.prune_traffic(traffic);
        }
    }

    pub fn add_queue_churn(&self, effects: &Effects) {
        let churn = &mut self.lock().churn;
        churn.queues_declared += effects.declared_queues;
        churn.queues_created += effects.created_queues;
        churn.queues_deleted += effects.deleted_queues;
    }

    pub fn add_drops(&self, drops: &NodeDrops) {
        self.lock().drops.add_increase(&NodeDrops::default(), drops);
    }

    pub fn add_api_login(&self, is_accepted: bool) {
        let churn = &mut self.lock().churn;
        churn.api_logins_accepted += u64::from(is_accepted);
        churn.api_logins_refused += u64::from(!is_accepted);
    }

    pub fn read(&self, catalog: &Catalog) -> Traffic {
        let mut traffic = self.lock();
        catalog.prune_traffic(&mut traffic);
        traffic.clone()
    }
}
