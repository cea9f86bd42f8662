//! A benchmark's results as a person reads them, in a terminal or on a page that needs nothing else.

use maud::{DOCTYPE, html};
use muster_advisor::report::STYLE;
use muster_slurm::printable;

use crate::plot::Plot;

#[derive(Default)]
pub struct Sheet {
    pub(crate) title: String,
    /// The first row of each is its header.
    pub(crate) tables: Vec<Vec<Vec<String>>>,
    pub(crate) plots: Vec<Plot>,
    pub(crate) notes: Vec<String>,
    /// The benchmark has found the cluster, or the script, at fault.
    pub has_failed: bool,
}

macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use row;

pub(crate) fn percent(part: f64) -> String {
    format!("{:.0}%", 100.0 * part)
}

impl Sheet {
    pub(crate) fn table(&mut self, header: Vec<String>, rows: impl IntoIterator<Item = Vec<String>>) {
        self.tables.push([header].into_iter().chain(rows).collect());
    }

    pub fn text(&self) -> String {
        let mut lines = vec![self.title.clone()];
        for table in &self.tables {
            let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
            let widths = Vec::from_iter((0..table[0].len()).map(width));
            let cell = |(column, text): (usize, &String)| match (column, widths[column]) {
                (0, width) => format!("  {text:<width$}"),
                (_, width) => format!("  {text:>width$}"),
            };
            lines.push(String::new());
            lines.extend(table.iter().map(|row| row.iter().enumerate().map(cell).collect()));
        }
        lines.extend(
            self.plots
                .iter()
                .filter(|plot| plot.is_for_terminal)
                .flat_map(Plot::text),
        );
        lines.push(String::new());
        lines.extend(self.notes.iter().flat_map(|note| note.lines().map(Into::into)));
        lines.iter().map(|line| printable(line.trim_end()) + "\n").collect()
    }
}

pub fn page(sheets: &[Sheet]) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                title { "muster bench" }
                style { (STYLE) " table { margin: 1em 0 } td { padding-right: 1.5em } p { white-space: pre-wrap }" }
            }
            body {
                @for sheet in sheets {
                    h1 { (sheet.title) }
                    @for table in &sheet.tables {
                        table {
                            tr { @for name in &table[0] { th { (name) } } }
                            @for row in &table[1..] { tr { @for cell in row { td { (cell) } } } }
                        }
                    }
                    @for plot in &sheet.plots { (plot.svg()) }
                    @for note in &sheet.notes { p { (note) } }
                }
            }
        }
    };
    page.into_string() + "\n"
}
