//! A peer as TOML.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{self, Path};
use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use serde::Deserialize;

use super::command::{self, Program};
use super::{Peer, Service, http};
use crate::process::check_role;
use crate::{Description, Error, Pins, text_file};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Option<String>,
    concurrency: Option<NonZero<u16>>,
    store: Option<String>,
    grace: Option<String>,
    #[serde(default)]
    services: BTreeMap<String, ServiceTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ServiceTable {
    #[serde(default)]
    description: String,
    command: Option<Words>,
    url: Option<String>,
    headers: Option<Headers>,
    inputs: Option<Pins>,
    outputs: Option<Pins>,
    cost: Option<f64>,
    floor: Option<f64>,
    role: Option<String>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a list of words, such as [\"python3\", \"add.py\"]; there is no shell"
)]
enum Words {
    List(Vec<String>),
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a table of texts, such as { Authorization = \"Bearer x\" }"
)]
enum Headers {
    Table(BTreeMap<String, String>),
}

pub fn load(path: &Path) -> Result<Peer, Error> {
    let text = text_file::decode(&text_file::read(path)?, encoding_rs::UTF_8)?;
    // The line at fault is not quoted, since it may hold a secret.
    let file: File = toml::from_str(&text).map_err(|error| {
        let line = text
            .bytes()
            .take(error.span().map_or(0, |span| span.start))
            .filter(|byte| *byte == b'\n')
            .count()
            + 1;
        Error::invalid(format_args!("line {line}: {}", error.message()))
    })?;
    let path = path::absolute(path).map_err(Error::invalid)?;
    let mut peer = file.name.as_deref().map_or_else(Peer::default, Peer::new);
    peer.concurrency = file.concurrency.map_or(peer.concurrency, NonZero::from);
    let folder = path.parent().unwrap_or(&path);
    peer.store = file.store.map(|store| folder.join(store));
    if let Some(text) = &file.grace {
        peer.grace = humantime::parse_duration(text).map_err(|why| {
            Error::invalid(format_args!("grace must be a time, such as \"2m\": {why}"))
        })?;
    }
    for (name, table) in file.services {
        let service = table.into_service(&name, folder);
        peer = peer.offer(
            service.map_err(|why| Error::invalid(format_args!("service \"{name}\": {why}")))?,
        );
    }
    Ok(peer)
}

impl ServiceTable {
    fn into_service(self, name: &str, folder: &Path) -> Result<Service, String> {
        let service = match (self.command, self.url) {
            (Some(Words::List(words)), None) if self.headers.is_none() => {
                let (first, arguments) = words.split_first().ok_or("its command is empty")?;
                let path = if first.contains('/') { folder.join(first) } else { first.into() };
                // A missing program is refused now, or its service would win auctions and fail
                // every task.
                let path = which::which(&path)
                    .map_err(|_| format!("there is no program \"{first}\" that can be run"))?;
                let program =
                    Arc::new(Program { path, arguments: arguments.into(), folder: folder.into() });
                Service::function(name, move |call| command::run(program.clone(), call))
            }
            (None, Some(url)) => {
                let headers = self.headers.map(|Headers::Table(all)| all).unwrap_or_default();
                let endpoint = Arc::new(http::Endpoint::new(&url, &headers, &Matcher::from_env())?);
                Service::function(name, move |call| http::post(endpoint.clone(), call))
            }
            _ => return Err("it needs either a command, or a url and any headers".into()),
        };
        let cost = self.cost.unwrap_or(service.description.cost);
        if !(0.0..=1e15).contains(&cost)
            || self.floor.is_some_and(|floor| !(0.0..=cost).contains(&floor))
        {
            return Err("its cost must be a number from 0, and its floor from 0 to that".into());
        }
        self.role
            .iter()
            .try_for_each(|role| check_role(role))
            .map_err(|error| error.to_string())?;
        let description = Description {
            name: name.into(),
            text: self.description,
            inputs: self.inputs,
            outputs: self.outputs,
            cost,
        };
        Ok(Service { description, floor: self.floor, role: self.role, ..service })
    }
}
