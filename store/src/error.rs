use std::io;
use std::path::PathBuf;
use std::sync::Arc;

/// Tells the node that it must stop, and gives the error back.
pub type Report = Arc<dyn Fn(Error) -> Error + Send + Sync>;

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
    #[error("storage failed: {0}")]
    Failed(String),
    #[error("the backup failed: {0}")]
    Backup(String),
    #[error("nothing was restored: {0}")]
    Restore(String),
}

impl From<rocksdb::Error> for Error {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            rocksdb::ErrorKind::Corruption => Self::Damaged(error.into_string()),
            _ => Self::Failed(error.into_string()),
        }
    }
}
