//! Durable, branching processes across machines, with no coordinator. This crate is nothing but a
//! client of the broker.
//!
//! A [`Peer`] offers services. A [`Client`] auctions the tasks of a [`Process`] among the peers,
//! and starts an instance. Each element of the process then has an agent on some peer, and the
//! agents pass tokens through the instance's own stream. [`Instance`] is what that stream means. A
//! person takes the tasks of their roles through a [`WorklistClient`].
//!
//! ```no_run
//! # async fn example() -> Result<(), lebre_workflow::Error> {
//! use lebre_workflow::{Client, Peer, Process, Service, Start};
//! use serde_json::json;
//!
//! let broker = "amqp://127.0.0.1".parse()?;
//! let greet = Service::function("greet", |call| async move {
//!     Ok(json!({ "text": format!("Hello, {}", call.input["name"]) }))
//! });
//! let _peer = Peer::new("greeter").offer(greet).start(&broker).await?;
//!
//! let process = Process::from_toml("name = 'hi'\nstart = 'greet'\n[tasks.greet]\ninputs.name = 'name'")?;
//! let client = Client::new(broker);
//! let started = client.start(&process, Start::with_input(json!({ "name": "Ana" }))?).await?;
//! println!("{:?}", started.ending().await?.result);
//! # Ok(())
//! # }
//! ```

mod auction;
pub mod cli;
mod client;
mod event;
mod event_text;
mod expression;
mod failure;
mod history;
mod instance;
mod link;
mod message;
pub mod names;
mod peer;
mod pins;
mod plan;
mod process;
mod report;
mod request;
mod text_file;
mod wording;
mod work;
mod worklist;

pub use auction::{Rule, Terms};
pub use client::{Client, Found, Start, Started};
pub use event::{Ending, Entry, Event, Outcome, Summary};
pub use event_text::{preview, time};
pub use failure::{Failure, Setback};
pub use history::{annotate, from_archive};
pub use instance::{Instance, Run, Stage, Step, StepState, TaskLease, TaskLeases};
pub use lebre_client_common::{Broker, Error, Millis};
use lebre_client_common::{millis, now, random_id};
pub use message::{Address, Call, Description, Undoes};
pub use peer::{Peer, RunningPeer, Service};
pub use pins::{Object, Pin, Pins, Type};
pub use plan::{Assignment, Plan, Rank};
pub use process::{Conflict, Edge, Input, Kind, Node, Process, Role, Task};
pub use report::{Share, shares};
pub use request::{Action, Request};
pub use work::{Listed, Listing, Receipt, Standing, WorklistClient};
pub use worklist::{Brief, Item, Worklist};
