//! A definitions file as text, split into entries that are parsed one at a time.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::http::error::{Answer, ApiError};
use crate::json::document::Document;

/// A list of objects that has not been parsed yet. An absent or null list is `None`.
pub type Section<'a> = Option<&'a RawValue>;

/// Unknown keys are ignored, as in RabbitMQ. A known key that appears twice is refused.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct File<'a> {
    #[serde(skip)]
    text: &'a str,
    rabbit_version: Section<'a>,
    rabbitmq_version: Section<'a>,
    pub users: Section<'a>,
    pub vhosts: Section<'a>,
    pub permissions: Section<'a>,
    pub topic_permissions: Section<'a>,
    pub global_parameters: Section<'a>,
    pub policies: Section<'a>,
    pub parameters: Section<'a>,
    pub exchanges: Section<'a>,
    pub queues: Section<'a>,
    pub bindings: Section<'a>,
}

/// Decodes the file as UTF-8, unless a byte-order mark names another encoding.
pub fn decode(bytes: &[u8]) -> Answer<Cow<'_, str>> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if is_damaged {
        let place = place_after(text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default());
        let encoding = encoding.name();
        return Err(ApiError::bad(format_args!(
            "not_json: the text at {place} is not {encoding}; save the file as UTF-8"
        )));
    }
    Ok(text)
}

fn place_after(text: &str) -> String {
    let column = text.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    format!("line {} column {column}", text.matches('\n').count() + 1)
}

impl<'a> File<'a> {
    pub fn parse(text: &'a str) -> Answer<Self> {
        let not_json = |error| ApiError::bad(format_args!("not_json: {error}"));
        match text.trim_ascii_start().chars().next() {
            None => Ok(Self::default()),
            Some('{') => Ok(Self { text, ..serde_json::from_str(text).map_err(not_json)? }),
            Some(_) => {
                serde_json::from_str::<&RawValue>(text).map_err(not_json)?;
                Err(ApiError::bad("not_json: definitions are a JSON object"))
            }
        }
    }

    /// Whether RabbitMQ 3.0 to 3.5 wrote the file. Those had only MD5 hashes, and did not name the
    /// algorithm.
    pub fn is_from_md5_era(&self) -> bool {
        let version = self.rabbitmq_version.or(self.rabbit_version);
        let version = version.and_then(|version| serde_json::from_str::<&str>(version.get()).ok());
        let minor =
            version.and_then(|version| version.strip_prefix("3.")?.split('.').next()?.parse().ok());
        matches!(minor, Some(0..=5_u32))
    }

    pub fn entries(&self, key: &str, section: Section<'a>) -> Answer<Vec<&'a RawValue>> {
        let Some(section) = section else { return Ok(Vec::new()) };
        serde_json::from_str(section.get()).map_err(|_| {
            ApiError::bad(format_args!("'{key}' at {} must be a list", self.place_of(section)))
        })
    }

    pub fn read(&self, key: &str, entry: &RawValue) -> Answer<Document> {
        serde_json::from_str(entry.get()).map(Document).map_err(|error| {
            let cause = if error.is_data() { "is not an object" } else { "cannot be read" };
            ApiError::bad(format_args!("the entry of '{key}' at {} {cause}", self.place_of(entry)))
        })
    }

    /// Returns the line and column of `part`. This scans the file, so only errors should use it.
    pub fn place_of(&self, part: &RawValue) -> String {
        let offset = part.get().as_ptr().addr().saturating_sub(self.text.as_ptr().addr());
        place_after(self.text.get(..offset).unwrap_or_default())
    }
}
