//! Files that users write.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use crate::{Error, Millis, millis};

/// The limit is high because a UML model holds much besides its activities.
const MAX_BYTES: u64 = 64 * 1024 * 1024;
const LONGEST: Duration = Duration::from_hours(10 * 366 * 24);

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(Error::invalid)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::invalid("the file is larger than 64 MiB"));
    }
    Ok(bytes)
}

/// A byte-order mark wins over `encoding`.
pub fn decode(bytes: &[u8], encoding: &'static encoding_rs::Encoding) -> Result<String, Error> {
    match encoding.decode(bytes) {
        (text, _, false) if !text.contains('\0') => {
            Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
        }
        _ => Err(Error::invalid(format_args!(
            "the file is not {}; save it as UTF-8",
            encoding.name()
        ))),
    }
}

pub fn parse_duration(text: &str) -> Result<Millis, String> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| *duration <= LONGEST);
    duration.map(millis).ok_or_else(|| {
        "expected a time such as \"500ms\", \"30s\" or \"2h\", of up to 10 years".into()
    })
}

#[derive(Clone, Copy)]
pub struct Time(pub Millis);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let text = String::deserialize(source).unwrap_or_default();
        parse_duration(&text).map(Self).map_err(de::Error::custom)
    }
}
