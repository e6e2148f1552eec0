//! The network between the nodes, with a proxy for each node that may dial another.

use std::collections::BTreeMap;
use std::io;

use lebre_conformance::{NetworkFault, Proxy};

use crate::history::Node;

/// From one node to another.
type Direction = (Node, Node);

#[derive(Default)]
pub struct Network {
    /// By the node that dials and the node that listens.
    proxies: BTreeMap<Direction, Proxy>,
}

impl Network {
    /// Passes what the first node dials at `address` to the second, which listens at `target`.
    pub fn add_proxy(
        &mut self,
        direction: Direction,
        address: &str,
        target: &str,
    ) -> io::Result<()> {
        self.proxies.insert(direction, Proxy::at(address, target)?);
        Ok(())
    }

    /// Holds back all that goes in these directions, whichever node has dialled.
    pub fn cut(&self, directions: impl IntoIterator<Item = Direction>) {
        for (from, to) in directions.into_iter().filter(|(from, to)| from != to) {
            self.proxies[&(from, to)].fail(NetworkFault::HoldToTarget);
            self.proxies[&(to, from)].fail(NetworkFault::HoldFromTarget);
        }
    }

    pub fn heal(&self) {
        self.proxies.values().for_each(Proxy::heal);
    }

    /// Ends every connection of this node, and loses what is under way on them.
    pub fn reset(&self, node: Node) {
        for ((from, to), proxy) in &self.proxies {
            if [*from, *to].contains(&node) {
                proxy.close_connections();
            }
        }
    }
}
