//! The field table. A row describes a column once, for `-o %x`, `-O Name`, accounting's `--format`, and sorting.

pub mod jobs;
pub mod nodes;
pub mod priority;
mod sorter;
mod usage;
pub mod usages;
mod value;

pub use self::sorter::{Sorter, sort};
pub use self::value::{Style, Units, Value, exit_code};
use crate::values::{Parsed, number};

pub struct Field<F> {
    /// For `squeue` or `sinfo`: the header, a bar, and then the field's letter and names, such as `ST|%t StateCompact`.
    listed: &'static str,
    /// For accounting: names between commas, of which the first is the header; and the width, which is negative for
    /// text on the left.
    accounted: (&'static str, i32),
    pub value: F,
}

impl<F> Field<F> {
    pub(crate) const fn listed(names: &'static str, value: F) -> Self {
        Self {
            listed: names,
            accounted: ("", 0),
            value,
        }
    }

    pub(crate) const fn accounted(names: &'static str, width: i32, value: F) -> Self {
        Self {
            listed: "",
            accounted: (names, width),
            value,
        }
    }

    fn header(&self) -> &'static str {
        self.listed.split('|').next().unwrap_or_default()
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.listed
            .split_once('|')
            .into_iter()
            .flat_map(|(_, names)| names.split(' '))
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.names().any(|spelling| {
            if spelling.starts_with('%') {
                spelling == name
            } else {
                spelling.eq_ignore_ascii_case(name)
            }
        })
    }

    fn letter(&self) -> Option<&'static str> {
        self.names().find(|name| name.starts_with('%'))
    }

    pub fn accounting_name(&self) -> Option<&'static str> {
        self.accounted.0.split(',').next().filter(|name| !name.is_empty())
    }
}

pub struct Column<F: 'static> {
    pub field: &'static Field<F>,
    pub header: &'static str,
    /// None for as wide as each value.
    pub width: Option<usize>,
    on_right: bool,
    suffix: String,
}

/// Lays out lines of a table.
pub struct Layout<F: 'static> {
    prefix: String,
    pub columns: Vec<Column<F>>,
    /// Ends a value that had to be cut.
    cut_mark: &'static str,
}

/// No terminal is this wide, and padding takes memory.
const MAX_WIDTH: usize = 1 << 16;
static BLANKS: &str = match str::from_utf8(&[b' '; MAX_WIDTH]) {
    Ok(blanks) => blanks,
    Err(_) => unreachable!(),
};

/// Splits `[.][width]rest`. A minus, as in C, is taken to mean the left, which is where text goes anyway.
fn size(text: &str) -> (bool, Option<usize>, &str) {
    let text = text
        .strip_prefix('-')
        .filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        .unwrap_or(text);
    let (on_right, text) = text.strip_prefix('.').map_or((false, text), |rest| (true, rest));
    let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    (
        on_right,
        digits
            .parse()
            .ok()
            .filter(|&width| width > 0)
            .map(|width: usize| width.min(MAX_WIDTH)),
        rest,
    )
}

