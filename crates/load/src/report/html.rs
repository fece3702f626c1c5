//! The HTML report: tables, then for each kind of latency a plot by percentile and a plot over time.
//!
//! The plotting library is embedded, so the page loads nothing. All text is escaped.

use itertools::Itertools;
use plotly::common::{DashType, Line, Mode, Title};
use plotly::configuration::DisplayModeBar;
use plotly::layout::{Axis, AxisType, Margin, RangeMode};
use plotly::{Configuration, Layout, Plot, Scatter};
use serde_json::Value;

use super::{Metadata, Report, Run, names};
use crate::{Measurement, Summary, text};

/// Told apart by people with any common colour blindness.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const STEPS_PER_NINE: f64 = 20.0;

/// One run's measurement of one kind of latency.
struct Curve<'a> {
    run: String,
    colour: &'static str,
    measurement: &'a Measurement,
}

/// A page up to the end of its metadata. `head` is more for its head.
pub(super) fn opening(title: &str, metadata: &Metadata, head: &str) -> String {
    let title = escape(title);
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <title>{title}</title><style>{}</style>\n{head}</head>\n<body><h1>{title}</h1>\n<dl>",
        include_str!("style.css"),
    );
    for (name, value) in metadata.fields() {
        page += &format!("<dt>{name}</dt><dd>{}</dd>", escape(&value));
    }
    page + "</dl>\n"
}

pub(super) fn render(report: &Report) -> String {
    let mut page = opening(&report.title, &report.metadata, &Plot::offline_js_sources());
    for note in &report.notes {
        page += &format!("<p class=\"note\">{}</p>\n", escape(note));
    }
    for run in &report.runs {
        if let Some(reason) = &run.invalid {
            page += &format!(
                "<p class=\"invalid\"><b>Invalid: {}.</b> {}</p>\n",
                escape(&run.name),
                escape(reason)
            );
        }
    }
    page += &format!("<h2>Results</h2>\n{}", figures_table(&report.runs));

    let mut plots = 0;
    let mut place = |plot: Plot| {
        plots += 1;
        format!("<div>{}</div>", plot.to_inline_html(Some(&format!("plot-{plots}"))))
    };
    let events = curves(&report.runs, |run| run.series.first().map(|(_, measurement)| measurement));
    if !events.is_empty() {
        page += &format!("<div class=\"plots\">{}</div>\n", place(throughput_plot(&events)));
    }
    for name in report.runs.iter().flat_map(Run::measured).map(|(name, _)| *name).unique() {
        let curves = curves(&report.runs, |run| {
            run.series.iter().find(|(other, _)| *other == name).map(|found| &found.1)
        });
        let (by_percentile, over_time) = (place(percentile_plot(&curves)), place(time_plot(&curves)));
        page += &format!("<h2>{}</h2>\n{}", escape(&text::label(name)), latency_table(&curves));
        page += &format!("<div class=\"plots\">{by_percentile}{over_time}</div>\n");
    }
    page + "</body></html>\n"
}

fn curves<'a>(runs: &'a [Run], pick: impl Fn(&'a Run) -> Option<&'a Measurement>) -> Vec<Curve<'a>> {
    let curve = |(run, colour): (&'a Run, &'static str)| {
        let measurement = pick(run).filter(|measurement| measurement.latencies.count() > 0)?;
        Some(Curve { run: run.name.clone(), colour, measurement })
    };
    runs.iter().zip(COLOURS.into_iter().cycle()).filter_map(curve).collect()
}

fn figures_table(runs: &[Run]) -> String {
    let columns = names(runs.iter().map(|run| &run.figures));
    let cell = |value: Option<&Value>| match value {
        None | Some(Value::Null) => "–".to_owned(),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Number(number)) => match number.as_f64() {
            Some(large) if large >= 1000.0 => text::rate(large),
            _ => number.to_string(),
        },
        Some(other) => other.to_string(),
    };
    let row =
        |run: &Run| (run.name.clone(), columns.iter().map(|name| cell(run.figures.get(*name))).collect());
    table(columns.iter().map(|name| text::label(name)), runs.iter().map(row))
}

fn latency_table(curves: &[Curve]) -> String {
    let row = |curve: &Curve| {
        let summary = curve.measurement.latencies.summary();
        (
            curve.run.clone(),
            text::headline(&summary).into_iter().chain([text::count(summary.total_count)]).collect(),
        )
    };
    table(text::HEADLINE.into_iter().chain(["Samples"]).map(String::from), curves.iter().map(row))
}

