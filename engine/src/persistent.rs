//! Collections that share their structure with their clones, so that a change copies one path.

use std::borrow::Borrow;
use std::hash::Hash;

pub type Map<K, V> = rpds::HashTrieMapSync<K, V, foldhash::quality::RandomState>;
type Set<T> = rpds::HashTrieSetSync<T, foldhash::quality::RandomState>;

/// A set of members for each key. A key whose set becomes empty is removed.
#[derive(Clone)]
pub struct MultiMap<K: Eq + Hash, T: Eq + Hash>(Map<K, Set<T>>);

impl<K: Eq + Hash, T: Eq + Hash> Default for MultiMap<K, T> {
    fn default() -> Self {
        Self(Map::default())
    }
}

impl<K: Clone + Eq + Hash, T: Eq + Hash> MultiMap<K, T> {
    pub fn get(&self, key: &K) -> impl Iterator<Item = &T> + use<'_, K, T> {
        self.0.get(key).into_iter().flatten()
    }

    pub fn insert(&mut self, key: K, member: T) {
        match self.0.get_mut(&key) {
            Some(set) => set.insert_mut(member),
            None => self.0.insert_mut(key, Set::default().insert(member)),
        }
    }

    pub fn remove<M: Eq + Hash>(&mut self, key: &K, member: &M)
    where
        T: Borrow<M>,
    {
        let Some(set) = self.0.get_mut(key) else { return };
        set.remove_mut(member);
        if set.is_empty() {
            self.0.remove_mut(key);
        }
    }
}
