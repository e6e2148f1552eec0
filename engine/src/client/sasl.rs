//! Logging in with a SASL mechanism.

use lebre_codec::Table;

use crate::auth::Login;
use crate::catalog::Catalog;
use crate::data::records::Name;
use crate::error::Error;
use crate::mechanism::Mechanism;
use crate::status::Endpoints;

/// The mechanisms that this application may use, in order of preference.
pub fn offered(login: &Login, endpoints: &Endpoints) -> impl Iterator<Item = Mechanism> {
    let has_certificate = endpoints.tls.as_ref().is_some_and(|tls| tls.certificate.is_some());
    let all = login.mechanisms.iter().copied();
    all.filter(move |mechanism| *mechanism != Mechanism::External || has_certificate)
}

/// Returns the user's name. `Ok(None)` means that the login could not even be read.
pub fn log_in(
    mechanism: &[u8],
    response: &[u8],
    login: &Login,
    endpoints: &Endpoints,
    catalog: &Catalog,
) -> Result<Option<(Name, Mechanism)>, Error> {
    let mechanism = offered(login, endpoints).find(|offer| offer.name().as_bytes() == mechanism);
    let Some(mechanism) = mechanism else { return Ok(None) };
    let Some((name, password)) = credentials(mechanism, response, login, endpoints) else {
        return Ok(None);
    };
    let name = String::from_utf8_lossy(name);
    let address = endpoints.remote.ip();
    let user = match password {
        Some(password) => login.authenticate(catalog, &name, password, address),
        None => catalog.user(&name).filter(|_| login.admits(&name, address)),
    };
    if let Some(user) = user {
        return Ok(Some((user.name.clone(), mechanism)));
    }
    tracing::warn!(
        peer = %endpoints.remote,
        // A name that is nobody's may be a password typed in the wrong place.
        user = catalog.user(&name).map(|user| &*user.name),
        "login refused: unknown user, wrong password, or a loopback user from another machine"
    );
    Err(Error::refused(format_args!(
        "Login was refused using authentication mechanism {}. For details see the broker logfile.",
        mechanism.name()
    )))
}

/// A name, and a password unless a certificate vouches for the name.
fn credentials<'a>(
    mechanism: Mechanism,
    response: &'a [u8],
    login: &'a Login,
    endpoints: &'a Endpoints,
) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some(match mechanism {
        Mechanism::Plain => {
            let mut parts = response.strip_prefix(&[0])?.splitn(2, |&byte| byte == 0);
            (parts.next()?, Some(parts.next()?))
        }
        Mechanism::AmqPlain => {
            let table = Table::parse(response).ok()?;
            (table.get("LOGIN")?.bytes, Some(table.get("PASSWORD")?.bytes))
        }
        Mechanism::Anonymous => {
            let (name, password) =
                login.anonymous.as_ref().map_or(("", ""), |(name, password)| (name, password));
            (name.as_bytes(), Some(password.as_bytes()))
        }
        Mechanism::External => {
            let certificate = endpoints.tls.as_ref()?.certificate.as_ref()?;
            (certificate.user.as_deref().unwrap_or_default().as_bytes(), None)
        }
    })
}
