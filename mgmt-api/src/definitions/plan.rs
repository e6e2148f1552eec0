//! From a definitions file to the commands that import it.

use std::mem;

use lebre_broker::Node;
use lebre_engine::catalog::{
    BindingTarget, Change, Command, Hashing, Limit, Name, PolicyKind, QueueKind, VhostUpdate,
};

use super::file::{self, File, Section};
use crate::endpoints::changes::{in_vhost, label};
use crate::endpoints::users::{self, Hashings};
use crate::endpoints::{
    bindings, exchanges, global_parameters, parameters, permissions, policies, queues, vhosts,
};
use crate::http::error::{Answer, ApiError};
use crate::http::notices::{Notice, Notices, one_line};
use crate::json::document::Document;

/// RabbitMQ's exports have bindings from these, but not the exchanges themselves.
const RABBITMQ_OWN_EXCHANGES: [&str; 2] = ["amq.rabbitmq.log", "amq.rabbitmq.event"];

/// What an import depends on besides the file.
pub struct ImportOptions {
    /// If set, every entry goes into this vhost, whichever one the entry names.
    pub vhost: Option<String>,
    /// This user gets every permission in the vhosts that the import creates.
    pub importer: Option<Name>,
    pub hashing: Hashing,
    pub default_queue_kind: QueueKind,
}

impl ImportOptions {
    pub fn of(node: &Node) -> Self {
        let hashing = node.options().login.hashing;
        let default_queue_kind = node.options().default_queue_kind;
        Self { vhost: None, importer: None, hashing, default_queue_kind }
    }
}

#[derive(Default)]
pub struct Plan {
    /// The commands, each with the label of its object.
    pub steps: Vec<(String, Command)>,
    pub notices: Notices,
    /// How many entries each section has, for the log.
    pub contents: String,
}

struct Planner<'a> {
    file: &'a File<'a>,
    options: &'a ImportOptions,
    plan: Plan,
    /// The label of the entry that is being read.
    label: String,
    /// Limits on the number of queues are set last, because an export may hold more queues than its
    /// own limit allows.
    queue_limits: Vec<(String, Command)>,
    counts: Vec<String>,
}

type Reader<'a> = fn(&mut Planner<'a>, &Document) -> Answer<()>;

/// Only the broker may declare a queue or an exchange with such a name.
pub fn is_reserved(name: &str) -> bool {
    name.starts_with("amq.")
}

impl Plan {
    pub fn of(bytes: &[u8], options: &ImportOptions) -> Answer<Self> {
        let text = file::decode(bytes)?;
        let file = &File::parse(&text)?;

        let planner = Planner {
            file,
            options,
            plan: Self::default(),
            label: String::new(),
            queue_limits: Vec::new(),
            counts: Vec::new(),
        };
        planner.finish()
    }
}

