//! Where a channel's publishes go, and whether they may. Most channels publish many messages to
//! one address, so both answers are kept until the catalog changes.

use lebre_codec::Properties;
use lebre_codec::content::Address;

use super::meter::{Activity, Meter};
use super::open_vhost::View;
use super::publish_checks::{check_write, public_exchange};
use crate::bindings::Envelope;
use crate::catalog::Right;
use crate::error::Error;
use crate::routing::{Route, too_costly};

#[derive(Debug, Default)]
pub struct RouteCache {
    /// Empty unless `route` can be used again.
    address: Vec<u8>,
    catalog_index: u64,
    /// Present if the user may publish to the meter's exchange, and true if with some keys only.
    limits_keys: Option<bool>,
    route: Route,
}

impl RouteCache {
    /// Routes a message, if the user may publish it. The meter then counts for its exchange.
    #[inline(always)]
    pub fn find(
        &mut self,
        address: &[u8],
        properties: &Properties<'_>,
        further_keys: &[(&[u8], bool)],
        (meter, activity): (&mut Meter, &mut Activity),
        view: &View<'_>,
    ) -> Result<&Route, Error> {
        let is_cached = further_keys.is_empty()
            && self.catalog_index == view.catalog_index
            && self.address == address;
        if !is_cached {
            let (exchange, key) = Address(address).split();
            self.address.clear();
            self.update(
                exchange,
                &Envelope { key, further_keys, properties },
                meter,
                activity,
                view,
            )?;
            if further_keys.is_empty() && self.route.is_repeatable {
                self.address.extend_from_slice(address);
            }
        }
        Ok(&self.route)
    }

    fn update(
        &mut self,
        exchange: &[u8],
        envelope: &Envelope<'_>,
        meter: &mut Meter,
        activity: &mut Activity,
        view: &View<'_>,
    ) -> Result<(), Error> {
        let name = &*String::from_utf8_lossy(exchange);
        if self.limits_keys.is_none()
            || self.catalog_index != view.catalog_index
            || !meter.is_on(exchange)
        {
            self.limits_keys = None;
            self.catalog_index = view.catalog_index;
            meter.switch_to(exchange, activity);
            check_write(name, view)?;
            self.limits_keys = Some(view.access().limits_keys(name));
        }
        if name.is_empty() {
            self.route.find_by_name(view.vhost, envelope);
            return Ok(());
        }
        let exchange = public_exchange(name, view)?;
        for key in envelope.keys().take_while(|_| self.limits_keys == Some(true)) {
            view.access().check_topic(Right::Write, name, key)?;
        }
        self.route.find(view.vhost, exchange, envelope);
        if self.route.is_too_costly { Err(too_costly()) } else { Ok(()) }
    }
}
