//! Every field in which the two brokers may differ, and why. All else must be equal.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leeway {
    /// Both have it, with the same type.
    Volatile,
    /// Both have a number, whole or not.
    Number,
    /// lebre leaves it out.
    Absent,
    /// Only lebre has it.
    Added,
    /// A list with the same items in any order.
    Unordered,
}

/// The beginnings of the routes concerned (none for all), and the ends of the fields' paths.
type Allowance = (Leeway, &'static str, &'static str);

const ALLOWANCES: &[Allowance] = &[
    (Leeway::Volatile, "", ".rate"),
    (Leeway::Number, "", ".consumer_capacity"),
    (Leeway::Absent, "", ".garbage_collection"),
    (Leeway::Added, "", ".lebre_version"),
    (
        Leeway::Unordered,
        "definitions",
        ".users .vhosts .permissions .topic_permissions .parameters .global_parameters .policies .queues .exchanges .bindings",
    ),
];

pub fn leeway_at(route: &str, field: &str) -> Option<Leeway> {
    let applies = |(_, routes, fields): &&Allowance| {
        (routes.is_empty() || routes.split_whitespace().any(|start| route.starts_with(start)))
            && fields
                .split_whitespace()
                .any(|end| field.ends_with(end) || (end, field) == (".", ""))
    };
    ALLOWANCES.iter().find(applies).map(|allowance| allowance.0)
}
