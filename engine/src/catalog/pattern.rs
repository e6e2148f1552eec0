//! The regular expressions of permissions and policies: PCRE, unanchored, on bytes, as in RabbitMQ.

use std::collections::BTreeSet;
use std::sync::Arc;

use pcre2::bytes::Regex;

/// The steps that a match may take from one place in a name.
const MATCH_LIMIT: u32 = 100_000;
/// Each group that a match enters takes memory in proportion to the number of groups.
const HEAP_LIMIT_KIB: u32 = 4096;
const MAX_PATTERN_BYTES: usize = 16 * 1024;
/// The length of the names that a new pattern is tried on. It exhausts the limit of a pattern whose
/// work doubles with each byte, but not that of one with a few `.*`.
const PROBE_BYTES: usize = 26;

#[derive(Clone, Debug)]
pub struct Pattern(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Everything,
    Empty,
    Regex(Arc<Regex>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("is longer than {MAX_PATTERN_BYTES} bytes")]
    TooLong,
    #[error("is not a valid regular expression: {0}")]
    Invalid(String),
    #[error(
        "takes more than {MATCH_LIMIT} steps or {HEAP_LIMIT_KIB} KiB to match. Look for a repeat within a repeat"
    )]
    Runaway,
}

impl Pattern {
    /// Matches only the empty text.
    pub(super) const EMPTY: Self = Self(Kind::Empty);

    /// The empty pattern matches everything.
    pub fn new(text: &str) -> Result<Self, PatternError> {
        if matches!(text, "" | ".*" | "^.*") {
            return Ok(Self(Kind::Everything));
        }
        if text.len() > MAX_PATTERN_BYTES {
            return Err(PatternError::TooLong);
        }
        if text.contains("(*LIMIT_") {
            return Err(PatternError::Invalid("it may not set its own limits".into()));
        }
        let regex = Regex::new(&format!(
            "(*LIMIT_MATCH={MATCH_LIMIT})(*LIMIT_HEAP={HEAP_LIMIT_KIB}){text}"
        ))
        .map_err(|error| {
            // Without the prefix, the offset in the message is one in the user's text.
            PatternError::Invalid(Regex::new(text).err().unwrap_or(error).to_string())
        })?;
        let pattern = Self(Kind::Regex(regex.into()));
        // Most runaway patterns show on a run of one of their own characters. The match limit stops
        // the others when they are used.
        for byte in text.bytes().chain(*b"a0 ").collect::<BTreeSet<_>>() {
            pattern.matches(&[&[byte; PROBE_BYTES][..], b"\0\n\0"].concat())?;
        }
        Ok(pattern)
    }

    pub(super) fn is_everything(&self) -> bool {
        matches!(self.0, Kind::Everything)
    }

    pub fn matches(&self, name: &[u8]) -> Result<bool, PatternError> {
        match &self.0 {
            Kind::Everything => Ok(true),
            Kind::Empty => Ok(name.is_empty()),
            Kind::Regex(regex) => regex.is_match(name).map_err(|_| PatternError::Runaway),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, name: &str) -> Result<bool, PatternError> {
        Pattern::new(pattern)?.matches(name.as_bytes())
    }

    #[test]
    fn patterns_are_unanchored_and_may_look_around() {
        assert_eq!(matches("der", "orders"), Ok(true));
        assert_eq!(matches(r"^(?!amq\.)", "amq.gen-1"), Ok(false));
        assert_eq!(matches(r"^(?!amq\.)", "jobs"), Ok(true));
        assert_eq!(matches(r".*(?<!\.dlq)$", &format!("{}.dlq", "x".repeat(251))), Ok(false));
        assert_eq!(matches(r"^.*\..*\..*\.dlq$", "a.b.c.dlq"), Ok(true));
    }

    #[test]
    fn runaways_are_refused_or_stopped() {
        for pattern in ["^(a+)+$", r"^(\w+\s?)*$", "(x|xx)+$", r"^(\d*)*$", &"()".repeat(2000)] {
            assert_eq!(Pattern::new(pattern).err(), Some(PatternError::Runaway), "{pattern}");
        }
        let name = format!("q-{}!", "a".repeat(200));
        assert!(Pattern::new("^q-(a+)+$").is_ok());
        assert_eq!(matches("^q-(a+)+$", &name), Err(PatternError::Runaway));
        assert!(Pattern::new("(*LIMIT_MATCH=4000000000)^q-(a+)+$").is_err());
    }
}
