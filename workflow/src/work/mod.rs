//! Tasks for a role: its worklist, and the executors' side of it.

mod board;
mod desk;
mod device;
mod request;
mod worklist;

pub use self::board::{Board, Receipt};
pub use self::desk::{Desk, Listed, Listing, Standing};
pub use self::device::{Device, Kept};
pub use self::request::{Action, Request};
pub use self::worklist::{Brief, Item, Notice, State, Worklist};
