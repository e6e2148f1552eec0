//! Topic matching: `*` stands for one word and `#` for any number.

use super::trie::Trie;

/// The empty key has no words; `.` has two empty ones.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').filter(move |_| !key.is_empty())
}

/// Follows all patterns at once, a word at a time, so that no pattern can cause backtracking.
pub fn walk<'a>(root: &'a Trie, key: &[u8], at_end: impl FnMut(&'a Trie)) {
    let mut states = Vec::new();
    let mut next = Vec::new();
    enter(&mut states, root, false);
    for word in words(key) {
        for &(node, is_hash) in &states {
            if is_hash {
                enter(&mut next, node, true);
            }
            let literal = if word == b"#" { None } else { node.child(word) };
            for child in literal.into_iter().chain(node.child(b"*")) {
                enter(&mut next, child, false);
            }
        }
        next.sort_unstable_by_key(|&(node, _)| std::ptr::from_ref(node));
        next.dedup_by_key(|&mut (node, _)| std::ptr::from_ref(node));
        std::mem::swap(&mut states, &mut next);
        next.clear();
    }
    states.into_iter().map(|(node, _)| node).for_each(at_end);
}

/// Adds a node, and those that follow it through a `#` that takes no word.
fn enter<'a>(states: &mut Vec<(&'a Trie, bool)>, mut node: &'a Trie, is_hash: bool) {
    states.push((node, is_hash));
    while let Some(hash) = node.child(b"#") {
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
