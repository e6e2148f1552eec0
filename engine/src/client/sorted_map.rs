//! A map for a client's few shards or channels. Every message looks one up. Their numbers usually
//! count up without a gap, so that a number's place is found with no search and no hash.

#[derive(Debug)]
pub struct SortedMap<V>(Vec<(u16, V)>);

impl<V> Default for SortedMap<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V> SortedMap<V> {
    #[inline]
    fn search(&self, key: u16) -> Result<usize, usize> {
        let first = self.0.first().map_or(0, |(first, _)| *first);
        let place = usize::from(key.wrapping_sub(first));
        if self.0.get(place).is_some_and(|(own, _)| *own == key) {
            return Ok(place);
        }
        self.0.binary_search_by_key(&key, |(own, _)| *own)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, key: u16) -> Option<&V> {
        self.search(key).ok().map(|index| &self.0[index].1)
    }

    #[inline]
    pub fn get_mut(&mut self, key: u16) -> Option<&mut V> {
        self.search(key).ok().map(|index| &mut self.0[index].1)
    }

    #[inline]
    pub fn get_or_insert_with(&mut self, key: u16, make: impl FnOnce() -> V) -> &mut V {
        let index = self.search(key).unwrap_or_else(|index| {
            self.0.insert(index, (key, make()));
            index
        });
        &mut self.0[index].1
    }

    pub fn remove(&mut self, key: u16) -> Option<V> {
        self.search(key).ok().map(|index| self.0.remove(index).1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u16, &V)> {
        self.0.iter().map(|(key, value)| (*key, value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u16, &mut V)> {
        self.0.iter_mut().map(|(key, value)| (*key, value))
    }
}
