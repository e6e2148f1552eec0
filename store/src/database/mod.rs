//! RocksDB, set up for queues.

pub mod applied;
mod deleted_ranges;
mod expired_ids;
pub mod reader;
pub mod reclaim;
mod sharing;
pub mod staging;

use std::path::Path;

use lebre_engine::data::{Chunk, Tier};
use parking_lot::RwLock;
use rocksdb::properties::CUR_SIZE_ACTIVE_MEM_TABLE;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, ColumnFamily, DB, DBCompressionType,
    DBRecoveryMode, FlushOptions, IteratorMode, Options, ReadOptions, WriteBatch, WriteOptions,
};

use self::expired_ids::ShardTimes;
use self::reclaim::Garbage;
use crate::contents::Contents;
use crate::error::Error;
use crate::folder::Folder;
use crate::old_log;

const MIB: usize = 1024 * 1024;
const CHUNK_MEMTABLE_BYTES: usize = 16 * MIB;
const LARGE_MEMTABLE_BYTES: usize = 2 * MIB;
/// The names of the families, by tier.
const CHUNKS: [&str; 2] = ["chunks", "scratch-chunks"];
const INDEX: [&str; 2] = ["index", "scratch-index"];
/// Chunks have a family of their own so that a growing backlog makes files that do not overlap,
/// which compaction moves instead of rewriting.
const DURABLE: [&str; 3] = [
    rocksdb::DEFAULT_COLUMN_FAMILY_NAME,
    CHUNKS[Tier::Durable as usize],
    INDEX[Tier::Durable as usize],
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Node,
    WorkingCopy,
}

pub struct Database {
    pub db: DB,
    pub garbage: Garbage,
    pub shard_times: ShardTimes,
    /// Held by whoever follows references to shared chunks, so that none is deleted under them. A
    /// snapshot would do that too, but releasing one makes RocksDB rewrite a whole backlog.
    pub reading: RwLock<()>,
    /// Dropped after `db`, so that the lock outlasts the last write.
    _folder: Folder,
}

impl Database {
    pub fn open(folder: Folder) -> Result<Self, Error> {
        Self::open_with(folder, Purpose::Node)
    }

    /// For a salvage's working copy. A compaction would copy the tables that it shares with the
    /// original, and one that met damage would stop all writes.
    pub fn open_copy(folder: Folder) -> Result<Self, Error> {
        Self::open_with(folder, Purpose::WorkingCopy)
    }

    fn open_with(folder: Folder, purpose: Purpose) -> Result<Self, Error> {
        let mut options = database_options(folder.is_new());
        // A crash must leave all families at the same write.
        options.set_atomic_flush(true);
        let cache = Cache::new_lru_cache(8 * MIB);
        let is_copy = purpose == Purpose::WorkingCopy;
        let shard_times = ShardTimes::default();
        let configure = |(name, mut options): (&'static str, Options)| {
            options.set_disable_auto_compactions(is_copy);
            if INDEX.contains(&name) {
                shard_times.filter_compactions(&mut options);
            }
            (name, options)
        };
        // The binding keeps alive only the filters that the database was opened with, so the
        // scratch families must be made again with these very options.
        let scratch = [
            (CHUNKS[Tier::Scratch as usize], chunk_options(&cache, 8 * MIB)),
            (INDEX[Tier::Scratch as usize], index_options(&cache)),
        ]
        .map(configure);
        let durable = DURABLE.into_iter().zip(durable_options(&cache)).map(configure);
        let families = durable.chain(scratch.clone());
        let mut db = DB::open_cf_with_opts(&options, folder.database_path(), families)?;
        if !is_copy {
            old_log::retire(&db)?;
        }
        for (name, options) in scratch {
            db.drop_cf(name)?;
            db.create_cf(name, &options)?;
        }
        if folder.is_new() {
            folder.mark_initialised()?;
        }
        let garbage = Garbage::default();
        Ok(Self { db, garbage, shard_times, reading: RwLock::default(), _folder: folder })
    }

