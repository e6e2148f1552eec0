use std::io;
use std::path::PathBuf;
use std::sync::Arc;

/// Tells the node that it must stop, and gives the error back.
pub type FailureHandler = Arc<dyn Fn(Error) -> Error + Send + Sync>;

/// The handler that passes each error to `on_failure`, and gives back a copy.
pub fn reporter(on_failure: impl Fn(Error) + Send + Sync + 'static) -> FailureHandler {
    Arc::new(move |error| {
        let copy = match &error {
            Error::Damaged(cause) => Error::Damaged(cause.clone()),
            Error::Failed(cause) => Error::Failed(cause.clone()),
            other => Error::Failed(other.to_string()),
        };
        on_failure(error);
        copy
    })
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the data folder {} is in use by another process", .0.display())]
    Locked(PathBuf),
    #[error("cannot use the data folder {}: {cause}", path.display())]
    Folder { path: PathBuf, cause: io::Error },
    #[error(
        "the data folder {} is marked {found:?}, which this release cannot read",
        path.display()
    )]
    Format { path: PathBuf, found: String },
    #[error(
        "the data folder {} belongs to a member of a cluster; start it with its cluster settings",
        .0.display()
    )]
    Member(PathBuf),
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    /// A member's folder is out of date, and is marked so that its next opening sets it aside.
    #[error("{0}")]
    Reverted(String),
    #[error("storage failed: {0}")]
    Failed(String),
    #[error("the backup failed: {0}")]
    Backup(String),
    #[error("nothing was restored: {0}")]
    Restore(String),
}

impl Error {
    /// Whether this error may only follow from another thread's failure. RocksDB reports a failed
    /// system call as "While ...", and has several other wordings for what then fails too.
    pub fn is_secondary(&self) -> bool {
        matches!(self, Self::Failed(cause) if !cause.contains("While "))
    }

    /// The cause, without the words that say what kind of error it is.
    pub(crate) fn into_cause(self) -> String {
        match self {
            Self::Damaged(cause) | Self::Failed(cause) => cause,
            other => other.to_string(),
        }
    }

    /// Whether the folder is marked with another release's format, as opposed to having a damaged
    /// mark.
    pub(crate) fn is_other_version(&self) -> bool {
        let version = |mark: &str| mark.strip_prefix("lebre data format ")?.parse::<u32>().ok();
        matches!(self, Self::Format { found, .. } if version(found).is_some())
    }
}

impl From<rocksdb::Error> for Error {
    fn from(error: rocksdb::Error) -> Self {
        let kind = error.kind();
        let cause = error.into_string();
        // RocksDB reports a missing file only in these words, and with no kind of its own.
        let is_missing = cause.starts_with("IO error: No such file or directory")
            || cause.contains("does not exist (create_if_missing is false)");
        if is_missing || kind == rocksdb::ErrorKind::Corruption {
            Self::Damaged(cause)
        } else {
            Self::Failed(cause)
        }
    }
}