fn find<F>(table: &'static [Field<F>], name: &str) -> Parsed<&'static Field<F>> {
    table
        .iter()
        .find(|field| field.is_named(name))
        .ok_or_else(|| format!("there is no field {name}"))
}

impl<F> Layout<F> {
    /// A layout for `squeue` and `sinfo`.
    pub fn listing(table: &'static [Field<F>], format: &Format) -> Parsed<Self> {
        let column = |field: &'static Field<F>, on_right, width, suffix: &str| Column {
            field,
            header: field.header(),
            width,
            on_right,
            suffix: suffix.into(),
        };
        let mut layout = Self {
            prefix: String::new(),
            columns: Vec::new(),
            cut_mark: "",
        };
        match format {
            Format::Letters(all) | Format::Names(all) if all.trim_start_matches('%').eq_ignore_ascii_case("all") => {
                layout.columns.extend(
                    table
                        .iter()
                        .filter(|field| field.letter().is_some())
                        .map(|field| column(field, false, None, "|")),
                );
                if let Some(last) = layout.columns.last_mut() {
                    last.suffix.clear();
                }
            }
            Format::Letters(text) => {
                // No argument can hold a zero byte, so one can stand in for a doubled percent sign.
                let text = text.replace("%%", "\0");
                let mut pieces = text.split('%').map(|piece| piece.replace('\0', "%"));
                layout.prefix = pieces.next().unwrap_or_default();
                for piece in pieces {
                    let (on_right, width, rest) = size(&piece);
                    let (letter, suffix) = rest.split_at(rest.chars().next().map_or(0, char::len_utf8));
                    layout
                        .columns
                        .push(column(find(table, &format!("%{letter}"))?, on_right, width, suffix));
                }
            }
            Format::Names(text) => {
                for item in text.split(',').filter(|item| !item.is_empty()) {
                    let (name, rest) = item.split_once(':').unwrap_or((item, "20"));
                    let (on_right, width, suffix) = size(rest);
                    layout
                        .columns
                        .push(column(find(table, name.trim())?, on_right, width, suffix));
                }
            }
        }
        Ok(layout)
    }

    /// A layout for `sacct` and `sstat`. With a delimiter, which may also end each line, nothing is padded or cut.
    pub fn accounting(table: &'static [Field<F>], fields: &str, delimiter: Option<(&str, bool)>) -> Parsed<Self> {
        let accounted = || table.iter().filter(|field| field.accounting_name().is_some());
        let mut columns = Vec::new();
        for item in fields.split([',', ' ']).filter(|item| !item.is_empty()) {
            let (name, width) = item
                .split_once('%')
                .map_or((item, None), |(name, width)| (name, Some(width)));
            let width: Option<i32> = width
                .map(number)
                .transpose()
                .map_err(|why| format!("after {name}% {why}"))?;
            let named = |test: &dyn Fn(&str) -> bool| accounted().find(|field| field.accounted.0.split(',').any(test));
            let starts_with_name = |spelling: &str| {
                spelling
                    .get(..name.len())
                    .is_some_and(|start| start.eq_ignore_ascii_case(name))
            };
            let fields: Vec<_> = match named(&|spelling| spelling.eq_ignore_ascii_case(name)) {
                None if name.eq_ignore_ascii_case("all") => accounted().collect(),
                exact => vec![
                    exact
                        .or_else(|| named(&starts_with_name))
                        .ok_or_else(|| format!("there is no field {name:?}"))?,
                ],
            };
            columns.extend(fields.into_iter().map(|field| {
                let width = width.unwrap_or(field.accounted.1);
                Column {
                    field,
                    header: field.accounting_name().unwrap_or_default(),
                    width: Some((width.unsigned_abs() as usize).min(MAX_WIDTH))
                        .filter(|&width| width > 0 && delimiter.is_none()),
                    on_right: width > 0,
                    suffix: delimiter.map_or(" ", |(delimiter, _)| delimiter).into(),
                }
            }));
        }
        if let Some((last, (_, false))) = columns.last_mut().zip(delimiter) {
            last.suffix.clear();
        }
        Ok(Self {
            prefix: String::new(),
            columns,
            cut_mark: "+",
        })
    }

    /// Widens each column that would cut one of these rows' values.
    pub fn fit<R>(&mut self, rows: &[R], style: &Style, value: impl Fn(&F, &R) -> Value) {
        for Column { field, width, .. } in &mut self.columns {
            let lengths = rows
                .iter()
                .map(|row| value(&field.value, row).show(style).chars().count());
            *width = width.map(|width| lengths.fold(width, usize::max).min(MAX_WIDTH));
        }
    }

    pub fn header(&self, out: &mut String) {
        self.write(out, "", |column| column.header.to_owned());
    }

    /// The dashes under accounting's header.
    pub fn rule(&self, out: &mut String) {
        self.write(out, "", |column| "-".repeat(column.width.unwrap_or(0)));
    }

    pub fn line(&self, out: &mut String, style: &Style, mut value: impl FnMut(&F) -> Value) {
        self.write(out, self.cut_mark, |column| value(&column.field.value).show(style));
    }

    fn write(&self, out: &mut String, cut_mark: &str, mut text: impl FnMut(&Column<F>) -> String) {
        out.push_str(&self.prefix);
        for column in &self.columns {
            let text = text(column);
            let length = column.width.map_or(0, |_| text.chars().count());
            let width = column.width.unwrap_or(0);
            match (width.checked_sub(length), column.on_right) {
                (None, _) => out.extend(text.chars().take(width - cut_mark.len()).chain(cut_mark.chars())),
                (Some(spare), true) => out.extend([&BLANKS[..spare], &text]),
                (Some(spare), false) => out.extend([&text, &BLANKS[..spare]]),
            }
            out.push_str(&column.suffix);
        }
        out.push('\n');
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    /// Such as `%.8i %j`.
    Letters(String),
    /// Such as `JobID:.8,Name`, or for accounting `JobID%8,JobName`.
    Names(String),
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TABLE: &[Field<&str>] = &[
        Field {
            listed: "NAME|%j Name",
            accounted: ("JobName", 6),
            value: "alignment",
        },
        Field {
            listed: "ST|%t StateCompact",
            accounted: ("State", -4),
            value: "R\x1b",
        },
    ];

    fn shown(layout: Parsed<Layout<&'static str>>) -> String {
        let layout = layout.unwrap();
        let mut out = String::new();
        layout.header(&mut out);
        layout.line(&mut out, &Style::default(), |&text| text.into());
        out
    }

    #[test]
    fn pads_cuts_and_tames_control_characters() {
        assert_eq!(
            shown(Layout::listing(TABLE, &Format::Letters("<%4j|%.3t%%".into()))),
            "<NAME| ST%\n<alig| R?%\n"
        );
        assert_eq!(
            shown(Layout::listing(TABLE, &Format::Names("name:|,StateCompact:.3,".into()))),
            "NAME| ST\nalignment| R?\n"
        );
        assert_eq!(
            shown(Layout::accounting(TABLE, "jobname,sta", None)),
            "JobNam Stat \nalign+ R?   \n"
        );
        assert_eq!(
            shown(Layout::accounting(TABLE, "JobName%2,State", Some(("|", false)))),
            "JobName|State\nalignment|R?\n"
        );
    }

    proptest! {
        #[test]
        fn a_column_is_as_wide_as_it_was_told(width in 1..40usize, dot in r"\.?", suffix in "[ |é]{0,2}") {
            for line in shown(Layout::listing(TABLE, &Format::Letters(format!("%{dot}{width}j{suffix}")))).lines() {
                prop_assert_eq!(line.chars().count(), width + suffix.chars().count());
            }
        }
    }
}