    pub fn contents(&self) -> Result<Contents, Error> {
        let mut contents = Contents::default();
        for entry in self.db.iterator(IteratorMode::Start) {
            let (key, value) = entry?;
            contents.add(&key, &value)?;
        }
        Ok(contents)
    }

    pub fn chunks(&self, tier: Tier) -> &ColumnFamily {
        self.family(CHUNKS[tier as usize])
    }

    pub fn index(&self, tier: Tier) -> &ColumnFamily {
        self.family(INDEX[tier as usize])
    }

    /// The families of records, chunks and indexes.
    pub fn durable(&self) -> [&ColumnFamily; 3] {
        DURABLE.map(|name| self.family(name))
    }

    /// Writes without RocksDB's log, so the batch is durable only after a flush.
    pub fn write(&self, batch: WriteBatch) -> Result<(), Error> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        Ok(self.db.write_opt(batch, &options)?)
    }

    pub fn flush_durable(&self) -> Result<(), Error> {
        Ok(self.db.flush_cfs_opt(&self.durable(), &FlushOptions::default())?)
    }

    pub fn flush_family(&self, family: &ColumnFamily) -> Result<(), Error> {
        self.flush_family_with(family, &FlushOptions::default())
    }

    /// Flushes a family. All durable families are flushed together, because even an
    /// atomic flush takes only the families that it is given.
    fn flush_family_with(
        &self,
        family: &ColumnFamily,
        options: &FlushOptions,
    ) -> Result<(), Error> {
        if self.durable().iter().any(|durable| std::ptr::eq(*durable, family)) {
            return Ok(self.db.flush_cfs_opt(&self.durable(), options)?);
        }
        Ok(self.db.flush_cf_opt(family, options)?)
    }

    /// Starts a new memory table if a very large value would overfill this one. RocksDB does that
    /// only afterwards, so its tables would be up to twice their size. A failure shows in the write.
    pub fn make_room(&self, family: &ColumnFamily, bytes: usize) {
        if bytes <= Chunk::MAX_WHOLE_BYTES {
            return;
        }
        let used = self.memory_table_bytes(family);
        if used > Chunk::MAX_WHOLE_BYTES && used + bytes > CHUNK_MEMTABLE_BYTES {
            let mut options = FlushOptions::default();
            options.set_wait(false);
            drop(self.flush_family_with(family, &options));
        }
    }

    /// Flushes only the large memory tables, or a long memory alarm would make a file of every few
    /// acks.
    pub fn flush_large_memory_tables(&self) -> Result<(), Error> {
        let scratch = [self.chunks(Tier::Scratch), self.index(Tier::Scratch)];
        let mut families = self.durable().into_iter().chain(scratch);
        families.try_for_each(|family| {
            let is_large = self.memory_table_bytes(family) > LARGE_MEMTABLE_BYTES;
            if is_large { self.flush_family(family) } else { Ok(()) }
        })
    }

    fn memory_table_bytes(&self, family: &ColumnFamily) -> usize {
        let used = self.db.property_int_value_cf(family, CUR_SIZE_ACTIVE_MEM_TABLE);
        used.ok().flatten().and_then(|used| usize::try_from(used).ok()).unwrap_or(0)
    }

    fn family(&self, name: &str) -> &ColumnFamily {
        self.db.cf_handle(name).expect("every family is opened with the database")
    }
}

/// For values that are read once.
pub fn uncached() -> ReadOptions {
    let mut options = ReadOptions::default();
    options.fill_cache(false);
    options
}

/// Opens a database without changing it. The end of every table is read, so that a missing table is
/// an error.
pub fn open_read_only(path: &Path, skips_log_damage: bool) -> Result<DB, Error> {
    let mut options = database_options(false);
    options.set_max_open_files(-1);
    if skips_log_damage {
        options.set_wal_recovery_mode(DBRecoveryMode::SkipAnyCorruptedRecord);
        options.set_track_and_verify_wals_in_manifest(false);
    }
    let families = DURABLE.into_iter().zip(durable_options(&Cache::new_lru_cache(8 * MIB)));
    Ok(DB::open_cf_with_opts_for_read_only(&options, path, families, false)?)
}

