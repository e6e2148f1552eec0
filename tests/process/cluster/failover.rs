//! Losing a node.
