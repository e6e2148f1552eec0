//! The net in PNML (ISO/IEC 15909-2). That has no notion of time or priority, so those go in
//! `toolspecific` elements of a place/transition net.

use maud::{Markup, PreEscaped, html};

use super::QueueNet;
use super::net::Firing;

const GRID: usize = 100;

impl QueueNet {
    pub fn to_pnml(&self) -> String {
        let places = &self.net.places;
        let transitions = &self.net.transitions;
        let document = html! {
            (PreEscaped(r#"<?xml version="1.0" encoding="UTF-8"?>"#)) "\n"
            pnml xmlns="http://www.pnml.org/version-2009/grammar/pnml" {
                net id="queue" type="http://www.pnml.org/version-2009/grammar/ptnet" {
                    page id="page" {
                        "\n"
                        @for (at, node) in places.iter().enumerate() {
                            place id=(node.name) {
                                (label(&node.name, at, 1))
                                @if node.tokens > 0 { initialMarking { text { (node.tokens) } } }
                            } "\n"
                        }
                        @for (at, node) in transitions.iter().enumerate() {
                            transition id=(node.name) { (label(&node.name, at, 3)) (firing(node.firing)) }
                            "\n"
                            @for &input in &node.inputs { (arc(&places[input].name, &node.name)) }
                            @for &output in &node.outputs { (arc(&node.name, &places[output].name)) }
                        }
                    }
                }
            } "\n"
        };
        document.into_string()
    }
}

/// What belongs to an age stands in that age's column, below the rest.
fn label(name: &str, index: usize, row: usize) -> Markup {
    let aged = name.rsplit_once('_').and_then(|(kind, tick)| Some((kind, tick.parse().ok()?)));
    let (column, row): (usize, _) = match aged {
        Some(("age", tick)) => (tick, 5),
        Some(("waited", tick)) => (tick, 6),
        Some((_, tick)) => (tick, 7),
        None => (index, row),
    };
    html! {
        name { text { (name) } }
        graphics { position x=((column + 1) * GRID) y=(row * GRID) {} }
    }
}

fn firing(firing: Firing) -> Markup {
    html! {
        toolspecific tool="lebre-perf" version="1" {
            @match firing {
                Firing::Timed(delay) => {
                    @let distribution = delay.stream.map_or("fixed", |_| "exponential");
                    timed distribution=(distribution) seconds=(delay.mean.as_secs_f64()) {}
                }
                Firing::Immediate { priority, takes } => {
                    immediate priority=(priority) takes=(format!("{takes:?}").to_lowercase()) {}
                }
            }
        }
    }
}

fn arc(source: &str, target: &str) -> Markup {
    html! { arc id={ (source) "-" (target) } source=(source) target=(target) {} "\n" }
}
