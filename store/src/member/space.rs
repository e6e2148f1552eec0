//! What a member's data takes of its disk, and the folders that it has set aside after damage.

use std::fs;
use std::path::{Path, PathBuf};

use rocksdb::properties::LIVE_SST_FILES_SIZE;

use super::identity::IdentityFile;
use super::{IDENTITY, KEEP, Member, Origin, data};
use crate::error::Error;
use crate::files::{self, failed};
use crate::folder::Folder;
use crate::log::GroupId;

/// What the folder's file system has free.
pub fn free_bytes(member: &Member) -> Result<u64, Error> {
    let path = &member.shared.path;
    let disk = rustix::fs::statvfs(path).map_err(|error| failed(path)(error.into()))?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// About what the group takes in RocksDB's files.
pub fn stored_bytes(member: &Member, group: GroupId) -> u64 {
    let database = &member.shared.storage.database;
    let sizes = database.durable().into_iter().zip(data::keys(group)).flat_map(|(family, keys)| {
        let range = rocksdb::Range::new(&keys.start, &keys.end);
        database.db.get_approximate_sizes_cf(family, &[range])
    });
    sizes.sum()
}

/// What all groups take in RocksDB's files.
pub fn table_bytes(member: &Member) -> Result<u64, Error> {
    let database = &member.shared.storage.database;
    let size = |family| database.db.property_int_value_cf(family, LIVE_SST_FILES_SIZE);
    database.durable().into_iter().map(|family| Ok(size(family)?.unwrap_or(0))).sum()
}

/// The folders that were set aside, and that hold nothing but a replica of this cluster's data.
/// One of another or an unknown cluster, or with another history, may be a last copy.
pub fn set_aside_replicas(member: &Member) -> Result<Vec<PathBuf>, Error> {
    let Origin::Member(own) = member.origin() else { return Ok(Vec::new()) };
    let path = &member.shared.path;
    let mut replicas = Vec::new();
    for entry in fs::read_dir(path).map_err(failed(path))? {
        let entry = entry.map_err(failed(path))?;
        let is_ours = |identity_file: IdentityFile| identity_file.identity.cluster == own.cluster;
        if entry.file_name().to_string_lossy().starts_with("damaged-")
            && entry.path().join(KEEP).try_exists().is_ok_and(|is_kept| !is_kept)
            && IdentityFile::load(&entry.path()).is_ok_and(is_ours)
        {
            replicas.push(entry.path());
        }
    }
    Ok(replicas)
}

/// Deletes a folder that was set aside, unless a salvage is reading it. Its identity goes last, so
/// that a crash leaves a folder that [`set_aside_replicas`] still lists.
pub fn delete_set_aside(folder: &Path) -> Result<(), Error> {
    let _lock = Folder::lock(folder)?;
    for entry in fs::read_dir(folder).map_err(failed(folder))? {
        let path = entry.map_err(failed(folder))?.path();
        if path.is_dir() {
            files::remove_if_present(&path).map_err(failed(&path))?;
        } else if !path.ends_with(IDENTITY) {
            fs::remove_file(&path).map_err(failed(&path))?;
        }
    }
    files::remove_if_present(folder).map_err(failed(folder))
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::Limits;
    use crate::member::{Identity, damage};

    fn open(folder: &TempDir) -> Member {
        Member::open(folder.path(), true, Limits::default(), |_| ()).unwrap()
    }

    #[test]
    fn only_a_damaged_replica_of_this_cluster_may_be_deleted() {
        let folder = TempDir::new().unwrap();
        let identity = |cluster| Identity { cluster, node: "a".into(), folder: 1 };
        let member = open(&folder);
        member.enter(identity(1)).unwrap();
        member.mark_damaged("the others have gone on without it").unwrap();
        drop(member);
        assert_eq!(set_aside_replicas(&open(&folder)).unwrap().len(), 0);

        damage::mark(folder.path(), "a bad checksum").unwrap();
        assert_eq!(set_aside_replicas(&open(&folder)).unwrap().len(), 1);

        fs::remove_file(folder.path().join(IDENTITY)).unwrap();
        let member = open(&folder);
        member.enter(identity(2)).unwrap();
        assert_eq!(set_aside_replicas(&member).unwrap().len(), 0);
    }
}
