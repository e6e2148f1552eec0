//! The charts of a report, as SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::compare::{BODY_BYTES, CLIENTS, Cell, Series, Task};
use crate::score::{Evaluation, Results};

const WIDTH: u32 = 960;
const LEGEND_HEIGHT: u32 = 32;
const FONT: &str = "sans-serif";
const GRID: RGBColor = RGBColor(225, 228, 232);
/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(0, 0, 0),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub struct Charts {
    pub ranking: String,
    pub sensitivity: String,
    pub rates: String,
}

pub fn charts(results: &Results<'_>, evaluation: &Evaluation) -> Result<Charts> {
    let brokers = &results.brokers;
    Ok(Charts {
        ranking: svg(60 + 40 * u32::try_from(brokers.len())?, |area| ranking(area, evaluation))?,
        sensitivity: svg(680, |area| sensitivity(&under_legend(area, brokers)?, evaluation))?,
        rates: svg(1000, |area| rates(&under_legend(area, brokers)?, results))?,
    })
}

fn colour(broker: usize) -> RGBColor {
    COLOURS[broker % COLOURS.len()]
}

fn svg(height: u32, draw: impl FnOnce(&Area<'_>) -> Result<()>) -> Result<String> {
    let mut text = String::new();
    {
        let area = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
        area.fill(&WHITE)?;
        draw(&area)?;
        area.present()?;
    }
    Ok(text)
}

fn label(side: HPos) -> TextStyle<'static> {
    TextStyle::from((FONT, 18)).pos(Pos::new(side, VPos::Center))
}

fn under_legend<'a>(area: &Area<'a>, brokers: &[&str]) -> Result<Area<'a>> {
    let (legend, rest) = area.split_vertically(LEGEND_HEIGHT);
    let slots = legend.split_evenly((1, brokers.len().max(6)));
    for (broker, (name, slot)) in brokers.iter().zip(slots).enumerate() {
        slot.draw(&Rectangle::new([(12, 10), (32, 22)], colour(broker).filled()))?;
        slot.draw_text(name, &label(HPos::Left), (38, 16))?;
    }
    Ok(rest)
}

fn ranking(area: &Area<'_>, evaluation: &Evaluation) -> Result<()> {
    let ranking = evaluation.ranking();
    let mut chart = ChartBuilder::on(area)
        .margin(10)
        .margin_left(130)
        .margin_right(60)
        .x_label_area_size(30)
        .build_cartesian_2d(0.0..100.0, ranking.len() as f64..0.0)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh().max_light_lines(0).bold_line_style(GRID).label_style((FONT, 16));
    mesh.x_label_formatter(&|score| format!("{score:.0}")).draw()?;
    for (place, standing) in ranking.into_iter().enumerate() {
        let broker = evaluation.standings.iter().position(|other| other.broker == standing.broker);
        let score = standing.score.total * 100.0;
        let deviation = standing.deviation * 100.0;
        let y = place as f64 + 0.5;
        let fill = colour(broker.unwrap_or_default()).filled();
        chart.draw_series([Rectangle::new([(0.0, y - 0.32), (score, y + 0.32)], fill)])?;
        let low = score - deviation;
        let high = score + deviation;
        chart.draw_series([ErrorBar::new_horizontal(y, low, score, high, BLACK, 6)])?;
        let (left, middle) = chart.backend_coord(&(0.0, y));
        let (right, _) = chart.backend_coord(&(high, y));
        area.draw_text(&standing.broker, &label(HPos::Right), (left - 10, middle))?;
        area.draw_text(&format!("{score:.1}"), &label(HPos::Left), (right + 10, middle))?;
    }
    Ok(())
}

fn sensitivity(area: &Area<'_>, evaluation: &Evaluation) -> Result<()> {
    for (sweep, panel) in evaluation.sweeps.iter().zip(area.split_evenly((3, 3))) {
        let mut chart = ChartBuilder::on(&panel)
            .caption(format!("score against the weight of {}", sweep.name), (FONT, 16))
            .margin(10)
            .margin_right(22)
            .x_label_area_size(22)
            .y_label_area_size(34)
            .build_cartesian_2d(0.0..100.0, 0.0..100.0)?;
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).bold_line_style(GRID).label_style((FONT, 14));
        mesh.x_labels(6).x_label_formatter(&|weight| format!("{weight:.0}%"));
        mesh.y_labels(6).y_label_formatter(&|score| format!("{score:.0}")).draw()?;
        let used = [0.0, 100.0].map(|score| (sweep.weight * 100.0, score));
        chart.draw_series(LineSeries::new(used, BLACK.mix(0.4).stroke_width(2)))?;
        for (broker, [low, high]) in sweep.totals.iter().enumerate() {
            let line = [(0.0, low * 100.0), (100.0, high * 100.0)];
            chart.draw_series(LineSeries::new(line, colour(broker).stroke_width(2)))?;
        }
    }
    Ok(())
}

fn rates(area: &Area<'_>, results: &Results<'_>) -> Result<()> {
    let brokers = 0..results.brokers.len();
    let all = brokers
        .clone()
        .flat_map(|broker| Cell::all().filter_map(move |at| results.rate(broker, at)));
    let (least, most) =
        all.fold((1e4_f64, 1e4_f64), |(a, b), rate| (a.min(rate.mean), b.max(rate.mean)));
    let bottom = 10_f64.powf(least.log10().floor());
    let top = most * 2.0;
    let panels = area.split_evenly((Task::ALL.len(), CLIENTS.len()));
    for (series, panel) in Series::all().zip(panels) {
        let sizes = BODY_BYTES.map(|size| size as f64).to_vec();
        let mut chart = ChartBuilder::on(&panel)
            .caption(series.to_string(), (FONT, 16))
            .margin(8)
            .x_label_area_size(20)
            .y_label_area_size(40)
            .build_cartesian_2d(
                (45.0..5800.0).log_scale().with_key_points(sizes),
                (bottom..top).log_scale(),
            )?;
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).bold_line_style(GRID).label_style((FONT, 14));
        mesh.x_label_formatter(&|size| format!("{size} B"));
        mesh.y_labels(6).y_label_formatter(&|&rate| short(rate)).draw()?;
        for broker in brokers.clone() {
            let point = |cell: Cell| Some((cell.body_bytes as f64, results.rate(broker, cell)?));
            let points: Vec<_> = series.cells().into_iter().filter_map(point).collect();
            let line = points.iter().map(|(size, rate)| (*size, rate.mean));
            chart.draw_series(LineSeries::new(line, colour(broker).stroke_width(2)))?;
            chart.draw_series(points.iter().map(|&(size, rate)| {
                let low = rate.mean - rate.deviation;
                let high = rate.mean + rate.deviation;
                let style = colour(broker).filled();
                ErrorBar::new_vertical(size, low.max(bottom), rate.mean, high, style, 5)
            }))?;
        }
    }
    Ok(())
}

fn short(rate: f64) -> String {
    match rate {
        1e6.. => format!("{:.0}M", rate / 1e6),
        1e3.. => format!("{:.0}k", rate / 1e3),
        _ => format!("{rate}"),
    }
}
