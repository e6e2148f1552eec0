//! Table values in the texts of errors.

use std::fmt::{self, Display};

use lebre_codec::Value;

/// A value as an error text shows it.
pub struct DisplayValue<'a>(pub Value<'a>);

impl Display for DisplayValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.0;
        if let Some(integer) = value.as_integer() {
            integer.fmt(f)
        } else if let Some(float) = value.as_float() {
            float.fmt(f)
        } else if let Some(flag) = value.as_bool() {
            flag.fmt(f)
        } else {
            String::from_utf8_lossy(value.bytes).fmt(f)
        }
    }
}
