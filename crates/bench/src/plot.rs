//! Curves, a panel for each case.

use std::collections::BTreeSet;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::Result;
use crate::cases::Case;
use crate::report::{Point, Series};

const PANEL: (u32, u32) = (460, 330);
const COLORS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

/// The picture, as SVG.
pub fn draw(all: &[Series]) -> Result<String> {
    let has_curve = |case: &&Case| all.iter().any(|series| series.case == **case && series.points.len() > 1);
    let cases: Vec<_> = Case::each().iter().filter(has_curve).collect();
    if cases.is_empty() {
        return Err("nothing to plot: no case has more than one size; add one such as latency".into());
    }
    let columns = if cases.len() == 4 { 2 } else { cases.len().min(3) };
    let (rows, mut svg) = (cases.len().div_ceil(columns), String::new());
    {
        let size = (PANEL.0 * columns as u32, PANEL.1 * rows as u32);
        let picture = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        picture.fill(&WHITE)?;
        for (area, &case) in picture.split_evenly((rows, columns)).iter().zip(cases) {
            panel(area, case, all)?;
        }
        picture.present()?;
    }
    Ok(svg)
}

fn size_name(log: i32) -> String {
    format!("{} {}", 1u64 << (log % 10), ["B", "KiB", "MiB", "GiB"][(log as usize / 10).min(3)])
}

fn panel(area: &DrawingArea<SVGBackend, Shift>, case: Case, all: &[Series]) -> Result {
    let (unit, value) =
        case.rate().map_or(("microseconds", (|p| p.median_us) as fn(&Point) -> f64), |r| (r.unit, r.of));
    let curve = |series: &Series| {
        let points = series
            .points
            .iter()
            .filter_map(|point| Some((point.bytes.checked_ilog2()? as i32, value(point))));
        points.filter(|point| point.1.is_normal() && point.1 > 0.0).collect::<Vec<_>>()
    };
    let shown = || all.iter().filter(|series| series.case == case);
    let points: Vec<_> = shown().flat_map(curve).collect();
    let sizes = || points.iter().map(|point| point.0);
    let sizes = sizes().min().unwrap_or(3)..sizes().max().unwrap_or(4);
    let (low, high) =
        points.iter().fold((1e9f64, 1e-9f64), |(low, high), point| (low.min(point.1), high.max(point.1)));
    let decades = 10f64.powf(low.log10().floor())..10f64.powf(high.log10().floor() + 1.0);

    let mut chart = ChartBuilder::on(area)
        .caption(case.name(), ("sans-serif", 20))
        .margin(12)
        .margin_right(24)
        .x_label_area_size(40)
        .y_label_area_size(72)
        .build_cartesian_2d(sizes, decades.log_scale())?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(("sans-serif", 14))
        .x_labels(6)
        .y_labels(7)
        .x_label_formatter(&|&log| size_name(log))
        .y_label_formatter(&|value| format!("{}", *value as f32))
        .x_desc("message size")
        .y_desc(unit)
        .draw()?;
    // A name has one color in every panel.
    let names: BTreeSet<_> = all.iter().map(|series| &series.name).collect();
    for series in shown() {
        let style = COLORS[names.range::<&String, _>(..&series.name).count() % COLORS.len()].stroke_width(2);
        let line = chart.draw_series(LineSeries::new(curve(series), style).point_size(2))?;
        line.label(&series.name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    let corner =
        if case.rate().is_some() { SeriesLabelPosition::LowerRight } else { SeriesLabelPosition::UpperLeft };
    chart
        .configure_series_labels()
        .position(corner)
        .background_style(WHITE.mix(0.8))
        .label_font(("sans-serif", 14))
        .draw()?;
    Ok(())
}
