//! The permissions of one vhost, with their patterns compiled.

use std::fmt::{self, Display};

use super::pattern::Pattern;
use crate::data::records::{Name, Permission, TopicPermission};
use crate::error::Error;
use crate::persistent::Map;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Configure,
    Write,
    Read,
}

#[derive(Clone, Default)]
pub(super) struct Permissions {
    by_user: Map<Name, CompiledPermission>,
    /// By user, and then by exchange. No inner map is empty.
    topics: Map<Name, Map<Name, CompiledTopicPermission>>,
}

#[derive(Clone)]
struct CompiledPermission {
    record: Permission,
    /// Indexed by [`Right`].
    patterns: [Pattern; 3],
}

#[derive(Clone)]
pub(super) struct CompiledTopicPermission {
    pub record: TopicPermission,
    pub write: Pattern,
    pub read: Pattern,
}

impl Permissions {
    pub fn get(&self, user: &str) -> Option<&Permission> {
        self.by_user.get(user).map(|permission| &permission.record)
    }

    pub fn all(&self) -> impl Iterator<Item = &Permission> {
        self.by_user.values().map(|permission| &permission.record)
    }

    pub fn pattern(&self, user: &str, right: Right) -> Option<&Pattern> {
        self.by_user.get(user).map(|permission| &permission.patterns[right as usize])
    }

    pub fn topic(&self, user: &str, exchange: &str) -> Option<&CompiledTopicPermission> {
        self.topics.get(user)?.get(exchange)
    }

    pub fn topics(&self) -> impl Iterator<Item = &TopicPermission> {
        self.topics.values().flat_map(Map::values).map(|permission| &permission.record)
    }

    pub fn topics_of(&self, user: &str) -> impl Iterator<Item = &TopicPermission> {
        self.topics.get(user).into_iter().flat_map(Map::values).map(|permission| &permission.record)
    }

    pub fn topics_on(&self, exchange: &str) -> impl Iterator<Item = &TopicPermission> {
        self.topics.values().filter_map(move |of_user| Some(&of_user.get(exchange)?.record))
    }

    pub fn insert(&mut self, record: Permission) -> Result<(), Error> {
        let patterns = [
            compile(Right::Configure, &record.configure)?,
            compile(Right::Write, &record.write)?,
            compile(Right::Read, &record.read)?,
        ];
        self.by_user.insert_mut(record.user.clone(), CompiledPermission { record, patterns });
        Ok(())
    }

    pub fn remove(&mut self, user: &str) {
        self.by_user.remove_mut(user);
    }

    /// `vhost` is the name that stands for `{vhost}` in the patterns.
    pub fn insert_topic(&mut self, record: TopicPermission, vhost: &str) -> Result<(), Error> {
        // The names are escaped, so that a user named `.*` gains nothing by it.
        let [user, vhost] = [&record.user, vhost].map(pcre2::escape);
        let expand = |text: &str| text.replace("{username}", &user).replace("{vhost}", &vhost);
        let write = compile(Right::Write, &expand(&record.write))?;
        let read = compile(Right::Read, &expand(&record.read))?;
        let user = record.user.clone();
        let mut of_user = self.topics.get(&user).cloned().unwrap_or_default();
        of_user
            .insert_mut(record.exchange.clone(), CompiledTopicPermission { record, write, read });
        self.topics.insert_mut(user, of_user);
        Ok(())
    }

    pub fn remove_topic(&mut self, user: &str, exchange: &str) {
        let Some(of_user) = self.topics.get_mut(user) else { return };
        of_user.remove_mut(exchange);
        if of_user.is_empty() {
            self.topics.remove_mut(user);
        }
    }
}

/// In a permission, the empty pattern matches no name.
fn compile(right: Right, text: &str) -> Result<Pattern, Error> {
    if text.is_empty() {
        return Ok(Pattern::EMPTY);
    }
    Pattern::new(text)
        .map_err(|error| Error::precondition(format_args!("the {right} pattern {error}")))
}

impl Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        })
    }
}
