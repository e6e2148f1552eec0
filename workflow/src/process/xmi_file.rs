//! A process from a UML activity in XMI.

use std::collections::{HashMap, HashSet};

use super::xmi_model::{Element, Model, child, has_id, reference, type_of};
use super::{Edge, Input, Kind, Node, Process, Task};
use crate::expression::identifier;
use crate::wording::quoted_list;
use crate::{Error, Pins, text_file};

const NODE_TAGS: [&str; 6] =
    ["node", "nodes", "ownedNode", "containedNode", "structuredNode", "group"];

struct Flow<'a> {
    element: Element<'a>,
    /// The source and the target, either of which may be a pin.
    ends: [Option<Element<'a>>; 2],
}

pub fn parse(bytes: &[u8], activity: Option<&str>) -> Result<Process, Error> {
    let text = text_file::decode(bytes, declared_encoding(bytes).unwrap_or(encoding_rs::UTF_8))?;
    let document = roxmltree::Document::parse(text.trim_start())
        .map_err(|error| Error::invalid(format_args!("the file is not XML: {error}")))?;
    let model = Model::of(&document);
    let (name, mut members) = choose(&model, activity)?;
    let flows = flows_of(&model, &mut members);

    let mut process = Process::named(&name);
    let mut names = HashMap::new();
    let mut taken = HashSet::new();
    for &element in &members {
        let degree = |end: usize| {
            flows.iter().filter(|flow| flow.ends[end].map(owner) == Some(element)).count()
        };
        let kind = kind_of(&model, element, degree(1), degree(0))?;
        let wanted = model.name(element).unwrap_or(kind.name().into());
        let mut candidates = [wanted.clone()]
            .into_iter()
            .chain((2..=members.len()).map(|number| format!("{wanted} {number}")));
        let name = candidates.find(|name| taken.insert(identifier(name))).unwrap_or_default();
        names.insert(element, name.clone());
        process.nodes.push(Node { name, kind });
    }
    for flow in &flows {
        let [from, to] = [(0, "source"), (1, "target")].map(|(end, key)| match flow.ends[end] {
            Some(element) => names.get(&owner(element)).cloned().unwrap_or_default(),
            None => reference(flow.element, key).unwrap_or_default().into(),
        });
        let is_branch =
            process.nodes.iter().any(|node| node.name == from && node.kind == Kind::Decision);
        connect_pins(&mut process, &model, flow, &from, &to);
        process.edges.push(Edge { from, to, guard: guard_of(&model, flow.element, is_branch) });
    }
    Ok(process)
}

fn connect_pins(process: &mut Process, model: &Model<'_>, flow: &Flow<'_>, from: &str, to: &str) {
    if let [Some(output), Some(input)] =
        flow.ends.map(|end| model.name(end.filter(|element| is_pin(*element))?))
        && let Some(Node { kind: Kind::Task(task), .. }) =
            process.nodes.iter_mut().find(|node| node.name == to)
    {
        let field = if identifier(&output) == output {
            format!(".{output}")
        } else {
            format!("[{}]", serde_json::Value::from(output))
        };
        task.inputs.entry(input).or_default().from = Some(identifier(from) + &field);
    }
}

fn declared_encoding(bytes: &[u8]) -> Option<&'static encoding_rs::Encoding> {
    let declaration = str::from_utf8(bytes.split(|byte| *byte == b'>').next()?).ok()?;
    let label = declaration.split_once("encoding")?.1.split(['"', '\'']).nth(1)?;
    // A declaration that reads as ASCII is not in UTF-16, whatever it says.
    Some(encoding_rs::Encoding::for_label(label.as_bytes())?.output_encoding())
}

fn is_pin(element: Element<'_>) -> bool {
    type_of(element).ends_with("Pin")
        || ["input", "inputValue", "argument", "output", "outputValue", "result"]
            .contains(&element.tag_name().name())
}

fn owner(element: Element<'_>) -> Element<'_> {
    element.parent_element().filter(|_| is_pin(element)).unwrap_or(element)
}

fn activity_of(element: Element<'_>) -> Option<Element<'_>> {
    element.ancestors().skip(1).find(|ancestor| type_of(*ancestor) == "Activity")
}

/// Returns the name and the nodes of the wanted activity, or of the only one.
fn choose<'a>(
    model: &Model<'a>,
    wanted: Option<&str>,
) -> Result<(String, Vec<Element<'a>>), Error> {
    let is_node = |element: &&Element<'_>| {
        let is_lane =
            ["ActivityPartition", "InterruptibleActivityRegion"].contains(&type_of(**element));
        NODE_TAGS.contains(&element.tag_name().name()) && has_id(**element) && !is_lane
    };
    let mut activities: HashMap<_, Vec<_>> = HashMap::new();
    for &node in model.elements.iter().filter(is_node) {
        if let Some(activity) = activity_of(node) {
            activities.entry(activity).or_default().push(node);
        }
    }
    let mut all: Vec<_> = activities
        .into_iter()
        .map(|(activity, nodes)| (model.name(activity).unwrap_or("activity".into()), nodes))
        .collect();
    let mut names: Vec<_> = all.iter().map(|(name, _)| name.clone()).collect();
    names.sort();
    all.retain(|(name, _)| wanted.is_none_or(|wanted| name == wanted));
    match (all.pop(), all.is_empty()) {
        (Some(only), true) => Ok(only),
        _ if names.is_empty() => Err(Error::invalid("the file has no UML 2 activity with nodes")),
        _ => Err(Error::invalid(format_args!(
            "choose one activity with --activity; the file has {}",
            quoted_list(names)
        ))),
    }
}

