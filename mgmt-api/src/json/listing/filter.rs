//! The `name` parameter, which ignores case.

use std::time::{Duration, Instant};

use lebre_engine::catalog::Pattern;

use crate::http::error::{Answer, ApiError};

/// The most time that matching may take over all names. PCRE2's match limit bounds the work on each
/// one.
const PATTERN_TIME: Duration = Duration::from_secs(2);

pub enum NameFilter {
    Substring(String),
    Pattern { pattern: Pattern, time_left: Duration },
}

impl NameFilter {
    pub fn new(name: &str, is_pattern: bool) -> Answer<Self> {
        if !is_pattern {
            return Ok(Self::Substring(name.to_lowercase()));
        }
        let pattern = Pattern::new(&format!("(?i){name}"))
            .map_err(|error| ApiError::bad(format_args!("the pattern in 'name' {error}")))?;
        Ok(Self::Pattern { pattern, time_left: PATTERN_TIME })
    }

    pub fn admits_any<'a>(&mut self, mut names: impl Iterator<Item = &'a str>) -> Answer<bool> {
        names.try_fold(false, |is_admitted, name| Ok(is_admitted || self.admits(name)?))
    }

    fn admits(&mut self, name: &str) -> Answer<bool> {
        match self {
            Self::Substring(part) => Ok(name.to_lowercase().contains(&**part)),
            Self::Pattern { pattern, time_left } => {
                let started = Instant::now();
                let matches = pattern.matches(name.as_bytes()).ok();
                *time_left = time_left.saturating_sub(started.elapsed());
                let refusal = || ApiError::bad("the pattern in 'name' takes too long to match");
                matches.filter(|_| !time_left.is_zero()).ok_or_else(refusal)
            }
        }
    }
}