impl<'a> Planner<'a> {
    fn finish(mut self) -> Answer<Plan> {
        let file = self.file;
        let of_the_node: [(_, _, Reader<'a>); 5] = [
            ("users", file.users, Self::user),
            ("vhosts", file.vhosts, Self::vhost),
            ("permissions", file.permissions, Self::permission),
            ("topic_permissions", file.topic_permissions, Self::topic_permission),
            ("global_parameters", file.global_parameters, Self::global_parameter),
        ];
        for (key, section, reader) in of_the_node {
            if self.options.vhost.is_none() {
                self.section(key, section, reader)?;
            } else if !file.entries(key, section)?.is_empty() {
                self.plan.notices.add(Notice::NotForOneVhost, key);
            }
        }
        // Policies come first, so that each queue and exchange is matched against them only once.
        self.section("policies", file.policies, Self::policy)?;
        self.section("parameters", file.parameters, Self::parameter)?;
        self.section("exchanges", file.exchanges, Self::exchange)?;
        self.section("queues", file.queues, Self::queue)?;
        self.section("bindings", file.bindings, Self::binding)?;
        self.plan.steps.append(&mut self.queue_limits);
        if self.counts.is_empty() {
            self.plan.notices.add(Notice::NothingDefined, "the file lists no objects");
            self.counts.push("none".into());
        }
        Ok(Plan { contents: self.counts.join(", "), ..self.plan })
    }

    fn section(&mut self, key: &str, section: Section<'a>, reader: Reader<'a>) -> Answer<()> {
        let entries = self.file.entries(key, section)?;
        if !entries.is_empty() {
            self.counts.push(format!("{key} {}", entries.len()));
        }
        for entry in entries {
            self.label.clear();
            reader(self, &self.file.read(key, entry)?).map_err(|error| {
                let label = mem::take(&mut self.label);
                let place = self.file.place_of(entry);
                let label = if label.is_empty() { format!("the entry of '{key}'") } else { label };
                ApiError::bad(one_line(&format!("{label} at {place}: {}", error.into_reason())))
            })?;
        }
        Ok(())
    }

    fn add(&mut self, command: Command) {
        self.plan.notices.examine(&self.label, &command);
        self.plan.steps.push((self.label.clone(), command));
    }

    fn skip_reserved(&mut self) {
        self.plan.notices.add(Notice::Reserved, &self.label);
    }

    /// Reads the entry's name from `key`, and labels the entry with it.
    fn name<'e>(&mut self, kind: &str, key: &str, entry: &'e Document) -> Answer<&'e str> {
        let name = entry.required(key, Document::text)?;
        self.label = label(kind, name, None);
        Ok(name)
    }

    /// Reads the entry's vhost and name, and labels the entry with both.
    fn place<'e>(
        &mut self,
        kind: &str,
        key: &str,
        entry: &'e Document,
    ) -> Answer<(&'e str, &'e str)>
    where
        'a: 'e,
    {
        let name = self.name(kind, key, entry)?;
        let vhost = match &self.options.vhost {
            Some(vhost) => vhost,
            None => entry.text("vhost")?.ok_or_else(|| {
                ApiError::bad(
                    "'vhost' is missing; the export of one vhost is imported into a vhost",
                )
            })?,
        };
        self.label = label(kind, name, Some(vhost));
        Ok((vhost, name))
    }

    fn user(&mut self, entry: &Document) -> Answer<()> {
        let name = self.name("user", "name", entry)?;
        let mut hashings = Hashings::all(self.options.hashing);
        if self.file.is_from_md5_era() {
            hashings.of_hashes = Hashing::Md5;
        }
        users::parse(name, entry, hashings)?.into_iter().for_each(|command| self.add(command));
        Ok(())
    }

    fn vhost(&mut self, entry: &Document) -> Answer<()> {
        let name = self.name("vhost", "name", entry)?;
        let ImportOptions { default_queue_kind, importer, .. } = self.options;
        let update =
            vhosts::parse_definition(name, entry, *default_queue_kind, &mut self.plan.notices)?;
        self.add(Command::PutVhost(VhostUpdate { creator: importer.clone(), ..update }));
        Ok(())
    }

    fn permission(&mut self, entry: &Document) -> Answer<()> {
        let (vhost, user) = self.place("permissions of user", "user", entry)?;
        self.add(in_vhost(vhost, permissions::parse(user, entry)?));
        Ok(())
    }

    fn topic_permission(&mut self, entry: &Document) -> Answer<()> {
        let (vhost, user) = self.place("topic permissions of user", "user", entry)?;
        self.add(in_vhost(vhost, permissions::parse_topic(user, entry)?));
        Ok(())
    }

    fn global_parameter(&mut self, entry: &Document) -> Answer<()> {
        let name = self.name("global parameter", "name", entry)?;
        self.add(global_parameters::parse(name, entry)?);
        Ok(())
    }

    fn policy(&mut self, entry: &Document) -> Answer<()> {
        let (vhost, name) = self.place("policy", "name", entry)?;
        self.add(in_vhost(vhost, policies::parse(PolicyKind::User, name, entry)?));
        Ok(())
    }

    fn parameter(&mut self, entry: &Document) -> Answer<()> {
        let component = entry.required("component", Document::text)?;
        let (vhost, name) = self.place(component, "name", entry)?;
        for mut change in parameters::parse(component, name, entry)? {
            if let Change::SetLimit(Limit::Queues, _) = change {
                let limit = mem::replace(&mut change, Change::SetLimit(Limit::Queues, None));
                self.queue_limits.push((self.label.clone(), in_vhost(vhost, limit)));
            }
            self.add(in_vhost(vhost, change));
        }
        Ok(())
    }

    fn exchange(&mut self, entry: &Document) -> Answer<()> {
        let (vhost, name) = self.place("exchange", "name", entry)?;
        if name.is_empty() || is_reserved(name) {
            self.skip_reserved();
        } else {
            entry.required("type", Document::text)?;
            let declaration = exchanges::declaration(name, entry, true)?;
            self.add(in_vhost(vhost, Change::DeclareExchange(declaration)));
        }
        Ok(())
    }

    fn queue(&mut self, entry: &Document) -> Answer<()> {
        let (vhost, name) = self.place("queue", "name", entry)?;
        if is_reserved(name) {
            self.skip_reserved();
        } else {
            let declaration =
                queues::declaration(name, entry, true, self.options.default_queue_kind)?;
            self.add(in_vhost(vhost, Change::DeclareQueue(declaration)));
        }
        Ok(())
    }

    fn binding(&mut self, entry: &Document) -> Answer<()> {
        let source = self.name("binding from", "source", entry)?;
        let kind = entry.required("destination_type", Document::text)?;
        let (vhost, name) =
            self.place(&format!("binding from '{source}' to {kind}"), "destination", entry)?;
        let target = match kind {
            "queue" => BindingTarget::Queue(name.into()),
            "exchange" => BindingTarget::Exchange(name.into()),
            _ => return Err(ApiError::bad("'destination_type' must be queue or exchange")),
        };
        let has_reserved_source = source.is_empty() || RABBITMQ_OWN_EXCHANGES.contains(&source);
        if has_reserved_source || (kind == "queue" && is_reserved(name)) {
            self.skip_reserved();
        } else {
            self.add(in_vhost(
                vhost,
                Change::Bind(bindings::request(source.into(), target, entry)?),
            ));
        }
        Ok(())
    }
}
