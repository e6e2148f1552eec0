//! Where a broker is and how to log in to it.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::Url;

const DEFAULT_PORT: u16 = 5672;

/// Parsed from `[NAME=]amqp://user:password@host:port/vhost`.
#[derive(Clone)]
pub struct Broker {
    /// What reports call the broker: its address, unless a name was given.
    pub name: String,
    pub(crate) address: String,
    pub(crate) user: Vec<u8>,
    pub(crate) password: Vec<u8>,
    pub(crate) vhost: Vec<u8>,
}

/// None of these quotes the URL, which holds a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BrokerUrlError {
    #[error("{0}")]
    Syntax(#[from] url::ParseError),
    #[error("it must start with amqp://HOST")]
    NotAmqp,
    #[error("'/', '?' and '#' in a password, and '@' in a vhost, must be percent-encoded")]
    Unescaped,
}

impl FromStr for Broker {
    type Err = BrokerUrlError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, url) = match text.split_once('=') {
            Some((name, url)) if !name.contains("://") => (Some(name), url),
            _ => (None, text),
        };
        let url = Url::parse(url)?;
        let ("amqp", Some(host)) = (url.scheme(), url.host_str()) else {
            return Err(BrokerUrlError::NotAmqp);
        };
        // Such a URL is refused, because part of its password could be taken for the address, and
        // printed.
        if url.path().contains('@') || url.query().is_some() || url.fragment().is_some() {
            return Err(BrokerUrlError::Unescaped);
        }
        let address = format!("{host}:{}", url.port().unwrap_or(DEFAULT_PORT));
        let decode = |part: &str, default: &str| {
            percent_decode_str(if part.is_empty() { default } else { part }).collect()
        };
        Ok(Self {
            name: name.map_or_else(|| address.clone(), str::to_owned),
            address,
            user: decode(url.username(), "guest"),
            password: decode(url.password().unwrap_or_default(), "guest"),
            vhost: decode(url.path().strip_prefix('/').unwrap_or_default(), "/"),
        })
    }
}

impl Default for Broker {
    fn default() -> Self {
        "amqp://127.0.0.1".parse().expect("the default URL is well formed")
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker")
            .field("name", &self.name)
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_read_and_decoded() {
        let broker: Broker = "one=amqp://me:p%40ss=1@[::1]:99/a%2fb".parse().unwrap();
        assert_eq!((&*broker.name, &*broker.address), ("one", "[::1]:99"));
        assert_eq!([broker.user, broker.password, broker.vhost], [&b"me"[..], b"p@ss=1", b"a/b"]);
    }

    #[test]
    fn the_default_is_guest_on_loopback() {
        let broker = Broker::default();
        assert_eq!(broker.name, "127.0.0.1:5672");
        assert_eq!([broker.user, broker.password, broker.vhost], [&b"guest"[..], b"guest", b"/"]);
    }

    #[test]
    fn a_password_is_never_shown() {
        for url in ["amqp://u:4711=x@h", "amqp://u:4711/x@h", "amqp://u:4711#@h", "u:4711@h"] {
            assert!(!format!("{:?}", url.parse::<Broker>()).contains("4711"), "{url}");
        }
    }

    #[test]
    fn other_schemes_are_refused() {
        assert_eq!("amqps://host".parse::<Broker>().unwrap_err(), BrokerUrlError::NotAmqp);
    }
}
