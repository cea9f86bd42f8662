//! Lines and points on two axes.

use maud::{Markup, html};

use crate::figure::figure;

const COLOURS: [&str; 6] = ["#48c", "#d73", "#3a6", "#c4a", "#aa2", "#888"];
/// The left, top, width and height of the part of the picture that has the lines.
const FRAME: [f64; 4] = [70.0, 15.0, 500.0, 240.0];
const COLUMNS: usize = 61;
const ROWS: usize = 12;

pub(crate) struct Plot {
    /// Each axis's name, and whether it is logarithmic.
    pub axes: [(&'static str, bool); 2],
    /// One point by itself is a mark.
    pub lines: Vec<(String, Vec<[f64; 2]>)>,
    pub is_for_terminal: bool,
}

struct Scale {
    low: f64,
    high: f64,
    is_logarithmic: bool,
}

impl Scale {
    /// A value's position on the axis, from 0 to 1.
    fn place(&self, value: f64) -> f64 {
        (if self.is_logarithmic { value.log10() } else { value } - self.low) / (self.high - self.low)
    }

    fn ticks(&self) -> Vec<f64> {
        if self.is_logarithmic {
            (self.low as i32..=self.high as i32)
                .map(|power| 10f64.powi(power))
                .collect()
        } else {
            (0..=4).map(|quarter| self.high * f64::from(quarter) / 4.0).collect()
        }
    }
}

impl Plot {
    fn scales(&self) -> [Scale; 2] {
        [0, 1].map(|axis| {
            let values = || {
                self.lines
                    .iter()
                    .flat_map(|(_, points)| points)
                    .map(|point| point[axis].max(1e-12))
            };
            let least = values().fold(f64::MAX, f64::min);
            let most = values().fold(1e-12, f64::max);
            let is_logarithmic = self.axes[axis].1;
            let low = least.min(most).log10().floor();
            let step = 10f64.powf((most / 4.0).log10().floor());
            if is_logarithmic {
                Scale {
                    low,
                    high: most.log10().ceil().max(low + 1.0),
                    is_logarithmic,
                }
            } else {
                Scale {
                    low: 0.0,
                    high: (most / 4.0 / step).ceil() * 4.0 * step,
                    is_logarithmic,
                }
            }
        })
    }

    pub(crate) fn svg(&self) -> Markup {
        let [across, up] = self.scales();
        let [left, top, width, height] = FRAME;
        let x = |value| (left + width * across.place(value)).round();
        let y = |value| (top + height * (1.0 - up.place(value))).round();
        html! {
            figure {
                svg viewBox="0 0 610 300" role="img" aria-label={ (self.axes[1].0) " against " (self.axes[0].0) } font-size="11" fill="currentColor" {
                    @for tick in across.ticks() {
                        path d={ "M" (x(tick)) " " (top) "v" (height) } stroke="#8884" {}
                        text x=(x(tick)) y=(top + height + 15.0) text-anchor="middle" { (label(tick)) }
                    }
                    @for tick in up.ticks() {
                        path d={ "M" (left) " " (y(tick)) "h" (width) } stroke="#8884" {}
                        text x=(left - 6.0) y=(y(tick) + 4.0) text-anchor="end" { (label(tick)) }
                    }
                    text x=(left + width / 2.0) y="292" text-anchor="middle" { (self.axes[0].0) }
                    text transform="translate(14 135) rotate(-90)" text-anchor="middle" { (self.axes[1].0) }
                    @for ((_, points), colour) in self.lines.iter().zip(COLOURS.iter().cycle()) {
                        polyline points={ @for &[a, b] in points { (x(a)) "," (y(b)) " " } } fill="none" stroke=(colour) stroke-width="2" {}
                        @for &[a, b] in points { circle cx=(x(a)) cy=(y(b)) r=(if points.len() == 1 { 5 } else { 2 }) fill=(colour) {} }
                    }
                }
                figcaption {
                    @for ((name, _), colour) in self.lines.iter().zip(COLOURS.iter().cycle()) {
                        span style={ "color: " (colour) } { "●\u{a0}" } (name) "\u{2003}"
                    }
                }
            }
        }
    }

    pub(crate) fn text(&self) -> Vec<String> {
        let [across, up] = self.scales();
        let mut grid = [[' '; COLUMNS]; ROWS];
        let mut legend = String::new();
        let cell = |scale: &Scale, value, count: usize| scale.place(value).clamp(0.0, 1.0) * (count - 1) as f64;
        for ((name, points), sign) in self.lines.iter().zip(".#XO".chars().cycle()) {
            let cells = Vec::from_iter(
                points
                    .iter()
                    .map(|&[x, y]| [cell(&across, x, COLUMNS), cell(&up, y, ROWS)]),
            );
            for (from, to) in cells.iter().zip(cells.iter().skip(1).chain(cells.last())) {
                for part in (0..=COLUMNS).map(|step| step as f64 / COLUMNS as f64) {
                    let [x, y] = [0, 1].map(|axis| (from[axis] + part * (to[axis] - from[axis])).round() as usize);
                    grid[y][x] = sign;
                }
            }
            legend += &format!("   {sign} {name}");
        }
        let mut lines = vec![String::new(), format!("{:>9}{legend}", self.axes[1].0)];
        for (number, row) in grid.iter().enumerate().rev() {
            let tick = up
                .ticks()
                .into_iter()
                .find(|&tick| cell(&up, tick, ROWS).round() as usize == number);
            lines.push(format!(
                "{:>9} |{}",
                tick.map(label).unwrap_or_default(),
                String::from_iter(row)
            ));
        }
        let mut ticks = String::new();
        for tick in across.ticks() {
            ticks = format!("{ticks:<0$}{1} ", cell(&across, tick, COLUMNS) as usize, label(tick));
        }
        lines.extend([
            format!("{:>9} +{}", "", "-".repeat(COLUMNS)),
            format!("{:>9}  {ticks} {}", "", self.axes[0].0),
        ]);
        lines
    }
}

fn label(tick: f64) -> String {
    let text = figure(tick);
    if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.').into()
    } else {
        text
    }
}
