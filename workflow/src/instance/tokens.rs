//! The tokens that lie on the edges of a process.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::expression::Scope;

#[derive(Debug)]
pub struct Tokens {
    /// For each edge, its tokens. A token is the scope of its branch.
    waiting: Vec<VecDeque<Arc<Scope>>>,
    /// For each edge, how many tokens it has carried.
    carried: Vec<u64>,
}

impl Tokens {
    pub fn new(edges: usize) -> Self {
        Self { waiting: vec![VecDeque::new(); edges], carried: vec![0; edges] }
    }

    pub fn carried(&self) -> &[u64] {
        &self.carried
    }

    pub fn is_on(&self, edge: usize) -> bool {
        !self.waiting[edge].is_empty()
    }

    /// Returns the first edge that has a token.
    pub fn first_edge(&self) -> Option<usize> {
        self.waiting.iter().position(|tokens| !tokens.is_empty())
    }

    pub fn put(&mut self, edge: usize, scope: Arc<Scope>) {
        self.waiting[edge].push_back(scope);
        self.carried[edge] += 1;
    }

    /// Takes a token from each of the edges, if all have one, and merges their scopes.
    pub fn take(&mut self, edges: &[usize]) -> Option<Arc<Scope>> {
        if !edges.iter().all(|edge| self.is_on(*edge)) {
            return None;
        }
        edges.iter().filter_map(|edge| self.waiting[*edge].pop_front()).reduce(|mut all, other| {
            Arc::make_mut(&mut all).absorb(&other);
            all
        })
    }
}
