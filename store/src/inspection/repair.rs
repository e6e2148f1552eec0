//! RocksDB's repair, for a database that does not open. The repair lists anew the files that are
//! whole.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{self, Path};

use rocksdb::{DB, Options};

use crate::database::{self, Database};
use crate::error::Error;
use crate::files::failed;
use crate::folder::{self, Folder};

/// Above the number of any real file.
const FIRST_SPARE_NUMBER: u64 = 1 << 40;

/// Works on `copy`, which it makes, and leaves out the tables that `damage` names.
pub fn repaired(folder: &Path, copy: &Path, damage: &[String]) -> Result<DB, Error> {
    copy_database(folder, copy, damage)?;
    announce_families(copy)?;
    DB::repair(&Options::default(), copy)?;
    database::open_repaired(copy)
}

/// Makes `copy` a database that can be written to, without the tables that `damage` names.
pub fn copy_database(folder: &Path, copy: &Path, damage: &[String]) -> Result<(), Error> {
    let original = folder.join(folder::DATABASE);
    fs::create_dir_all(copy).map_err(failed(copy))?;
    for entry in fs::read_dir(&original).map_err(failed(&original))? {
        let from = entry.map_err(failed(&original))?.path();
        let name = from.file_name().unwrap_or_default().to_string_lossy();
        let to = copy.join(&*name);
        // Tables are never written to, so a link will do where there can be one.
        let is_table = from.extension().is_some_and(|extension| extension == "sst");
        if is_table && damage.iter().any(|cause| cause.contains(&*name)) {
            continue;
        }
        let link = || fs::hard_link(&from, &to).or_else(|_| symlink(path::absolute(&from)?, &to));
        if from.is_file() && !(is_table && link().is_ok()) {
            fs::copy(&from, &to).map_err(failed(&from))?;
        }
    }
    Ok(())
}

/// The repair learns of families from their tables, and drops what the log has for any other. So
/// each gets a table that deletes a key which nothing uses.
fn announce_families(copy: &Path) -> Result<(), Error> {
    let empty = Database::open(Folder::open(&copy.with_extension("families"))?)?;
    for family in empty.durable() {
        empty.db.delete_cf(family, [])?;
    }
    empty.flush_durable()?;
    for (number, table) in (FIRST_SPARE_NUMBER..).zip(empty.db.live_files()?) {
        let from = empty.db.path().join(table.name.trim_start_matches('/'));
        fs::copy(&from, copy.join(format!("{number}.sst"))).map_err(failed(&from))?;
    }
    Ok(())
}
