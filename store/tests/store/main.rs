//! The store, on real RocksDB in temporary folders.

mod backup;
mod damage;
mod fixture;
mod folder;
mod indexes;
mod reading;
mod sharing;
mod writing;
