//! RocksDB, set up for queues.

use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, DB, DBCompressionType, DBRecoveryMode, Options,
};

use crate::batch::Tier;
use crate::chunk::Chunk;
use crate::error::Error;
use crate::folder::Folder;
use crate::reclaim::Shrinkage;

const MIB: usize = 1024 * 1024;
const CHUNKS: &str = "chunks";
const SCRATCH: &str = "scratch";

pub struct Database {
    pub db: DB,
    pub shrinkage: Shrinkage,
    /// Dropped after `db`, so that the lock outlasts the last write.
    _folder: Folder,
}

impl Database {
    pub fn open(folder: Folder) -> Result<Self, Error> {
        let cache = Cache::new_lru_cache(8 * MIB);
        let scratch = family_options(&cache, 8 * MIB, Chunk::FULL_BYTES);
        // Chunks have a family of their own so that a growing backlog makes files that do not
        // overlap, which compaction moves instead of rewriting.
        let families = [
            (rocksdb::DEFAULT_COLUMN_FAMILY_NAME, family_options(&cache, 4 * MIB, 4096)),
            (CHUNKS, family_options(&cache, 16 * MIB, Chunk::FULL_BYTES)),
            (SCRATCH, scratch.clone()),
        ];
        let options = database_options(folder.is_new());
        let mut db = DB::open_cf_with_opts(&options, folder.database_path(), families)?;
        db.drop_cf(SCRATCH)?;
        db.create_cf(SCRATCH, &scratch)?;
        if folder.is_new() {
            folder.mark_initialised()?;
        }
        Ok(Self { db, shrinkage: Shrinkage::default(), _folder: folder })
    }

    pub fn family(&self, tier: Tier) -> &ColumnFamily {
        let name = match tier {
            Tier::Durable => CHUNKS,
            Tier::Scratch => SCRATCH,
        };
        self.db.cf_handle(name).expect("both families are opened with the database")
    }
}

fn database_options(create: bool) -> Options {
    let mut options = Options::default();
    options.create_if_missing(create);
    // A crash can fall between dropping the scratch family and making it again.
    options.create_missing_column_families(true);
    // The default mode silently drops everything after a damaged log record.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_track_and_verify_wals_in_manifest(true);
    // Bounds the log that start-up replays.
    options.set_max_total_wal_size(96 * MIB as u64);
    options.set_max_open_files(256);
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

fn family_options(cache: &Cache, memtable_bytes: usize, block_bytes: usize) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_size(block_bytes);
    table.set_block_cache(cache);
    // Outside the cache, indexes would grow with the backlog.
    table.set_cache_index_and_filter_blocks(true);

    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::None);
    options.set_write_buffer_size(memtable_bytes);
    options.set_max_write_buffer_number(3);
    // Compacts a file that has 64 deletes in any 128 entries, or is half deletes.
    options.add_compact_on_deletion_collector_factory(128, 64, 0.5);
    options
}
