//! Durable, branching processes across machines, with no coordinator. It is nothing but a client
//! of the broker.
//!
//! A [`Peer`] offers services. A [`Client`] auctions the tasks of a [`Process`] among the peers,
//! and starts an instance. Each element of the process then has an agent on some peer, and the
//! agents pass tokens through the instance's own stream. [`Instance`] is what that stream means. A
//! person takes the tasks of their roles at a [`Desk`].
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
mod history;
mod instance;
mod link;
mod mail;
pub mod names;
mod peer;
mod pins;
mod plan;
mod process;
mod report;
mod text_file;
mod wording;
mod work;

pub use auction::{Rule, Terms};
pub use client::{Client, Found, Start, Started};
pub use event::{Ending, Entry, Event, Outcome, Setback, Summary};
pub use event_text::{glimpse, time};
pub use history::{annotate, from_archive};
pub use instance::{Instance, Lease, Leases, Run, Stage, Step, StepState};
pub use lebre_client_common::{Broker, Error, Millis};
use lebre_client_common::{millis, now, random_id};
pub use mail::{Address, Call, Description, Failure, Undoes};
pub use peer::{Peer, RunningPeer, Service};
pub use pins::{Pin, Pins, Type};
pub use plan::{Plan, Rank, Seat};
pub use process::{Conflict, Edge, Input, Kind, Node, Process, Role, Task};
pub use report::{Share, shares};
pub use work::{Action, Brief, Desk, Item, Listed, Listing, Receipt, Request, Standing, Worklist};

pub type Object = serde_json::Map<String, serde_json::Value>;
