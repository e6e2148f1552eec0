//! Topic matching: `*` stands for one word and `#` for any number.

use smallvec::SmallVec;

use super::trie::Trie;

/// The nodes that the words so far lead to, and whether each is a `#`.
type States<'a> = SmallVec<[(&'a Trie, bool); 8]>;

/// The empty key has no words; `.` has two empty ones.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').filter(move |_| !key.is_empty())
}

/// Follows all patterns at once, a word at a time, so that no pattern can cause backtracking.
/// The walk gives up when `steps_left` runs out.
pub fn walk<'a>(root: &'a Trie, key: &[u8], steps_left: &mut usize, at_end: impl FnMut(&'a Trie)) {
    let [mut states, mut next] = [&mut States::new(), &mut States::new()];
    enter(states, root, false);
    for word in words(key) {
        *steps_left = steps_left.saturating_sub(states.len());
        if *steps_left == 0 {
            return;
        }
        for &(node, is_hash) in &*states {
            if is_hash {
                enter(next, node, true);
            }
            let literal = if word == b"#" { None } else { node.child(word) };
            for child in literal.into_iter().chain(node.star()) {
                enter(next, child, false);
            }
        }
        next.sort_unstable_by_key(|&(node, _)| std::ptr::from_ref(node));
        next.dedup_by_key(|&mut (node, _)| std::ptr::from_ref(node));
        std::mem::swap(&mut states, &mut next);
        next.clear();
    }
    states.iter().map(|&(node, _)| node).for_each(at_end);
}

/// Adds a node, and those that follow it through a `#` that takes no word.
fn enter<'a>(states: &mut States<'a>, mut node: &'a Trie, is_hash: bool) {
    states.push((node, is_hash));
    while let Some(hash) = node.hash() {
        states.push((hash, true));
        node = hash;
    }
}

/// The words of a pattern, with each run of `#` as one: they mean the same and cost less.
pub fn pattern(key: &[u8]) -> Vec<Box<[u8]>> {
    let mut path: Vec<Box<[u8]>> = words(key).map(Into::into).collect();
    path.dedup_by(|a, b| **a == *b"#" && a == b);
    path
}
