//! The types of values. An error says what is expected and never quotes the value.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use lebre_engine::data::records::Name;

use crate::listener::Address;

pub type Parsed<T> = Result<T, String>;

pub fn text(value: &str) -> Parsed<String> {
    Ok(value.to_owned())
}

pub fn name(value: &str) -> Parsed<Name> {
    let fits = (1..=255).contains(&value.len());
    fits.then(|| value.into()).ok_or_else(|| "expected a name of 1 to 255 bytes".into())
}

pub fn password(value: &str) -> Parsed<String> {
    if value.starts_with("encrypted:") {
        return Err("lebre cannot decrypt values; use $(VARIABLE) or $(<FILE)".into());
    }
    text(value)
}

pub(crate) fn path(value: &str) -> Parsed<PathBuf> {
    if value.is_empty() { Err("expected a path".into()) } else { Ok(value.into()) }
}

pub(crate) fn readable(value: &str) -> Parsed<PathBuf> {
    std::fs::File::open(value).map_err(|error| format!("cannot read it: {error}"))?;
    path(value)
}

pub(crate) fn boolean(value: &str) -> Parsed<bool> {
    choice(&[("true", true), ("false", false)])(value)
}

pub(crate) fn choice<T: Clone>(choices: &[(&str, T)]) -> impl Fn(&str) -> Parsed<T> {
    move |value| {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
        found.map(|(_, choice)| choice.clone()).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            format!("expected {}", names.join(" or "))
        })
    }
}

/// The word that empties a list.
pub(crate) fn none(value: &str) -> Parsed<()> {
    choice(&[("none", ())])(value)
}

pub(crate) fn number<T: FromStr + PartialOrd + Display>(
    range: RangeInclusive<T>,
) -> impl Fn(&str) -> Parsed<T> {
    move |value| {
        let number = value.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
    }
}

pub(crate) fn or_infinity<T>(
    parse: impl Fn(&str) -> Parsed<T>,
) -> impl Fn(&str) -> Parsed<Option<T>> {
    move |value| match value {
        "infinity" => Ok(None),
        _ => parse(value).map(Some).map_err(|expected| expected + ", or infinity"),
    }
}

/// An amount of memory or disk, where `1MB` is a million bytes and `1MiB` or `1Mi` is 2^20.
pub fn amount(value: &str) -> Parsed<u64> {
    scaled(value, 1000).ok_or_else(|| "expected a whole size, such as 1500MB or 2GiB".into())
}

/// The size of a frame or message, where `1KB` is 1,024 bytes.
pub fn size<T: TryFrom<u64> + PartialOrd + Display>(
    range: RangeInclusive<T>,
) -> impl Fn(&str) -> Parsed<T> {
    move |value| {
        let size = scaled(value, 1024).and_then(|size| T::try_from(size).ok());
        size.filter(|size| range.contains(size))
            .ok_or_else(|| format!("expected from {} to {} bytes", range.start(), range.end()))
    }
}

fn scaled(value: &str, kilo: u64) -> Option<u64> {
    let digits = value.find(|c: char| !c.is_ascii_digit()).unwrap_or(value.len());
    let unit = value[digits..].trim_start().to_ascii_lowercase();
    let unit = unit.strip_suffix('b').unwrap_or(&unit);
    let (prefix, base) = match unit.strip_suffix('i') {
        Some(prefix) if !prefix.is_empty() => (prefix, 1024),
        _ => (unit, kilo),
    };
    let (_, power) = ["", "k", "m", "g", "t", "p"].iter().zip(0..).find(|(p, _)| **p == prefix)?;
    value[..digits].parse::<u64>().ok()?.checked_mul(base.pow(power))
}

pub(crate) fn port(value: &str) -> Parsed<u16> {
    number(0..=u16::MAX)(value)
}

pub(crate) fn ip(value: &str) -> Parsed<IpAddr> {
    let ip = value.trim_matches(['[', ']']).parse();
    ip.map_err(|_| "expected an IP address, such as 127.0.0.1 or ::".into())
}

/// A port alone means every interface. An IPv6 address needs no brackets: `::1:5672`.
pub fn address(value: &str) -> Parsed<Address> {
    let address = match value.rsplit_once(':') {
        None => port(value).map(Address::Everywhere),
        Some((host, number)) => {
            ip(host).and_then(|ip| Ok(Address::At(SocketAddr::new(ip, port(number)?))))
        }
    };
    address.map_err(|_| "expected a port, or an IP address and port such as 127.0.0.1:5672".into())
}
