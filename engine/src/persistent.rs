//! Collections that share their structure with their clones, so that a change copies one path.

pub type Map<K, V> = rpds::HashTrieMapSync<K, V, foldhash::quality::RandomState>;
pub type Set<T> = rpds::HashTrieSetSync<T, foldhash::quality::RandomState>;
