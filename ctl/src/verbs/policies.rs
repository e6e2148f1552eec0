//! Policies and operator policies.

use serde_json::json;

use super::parameters::no_parameter;
use super::parse_json;
use crate::context::{Context, no_vhost};
use crate::failure::{IfMissing, Outcome};
use crate::request::{delete, get, put};
use crate::table::Column;
use crate::terms::Form;

const COLUMNS: [Column; 6] = [
    Column::plain("vhost"),
    Column::plain("name"),
    Column::plain("pattern"),
    Column::plain("apply-to"),
    Column::new("definition", "definition", Form::Encoded),
    Column::plain("priority"),
];

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Add or replace a policy.
    SetPolicy(Policy),
    /// Delete a policy.
    ClearPolicy { name: String },
    /// List the vhost's policies.
    ListPolicies,
    /// Add or replace an operator policy.
    SetOperatorPolicy(Policy),
    /// Delete an operator policy.
    ClearOperatorPolicy { name: String },
    /// List the vhost's operator policies.
    ListOperatorPolicies,
}

#[derive(clap::Args)]
pub struct Policy {
    name: String,
    /// A regular expression for the names that it applies to.
    pattern: String,
    /// As in '{"max-length": 1000}'.
    definition: String,
    /// Of the policies that match, the highest applies.
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// `all`, `exchanges`, `queues`, `classic_queues`, `quorum_queues` or `streams`.
    #[arg(long, default_value = "all", value_name = "KIND")]
    apply_to: String,
}

impl Verb {
    pub fn run(&self, context: &Context) -> Outcome {
        let plain = "policies";
        let operator = "operator-policies";
        match self {
            Self::SetPolicy(policy) => policy.set(context, plain, "policy"),
            Self::ClearPolicy { name } => clear(context, plain, "policy", name),
            Self::ListPolicies => list(context, plain, "policies"),
            Self::SetOperatorPolicy(policy) => {
                policy.set(context, operator, "operator policy override")
            }
            Self::ClearOperatorPolicy { name } => clear(context, operator, "operator policy", name),
            Self::ListOperatorPolicies => list(context, operator, "operator policy overrides"),
        }
    }
}

impl Policy {
    fn set(&self, context: &Context, route: &str, noun: &str) -> Outcome {
        let Self { name, pattern, definition, priority, apply_to } = self;
        let vhost = &context.vhost;
        context.announce(format_args!(
            "Setting {noun} \"{name}\" for pattern \"{pattern}\" to \"{definition}\" \
             with priority \"{priority}\" for vhost \"{vhost}\" ..."
        ));
        let body = json!({
            "pattern": pattern,
            "definition": parse_json(definition)?,
            "priority": priority,
            "apply-to": apply_to,
        });
        let request = put(&format!("{route}/{{}}/{{}}"), &[vhost, name]).json(&body);
        context.change(request).if_missing(|| no_vhost(vhost))
    }
}

fn clear(context: &Context, route: &str, noun: &str, name: &str) -> Outcome {
    let vhost = &context.vhost;
    context.announce(format_args!("Clearing {noun} \"{name}\" on vhost \"{vhost}\" ..."));
    let request = delete(&format!("{route}/{{}}/{{}}"), &[vhost, name]);
    context.change(request).if_missing(|| no_parameter(context))
}

fn list(context: &Context, route: &str, noun: &str) -> Outcome {
    let vhost = &context.vhost;
    context.announce(format_args!("Listing {noun} for vhost \"{vhost}\" ..."));
    context.list(get(&format!("{route}/{{}}"), &[vhost]), &COLUMNS).if_missing(|| no_vhost(vhost))
}
