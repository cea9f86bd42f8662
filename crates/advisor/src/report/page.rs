//! Records as one web page, which needs nothing else and runs no script.

use maud::{DOCTYPE, Markup, html};

use super::{Gauge, Period, Record};

pub const STYLE: &str = ":root { color-scheme: light dark } body { font: 15px system-ui; max-width: 50em; margin: 2em auto } \
    th { text-align: left; vertical-align: top; padding-right: 1.5em; white-space: nowrap } td { overflow-wrap: anywhere } \
    figure { margin: 1em 0 } svg { width: 100%; background: #8881 } pre { background: #8881; padding: 1em; overflow: auto }";
const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 80.0;

fn plot(gauge: &Gauge, caption: &str) -> Markup {
    let step = WIDTH / gauge.values.len() as f64;
    let height = |value: f64| HEIGHT * (1.0 - 0.95 * value / gauge.most());
    let outline: String = gauge
        .values
        .iter()
        .map(|&value| format!("V{:.1}h{step:.2}", height(value)))
        .collect();
    html! {
        figure {
            figcaption { (caption) }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(gauge.told) {
                path d={ "M0 " (HEIGHT) (outline) "V" (HEIGHT) "Z" } fill="#48c" {}
                @if let Some(asked) = gauge.asked {
                    path d={ "M0 " (height(asked)) "H" (WIDTH) } stroke="currentColor" stroke-dasharray="4" {}
                }
            }
        }
    }
}

fn caption(gauge: &Gauge) -> String {
    let scale = match gauge.asked {
        Some(_) => "The dashed line is what the job had.".into(),
        None => format!("The top is {:.1} MB/s.", gauge.most()),
    };
    format!("{} over the run: {}. {scale}", gauge.name, gauge.told)
}

fn document(title: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head { meta charset="utf-8"; title { (title) } style { (STYLE) } }
            body { (body) }
        }
    };
    page.into_string() + "\n"
}

pub fn period_page(period: &Period) -> String {
    let body = html! {
        h1 { (period.heading()) }
        @for gauge in period.gauges() {
            (plot(&gauge, &format!("{}: {}. The top is {:.2}.", gauge.name, gauge.told, gauge.most())))
        }
        @for table in period.tables() {
            table {
                @for (row, place) in table.iter().zip(0..) {
                    tr { @for cell in row { @if place == 0 { th { (cell) } } @else { td { (cell) } } } }
                }
            }
        }
        p { (super::period::EXPLANATION) }
    };
    document(&period.title, &body)
}

/// The page, with what differs first, if there are two.
pub fn page(records: &[Record]) -> String {
    let body = html! {
        @if let [first, second] = records {
            h1 { "What differed" }
            table {
                tr { th {} th { (first.job) } th { (second.job) } }
                @for row in first.differences(second) {
                    tr { th { (row.what) } td { (row.first.unwrap_or_default()) } td { (row.second.unwrap_or_default()) } }
                }
            }
        }
        @for record in records {
            h1 { (record.title()) }
            table { @for (name, value) in record.rows() { tr { th { (name) } td { (value) } } } }
            @for gauge in record.gauges().iter().filter(|gauge| !gauge.values.is_empty()) { (plot(gauge, &caption(gauge))) }
            @if let Some(script) = &record.script { pre { (script) } }
        }
    };
    document(&records.first().map(Record::title).unwrap_or_default(), &body)
}
