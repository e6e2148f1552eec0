//! Vhosts and their metadata.

use hyper::StatusCode;
use serde_json::{Value, json};

use super::items::{self, Items};
use crate::context::{Context, no_vhost};
use crate::failure::{Code, IfMissing, Outcome};
use crate::request::{Request, delete, get, post, put};

const PROTECTION: &str = "vhosts/{}/deletion/protection";

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Add a vhost. One that exists is left as it is.
    AddVhost(Metadata),
    /// Change what is given of a vhost's metadata.
    UpdateVhostMetadata(Metadata),
    /// Delete a vhost, and all that is in it.
    DeleteVhost { name: String },
    /// Refuse to delete a vhost.
    EnableVhostDeletionProtection { name: String },
    /// Allow a vhost to be deleted again.
    DisableVhostDeletionProtection { name: String },
    /// List vhosts.
    #[command(after_help = items::VHOSTS.help())]
    ListVhosts(Items),
}

#[derive(clap::Args)]
pub struct Metadata {
    name: String,
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Separated by commas.
    #[arg(long)]
    tags: Option<String>,
    /// classic, quorum or stream.
    #[arg(long, value_name = "TYPE")]
    default_queue_type: Option<String>,
}

impl Metadata {
    /// Merges the given metadata into `old`, since the API resets what a request leaves out.
    fn over(&self, old: &Value) -> Request {
        let Self { name, description, tags, default_queue_type: queue_type } = self;
        let fields =
            [("description", description), ("tags", tags), ("default_queue_type", queue_type)];
        let fields = fields
            .map(|(key, new)| (key, new.as_ref().map_or(json!(old[key]), |value| json!(value))));
        put("vhosts/{}", &[name])
            .json(&fields.into_iter().filter(|field| !field.1.is_null()).collect())
    }
}

impl Verb {
    pub fn run(&self, context: &Context) -> Outcome {
        match self {
            Self::AddVhost(metadata @ Metadata { name, .. }) => {
                context.announce(format_args!("Adding vhost \"{name}\" ..."));
                match context.send(get("vhosts/{}", &[name])).if_present()? {
                    Some(_) => context.done(),
                    None => context.change(metadata.over(&Value::Null)),
                }
            }
            Self::UpdateVhostMetadata(metadata @ Metadata { name, .. }) => {
                context.announce(format_args!("Updating metadata of vhost \"{name}\" ..."));
                let old = context.read(get("vhosts/{}", &[name])).if_missing(|| no_vhost(name))?;
                context.change(metadata.over(&old))
            }
            Self::DeleteVhost { name } => {
                context.announce(format_args!("Deleting vhost \"{name}\" ..."));
                match context.change(delete("vhosts/{}", &[name])) {
                    Err(failure) if failure.status == Some(StatusCode::PRECONDITION_FAILED) => {
                        Err(Code::Data
                            .because(
                                "Cannot delete this virtual host: it is protected from deletion.",
                            )
                            .and("disable_vhost_deletion_protection lifts that."))
                    }
                    outcome => outcome.if_missing(|| no_vhost(name)),
                }
            }
            Self::EnableVhostDeletionProtection { name } => {
                context.announce(format_args!(
                    "Protecting virtual host \"{name}\" from removal by updating its metadata..."
                ));
                context.change(post(PROTECTION, &[name])).if_missing(|| no_vhost(name))
            }
            Self::DisableVhostDeletionProtection { name } => {
                context.announce(format_args!(
                    "Removing deletion protection from virtual host \"{name}\" by updating its \
                     metadata..."
                ));
                context.change(delete(PROTECTION, &[name])).if_missing(|| no_vhost(name))
            }
            Self::ListVhosts(items) => {
                let columns = items::VHOSTS.choose(items)?;
                context.announce("Listing vhosts ...");
                context.list(items::narrowed(get("vhosts", &[]), &columns), &columns)
            }
        }
    }
}