/// Opens a repaired database, and makes again the families that the repair forgot because they had
/// no table.
pub fn open_repaired(path: &Path) -> Result<DB, Error> {
    let mut families = DB::list_cf(&Options::default(), path)?;
    families.extend(DURABLE.map(String::from));
    families.sort_unstable();
    families.dedup();
    let mut options = Options::default();
    options.set_disable_auto_compactions(true);
    let families = families.into_iter().map(|name| (name, options.clone()));
    Ok(DB::open_cf_with_opts(&database_options(false), path, families)?)
}

/// In the order of [`Database::durable`].
pub fn durable_families(db: &DB) -> Result<Vec<&ColumnFamily>, Error> {
    let missing = |name| Error::Damaged(format!("the family {name} is missing"));
    DURABLE.into_iter().map(|name| db.cf_handle(name).ok_or_else(|| missing(name))).collect()
}

/// In the order of [`Database::durable`].
pub fn durable_options(cache: &Cache) -> [Options; 3] {
    let mut records = family_options(&table_options(cache), 4 * MIB);
    // Each flush of chunks adds a tiny file here, which is no reason to slow writes.
    records.set_level_zero_slowdown_writes_trigger(64);
    records.set_level_zero_stop_writes_trigger(96);
    [records, chunk_options(cache, CHUNK_MEMTABLE_BYTES), index_options(cache)]
}

fn database_options(create: bool) -> Options {
    let mut options = Options::default();
    options.create_if_missing(create);
    // A crash can fall between dropping a scratch family and making it again.
    options.create_missing_column_families(true);
    // The default mode silently drops everything after a damaged log record.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_track_and_verify_wals_in_manifest(true);
    options.set_max_open_files(256);
    // With one thread for compactions, the other families would wait behind that of the chunks.
    options.set_max_background_jobs(4);
    options.set_skip_stats_update_on_db_open(true);
    options.set_allow_concurrent_memtable_write(false);
    options.set_avoid_unnecessary_blocking_io(true);
    // Trickling table files out keeps their final sync from delaying the log's.
    options.set_bytes_per_sync(MIB as u64);
    options.set_stats_dump_period_sec(0);
    options.set_log_level(rocksdb::LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(4 * MIB);
    options.set_max_manifest_file_size(16 * MIB);
    options
}

fn table_options(cache: &Cache) -> BlockBasedOptions {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(cache);
    // Outside the cache, indexes would grow with the backlog.
    table.set_cache_index_and_filter_blocks(true);
    table
}

fn chunk_options(cache: &Cache, memtable_bytes: usize) -> Options {
    let mut table = table_options(cache);
    table.set_block_size(Chunk::FULL_BYTES);
    family_options(&table, memtable_bytes)
}

fn index_options(cache: &Cache) -> Options {
    let mut table = table_options(cache);
    // Most ids that are looked up are new. In partitions, a filter need not fit the cache whole.
    table.set_bloom_filter(10.0, false);
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    let mut options = family_options(&table, 8 * MIB);
    options.set_memtable_prefix_bloom_ratio(0.02);
    options.set_memtable_whole_key_filtering(true);
    options
}

fn family_options(table: &BlockBasedOptions, memtable_bytes: usize) -> Options {
    let mut options = Options::default();
    options.set_block_based_table_factory(table);
    // The Rust binding has no setter for these.
    let settings = [
        // After each deleted queue, the next read sorts all the deleted ranges that are in memory.
        "memtable_max_range_deletions=500",
        // A large value starts a new block, or reading a small neighbour would read all of it.
        "block_based_table_factory={block_size_deviation=99}",
    ];
    let mut options =
        options.get_options_from_string(settings.join(";")).expect("RocksDB has these options");
    options.set_compression_type(DBCompressionType::None);
    options.set_write_buffer_size(memtable_bytes);
    options.set_max_write_buffer_number(3);
    // Compacts a file that has 64 deletes in any 128 entries, or is half deletes.
    options.add_compact_on_deletion_collector_factory(128, 64, 0.5);
    options
}
