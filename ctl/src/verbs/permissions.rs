//! Permissions and topic permissions.

use serde_json::{Value, json};

use super::items_of;
use super::users::{existing, no_user};
use crate::context::{Context, no_vhost};
use crate::failure::{Code, IfMissing, Outcome};
use crate::request::{delete, get, put};
use crate::table::Column;
use crate::terms::plain;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Let a user into the vhost, with patterns of the names that they may use.
    SetPermissions(Grant),
    /// The same in every vhost that there now is.
    SetPermissionsGlobally(Grant),
    /// Shut a user out of the vhost.
    ClearPermissions { user: String },
    /// List the vhost's permissions.
    ListPermissions,
    /// List a user's permissions.
    ListUserPermissions { user: String },
    /// Limit the routing keys that a user may use with a topic exchange.
    SetTopicPermissions { user: String, exchange: String, write: String, read: String },
    /// Lift those limits, for one exchange or for all.
    ClearTopicPermissions { user: String, exchange: Option<String> },
    /// List the vhost's topic permissions.
    ListTopicPermissions,
    /// List a user's topic permissions.
    ListUserTopicPermissions { user: String },
}

#[derive(clap::Args)]
pub struct Grant {
    user: String,
    configure: String,
    write: String,
    read: String,
}

impl Grant {
    fn body(&self) -> Value {
        json!({ "configure": self.configure, "write": self.write, "read": self.read })
    }
}

#[derive(Clone, Copy)]
struct Kind {
    route: &'static str,
    noun: &'static str,
    first_column: &'static str,
}

const PLAIN: Kind = Kind { route: "permissions", noun: "permissions", first_column: "configure" };
const TOPIC: Kind =
    Kind { route: "topic-permissions", noun: "topic permissions", first_column: "exchange" };

impl Verb {
    pub fn run(&self, context: &Context) -> Outcome {
        match self {
            Self::SetPermissions(grant) => PLAIN.set(context, &grant.user, None, &grant.body()),
            Self::SetPermissionsGlobally(grant) => set_globally(context, grant),
            Self::ClearPermissions { user } => PLAIN.clear(context, user, None),
            Self::ListPermissions => PLAIN.list_of_vhost(context),
            Self::ListUserPermissions { user } => PLAIN.list_of_user(context, user),
            Self::SetTopicPermissions { user, exchange, write, read } => {
                let body = json!({ "exchange": exchange, "write": write, "read": read });
                TOPIC.set(context, user, Some(exchange), &body)
            }
            Self::ClearTopicPermissions { user, exchange } => {
                TOPIC.clear(context, user, exchange.as_deref())
            }
            Self::ListTopicPermissions => TOPIC.list_of_vhost(context),
            Self::ListUserTopicPermissions { user } => TOPIC.list_of_user(context, user),
        }
    }
}

impl Kind {
    fn announce(self, context: &Context, doing: &str, user: &str, exchange: Option<&str>) {
        let noun = self.noun;
        let vhost = &context.vhost;
        let on = exchange.map(|name| format!(" on \"{name}\"")).unwrap_or_default();
        context.announce(format_args!(
            "{doing} {noun}{on} for user \"{user}\" in vhost \"{vhost}\" ..."
        ));
    }

    fn set(self, context: &Context, user: &str, exchange: Option<&str>, body: &Value) -> Outcome {
        self.announce(context, "Setting", user, exchange);
        existing(context, user, Code::NoUser)?;
        let route = format!("{}/{{}}/{{}}", self.route);
        let vhost = &context.vhost;
        context.change(put(&route, &[vhost, user]).json(body)).map_err(|failure| {
            let mut failure = context.missing(failure);
            if failure.code == Code::Data {
                failure.code = Code::Unavailable;
            }
            failure
        })
    }

    fn clear(self, context: &Context, user: &str, exchange: Option<&str>) -> Outcome {
        self.announce(context, "Clearing", user, exchange);
        let names: Vec<_> = [&context.vhost, user].into_iter().chain(exchange).collect();
        context.remove(delete(&format!("{}{}", self.route, "/{}".repeat(names.len())), &names))
    }

    fn columns(self, subject: &'static str) -> [Column; 4] {
        [subject, self.first_column, "write", "read"].map(Column::plain)
    }

    fn list_of_vhost(self, context: &Context) -> Outcome {
        let vhost = &context.vhost;
        context.announce(format_args!("Listing {} for vhost \"{vhost}\" ...", self.noun));
        let request = get(&format!("vhosts/{{}}/{}", self.route), &[vhost]);
        context.list(request, &self.columns("user")).if_missing(|| no_vhost(vhost))
    }

    fn list_of_user(self, context: &Context, user: &str) -> Outcome {
        context.announce(format_args!("Listing {} for user \"{user}\" ...", self.noun));
        let request = get(&format!("users/{{}}/{}", self.route), &[user]);
        context
            .list(request, &self.columns("vhost"))
            .if_missing(|| no_user(user, Code::Unavailable))
    }
}

fn set_globally(context: &Context, grant: &Grant) -> Outcome {
    let user = &grant.user;
    context
        .announce(format_args!("Setting permissions for user \"{user}\" in all virtual hosts ..."));
    existing(context, user, Code::NoUser)?;
    for vhost in items_of(&context.read(get("vhosts", &[]).with("columns", "name"))?) {
        context
            .send(put("permissions/{}/{}", &[&plain(&vhost["name"]), user]).json(&grant.body()))?;
    }
    context.done()
}
