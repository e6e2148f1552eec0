//! Cutting the power to a data folder.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use rand::Rng;

use super::shadow::{Shadow, copy_changes};

const PAGE_BYTES: usize = 4096;

/// Records the syncs of the processes in which it is installed, so that a cut can take away the
/// rest.
pub struct PowerSupply {
    data_dir: PathBuf,
    shadow: Shadow,
}

impl PowerSupply {
    /// All that the folder holds now counts as synced.
    pub fn of(data_dir: &Path) -> io::Result<Self> {
        let folder = data_dir.with_extension("synced");
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder)?;
        fs::create_dir_all(data_dir)?;
        let mut supply = Self { data_dir: data_dir.into(), shadow: Shadow::new(folder) };
        supply.record_all(data_dir)?;
        Ok(supply)
    }

    fn record_all(&mut self, path: &Path) -> io::Result<()> {
        self.shadow.record(path)?;
        if path.is_dir() {
            fs::read_dir(path)?.try_for_each(|entry| self.record_all(&entry?.path()))?;
        }
        Ok(())
    }

    pub fn install<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        crate::preload::preload(command, "faulty_disk")
            .env("DISK_SHADOW", self.data_dir.with_extension("synced"))
    }

    /// Like [`install`](Self::install), and the process dies once it has made `count` syncs and is
    /// about to make another.
    pub fn install_until_sync<'a>(&self, command: &'a mut Command, count: u32) -> &'a mut Command {
        self.install(command).env("DISK_LAST_SYNC", count.to_string())
    }

    /// Removes from the folder what was not synced. The process must be dead. With `partial`, a
    /// random part of the unsynced data stays, as if the disk had written it by itself.
    pub fn cut(&mut self, mut partial: Option<&mut impl Rng>) -> io::Result<()> {
        let data_dir = self.data_dir.clone();
        let rebuilt = self.data_dir.with_extension("rebuilt");
        self.rebuild(fs::metadata(&data_dir)?.ino(), &data_dir, &rebuilt, &mut partial)?;
        fs::remove_dir_all(&data_dir)?;
        fs::rename(rebuilt, &data_dir)?;
        *self = Self::of(&data_dir)?;
        Ok(())
    }

    fn rebuild(
        &mut self,
        inode: u64,
        live: &Path,
        to: &Path,
        partial: &mut Option<&mut impl Rng>,
    ) -> io::Result<()> {
        let is_live =
            |path: &Path, inode| fs::metadata(path).is_ok_and(|metadata| metadata.ino() == inode);
        fs::create_dir(to)?;
        let entries = if partial.is_some() && is_live(live, inode) {
            self.shadow.list(live)?
        } else {
            fs::read_to_string(self.shadow.place_of(inode)).unwrap_or_default()
        };
        for line in entries.lines() {
            let [kind, inode, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
            let inode = inode.parse().map_err(io::Error::other)?;
            let live = live.join(name);
            let to = to.join(name);
            if kind == "d" {
                self.rebuild(inode, &live, &to, partial)?;
                continue;
            }
            File::create(&to)?;
            if let Ok(synced) = File::open(self.shadow.place_of(inode)) {
                copy_changes(&synced, synced.metadata()?.len(), &to)?;
            }
            if let Some(random) = partial.as_mut().filter(|_| is_live(&live, inode)) {
                keep_some(&File::open(live)?, &File::options().write(true).open(to)?, random)?;
            }
        }
        Ok(())
    }
}

/// A file that has grown keeps any start of what was added, as on a file system that writes a
/// size after its data. Of what was overwritten, each page is kept or not.
fn keep_some(written: &File, synced: &File, random: &mut impl Rng) -> io::Result<()> {
    let old_size = synced.metadata()?.len();
    let new_size = written.metadata()?.len();
    let size = random.random_range(old_size..=new_size.max(old_size));
    synced.set_len(size)?;
    let mut page = [0; PAGE_BYTES];
    let mut offset = 0;
    while let Ok(data) = rustix::fs::seek(written, rustix::fs::SeekFrom::Data(offset)) {
        offset = data + PAGE_BYTES as u64;
        if offset > old_size && size > old_size || random.random() {
            let count = written.read_at(&mut page, data)?;
            synced.write_all_at(&page[..count], data)?;
        }
    }
    synced.set_len(size)
}