/// Enterprise Architect keeps some flows, and some of what they connect, outside their activity.
fn flows_of<'a>(model: &Model<'a>, members: &mut Vec<Element<'a>>) -> Vec<Flow<'a>> {
    let is_flow = |element: &&Element<'_>| {
        let is_edge = ["edge", "edges"].contains(&element.tag_name().name())
            || matches!(type_of(**element), "ControlFlow" | "ObjectFlow");
        is_edge && reference(**element, "source").or(reference(**element, "target")).is_some()
    };
    let flow = |&element: &Element<'a>| Flow {
        element,
        ends: ["source", "target"].map(|key| model.follow(element, key)),
    };
    let mut known: HashSet<_> = members.iter().copied().collect();
    let touches =
        |flow: &Flow<'_>| flow.ends.iter().flatten().any(|end| known.contains(&owner(*end)));
    let flows: Vec<_> = model.elements.iter().filter(is_flow).map(flow).filter(touches).collect();
    members.extend(
        flows
            .iter()
            .flat_map(|flow| flow.ends)
            .flatten()
            .map(owner)
            .filter(|node| known.insert(*node)),
    );
    flows
}

/// A control node's edges say more than its type.
fn kind_of<'a>(
    model: &Model<'a>,
    element: Element<'a>,
    incoming: usize,
    outgoing: usize,
) -> Result<Kind, Error> {
    let gathers = incoming > 1 && outgoing < 2;
    let spreads = outgoing > 1;
    let name = model.name(element).unwrap_or_default();
    Ok(match type_of(element) {
        "InitialNode" => Kind::Start,
        "ActivityFinalNode" => Kind::End,
        "FlowFinalNode" => Kind::Stop,
        "ForkNode" | "JoinNode" if gathers => Kind::Join,
        "JoinNode" if !spreads => Kind::Join,
        "ForkNode" | "JoinNode" => Kind::Fork,
        "DecisionNode" | "MergeNode" if gathers => Kind::Merge,
        "MergeNode" if !spreads => Kind::Merge,
        "DecisionNode" | "MergeNode" => Kind::Decision,
        "ActivityParameterNode" if incoming == 0 => Kind::Start,
        "ActivityParameterNode"
        | "CentralBufferNode"
        | "DataStoreNode"
        | "ObjectNode"
        | "InstanceSpecification" => Kind::Merge,
        "AcceptEventAction" if delay_of(model, element).is_some() => {
            Kind::Timer { after_ms: delay_of(model, element).unwrap_or(0) }
        }
        kind if kind.ends_with("Action") || kind == "Activity" => {
            let called = || model.name(model.follow(element, "behavior")?);
            Kind::Task(
                task_of(model, element, &model.name(element).or_else(called).unwrap_or_default())
                    .into(),
            )
        }
        kind => {
            return Err(Error::invalid(format_args!(
                "\"{name}\" is a {kind}, which lebre does not run; draw it with tasks and control nodes"
            )));
        }
    })
}

/// Reads an action's delay from its time event, or from a name such as "after 5 min".
fn delay_of<'a>(model: &Model<'a>, action: Element<'a>) -> Option<crate::Millis> {
    let event = child(action, "trigger").and_then(|trigger| model.follow(trigger, "event"));
    let texts = event
        .into_iter()
        .flat_map(|event| event.descendants())
        .filter_map(|element| model.value(element))
        .chain(model.name(action));
    texts.map(|text| text.to_lowercase()).find_map(|text| {
        text_file::parse_duration(text.trim_start_matches("after ").trim_start_matches("wait "))
            .ok()
    })
}

fn task_of<'a>(model: &Model<'a>, action: Element<'a>, service: &str) -> Task {
    let mut task = Task::of(service);
    let mut outputs = Pins::new();
    for element in action.children().filter(|element| is_pin(*element)) {
        let Some(name) = model.name(element) else { continue };
        let pin = model.type_of_pin(element).into();
        if type_of(element) == "OutputPin"
            || ["output", "outputValue", "result"].contains(&element.tag_name().name())
        {
            outputs.insert(name, pin);
        } else {
            task.inputs.insert(
                name,
                Input {
                    from: child(element, "value").and_then(|value| literal(model, value)),
                    pin,
                },
            );
        }
    }
    Task { outputs: Some(outputs).filter(|pins| !pins.is_empty()), ..task }
}

/// A value pin's value, as an expression.
fn literal(model: &Model<'_>, value: Element<'_>) -> Option<String> {
    match (type_of(value), model.value(value)) {
        ("LiteralString", text) => {
            Some(serde_json::Value::from(text.unwrap_or_default()).to_string())
        }
        ("LiteralInteger" | "LiteralReal", None) => Some("0".into()),
        (_, text) => text,
    }
}

fn guard_of(model: &Model<'_>, edge: Element<'_>, is_branch: bool) -> Option<String> {
    // Tools give every edge the guard `true` unless told otherwise.
    let guard =
        child(edge, "guard").and_then(|guard| model.value(guard)).filter(|guard| guard != "true");
    let guard = guard.or_else(|| model.name(edge).filter(|_| is_branch))?;
    let bare =
        guard.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(&guard).trim();
    Some(if bare.eq_ignore_ascii_case(super::ELSE) { super::ELSE } else { bare }.into())
}
