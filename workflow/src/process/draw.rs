//! A picture of a process, in the shapes of UML.

use std::fmt::{self, Write};
use std::time::Duration;

use dagre::graph::{Graph as Layout, GraphOptions};
use dagre::{EdgeLabel, LayoutOptions, NodeLabel};

use super::{Graph, Kind, Node, Process};
use crate::Error;

const MARGIN: f64 = 12.0;
const STYLE: &str = "text { font: 13px sans-serif; text-anchor: middle; dominant-baseline: central; fill: black; stroke: none } \
    .guard { font-family: monospace; stroke: white; stroke-width: 4; paint-order: stroke } .note { font-size: 11px; fill: dimgray }";

struct Line {
    from: usize,
    to: usize,
    text: Option<String>,
    /// A dashed line leads to an auxiliary task, and carries no token.
    is_dashed: bool,
}

pub fn draw(process: &Process) -> Result<String, Error> {
    let graph = Graph::of(process)?;
    let mut layout =
        Layout::with_options(GraphOptions { directed: true, multigraph: true, compound: true });
    for (index, node) in process.nodes.iter().enumerate() {
        let (width, height) = size(node);
        layout
            .set_node(index.to_string(), Some(NodeLabel { width, height, ..NodeLabel::default() }));
    }
    let lines = lines(process, &graph);
    for (index, Line { from, to, text, .. }) in lines.iter().enumerate() {
        let (width, height) = text.as_ref().map_or((0.0, 0.0), |text| (width_of(text), 16.0));
        let label = EdgeLabel { width, height, ..EdgeLabel::default() };
        layout.set_edge(from.to_string(), to.to_string(), Some(label), Some(&index.to_string()));
    }
    let options = LayoutOptions {
        nodesep: 30.0,
        ranksep: 36.0,
        marginx: MARGIN,
        marginy: MARGIN,
        ..LayoutOptions::default()
    };
    dagre::layout(&mut layout, Some(options));
    render(process, &lines, &layout).map_err(Error::invalid)
}

fn lines(process: &Process, graph: &Graph) -> Vec<Line> {
    let edges = process.edges.iter().zip(&graph.ends).map(|(edge, &(from, to))| Line {
        from,
        to,
        text: edge.guard.as_ref().map(|guard| format!("[{guard}]")),
        is_dashed: false,
    });
    let dashed = [(&graph.compensations, "to undo"), (&graph.resolvers, "on conflict")];
    let dashed = dashed.into_iter().flat_map(|(auxiliaries, text)| {
        auxiliaries.iter().enumerate().filter_map(move |(from, to)| {
            Some(Line { from, to: (*to)?, text: Some(text.into()), is_dashed: true })
        })
    });
    edges.chain(dashed).collect()
}

fn render(
    process: &Process,
    lines: &[Line],
    layout: &Layout<NodeLabel, EdgeLabel>,
) -> Result<String, fmt::Error> {
    let mut body = String::new();
    let mut corner = (0.0_f64, 0.0_f64);
    let mut extend_to =
        |x: f64, y: f64| corner = (corner.0.max(x + MARGIN), corner.1.max(y + MARGIN));
    for (index, Line { from, to, text, is_dashed }) in lines.iter().enumerate() {
        let Some(line) = layout.edge(&from.to_string(), &to.to_string(), Some(&index.to_string()))
        else {
            continue;
        };
        let points: Vec<_> = line
            .points
            .iter()
            .inspect(|point| extend_to(point.x, point.y))
            .map(|point| format!("{:.1},{:.1}", point.x, point.y))
            .collect();
        writeln!(
            body,
            r#"<polyline points="{}" fill="none" marker-end="url(#arrow)"{}/>"#,
            points.join(" "),
            if *is_dashed { r#" stroke-dasharray="4""# } else { "" }
        )?;
        if let (Some(text), Some(x), Some(y)) = (text, line.x, line.y) {
            extend_to(x + line.width / 2.0, y);
            writeln!(body, r#"<text class="guard" x="{x:.1}" y="{y:.1}">{}</text>"#, escape(text))?;
        }
    }
    for (index, node) in process.nodes.iter().enumerate() {
        let Some(&NodeLabel { x: Some(x), y: Some(y), width, height, .. }) =
            layout.node(&index.to_string())
        else {
            continue;
        };
        extend_to(x + width / 2.0, y + height / 2.0);
        writeln!(
            body,
            r#"<g transform="translate({x:.1},{y:.1})"><title>{}</title>{}</g>"#,
            escape(&node.to_string()),
            shape(node)
        )?;
    }
    let (width, height) = corner;
    Ok(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height:.0}" viewBox="0 0 {width:.0} {height:.0}">
<title>{}</title><style>{STYLE}</style><rect width="100%" height="100%" fill="white"/>
<marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" markerHeight="8" orient="auto"><path d="M0,0L8,4L0,8z"/></marker>
<g stroke="black">
{body}</g></svg>"#,
        escape(&process.name)
    ))
}

/// XML has no way to write most control characters.
fn escape(text: &str) -> String {
    text.replace(
        |character: char| character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}'),
        " ",
    )
    .replace('&', "&amp;")
    .replace('<', "&lt;")
    .replace('>', "&gt;")
}

fn width_of(text: &str) -> f64 {
    text.chars().map(|character| if character.len_utf8() > 2 { 14.0 } else { 8.0 }).sum()
}

/// What is written below the node's name.
fn note(node: &Node) -> Option<String> {
    match &node.kind {
        Kind::Task(_) if node.role().is_some() => node.role().map(|role| match role.replicas {
            1 => format!("for {}", role.name),
            replicas => format!("for {} ×{replicas}", role.name),
        }),
        Kind::Task(task) => {
            task.find.clone().or(Some(task.service.clone())).filter(|service| *service != node.name)
        }
        Kind::Timer { after_ms } => {
            Some(format!("after {}", humantime::format_duration(Duration::from_millis(*after_ms))))
        }
        _ => None,
    }
}

fn size(node: &Node) -> (f64, f64) {
    match node.kind {
        Kind::Task(_) | Kind::Timer { .. } => {
            (width_of(&node.name).max(width_of(&note(node).unwrap_or_default())) + 28.0, 40.0)
        }
        Kind::Fork | Kind::Join => (72.0, 6.0),
        _ => (24.0, 24.0),
    }
}

fn shape(node: &Node) -> String {
    let (width, height) = size(node);
    let frame =
        format!(r#"x="{}" y="{}" width="{width}" height="{height}""#, -width / 2.0, -height / 2.0);
    match node.kind {
        Kind::Task(_) | Kind::Timer { .. } => {
            let name = escape(&node.name);
            let below = note(node)
                .map(|note| format!(r#"<text class="note" y="10">{}</text>"#, escape(&note)));
            format!(
                r#"<rect {frame} rx="10" fill="aliceblue"/><text y="{}">{name}</text>{}"#,
                if below.is_some() { -6 } else { 0 },
                below.as_deref().unwrap_or("")
            )
        }
        Kind::Fork | Kind::Join => format!("<rect {frame}/>"),
        Kind::Decision | Kind::Merge => {
            r#"<path d="M0,-14L14,0L0,14L-14,0z" fill="lemonchiffon"/>"#.into()
        }
        Kind::Start => r#"<circle r="11"/>"#.into(),
        Kind::Stop => r#"<circle r="12" fill="white"/><path d="M-8,-8L8,8M-8,8L8,-8"/>"#.into(),
        Kind::End => r#"<circle r="12" fill="white"/><circle r="7"/>"#.into(),
    }
}
