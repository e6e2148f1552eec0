//! Measures brokers on the study's grid, one at a time, in interleaved rounds.

mod broker_run;
mod driver;
mod grid;
mod hardware;
mod peers;
mod plan;
mod rounds;
mod samples;

pub use self::grid::{BODY_BYTES, CLIENTS, Cell, Profile, Series, Task};
pub use self::hardware::Hardware;
pub use self::peers::{Contender, Origin, Product};
pub use self::plan::Plan;
pub use self::rounds::run;
pub use self::samples::{
    Entry, FORMAT, Figures, Identity, Outcome, Percentiles, Presence, Record, Sample, Settings,
    folder_of,
};

pub enum Event<'a> {
    /// A broker's turn begins.
    Turn(&'a str),
    /// What is under way.
    Doing(&'a str),
    /// This many more cells need no further work.
    Done(u64),
    /// Something that the user should still see afterwards.
    Notice(&'a str),
}
