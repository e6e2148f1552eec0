//! Parameters, global parameters, and the cluster's name.

use serde_json::json;

use super::parse_json;
use crate::context::{Context, no_vhost};
use crate::failure::{Code, Failure, IfMissing, Outcome};
use crate::request::{delete, get, put};
use crate::table::Column;
use crate::terms::Form;

const MISSING: &str = "Parameter does not exist";
const VALUE: Column = Column::new("value", "value", Form::Encoded);

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Set a parameter of the vhost to a JSON value.
    SetParameter { component: String, name: String, value: String },
    /// Delete a parameter of the vhost.
    ClearParameter { component: String, name: String },
    /// List the vhost's parameters.
    ListParameters,
    /// Set a global parameter to a JSON value.
    SetGlobalParameter { name: String, value: String },
    /// Delete a global parameter.
    ClearGlobalParameter { name: String },
    /// List the global parameters.
    ListGlobalParameters,
    /// Set the name that clients are told.
    SetClusterName { name: String },
}

impl Verb {
    pub fn run(&self, context: &Context) -> Outcome {
        let vhost = &context.vhost;
        match self {
            Self::SetParameter { component, name, value } => {
                context.announce(format_args!(
                    "Setting runtime parameter \"{name}\" for component \"{component}\" \
                     to \"{value}\" in vhost \"{vhost}\" ..."
                ));
                let request = put("parameters/{}/{}/{}", &[component, vhost, name]);
                let body = json!({ "value": parse_json(value)? });
                context.change(request.json(&body)).if_missing(|| no_vhost(vhost))
            }
            Self::ClearParameter { component, name } => {
                context.announce(format_args!(
                    "Clearing runtime parameter \"{name}\" for component \"{component}\" \
                     on vhost \"{vhost}\" ..."
                ));
                let request = delete("parameters/{}/{}/{}", &[component, vhost, name]);
                context.change(request).if_missing(|| no_parameter(context))
            }
            Self::ListParameters => {
                context
                    .announce(format_args!("Listing runtime parameters for vhost \"{vhost}\" ..."));
                context.send(get("policies/{}", &[vhost])).if_missing(|| no_vhost(vhost))?;
                let columns = [Column::plain("component"), Column::plain("name"), VALUE];
                context.list_where(get("parameters", &[]), &columns, |row| row["vhost"] == *vhost)
            }
            Self::SetGlobalParameter { name, value } => {
                context.announce(format_args!(
                    "Setting global runtime parameter \"{name}\" to \"{value}\" ..."
                ));
                let body = json!({ "value": parse_json(value)? });
                context.change(put("global-parameters/{}", &[name]).json(&body))
            }
            Self::ClearGlobalParameter { name } => {
                context.announce(format_args!("Clearing global runtime parameter \"{name}\" ..."));
                let request = delete("global-parameters/{}", &[name]);
                context.change(request).if_missing(|| Code::Unavailable.because(MISSING))
            }
            Self::ListGlobalParameters => {
                context.announce("Listing global runtime parameters ...");
                context.list(get("global-parameters", &[]), &[Column::plain("name"), VALUE])
            }
            Self::SetClusterName { name } => {
                context.announce(format_args!("Setting cluster name to {name} ..."));
                context.change(put("cluster-name", &[]).json(&json!({ "name": name })))
            }
        }
    }
}

/// rabbitmqctl reports a missing policy or limit as a missing parameter too.
pub fn no_parameter(context: &Context) -> Failure {
    context.missing(Code::Unavailable.because(MISSING))
}
