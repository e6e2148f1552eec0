//! Requests to put to both brokers, one a line: `STATUS [@USER] METHOD PATH [BODY]`.
//!
//! Both must answer with that status, and with equal bodies and `Location` headers. With `400~`
//! the `reason` is in each broker's own words. With `400/204` RabbitMQ gives the first status and
//! lebre, by design, the second, and nothing else is compared.

use lebre_conformance::samples::LOGINS;
use lebre_conformance::{Response, segment};
use serde_json::json;

use crate::compare::differences;
use crate::pair::{Pair, Side};

pub struct Line {
    text: &'static str,
    statuses: [u16; 2],
    has_bodies_compared: bool,
    is_worded_freely: bool,
    user: &'static str,
    method: &'static str,
    path: &'static str,
    body: &'static str,
}

pub fn parse(script: &'static str) -> Vec<Line> {
    let lines = script.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| Line::parse(line).unwrap_or_else(|| panic!("malformed: {line}"))).collect()
}

impl Line {
    fn parse(text: &'static str) -> Option<Self> {
        let (status, rest) = text.split_once(' ')?;
        let codes = status.trim_end_matches('~');
        let (reference, subject) = codes.split_once('/').unwrap_or((codes, codes));
        let (user, rest) = match rest.strip_prefix('@') {
            Some(rest) => rest.split_once(' ')?,
            None => ("guest", rest),
        };
        let (method, rest) = rest.split_once(' ')?;
        let (path, body) = rest.split_once(' ').unwrap_or((rest, ""));
        let statuses = [reference.parse().ok()?, subject.parse().ok()?];
        Some(Self {
            text,
            statuses,
            has_bodies_compared: !codes.contains('/'),
            is_worded_freely: codes != status,
            user,
            method,
            path,
            body,
        })
    }

    /// Returns the differences.
    pub fn run(&self, pair: &Pair) -> Vec<String> {
        let answers = pair.sides().map(|side| (side, self.ask(side)));
        let [(_, reference), (_, subject)] = &answers;
        let found = if [reference.status, subject.status] != self.statuses {
            let brief = |response: &Response| format!("{} {:.200}", response.status, response.body);
            vec![format!("RabbitMQ answers {}, lebre {}", brief(reference), brief(subject))]
        } else if self.has_bodies_compared {
            let [reference, subject] = answers.map(|(side, answer)| {
                let mut body = side.neutral(&answer.json());
                // RabbitMQ sometimes sends a list, which clients cannot decode. lebre must not.
                let reason = &body["reason"];
                let is_given =
                    reason.is_string() || reason.is_array() && side.amqp == pair.reference.amqp;
                if self.is_worded_freely && is_given {
                    body["reason"] = "any text".into();
                }
                match answer.headers.get("location") {
                    Some(location) => json!({"Location": location, "body": body}),
                    None => body,
                }
            });
            differences(self.path, &reference, &subject)
        } else {
            Vec::new()
        };
        found.iter().map(|difference| format!("{}  =>  {difference}", self.text)).collect()
    }

    /// A user that the export lacks has the password `secret`.
    fn ask(&self, side: &Side) -> Response {
        let known = LOGINS.iter().find(|login| segment(login.0) == self.user);
        let (user, password) = known.map_or((self.user, "secret"), |login| (login.0, login.1));
        let http = side.http.clone().with_credentials(Some(&format!("{user}:{password}")));
        http.request(self.method, &side.resolve(self.path), self.body)
    }
}
