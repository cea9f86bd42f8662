//! A table of parameters, whose first row names them, as a spreadsheet saves it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use muster_client::console;

/// A job cannot do without these.
const TAKEN: [&str; 6] = ["PATH", "HOME", "IFS", "TMPDIR", "RESULTS", "UID"];

pub(super) struct Table {
    pub names: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&muster_slurm::read_list(path)?);
        read().with_context(|| format!("cannot use the table {}", path.display()))
    }

    /// A value that may be a number as a spreadsheet writes it, which a program would read only as far as its comma.
    pub(super) fn doubtful_value(&self) -> Option<&String> {
        let is_part = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_digit() || "-.".contains(c));
        let separators = [',', '\u{a0}', '\u{202f}'];
        self.rows
            .iter()
            .flatten()
            .find(|value| value.contains(separators) && value.split(separators).all(is_part))
    }

    pub(super) fn parse(saved: &[u8]) -> Result<Self> {
        let text = saved
            .to_str()
            .ok()
            .filter(|text| !text.contains('\0'))
            .context("it is not UTF-8 text; save it as \"CSV UTF-8\"")?;
        // Names have none of these in them, so the first is what parts the columns.
        let header = text
            .trim_start_matches(['\u{feff}', '\r', '\n'])
            .lines()
            .next()
            .unwrap_or_default();
        let delimiter = header.bytes().find(|byte| b",;\t".contains(byte)).unwrap_or(b';');
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(text.as_bytes());
        let mut rows: Vec<Vec<String>> = Vec::new();
        for record in reader.records() {
            let record = record?;
            if record.iter().any(|value| !value.is_empty()) {
                let line = record.position().map_or(0, |at| at.line());
                let columns = rows.first().map_or(record.len(), Vec::len);
                ensure!(
                    record.len() == columns,
                    "line {line} has {} values, and the first has {columns} names",
                    record.len()
                );
                rows.push(record.iter().map(Into::into).collect());
            }
        }
        ensure!(
            rows.len() > 1,
            "it needs a row of names, and then a row of values for each task"
        );
        // A spreadsheet saves columns that were only ever formatted.
        while rows.iter().all(|row| row.last().is_some_and(String::is_empty)) {
            rows.iter_mut().for_each(|row| _ = row.pop());
        }
        let names = rows.remove(0);
        for (place, name) in names.iter().enumerate() {
            let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            ensure!(
                is_name,
                "the first row names shell variables, between commas, and {name:?} can be none; use letters, digits and _"
            );
            ensure!(
                !TAKEN.contains(&name.as_str()) && !names[..place].contains(name),
                "the name {name} is taken; give its column another"
            );
        }
        Ok(Self { names, rows })
    }
}

/// Prints a row. Rows are counted from 1, below the names.
pub fn print_row(path: &Path, number: usize) -> Result<()> {
    let Table { names, rows } = Table::read(path)?;
    let row = rows
        .get(number.wrapping_sub(1))
        .with_context(|| format!("{} has rows 1 to {}, and no row {number}", path.display(), rows.len()))?;
    for (name, value) in names.iter().zip(row) {
        console::print(format!("export {name}={}\n", shlex::try_quote(value)?))?;
    }
    Ok(())
}
