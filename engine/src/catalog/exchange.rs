//! An exchange, with the bindings that have it as their source.

use std::sync::Arc;

use lebre_codec::Table;

use super::{AppliedPolicies, known};
use crate::bindings::Bindings;
use crate::data::records::{BindingRecord, ExchangeRecord, Name};
use crate::error::Error;
use crate::persistent::Map;

#[derive(Clone)]
pub struct Exchange {
    pub record: Arc<ExchangeRecord>,
    pub applied: AppliedPolicies,
    binding_ids: Map<Arc<BindingRecord>, u64>,
    pub(crate) bindings: Bindings,
    /// Where messages go that match no binding.
    pub alternate: Option<Name>,
}

impl Exchange {
    pub(super) fn new(record: ExchangeRecord, applied: AppliedPolicies) -> Result<Self, Error> {
        let mut exchange = Self {
            bindings: Bindings::new(&record)?,
            record: record.into(),
            applied: AppliedPolicies::default(),
            binding_ids: Map::default(),
            alternate: None,
        };
        exchange.set_policies(applied);
        Ok(exchange)
    }

    pub(super) fn set_policies(&mut self, applied: AppliedPolicies) {
        let name_in = |table| known::name_in(Table::trusted(table), known::ALTERNATE_EXCHANGE);
        let alternate = name_in(&self.record.arguments).or(name_in(&applied.definition));
        self.alternate = alternate.map(Name::from);
        self.applied = applied;
    }

    /// The exchange's type, as applications name it.
    pub fn kind_name(&self) -> &'static str {
        match self.record.delay_queue {
            Some(_) => known::DELAYED_EXCHANGE,
            None => known::exchange_kind_name(self.record.kind),
        }
    }

    /// The bindings that have this exchange as their source.
    pub fn bindings(&self) -> impl Iterator<Item = &Arc<BindingRecord>> {
        self.binding_ids.keys()
    }

    pub(super) fn has_bindings(&self) -> bool {
        !self.binding_ids.is_empty()
    }

    pub(super) fn binding_id(&self, binding: &BindingRecord) -> Option<u64> {
        self.binding_ids.get(binding).copied()
    }

    pub(super) fn bind(&mut self, id: u64, binding: &Arc<BindingRecord>) {
        self.bindings.insert(binding);
        self.binding_ids.insert_mut(binding.clone(), id);
    }

    pub(super) fn unbind(&mut self, binding: &BindingRecord) {
        let was_bound = self.binding_ids.remove_mut(binding);
        assert!(was_bound, "removing an absent binding would drop another's route");
        self.bindings.remove(binding);
    }
}
