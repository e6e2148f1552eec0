//! Reading every key of a family that can be read, past whatever is damaged.

use std::ops::Bound::{self, Excluded, Unbounded};
use std::ops::RangeBounds;

use rocksdb::{DB, ReadOptions};

use crate::database::durable_families;
use crate::error::Error;

/// Longer than every key of fixed length.
const PROBE_BYTES: usize = 32;

#[derive(Clone, Copy)]
pub enum Family {
    Records,
    Chunks,
    Index,
}

pub struct Source {
    pub db: DB,
    /// A copy of `db` without the damaged tables. A bad block hides the keys of its range in every
    /// other table too, and the copy can read those.
    pub spare: Option<DB>,
}

type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<(), Error>;
type Keys<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

impl Source {
    /// `None` if the value is missing, or damage hides it.
    pub fn get(&self, family: Family, key: &[u8]) -> Option<Vec<u8>> {
        let get = |db: &DB| db.get_cf(durable_families(db).ok()?[family as usize], key).ok()?;
        get(&self.db).or_else(|| get(self.spare.as_ref()?))
    }

    /// Returns RocksDB's words for each stretch that is damaged.
    pub fn walk(
        &self,
        family: Family,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), Error>,
    ) -> Result<Vec<String>, Error> {
        walk(&self.db, self.spare.as_ref(), family, (Unbounded, Unbounded), &mut visit)
    }
}

fn walk(
    db: &DB,
    spare: Option<&DB>,
    family: Family,
    keys: Keys<'_>,
    visit: Visit<'_>,
) -> Result<Vec<String>, Error> {
    let handle = durable_families(db)?[family as usize];
    // An iterator that has failed may keep its error, so each seek gets a new one.
    let seek = |key: &[u8]| {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        let mut iterator = db.raw_iterator_cf_opt(handle, options);
        iterator.seek(key);
        iterator
    };
    let mut faults = Vec::new();
    let mut last = if let Excluded(key) = keys.0 { key.to_vec() } else { Vec::new() };
    let is_past = |key: &[u8]| matches!(keys.1, Excluded(end) if key >= end);
    loop {
        let mut iterator = seek(&last);
        while let Some((key, value)) = iterator.item().filter(|(key, _)| !is_past(key)) {
            if RangeBounds::<[u8]>::contains(&keys, key) {
                visit(key, value)?;
            }
            key.clone_into(&mut last);
            iterator.next();
        }
        let Err(fault) = iterator.status() else { return Ok(faults) };
        faults.push(fault.into_string());
        let next = first_readable(&last, |key| seek(key).status().is_ok());
        if let Some(spare) = spare {
            walk(
                spare,
                None,
                family,
                (Excluded(&last), next.as_deref().map_or(Unbounded, Excluded)),
                visit,
            )?;
        }
        match next.filter(|key| !is_past(key)) {
            Some(key) => last = key,
            None => return Ok(faults),
        }
    }
}

/// The least key above `after` at which reading works again. The search takes keys as numbers,
/// doubles its stride until it is past the damage, and then halves its way back.
fn first_readable(after: &[u8], is_readable: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
    let mut bad = after.to_vec();
    bad.resize(after.len().max(PROBE_BYTES), 0);
    let clears = |from: &[u8], bit| plus_bit(from, bit).is_none_or(|key| is_readable(&key));
    let stride = (0..bad.len() * 8).find(|bit| clears(&bad, *bit))?;
    for bit in (0..stride).rev() {
        if !clears(&bad, bit) {
            bad = plus_bit(&bad, bit)?;
        }
    }
    plus_bit(&bad, 0)
}

/// `None` past the last key of that length.
fn plus_bit(key: &[u8], bit: usize) -> Option<Vec<u8>> {
    let mut sum = key.to_vec();
    let mut carry = 1 << (bit % 8);
    for byte in sum.iter_mut().rev().skip(bit / 8) {
        let overflows;
        (*byte, overflows) = byte.overflowing_add(carry);
        if !overflows {
            return Some(sum);
        }
        carry = 1;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_resumes_right_after_the_damage() {
        for (after, last_bad) in
            [(&b""[..], &b"\x00\x07"[..]), (b"a\xff", b"b\x00\x01"), (b"q", b"r")]
        {
            let mut expected = last_bad.to_vec();
            expected.resize(PROBE_BYTES, 0);
            let found = first_readable(after, |key| key > &expected[..]);
            assert_eq!(found, plus_bit(&expected, 0));
        }
        assert_eq!(first_readable(b"a", |_| false), None);
    }
}
