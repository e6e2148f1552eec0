//! Where a channel's publishes go, and whether they may. Most channels publish many messages to
//! one address, so both answers are kept until the catalog changes.

use super::View;
use super::meter::Meter;
use crate::bindings::Envelope;
use crate::catalog::{Exchange, Right};
use crate::connection::Shared;
use crate::error::Error;
use crate::routing::{Route, too_costly};

#[derive(Debug, Default)]
pub struct LastRoute {
    /// Empty unless `route` can be used again.
    address: Vec<u8>,
    catalog_index: u64,
    /// Present if the user may publish to the meter's exchange, and true if with some keys only.
    limits_keys: Option<bool>,
    pub route: Route,
}

impl LastRoute {
    #[inline]
    pub fn holds_for(&self, address: &[u8], envelope: &Envelope<'_>, view: View<'_>) -> bool {
        envelope.further_keys.is_empty()
            && self.catalog_index == view.catalog_index
            && self.address == address
    }

    pub fn update(
        &mut self,
        (exchange, address): (&[u8], &[u8]),
        envelope: &Envelope<'_>,
        meter: &mut Meter,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<(), Error> {
        self.address.clear();
        let name = &*String::from_utf8_lossy(exchange);
        if self.limits_keys.is_none()
            || self.catalog_index != view.catalog_index
            || !meter.is_on(exchange)
        {
            self.limits_keys = None;
            self.catalog_index = view.catalog_index;
            meter.switch_to(exchange, &mut shared.activity);
            check_write(name, shared, view)?;
            self.limits_keys = Some(view.access(shared).limits_keys(name));
        }
        if name.is_empty() {
            self.route.find_by_name(view.vhost, envelope);
        } else {
            let exchange = open_exchange(name, view)?;
            for key in envelope.keys().take_while(|_| self.limits_keys == Some(true)) {
                view.access(shared).check_topic(Right::Write, name, key)?;
            }
            self.route.find(view.vhost, exchange, envelope);
            if self.route.is_too_costly {
                return Err(too_costly());
            }
        }
        if envelope.further_keys.is_empty() && self.route.is_repeatable {
            self.address.extend_from_slice(address);
        }
        Ok(())
    }
}

pub fn check_write(exchange: &str, shared: &Shared, view: View<'_>) -> Result<(), Error> {
    view.access(shared).check(Right::Write, view.vhost.exchange_resource(exchange))
}

/// The exchange of that name, if clients may publish to it.
pub fn open_exchange<'a>(name: &str, view: View<'a>) -> Result<&'a Exchange, Error> {
    let exchange = view.vhost.existing_exchange(name)?;
    if exchange.record.internal {
        let resource = view.vhost.exchange_resource(name);
        return Err(Error::refused(format_args!("cannot publish to internal {resource}")));
    }
    Ok(exchange)
}
