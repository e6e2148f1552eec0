//! Who a certificate says its holder is, spelt as RabbitMQ spells it, because users are named so.

use std::fmt::Write;
use std::net::IpAddr;

use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::asn1::{Any, BmpString};
use x509_cert::der::{Decode, Tag, Tagged};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::name::Name;
use x509_cert::{Certificate, TbsCertificate};

const COMMON_NAME: &str = "2.5.4.3";

const ATTRIBUTE_NAMES: &[(&str, &str)] = &[
    (COMMON_NAME, "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

/// The part of a client's certificate that names its user.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoginFrom {
    Subject,
    CommonName,
    /// The alternative name at this index, counted from 0 among those of that kind.
    AltName(AltName, usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AltName {
    Dns,
    Ip,
    Email,
    Uri,
    Other,
}

pub fn login_name(certificate: &TbsCertificate, from: LoginFrom) -> Option<String> {
    let subject = certificate.subject();
    let name = match from {
        LoginFrom::Subject => distinguished_name(subject)?,
        LoginFrom::CommonName => {
            let names = subject.iter().filter(|part| part.oid.to_string() == COMMON_NAME);
            names.map(|part| text(&part.value)).collect::<Option<Vec<_>>>()?.join(",")
        }
        LoginFrom::AltName(kind, index) => {
            let (_, names) = certificate.get_extension::<SubjectAltName>().ok()??;
            names.0.iter().filter_map(alt_name).filter(|name| name.0 == kind).nth(index)?.1?
        }
    };
    Some(name).filter(|name| !name.is_empty())
}

/// Whether `holder` names `issuer` as its issuer. No signature is checked.
pub fn names_as_issuer(holder: &[u8], issuer: &[u8]) -> bool {
    matches!(
        (Certificate::from_der(holder), Certificate::from_der(issuer)),
        (Ok(holder), Ok(issuer))
            if holder.tbs_certificate().issuer() == issuer.tbs_certificate().subject()
    )
}

pub fn is_root(certificate: &[u8]) -> bool {
    names_as_issuer(certificate, certificate)
}

/// Writes a name as in RFC 4514. Returns `None` if one of its values is not text.
pub fn distinguished_name(name: &Name) -> Option<String> {
    let parts = name
        .iter_rdn()
        .map(|part| Some(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+")));
    let mut parts = parts.collect::<Option<Vec<_>>>()?;
    parts.reverse();
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue) -> Option<String> {
    let oid = attribute.oid.to_string();
    let value = text(&attribute.value)?;
    let name = ATTRIBUTE_NAMES.iter().find(|(known, _)| *known == oid);
    let mut out = format!("{}=", name.map_or(&*oid, |(_, name)| name));
    for (index, byte) in value.bytes().enumerate() {
        let is_special = b"\"+,;<>\\".contains(&byte)
            || (index == 0 && b" #".contains(&byte))
            || (index + 1 == value.len() && byte == b' ');
        match byte {
            _ if is_special => out.extend(['\\', byte.into()]),
            b' '..=b'}' => out.push(byte.into()),
            _ => write!(out, "\\{byte:02X}").ok()?,
        }
    }
    Some(out)
}

fn alt_name(name: &GeneralName) -> Option<(AltName, Option<String>)> {
    Some(match name {
        GeneralName::DnsName(name) => (AltName::Dns, Some(name.to_string())),
        GeneralName::Rfc822Name(name) => (AltName::Email, Some(name.to_string())),
        GeneralName::UniformResourceIdentifier(name) => (AltName::Uri, Some(name.to_string())),
        GeneralName::OtherName(name) => (AltName::Other, text(&name.value)),
        GeneralName::IpAddress(octets) => {
            let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
            let ip = v4.or_else(|_| <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from));
            (AltName::Ip, ip.ok().map(|ip| ip.to_string()))
        }
        _ => return None,
    })
}

fn text(value: &Any) -> Option<String> {
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => {
            String::from_utf8(value.value().to_vec()).ok()
        }
        Tag::TeletexString => Some(value.value().iter().copied().map(char::from).collect()),
        Tag::BmpString => Some(value.decode_as::<BmpString>().ok()?.to_string()),
        _ => None,
    }
}
