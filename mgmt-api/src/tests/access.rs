//! Every route, as every kind of user.

use std::collections::BTreeSet;

use lebre_conformance::raw::{Raw, method};
use lebre_conformance::segment;
use lebre_engine::catalog::{
    BindingRequest, BindingTarget, Change, Command, ExchangeDeclaration, QueueDeclaration,
    VhostUpdate,
};
use lebre_engine::options::Options;
use serde_json::{Value, json};

use super::rig::{NEAR, PASSWORD, Rig, change, login, permit, remote, request, user};
use crate::{CallerAddress, Settings, routes};

/// The users of the table's columns after the first: name, tags, and whether they have an entry.
const USERS: [(&str, &str, bool); 6] = [
    ("outsider", "management", false),
    ("member", "management", true),
    ("stranger", "policymaker", false),
    ("policymaker", "policymaker", true),
    ("monitor", "monitoring", false),
    ("administrator", "administrator", true),
];

struct Row {
    is_open: bool,
    admits: Vec<bool>,
    status: u16,
    method: &'static str,
    path: &'static str,
    body: String,
}

fn table() -> Vec<Row> {
    let lines = include_str!("access_table.txt").lines();
    let row = |line: &'static str| {
        let mut words = line.split_whitespace();
        let mut admits: Vec<_> =
            words.by_ref().take(1 + USERS.len()).map(|mark| mark == "x").collect();
        let [status, method, path] = std::array::from_fn(|_| words.next().unwrap());
        let is_open = admits.remove(0);
        let status = status.parse().unwrap();
        Row { is_open, admits, status, method, path, body: words.collect() }
    };
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(row).collect()
}

/// One of everything that a path can name.
struct Fixture {
    rig: Rig,
    connection: Option<Raw>,
}

impl Fixture {
    fn new() -> Self {
        let mut fixture = Self { rig: Rig::start(), connection: None };
        fixture.restore();
        fixture
    }

    fn restore(&mut self) {
        let vhost =
            VhostUpdate { name: "v".into(), is_protected: Some(false), ..VhostUpdate::default() };
        let mut commands = vec![Command::PutVhost(vhost.clone()), Command::DeleteVhost("v".into())];
        commands.push(Command::PutVhost(vhost));
        let others = [("untagged", "impersonator other", true), ("subject", "", true)];
        for (name, tags, has_entry) in USERS.into_iter().chain(others) {
            commands.push(user(name, tags));
            commands.extend(has_entry.then(|| permit("v", name, ".*")));
        }
        let name = "x".into();
        let kind = "topic".into();
        let source = "x".into();
        let target = BindingTarget::Queue("q".into());
        let routing_key = "k".into();
        let arguments = "".into();
        let topology = [
            Change::DeclareExchange(ExchangeDeclaration { name, kind, ..Default::default() }),
            Change::DeclareQueue(QueueDeclaration { name: "q".into(), ..Default::default() }),
            Change::DeclareQueue(QueueDeclaration { name: "target".into(), ..Default::default() }),
            Change::Bind(BindingRequest { source, target, routing_key, arguments }),
        ];
        commands.extend(topology.map(|step| change("v", step)));
        self.connection = None;
        self.rig.commit(commands);
        lebre_conformance::wait_until("no connection", || self.rig.get("connections") == json!([]));
        self.connection = Some(self.rig.raw("v", "member"));
        let makes_object = |row: &&Row| row.method == "PUT" && !row.path.contains("whoami");
        for row in table().iter().filter(makes_object).filter(|row| !row.body.is_empty()) {
            let reply =
                self.rig.exchange(CallerAddress::Local, &request(&self.line(row), "", &row.body));
            assert!(reply.status < 300, "{}: {reply:?}", row.path);
        }
    }

    fn line(&self, row: &Row) -> String {
        let connections = self.rig.runtime.block_on(self.rig.node.connections());
        let connection = connections[0].endpoints.name();
        let value = |segment: &str| match segment {
            "{vhost}" => "v".into(),
            "{queue}" | "{target}" | "{kind}" | "{stream}" => "q".into(),
            "{exchange}" | "{source}" => "x".into(),
            "{key}" => "k".into(),
            "{user}" if row.path.contains("connections") || row.path.contains("limits") => {
                "member".into()
            }
            "{user}" => "subject".into(),
            "{connection}" => connection.clone(),
            "{channel}" => format!("{connection} (1)"),
            "{node}" => self.rig.node.options().node_name.to_string(),
            "{port}" => self.rig.amqp.port().to_string(),
            "{protocols}" => "amqp".into(),
            "{name}" if row.path.contains("-limits") => "max-connections".into(),
            "{component}" => "shovel".into(),
            "{file}" => "main.js".into(),
            "{count}" => "1".into(),
            "{unit}" => "days".into(),
            _ => segment.trim_matches(['{', '*', '}']).to_owned(),
        };
        let filled =
            |part: &str| if part.starts_with('{') { segment(&value(part)) } else { part.into() };
        let path: Vec<_> = row.path.split('/').map(filled).collect();
        format!("{} {}", row.method, path.join("/"))
    }

    /// Says what went wrong, if anything did. `refusal` is the `error` to expect with a 401.
    fn attempt(
        &mut self,
        row: &Row,
        who: (CallerAddress, &str),
        refusal: Option<&str>,
    ) -> Option<String> {
        let index = self.rig.node.catalog().index();
        let reply = self.rig.exchange(who.0, &request(&self.line(row), who.1, &row.body));
        let is_untouched = self.rig.node.catalog().index() == index
            && self.rig.runtime.block_on(self.rig.node.connections()).len() == 1;
        if !is_untouched {
            self.restore();
        }
        let is_right = match refusal {
            Some(error) => reply.status == 401 && reply.json()["error"] == error && is_untouched,
            None => reply.status == row.status,
        };
        (!is_right).then(|| format!("{} {:.200}", reply.status, reply.body))
    }
}

