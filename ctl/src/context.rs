//! What every verb works with. The broker is looked for when it is first needed.

use std::cell::{Cell, OnceCell};
use std::env;
use std::fmt::Display;
use std::process::ExitCode;

use indicatif::ProgressBar;
use serde_json::{Value, json};

use crate::client::{Answer, Client, Endpoint};
use crate::failure::{Code, Failure, IfMissing, Outcome};
use crate::output::{self, Output};
use crate::remote::Remote;
use crate::request::{Request, get};
use crate::table::{Column, Table};
use crate::target::Target;
use crate::terms::plain;
use crate::{local, members, progress};

pub struct Context {
    pub vhost: String,
    pub is_vhost_given: bool,
    pub output: Output,
    pub target: Target,
    accepts_any_member: Cell<bool>,
    client: OnceCell<Client>,
}

impl Context {
    pub fn new(vhost: Option<String>, output: Output, target: Target) -> Self {
        let is_vhost_given = vhost.is_some();
        let vhost = vhost.unwrap_or_else(|| "/".to_owned());
        Self {
            vhost,
            is_vhost_given,
            output,
            target,
            accepts_any_member: Cell::new(false),
            client: OnceCell::new(),
        }
    }

    /// Lets any local member of a cluster answer. A verb that does the same on every node calls
    /// this, so that the user need not give `-n`.
    pub fn accept_any_member(&self) {
        self.accepts_any_member.set(true);
    }

    pub fn announce(&self, text: impl Display) {
        self.output.announce(text);
    }

    pub fn send(&self, request: Request) -> Outcome<Answer<'_>> {
        self.client()?.send(request)
    }

    pub fn read(&self, request: Request) -> Outcome<Value> {
        self.send(request)?.value()
    }

    /// Makes a change that has nothing to print.
    pub fn change(&self, request: Request) -> Outcome {
        self.send(request)?;
        self.done()
    }

    /// Like [`Self::change`], but succeeds if the object is gone already.
    pub fn remove(&self, request: Request) -> Outcome {
        self.send(request).if_present()?;
        self.done()
    }

    pub fn done(&self) -> Outcome {
        if !self.output.is_json() {
            return Ok(());
        }
        output::json(&json!({ "node": self.node()?, "result": "ok" }))
    }

    pub fn list(&self, request: Request, columns: &[Column]) -> Outcome {
        self.list_where(request, columns, |_| true)
    }

    pub fn list_where(
        &self,
        request: Request,
        columns: &[Column],
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Outcome {
        let answer = self.send(request)?;
        let mut table = Table::new(&self.output, columns);
        answer.each(|row| if is_wanted(&row) { table.push(&row) } else { Ok(()) })?;
        table.finish()
    }

    /// Returns the failure for a missing vhost if that is the cause of a 404, and `otherwise` if it
    /// is not. The API's 404 does not say which is missing, the vhost or an object in it.
    pub fn missing(&self, otherwise: Failure) -> Failure {
        match self.send(get("vhosts/{}", &[&self.vhost]).with("columns", "name")) {
            Err(failure) if failure.is_missing() => no_vhost(&self.vhost),
            _ => otherwise,
        }
    }

    /// Starts a progress bar. Any password is asked for first, so that the bar does not draw over
    /// the prompt.
    pub fn progress(&self, template: &'static str) -> Outcome<ProgressBar> {
        self.client()?;
        Ok(progress::bar(&self.output, template))
    }

    pub fn node(&self) -> Outcome<String> {
        node_name(self.client()?)
    }

    /// Reports a failure, if there was one, and returns the exit code of the command.
    pub fn conclude(&self, outcome: Outcome) -> ExitCode {
        match outcome {
            Ok(()) => ExitCode::SUCCESS,
            Err(failure) => {
                self.output.report(&failure);
                failure.code.into()
            }
        }
    }

    fn client(&self) -> Outcome<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = Client::new(self.endpoint()?, self.target.timeout)?;
        if let Some(wanted) = &self.target.node {
            let found = node_name(&client)?;
            if !local::is_named(&found, wanted) {
                return Err(Code::Usage.because(format_args!("that is {found}, not {wanted}")));
            }
        }
        Ok(self.client.get_or_init(|| client))
    }

    fn endpoint(&self) -> Outcome<Endpoint> {
        let Target { node, data_dir, remote, .. } = &self.target;
        let usual_url = || env::var("LEBRE_URL").ok().filter(|url| !url.is_empty());
        if let Some(folder) = data_dir {
            if remote.url.is_some() {
                return Err(Code::Usage.because("give --data-dir or --url, not both"));
            }
            return local::Broker::using(folder).map(Endpoint::Local);
        }
        if let Some(url) = remote.url.clone().or_else(usual_url) {
            return Remote::new(&url, remote).map(Endpoint::Remote);
        }
        let is_free = node.is_none() && self.accepts_any_member.get();
        let member = is_free.then(members::any_member).flatten();
        member.map_or_else(|| local::Broker::find(node.as_deref()), Ok).map(Endpoint::Local)
    }
}

fn node_name(client: &Client) -> Outcome<String> {
    let unknown = match &client.endpoint {
        Endpoint::Local(local::Broker { node: Some(node), .. }) => return Ok(node.clone()),
        Endpoint::Local(_) => "",
        Endpoint::Remote(remote) => &remote.authority,
    };
    // The overview leaves the node's name out for a user without the monitoring tag.
    let answer = match client.send(get("overview", &[]).with("columns", "node")) {
        Err(failure) if failure.is_out_of_service() => {
            client.send(get("cluster", &[])).or(Err(failure))
        }
        answer => answer,
    };
    let name = plain(&answer?.value()?["node"]);
    Ok(if name.is_empty() { unknown.to_owned() } else { name })
}

pub fn no_vhost(name: &str) -> Failure {
    Code::Data.because(format_args!("Virtual host '{name}' does not exist"))
}
