//! What nodes tell each other of their state, and what each node concludes from that.

pub mod fence;
pub mod generations;
pub mod heartbeat;
pub mod leadership;
pub mod skew;
pub mod view;
