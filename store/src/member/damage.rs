//! Remembering damage, and setting a damaged folder aside so that the others can rebuild it.

use std::fs::{self, File};
use std::io::{ErrorKind, Write as _};
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use super::identity::{Founding, Identity, IdentityFile};
use super::{DAMAGED, IDENTITY, INCOMING, INSTALLING, KEEP, LOG, is_member};
use crate::error::{self, Error, FailureHandler};
use crate::files::{self, failed};

/// Leaves a marker for damage, since the next start might not come across it.
pub fn reporter(
    folder: &Path,
    on_failure: impl Fn(Error) + Send + Sync + 'static,
) -> FailureHandler {
    let folder = folder.to_owned();
    let report = error::reporter(on_failure);
    Arc::new(move |error| {
        let error = recognise(error);
        if let Error::Damaged(cause) = &error
            && is_member(&folder)
            && let Err(error) = mark(&folder, cause)
        {
            tracing::error!("cannot record the damage: {error}");
        }
        report(error)
    })
}

/// Names as damage what was reported as something else.
pub fn recognise(error: Error) -> Error {
    let is_other_version = error.is_other_version();
    match error {
        Error::Format { path, .. } if is_member(&path) && !is_other_version => {
            Error::Damaged(format!("the FORMAT of {} is unreadable", path.display()))
        }
        Error::Folder { path, cause } if cause.kind() == ErrorKind::InvalidData => {
            Error::Damaged(format!("the FORMAT of {} is unreadable", path.display()))
        }
        other => other,
    }
}

pub fn check_marker(folder: &Path) -> Result<(), Error> {
    let path = folder.join(DAMAGED);
    match fs::read(&path) {
        Ok(cause) => {
            let cause = String::from_utf8_lossy(&cause);
            Err(Error::Damaged(format!("{}, as {} records", cause.trim(), path.display())))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(failed(&path)(error)),
    }
}

/// Moves the folder's data into `damaged-<time>/`. The marker is written first and moved last, so
/// after a crash on the way the next start does this again.
pub fn set_aside(folder: &Path, cause: &str) -> Result<(), Error> {
    let identity = match IdentityFile::load(folder) {
        Ok(identity_file) => Some(identity_file.identity),
        Err(Error::Damaged(_)) => None,
        Err(error) => return Err(error),
    };
    mark(folder, cause)?;
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let mut names = (now..u64::MAX).map(|time| folder.join(format!("damaged-{time}")));
    let aside = names.find(|path| !path.exists()).unwrap_or_default();
    fs::create_dir(&aside).map_err(failed(&aside))?;
    if folder.join(KEEP).exists() {
        keep(&aside)?;
    }
    let shift = |names: &[&str]| {
        for name in names.iter().filter(|name| folder.join(name).exists()) {
            fs::rename(folder.join(name), aside.join(name)).map_err(failed(&folder.join(name)))?;
        }
        files::sync_folder(&aside).and_then(|()| files::sync_folder(folder))
    };
    shift(&["FORMAT", "rocksdb", LOG, INCOMING, INSTALLING])?;
    if let Some(identity) = identity {
        IdentityFile { identity: identity.clone(), founding: None }.save(&aside)?;
        let identity = Identity { folder: rand::random(), ..identity };
        IdentityFile { identity, founding: Some(Founding::default()) }.save(folder)?;
    } else {
        shift(&[IDENTITY])?;
    }
    shift(&[KEEP, DAMAGED])?;
    tracing::error!(
        "stored data is damaged: {cause}. It has been moved to {}, and this node starts without it",
        aside.display()
    );
    Ok(())
}

/// Bars the data in `folder` from being deleted to make room, once it has been set aside.
pub fn keep(folder: &Path) -> Result<(), Error> {
    files::replace(folder, KEEP, b"This data may hold messages that the other nodes lack.\n")
}

/// The first cause is kept.
pub fn mark(folder: &Path, cause: &str) -> Result<(), Error> {
    let path = folder.join(DAMAGED);
    match File::create_new(&path) {
        Ok(mut file) => writeln!(file, "{cause}").and_then(|()| file.sync_all()),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
    .map_err(failed(&path))?;
    files::sync_folder(folder)
}
