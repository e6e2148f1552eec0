//! Users and their passwords.

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueEnum;
use lebre_engine::auth;
use lebre_engine::catalog::{Hashing, LimitValues, Password, UserRecord};
use serde_json::{Value, json};

use crate::context::Context;
use crate::failure::{Code, Failure, IfMissing, Outcome};
use crate::files::password_from_stdin;
use crate::output;
use crate::request::{delete, get, put};
use crate::table::Column;
use crate::terms::{Form, plain};

const ADDED: &str = "Done. Don't forget to grant the user permissions to some virtual hosts! \
    See 'rabbitmqctl help set_permissions' to learn more.";

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Add a user, with no tags and no permissions.
    AddUser {
        user: String,
        #[command(flatten)]
        password: Secret,
        /// The password is what `hash_password` printed.
        #[arg(long = "pre-hashed-password")]
        pre_hashed_password: bool,
    },
    /// Check a user's password.
    AuthenticateUser {
        user: String,
        #[command(flatten)]
        password: Secret,
    },
    /// Give a user a new password.
    ChangePassword {
        user: String,
        #[command(flatten)]
        password: Secret,
    },
    /// Stop a user from logging in with a password.
    ClearPassword { user: String },
    /// Delete a user, and close their connections.
    DeleteUser { user: String },
    /// Print a password's hash, for a definitions file. No broker is needed.
    HashPassword {
        #[command(flatten)]
        password: Secret,
        #[arg(long = "hashing-algorithm", default_value = "sha256", ignore_case = true)]
        hashing_algorithm: Algorithm,
    },
    /// List users and their tags.
    ListUsers,
    /// Replace a user's tags.
    SetUserTags { user: String, tags: Vec<String> },
}

#[derive(clap::Args)]
pub struct Secret {
    /// Read from standard input if it is left out.
    password: Option<String>,
}

impl Secret {
    fn read(&self) -> Outcome<String> {
        if let Some(password) = &self.password {
            return Ok(password.clone());
        }
        Some(password_from_stdin()?)
            .filter(|password| !password.is_empty())
            .ok_or_else(|| Code::Data.because("Password is not provided via argument or stdin"))
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Algorithm {
    Sha256,
    Sha512,
    Md5,
}

impl From<Algorithm> for Hashing {
    fn from(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::Sha256 => Self::Sha256,
            Algorithm::Sha512 => Self::Sha512,
            Algorithm::Md5 => Self::Md5,
        }
    }
}

impl Verb {
    pub fn run(&self, context: &Context) -> Outcome {
        match self {
            Self::AddUser { user, password, pre_hashed_password } => {
                context.announce(format_args!("Adding user \"{user}\" ..."));
                let key = if *pre_hashed_password { "password_hash" } else { "password" };
                add(context, user, &json!({ key: password.read()?, "tags": [] }))
            }
            Self::AuthenticateUser { user, password } => {
                context.announce(format_args!("Authenticating user \"{user}\" ..."));
                authenticate(context, user, &password.read()?)
            }
            Self::ChangePassword { user, password } => {
                context.announce(format_args!("Changing password for user \"{user}\" ..."));
                set_password(context, user, ("password", &password.read()?), Code::NoUser)
            }
            Self::ClearPassword { user } => {
                context.announce(format_args!("Clearing password for user \"{user}\" ..."));
                set_password(context, user, ("password_hash", ""), Code::Unavailable)
            }
            Self::DeleteUser { user } => {
                context.announce(format_args!("Deleting user \"{user}\" ..."));
                context.remove(delete("users/{}", &[user]))
            }
            Self::HashPassword { password, hashing_algorithm } => {
                context.announce("Will hash provided password");
                let password = password.read()?;
                let hashed = auth::hash_password((*hashing_algorithm).into(), password.as_bytes());
                context.output.message(BASE64_STANDARD.encode(hashed.hash))
            }
            Self::ListUsers => {
                context.announce("Listing users ...");
                let columns = [Column::new("user", "name", Form::Plain), Column::plain("tags")];
                context.list(get("users", &[]).with("columns", "name,tags"), &columns)
            }
            Self::SetUserTags { user, tags } => {
                let listed = tags.join(", ");
                context
                    .announce(format_args!("Setting tags for user \"{user}\" to [{listed}] ..."));
                update(context, user, "tags", json!(tags), Code::NoUser)
            }
        }
    }
}

pub fn no_user(name: &str, code: Code) -> Failure {
    code.because(format_args!("User \"{name}\" does not exist"))
}

/// rabbitmqctl's code for a missing user differs from verb to verb.
pub fn existing(context: &Context, name: &str, if_missing: Code) -> Outcome<Value> {
    context.read(get("users/{}", &[name])).if_missing(|| no_user(name, if_missing))
}

/// Replaces one field. The API keeps the password unless it is given, but always takes the tags.
pub fn update(context: &Context, name: &str, key: &str, value: Value, if_missing: Code) -> Outcome {
    let mut user = json!({ "tags": existing(context, name, if_missing)?["tags"] });
    user[key] = value;
    context.change(put("users/{}", &[name]).json(&user))
}

fn set_password(context: &Context, name: &str, field: (&str, &str), if_missing: Code) -> Outcome {
    update(context, name, field.0, field.1.into(), if_missing)
}

fn add(context: &Context, name: &str, user: &Value) -> Outcome {
    if context.send(get("users/{}", &[name])).if_present()?.is_some() {
        return Err(Code::Software.because(format_args!("User \"{name}\" already exists")));
    }
    context.send(put("users/{}", &[name]).json(user))?;
    if context.output.is_json() {
        return output::json(&json!({ "status": "ok", "node": context.node()?, "message": ADDED }));
    }
    context.announce(ADDED);
    Ok(())
}

fn authenticate(context: &Context, name: &str, password: &str) -> Outcome {
    let user = context.read(get("users/{}", &[name])).if_present()?;
    let user = user.and_then(|user| record(name, &user));
    if user.is_some_and(|user| auth::is_password_of(&user, password.as_bytes())) {
        return context.output.message("Success");
    }
    Err(Code::Data
        .because(format_args!("failed to authenticate user \"{name}\""))
        .and(format_args!("user '{name}' - invalid credentials")))
}

fn record(name: &str, user: &Value) -> Option<UserRecord> {
    let algorithm = user["hashing_algorithm"].as_str()?.rsplit('_').next()?;
    let password = Password {
        hashing: Algorithm::from_str(algorithm, true).ok()?.into(),
        hash: BASE64_STANDARD.decode(plain(&user["password_hash"])).ok()?.into(),
    };
    Some(UserRecord { name: name.into(), password, tags: Vec::new(), limits: LimitValues::new() })
}
