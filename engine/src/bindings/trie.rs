//! A persistent trie: a clone is free, and a change copies one path.

use crate::data::records::Destination;
use crate::persistent::Map;

pub type Path = Vec<Box<[u8]>>;

#[derive(Clone, Default)]
pub struct Trie {
    children: Option<Map<Box<[u8]>, Trie>>,
    ends: Ends,
    /// Whether the node has the children `*` and `#`. Knowing that spares a topic walk most lookups.
    has_star: bool,
    has_hash: bool,
}

/// Where the bindings that end at a node lead. Most nodes have one or none.
#[derive(Clone, Default)]
enum Ends {
    #[default]
    None,
    One(Destination),
    /// Counted, because bindings that differ only in their arguments can share a path.
    Many(Map<Destination, u32>),
}

impl Trie {
    pub fn child(&self, step: &[u8]) -> Option<&Self> {
        self.children.as_ref()?.get(step)
    }

    #[inline]
    pub fn star(&self) -> Option<&Self> {
        self.has_star.then(|| self.child(b"*"))?
    }

    #[inline]
    pub fn hash(&self) -> Option<&Self> {
        self.has_hash.then(|| self.child(b"#"))?
    }

    fn note_wildcards(&mut self) {
        self.has_star = self.child(b"*").is_some();
        self.has_hash = self.child(b"#").is_some();
    }

    pub fn child_count(&self) -> usize {
        self.children.as_ref().map_or(0, Map::size)
    }

    pub fn children(&self) -> impl Iterator<Item = (&[u8], &Self)> {
        self.children.iter().flatten().map(|(step, child)| (&**step, child))
    }

    pub fn for_each_destination<'a>(&'a self, found: &mut impl FnMut(&'a Destination)) {
        match &self.ends {
            Ends::None => {}
            Ends::One(destination) => found(destination),
            Ends::Many(destinations) => destinations.keys().for_each(found),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.children.is_none() && matches!(self.ends, Ends::None)
    }

    pub fn insert(&mut self, path: &[Box<[u8]>], destination: &Destination) {
        let Some((step, rest)) = path.split_first() else {
            return self.ends.insert(destination);
        };
        let children = self.children.get_or_insert_default();
        if let Some(child) = children.get_mut(step) {
            child.insert(rest, destination);
        } else {
            let mut child = Self::default();
            child.insert(rest, destination);
            children.insert_mut(step.clone(), child);
            self.note_wildcards();
        }
    }

    /// Undoes one `insert` with the same arguments.
    pub fn remove(&mut self, path: &[Box<[u8]>], destination: &Destination) {
        let Some((step, rest)) = path.split_first() else {
            return self.ends.remove(destination);
        };
        let Some(children) = &mut self.children else { return };
        let Some(child) = children.get_mut(step) else { return };
        child.remove(rest, destination);
        if child.is_empty() {
            children.remove_mut(step);
        }
        self.children.take_if(|children| children.is_empty());
        self.note_wildcards();
    }
}

impl Ends {
    fn insert(&mut self, destination: &Destination) {
        match self {
            Self::None => *self = Self::One(destination.clone()),
            Self::One(first) => {
                *self = Self::Many(Map::default().insert(first.clone(), 1));
                self.insert(destination);
            }
            Self::Many(counts) => {
                let count = counts.get(destination).map_or(1, |count| count + 1);
                counts.insert_mut(destination.clone(), count);
            }
        }
    }

    fn remove(&mut self, destination: &Destination) {
        debug_assert!(
            !matches!(self, Self::One(only) if only != destination),
            "only a binding that was inserted is removed"
        );
        if let Self::Many(counts) = self {
            match counts.get_mut(destination) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(counts.remove_mut(destination)),
            }
            if !counts.is_empty() {
                return;
            }
        }
        *self = Self::None;
    }
}
