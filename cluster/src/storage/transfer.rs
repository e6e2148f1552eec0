//! Snapshots as streams of pages, each read or written off the runtime.

use std::io;

use futures_lite::{StreamExt, stream};
use lebre_store::log::{EntryId, GroupId};
use lebre_store::member::{self, Replica, SnapshotReader, SnapshotWriter, StagedSnapshot};

use super::{Disk, blocking};
use crate::snapshot::Pages;

/// A peer that has taken this many pages is alive, and its copy counts as a long one.
const LONG_COPY_PAGES: u64 = 16;

pub async fn send(disk: &Disk, replica: Replica, applied: EntryId) -> io::Result<Pages> {
    let group = replica.group();
    let retention = disk.retention.clone();
    let reader =
        disk.blocking(move |member| SnapshotReader::new(member, &replica, applied)).await?;
    let estimated_bytes = reader.estimated_bytes();
    let pages = stream::try_unfold((reader, 0), move |(mut reader, sent)| {
        retention.note_sending(group);
        if sent >= LONG_COPY_PAGES {
            retention.note_copying(group);
        }
        blocking(move || Ok(reader.next_page()?.map(|page| (page, (reader, sent + 1)))))
    });
    Ok(Pages { estimated_bytes, pages: pages.boxed() })
}

pub async fn receive(disk: &Disk, group: GroupId, mut pages: Pages) -> io::Result<StagedSnapshot> {
    let free_bytes = || disk.blocking(member::space::free_bytes);
    let mut reservation = disk.space.reserve(group, pages.estimated_bytes, free_bytes().await?)?;
    let mut writer = disk.blocking(move |member| SnapshotWriter::new(member, group)).await?;
    while let Some(page) = pages.pages.try_next().await? {
        reservation.spend(page.len() as u64, free_bytes().await?)?;
        writer = blocking(move || writer.add_page(&page).map(|()| writer)).await?;
    }
    blocking(move || writer.finish()).await
}