fn table(columns: impl Iterator<Item = String>, rows: impl Iterator<Item = (String, Vec<String>)>) -> String {
    let head = columns.map(|name| format!("<th>{}</th>", escape(&name))).join("");
    let row = |(name, cells): (String, Vec<String>)| {
        let cells = cells.iter().map(|cell| format!("<td>{}</td>", escape(cell))).join("");
        format!("<tr><th>{}</th>{cells}</tr>", escape(&name))
    };
    let body = rows.map(row).join("\n");
    format!(
        "<div class=\"table\"><table><thead><tr><th>Run</th>{head}</tr></thead>\n<tbody>{body}</tbody></table></div>\n"
    )
}

fn throughput_plot(curves: &[Curve]) -> Plot {
    let mut plot = plot("Throughput", axis("seconds"), axis("per second").range_mode(RangeMode::ToZero));
    for curve in curves {
        let Measurement { seconds, duration_s, .. } = curve.measurement;
        let points = seconds.iter().enumerate().filter_map(|(index, second)| {
            let length_s = (duration_s - index as f64).min(1.0);
            // The rate in a sliver of a second at the end would be noise.
            (length_s >= 0.1 || index == 0)
                .then(|| (index as f64 + length_s, second.summary.total_count as f64 / length_s))
        });
        plot.add_trace(trace(curve, "", DashType::Solid, points).mode(Mode::LinesMarkers));
    }
    plot
}

/// The horizontal axis counts nines, so that the tail gets as much room as the bulk.
fn percentile_plot(curves: &[Curve]) -> Plot {
    let labels = vec!["0", "50%", "90%", "99%", "99.9%", "99.99%", "99.999%"];
    let ticks = vec![0.0, 2_f64.log10(), 1.0, 2.0, 3.0, 4.0, 5.0];
    let mut plot =
        plot("By percentile", axis("percentile").tick_values(ticks).tick_text(labels), latency_axis());
    for curve in curves {
        let latencies = &curve.measurement.latencies;
        let nines_max = (latencies.count() as f64).log10().clamp(1.0, 5.0);
        let nines =
            (0..).map(|step| f64::from(step) / STEPS_PER_NINE).take_while(|nines| *nines <= nines_max);
        let points =
            nines.map(|nines| (nines, latencies.quantile_us(1.0 - 0.1_f64.powf(nines)) as f64 / 1e3));
        plot.add_trace(trace(curve, "", DashType::Solid, points).mode(Mode::Lines));
    }
    plot
}

fn time_plot(curves: &[Curve]) -> Plot {
    let mut plot = plot("Over time", axis("seconds"), latency_axis());
    for curve in curves {
        let points = |pick: fn(&Summary) -> u64| {
            let seconds = curve
                .measurement
                .seconds
                .iter()
                .zip(1..)
                .filter(|(second, _)| second.summary.total_count > 0);
            seconds.map(move |(second, end_s)| {
                (f64::from(end_s).min(curve.measurement.duration_s), pick(&second.summary) as f64 / 1e3)
            })
        };
        plot.add_trace(
            trace(curve, " p50", DashType::Solid, points(|summary| summary.p50)).mode(Mode::LinesMarkers),
        );
        plot.add_trace(
            trace(curve, " p99", DashType::Dot, points(|summary| summary.p99)).mode(Mode::LinesMarkers),
        );
    }
    plot
}

fn trace(
    curve: &Curve,
    suffix: &str,
    dash: DashType,
    points: impl Iterator<Item = (f64, f64)>,
) -> Box<Scatter<f64, f64>> {
    let (x, y) = points.unzip();
    // The plotting library reads tags in a name.
    Scatter::new(x, y).name(escape(&curve.run) + suffix).line(Line::new().color(curve.colour).dash(dash))
}

fn plot(title: &str, x: Axis, y: Axis) -> Plot {
    let mut plot = Plot::new();
    let layout =
        Layout::new().title(Title::with_text(title).x(0.0)).x_axis(x.range_mode(RangeMode::ToZero)).y_axis(y);
    plot.set_layout(layout.show_legend(true).margin(Margin::new().top(50).bottom(50).left(70).right(10)));
    plot.set_configuration(
        Configuration::new().responsive(true).display_mode_bar(DisplayModeBar::Hover).display_logo(false),
    );
    plot
}

fn axis(title: &str) -> Axis {
    Axis::new().title(Title::with_text(title))
}

fn latency_axis() -> Axis {
    axis("milliseconds").type_(AxisType::Log).tick_format("~g")
}

pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
