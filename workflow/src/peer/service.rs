//! What a peer offers.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;

use crate::{Call, Description, Failure, Pin, Pins};

type Handler = Box<dyn Fn(Call) -> BoxFuture<'static, Result<Value, Failure>> + Send + Sync>;

pub struct Service {
    pub(super) description: Description,
    pub(super) floor: Option<f64>,
    pub(super) role: Option<String>,
    pub(super) handler: Handler,
}

fn pins(pins: impl IntoIterator<Item = (&'static str, impl Into<Pin>)>) -> Pins {
    pins.into_iter().map(|(name, pin)| (name.into(), pin.into())).collect()
}

impl Service {
    /// `function` gives a JSON object, or null for an empty one. Its future is dropped if the task
    /// overruns, is cancelled or is done elsewhere.
    pub fn function<F>(name: &str, function: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Value, Failure>> + Send + 'static,
    {
        let description = Description { name: name.into(), cost: 1.0, ..Description::default() };
        Self {
            description,
            floor: None,
            role: None,
            handler: Box::new(move |call| function(call).boxed()),
        }
    }

    /// Sets the words by which the service is found.
    #[must_use]
    pub fn text(mut self, text: &str) -> Self {
        self.description.text = text.into();
        self
    }

    #[must_use]
    pub fn inputs(
        mut self,
        inputs: impl IntoIterator<Item = (&'static str, impl Into<Pin>)>,
    ) -> Self {
        self.description.inputs = Some(pins(inputs));
        self
    }

    #[must_use]
    pub fn outputs(
        mut self,
        outputs: impl IntoIterator<Item = (&'static str, impl Into<Pin>)>,
    ) -> Self {
        self.description.outputs = Some(pins(outputs));
        self
    }

    /// Makes the service one that does not bid, and takes its tasks from the role's worklist.
    #[must_use]
    pub fn role(self, role: &str) -> Self {
        Self { role: Some(role.into()), ..self }
    }

    /// Sets what the service bids, and how low it will go in an open auction.
    #[must_use]
    pub fn cost(mut self, cost: f64, floor: f64) -> Self {
        self.description.cost = cost;
        self.floor = Some(floor);
        self
    }
}

/// Parses what a command or an endpoint has answered. Nothing at all stands for an empty object.
pub fn parse_output(bytes: &[u8]) -> Result<Value, Failure> {
    match encoding_rs::UTF_8.decode_with_bom_removal(bytes) {
        (text, true) => Err(Failure::bad_output("the output is not UTF-8", &text)),
        (text, _) if text.trim().is_empty() => Ok(Value::Null),
        (text, _) => serde_json::from_str(&text).map_err(|error| {
            Failure::bad_output(format_args!("the output is not JSON: {error}"), &text)
        }),
    }
}

pub fn too_large() -> Failure {
    Failure::for_good("the output is larger than 256 KiB; give a reference to the data")
        .with_unknown_outcome()
}