#[test]
fn every_route_has_a_row() {
    let routes: BTreeSet<_> =
        routes::all().map(|(method, path)| format!("{method} {path}")).collect();
    let rows: BTreeSet<_> =
        table().iter().map(|row| format!("{} {}", row.method, row.path)).collect();
    let unmatched: Vec<_> = routes.symmetric_difference(&rows).collect();
    assert!(unmatched.is_empty(), "not both a route and a row of access_table.txt: {unmatched:#?}");
}

#[test]
fn every_route_admits_whom_the_table_says_and_nobody_else() {
    let afar = remote([192, 0, 2, 1]);
    let claims_to_be_near = login("guest", "guest") + "x-forwarded-for: 127.0.0.1\r\n";
    let mut fixture = Fixture::new();
    let mut faults = Vec::new();
    for row in table() {
        let unknown = (!row.is_open).then_some("not_authorized");
        let refusal = |is_admitted: bool| (!is_admitted).then_some("not_authorised");
        let mut attempts = vec![
            ("nobody", NEAR, String::new(), unknown),
            ("a wrong password", NEAR, login("administrator", "wrong"), unknown),
            ("guest from afar", afar, claims_to_be_near.clone(), unknown),
            ("untagged", NEAR, login("untagged", PASSWORD), refusal(row.is_open)),
        ];
        // The broker's owner has no password to change.
        if !row.path.ends_with("/password") {
            attempts.push(("the control socket", CallerAddress::Local, String::new(), None));
        }
        for ((name, ..), is_admitted) in USERS.into_iter().zip(&row.admits) {
            attempts.push((name, afar, login(name, PASSWORD), refusal(*is_admitted)));
        }
        for (name, address, headers, refusal) in attempts {
            let fault = fixture.attempt(&row, (address, &headers), refusal);
            faults.extend(
                fault.map(|problem| format!("{} {} as {name}: {problem}", row.method, row.path)),
            );
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn lists_and_totals_hold_only_what_the_caller_may_see() {
    let mut fixture = Fixture::new();
    fixture.connection.as_mut().unwrap().call(method::consume("q", "tag"));
    let counts = |path: &str, count: &dyn Fn(&Value) -> usize| {
        USERS.map(|(name, ..)| count(&fixture.rig.get_with(&login(name, PASSWORD), path)))
    };
    let rows = |path| counts(path, &|list| list.as_array().unwrap().len());
    for path in ["consumers", "consumers/v", "policies", "operator-policies"] {
        assert_eq!(rows(path), [0, 1, 0, 1, 0, 1], "{path}");
    }
    assert_eq!(rows("queues"), [0, 2, 0, 2, 0, 2]);
    assert_eq!(rows("queues/detailed"), rows("queues"));
    assert_eq!(rows("bindings"), [0, 3, 0, 3, 0, 3]);
    assert_eq!(rows("vhosts"), [0, 1, 0, 1, 2, 2]);
    assert_eq!(rows("exchanges").map(|count| count > 0), [false, true, false, true, false, true]);
    assert_eq!(rows("connections"), [0, 1, 0, 0, 1, 1]);
    assert_eq!(rows("channels"), [0, 1, 0, 0, 1, 1]);

    let total = |name: &str| {
        counts("overview", &|overview| usize::from(overview["object_totals"][name] != 0))
    };
    assert_eq!(total("queues"), [0, 1, 0, 1, 1, 1]);
    assert_eq!(total("connections"), [0, 1, 0, 0, 1, 1]);
    let has_listeners = counts("overview", &|overview| overview.get("listeners").is_some().into());
    assert_eq!(has_listeners, [0, 0, 0, 0, 1, 1]);
}

#[test]
fn the_limits_of_users_do_not_tell_a_stranger_who_exists() {
    let fixture = Fixture::new();
    let status = |caller| {
        let request = request("GET /api/user-limits/nobody", &login(caller, PASSWORD), "");
        fixture.rig.exchange(NEAR, &request).status
    };
    assert_eq!(["member", "monitor"].map(status), [401, 404]);
}

#[test]
fn metrics_that_name_objects_need_no_login_on_their_own_port_only() {
    let settings = Settings { per_object_metrics: true, ..Settings::default() };
    let rig = Rig::with(Options::default(), &settings);
    for line in ["GET /metrics", "GET /metrics/per-object", "GET /metrics/detailed"] {
        assert_eq!(rig.exchange(NEAR, &request(line, "", "")).status, 401, "{line}");
        let (own_end, far_end) = tokio::io::duplex(1024);
        rig.runtime.spawn(rig.api.serve_metrics(far_end));
        assert_eq!(rig.converse(own_end, &request(line, "", "")).status, 200, "{line}");
    }
}

#[test]
fn permission_patterns_bind_administrators_too() {
    let fixture = Fixture::new();
    fixture.rig.commit([permit("v", "administrator", "^other$")]);
    let writes = ["/api/queues/", "/api/exchanges/", "/api/bindings/"];
    let mut rows = table();
    rows.retain(|row| writes.iter().any(|prefix| row.path.starts_with(prefix)));
    rows.retain(|row| row.method != "GET" || row.path.ends_with("/messages"));
    rows.retain(|row| !row.path.ends_with("/actions") && !row.path.ends_with("/explain"));
    assert!(rows.len() >= 14);
    for row in rows {
        let request = request(&fixture.line(&row), &login("administrator", PASSWORD), &row.body);
        let status = if row.path.ends_with("/publish") { 400 } else { 401 };
        fixture.rig.exchange(NEAR, &request).assert_refused(status, "refused for user");
    }
}
