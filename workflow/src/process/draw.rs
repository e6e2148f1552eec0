//! A picture of a process.

use std::time::Duration;

use layout::backends::svg::SVGWriter;
use layout::core::base::Orientation;
use layout::core::color::Color;
use layout::core::style::StyleAttr;
use layout::std_shapes::render::get_shape_size;
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};
use layout::topo::layout::VisualGraph;

use super::{Graph, Kind, Node, Process};
use crate::Error;

const FONT_SIZE: usize = 14;
const DOWN: Orientation = Orientation::TopToBottom;

impl Process {
    /// As SVG. Only dangling edges and clashing names stand in the way.
    pub fn draw(&self) -> Result<String, Error> {
        let (graph, mut picture) = (Graph::of(self)?, VisualGraph::new(DOWN));
        let handles: Vec<_> =
            self.nodes.iter().map(|node| picture.add_node(element(node))).collect();
        // The layout turns back whichever edge closes a loop, so the edges go in the order of the flow.
        let starts: Vec<_> =
            (0..self.nodes.len()).filter(|it| graph.incoming[*it].is_empty()).collect();
        let order = [&starts[..], &graph.walk(&starts, false)].concat();
        let mut edges: Vec<_> = self.edges.iter().zip(&graph.ends).collect();
        edges.sort_by_key(|(_, (from, _))| order.iter().position(|it| it == from));
        for (edge, &(from, to)) in edges {
            let label =
                edge.guard.as_ref().map(|it| format!("[{}]", one_line(it))).unwrap_or_default();
            picture.add_edge(Arrow::simple(&label), handles[from], handles[to]);
        }
        if handles.is_empty() {
            return Err(Error::invalid("the process is empty"));
        }
        let mut svg = SVGWriter::new();
        picture.do_it(false, false, false, &mut svg);
        Ok(svg.finalize().replace("Times, serif", "sans-serif"))
    }
}

/// XML has no way to write most control characters.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn element(node: &Node) -> Element {
    let name = one_line(&node.name);
    let (shape, fill, rounding) = match &node.kind {
        Kind::Start | Kind::Stop => (ShapeKind::Circle(name), "lightgrey", 0),
        Kind::End => (ShapeKind::DoubleCircle(name), "lightgrey", 0),
        Kind::Task(task) if task.service == node.name => (ShapeKind::Box(name), "aliceblue", 10),
        Kind::Task(task) => {
            (ShapeKind::Box(format!("{name}\n({})", one_line(&task.service))), "aliceblue", 10)
        }
        Kind::Timer { after_ms } => {
            let after = humantime::format_duration(Duration::from_millis(*after_ms));
            (ShapeKind::Box(format!("{name}\nafter {after}")), "lavender", 10)
        }
        kind @ (Kind::Fork | Kind::Join) => {
            (ShapeKind::Box(format!("«{}» {name}", kind.name())), "lightgrey", 0)
        }
        kind @ (Kind::Decision | Kind::Merge) => {
            (ShapeKind::Box(format!("«{}» {name}", kind.name())), "lemonchiffon", 0)
        }
    };
    let size = get_shape_size(DOWN, &shape, FONT_SIZE, false);
    let style =
        StyleAttr::new(Color::fast("black"), 1, Some(Color::fast(fill)), rounding, FONT_SIZE);
    Element::create(shape, style, DOWN, size)
}
