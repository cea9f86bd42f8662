//! How a script's time falls as it is given more.

use serde::Serialize;

use crate::figure::figure;
use crate::plot::Plot;
use crate::sheet::{Sheet, percent, row};

/// Below this efficiency, more CPUs are not worth their cost.
const LEAST_EFFICIENCY: f64 = 0.7;
const TELLING_SECONDS: f64 = 10.0;

#[derive(Debug, Default, Serialize)]
pub struct Run {
    pub size: u32,
    /// The options, as they were given to `sbatch`.
    pub options: Vec<String>,
    pub job: Option<u32>,
    /// None if it failed.
    pub seconds: Option<f64>,
    pub failure: Option<String>,
    /// Both are against the smallest that succeeded.
    pub speed_up: Option<f64>,
    pub efficiency: Option<f64>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub script: String,
    /// "CPUs" or "Nodes".
    pub unit: &'static str,
    pub runs: Vec<Run>,
    pub recommended: Option<u32>,
}

impl Outcome {
    /// The runs are in order of size. It recommends the fastest that is efficient enough.
    pub fn new(script: String, unit: &'static str, mut runs: Vec<Run>) -> Self {
        let base = runs.iter().find_map(|run| Some((run.size, run.seconds?)));
        for run in &mut runs {
            run.speed_up = base.zip(run.seconds).map(|((_, base), seconds)| base / seconds);
            run.efficiency = base
                .zip(run.speed_up)
                .map(|((size, _), speed_up)| speed_up * f64::from(size) / f64::from(run.size));
        }
        let efficient = runs.iter().filter(|run| run.efficiency >= Some(LEAST_EFFICIENCY));
        let recommended = efficient
            .min_by(|a, b| a.seconds.partial_cmp(&b.seconds).unwrap_or(std::cmp::Ordering::Equal))
            .map(|run| run.size);
        Self {
            script,
            unit,
            runs,
            recommended,
        }
    }

    pub fn sheet(&self) -> Sheet {
        let has_failed = self.runs.iter().any(|run| run.failure.is_some());
        let mut sheet = Sheet {
            title: format!("How {} scales", self.script),
            has_failed,
            ..Sheet::default()
        };
        let cells = |run: &Run| {
            let or_dash = |text: Option<String>| text.unwrap_or("-".into());
            row![
                run.size,
                or_dash(run.job.map(|job| job.to_string())),
                or_dash(run.seconds.map(figure)),
                or_dash(run.speed_up.map(figure)),
                or_dash(run.efficiency.map(percent))
            ]
        };
        sheet.table(
            row![self.unit, "Job", "Seconds", "Speed-up", "Efficiency"],
            self.runs.iter().map(cells),
        );
        sheet.notes.extend(
            self.runs
                .iter()
                .filter_map(|run| Some(format!("At {}: {}", run.size, run.failure.as_ref()?))),
        );
        let Some(best) = self.runs.iter().find(|run| Some(run.size) == self.recommended) else {
            return sheet;
        };
        let measured = Vec::from_iter(
            self.runs
                .iter()
                .filter_map(|run| Some([run.size.into(), run.speed_up?])),
        );
        let ideal = measured
            .iter()
            .map(|&[size, _]| [size, size / measured[0][0]])
            .collect();
        let lines = vec![("measured".into(), measured), ("ideal".into(), ideal)];
        sheet.plots.push(Plot {
            axes: [(self.unit, false), ("speed-up", false)],
            lines,
            is_for_terminal: false,
        });
        sheet.notes.push(format!(
            "Ask for {}, the fastest that is at least {} efficient: sbatch {} {}",
            best.size,
            percent(LEAST_EFFICIENCY),
            best.options.join(" "),
            self.script
        ));
        if self
            .runs
            .iter()
            .any(|run| run.seconds.is_some_and(|seconds| seconds < TELLING_SECONDS))
        {
            sheet.notes.push(format!(
                "A run of under {TELLING_SECONDS} s is partly its start-up; a larger input would tell more."
            ));
        }
        sheet
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fastest_efficient_size_is_recommended_against_the_smallest_that_ran() {
        let runs = [
            (1, None),
            (2, Some(100.0)),
            (4, Some(52.0)),
            (8, Some(30.0)),
            (16, Some(25.0)),
        ];
        let outcome = Outcome::new(
            "job".into(),
            "CPUs",
            runs.map(|(size, seconds)| Run {
                size,
                seconds,
                ..Run::default()
            })
            .into(),
        );
        assert_eq!(
            (
                outcome.recommended,
                outcome.runs[4].speed_up,
                outcome.runs[4].efficiency
            ),
            (Some(8), Some(4.0), Some(0.5))
        );
    }
}
