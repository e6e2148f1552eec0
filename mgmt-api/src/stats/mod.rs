//! The totals, rates and history that the API shows beside each object.

pub mod drops;
pub mod history;
pub mod metric;
pub mod totals;
