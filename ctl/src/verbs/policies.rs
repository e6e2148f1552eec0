//! Policies and operator policies.

use serde_json::json;

use super::parameters::no_parameter;
use super::parse_json;
use crate::failure::{IfMissing, Outcome};
use crate::request::{delete, get, put};
use crate::session::{Session, no_vhost};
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
    pub fn run(&self, session: &Session) -> Outcome {
        let plain = "policies";
        let operator = "operator-policies";
        match self {
            Self::SetPolicy(policy) => policy.set(session, plain, "policy"),
            Self::ClearPolicy { name } => clear(session, plain, "policy", name),
            Self::ListPolicies => list(session, plain, "policies"),
            Self::SetOperatorPolicy(policy) => {
                policy.set(session, operator, "operator policy override")
            }
            Self::ClearOperatorPolicy { name } => clear(session, operator, "operator policy", name),
            Self::ListOperatorPolicies => list(session, operator, "operator policy overrides"),
        }
    }
}

impl Policy {
    fn set(&self, session: &Session, route: &str, noun: &str) -> Outcome {
        let Self { name, pattern, definition, priority, apply_to } = self;
        let vhost = &session.vhost;
        session.announce(format_args!(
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
        session.change(request).if_missing(|| no_vhost(vhost))
    }
}

fn clear(session: &Session, route: &str, noun: &str, name: &str) -> Outcome {
    let vhost = &session.vhost;
    session.announce(format_args!("Clearing {noun} \"{name}\" on vhost \"{vhost}\" ..."));
    let request = delete(&format!("{route}/{{}}/{{}}"), &[vhost, name]);
    session.change(request).if_missing(|| no_parameter(session))
}

fn list(session: &Session, route: &str, noun: &str) -> Outcome {
    let vhost = &session.vhost;
    session.announce(format_args!("Listing {noun} for vhost \"{vhost}\" ..."));
    session.list(get(&format!("{route}/{{}}"), &[vhost]), &COLUMNS).if_missing(|| no_vhost(vhost))
}
