//! A definitions file as text, split into entries that are parsed one at a time.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::http::error::{Answer, ApiError};
use crate::json::document::Document;

/// A list of objects, unread. It is `None` if it is absent or null.
pub type Section<'a> = Option<&'a RawValue>;

/// Unknown keys are ignored, as in RabbitMQ. One of these given twice is refused.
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

/// UTF-8, or what a byte-order mark says.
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

    /// RabbitMQ 3.0 to 3.5 knew no other hash, and so did not name it.
    pub fn is_from_md5_era(&self) -> bool {
        let version = self.rabbitmq_version.or(self.rabbit_version);
        let version = version.and_then(|it| serde_json::from_str::<&str>(it.get()).ok());
        let minor = version.and_then(|it| it.strip_prefix("3.")?.split('.').next()?.parse().ok());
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

    /// Takes time in proportion to the file, so it is for errors only.
    pub fn place_of(&self, part: &RawValue) -> String {
        let offset = part.get().as_ptr().addr().saturating_sub(self.text.as_ptr().addr());
        place_after(self.text.get(..offset).unwrap_or_default())
    }
}
