//! A file with a task on each line, or in each row. The client and the agent both read it here.
//!
//! CSV libraries read on past a stray quote, which would join rows or shift values. This refuses it.

use std::borrow::Cow;

use crate::limits;

const BOM: char = '\u{feff}';
const LINE_ENDS: [char; 2] = ['\n', '\r'];
/// A column with one of these names would change how the task itself runs.
const TAKEN: [&str; 6] = ["PATH", "HOME", "PWD", "IFS", "ENV", "BASH_ENV"];
const TAKEN_PREFIXES: [&str; 2] = ["DOWNBEAT_", "LD_"];
/// A spreadsheet may pad a row with this many empty values.
const WIDEST_SHEET: usize = 16_384;
const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Lines,
    Csv,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct BadTable {
    pub line: usize,
    pub problem: String,
}

pub struct Table {
    text: String,
    /// `None` where a row is a whole line.
    separator: Option<char>,
    columns: Vec<String>,
    /// Where each row starts in `text`.
    rows: Vec<usize>,
}

type Values<'a> = Vec<Cow<'a, str>>;

impl Table {
    pub fn read(bytes: Vec<u8>, layout: Layout) -> Result<Self, BadTable> {
        let text = text_of(bytes)?;
        let separator = (layout == Layout::Csv).then(|| separator_of(&text));
        let mut columns = separator.is_none().then(|| vec!["line".to_string()]);
        let (mut rows, mut rest) = (vec![], text.trim_start_matches(BOM));
        while !rest.is_empty() {
            let start = text.len() - rest.len();
            let bad = |problem| BadTable { line: line_at(text.as_bytes(), start), problem };
            let values = next_row(&mut rest, separator).map_err(bad)?;
            match &columns {
                _ if values.iter().all(|value| value.is_empty()) => {}
                None => columns = Some(names(&values).map_err(bad)?),
                Some(columns) => {
                    check_row(&values, columns, separator).map_err(bad)?;
                    rows.push(start);
                }
            }
            if rows.len() > limits::TASKS as usize {
                return Err(bad(format!("an array has at most {} tasks", limits::TASKS)));
            }
        }
        if rows.is_empty() {
            let problem = format!("it has 0 tasks; give 1 to {}", limits::TASKS);
            return Err(BadTable { line: line_at(text.as_bytes(), text.len()), problem });
        }
        let table = Self { text, separator, columns: columns.unwrap_or_default(), rows };
        table.check_ends().map(|()| table)
    }

    /// Spreadsheets have units below the header, and totals at the bottom.
    fn check_ends(&self) -> Result<(), BadTable> {
        let Some((first, last)) = self.row(1).zip(self.row(self.rows())) else { return Ok(()) };
        let bad = |start: Option<&usize>, what| {
            let line = line_at(self.text.as_bytes(), start.copied().unwrap_or_default());
            let problem = format!("this looks like {what}; remove it or, if it is a task, move it");
            Err(BadTable { line, problem })
        };
        if self.columns.len() < 2 || self.rows() < 3 {
            return Ok(());
        }
        let is_number = |value: &Cow<str>| value.parse::<f64>().is_ok();
        let is_unit = |(column, value): (usize, &Cow<str>)| {
            let mut below = (2..=self.rows().min(100)).filter_map(|number| self.row(number));
            !value.is_empty() && below.all(|row| row.get(column).is_some_and(is_number))
        };
        if !first.iter().any(is_number) && first.iter().enumerate().any(is_unit) {
            return bad(self.rows.first(), "a row of units");
        }
        let label = last.iter().find(|value| !value.is_empty()).map(|it| it.to_lowercase());
        match label.is_some_and(|label| TOTALS.contains(&label.trim_end_matches(':'))) {
            true => bad(self.rows.last(), "a row of totals"),
            false => Ok(()),
        }
    }

    /// Each is fit to be a variable's name. A file of lines has the one column `line`.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    pub fn rows(&self) -> u32 {
        self.rows.len() as u32
    }

    /// A value for each column. Rows count from 1.
    pub fn row(&self, number: u32) -> Option<Values<'_>> {
        let start = self.rows.get(number.checked_sub(1)? as usize)?;
        let mut values = next_row(&mut self.text.get(*start..)?, self.separator).ok()?;
        values.truncate(self.columns.len());
        Some(values)
    }
}

fn text_of(bytes: Vec<u8>) -> Result<String, BadTable> {
    let problem = "this is not plain UTF-8 text; save the file as UTF-8".to_string();
    let text = String::from_utf8(bytes).map_err(|error| BadTable {
        line: line_at(error.as_bytes(), error.utf8_error().valid_up_to()),
        problem: problem.clone(),
    })?;
    let (marks, is_odd) = (text.len() - text.trim_start_matches(BOM).len(), |c: char| {
        c == BOM || (c.is_control() && !matches!(c, '\t' | '\n' | '\r'))
    });
    match text.char_indices().find(|(at, c)| *at >= marks && is_odd(*c)) {
        Some((at, c)) => Err(BadTable {
            line: line_at(text.as_bytes(), at),
            problem: format!("with the character {c:?}, {problem}"),
        }),
        None => Ok(text),
    }
}

fn line_at(text: &[u8], offset: usize) -> usize {
    let count = |end| text.iter().take(offset).filter(|byte| **byte == end).count();
    count(b'\n').max(count(b'\r')) + 1
}

/// No column's name holds one of these, so the header leaves no doubt.
fn separator_of(text: &str) -> char {
    let header = text.split(LINE_ENDS).find(|line| line.contains(char::is_alphanumeric));
    [',', ';', '\t', '|'].into_iter().find(|it| header.unwrap_or("").contains(*it)).unwrap_or(',')
}

/// Takes one row off the front of `rest`. Spaces around a value count only inside quotes.
fn next_row<'a>(rest: &mut &'a str, separator: Option<char>) -> Result<Values<'a>, String> {
    let is_end = |c: char| Some(c) == separator || LINE_ENDS.contains(&c);
    let is_padding = |c: char| c.is_whitespace() && !is_end(c);
    let mut values = vec![];
    loop {
        *rest = rest.trim_start_matches(is_padding);
        values.push(match rest.strip_prefix('"').filter(|_| separator.is_some()) {
            Some(inside) => {
                let (value, after) = quoted(inside).ok_or("a quote opens here and never closes")?;
                *rest = after.trim_start_matches(is_padding);
                value
            }
            None => {
                let (value, after) = rest.split_at(rest.find(is_end).unwrap_or(rest.len()));
                *rest = after;
                value.trim_end().into()
            }
        });
        let mut after = rest.chars();
        let end = after.next();
        *rest = after.as_str();
        match end {
            Some(c) if Some(c) == separator && values.len() < WIDEST_SHEET => {}
            Some(c) if Some(c) == separator => return Err(too_wide()),
            Some(c) if !is_end(c) => {
                return Err(
                    "text follows a closing quote; write a quote inside quotes as \"\"".into()
                );
            }
            _ => return Ok(values),
        }
    }
}

/// The value up to its closing quote, and what follows that.
fn quoted(inside: &str) -> Option<(Cow<'_, str>, &str)> {
    let mut after = inside.split_once('"')?.1;
    while let Some(more) = after.strip_prefix('"') {
        after = more.split_once('"')?.1;
    }
    let value = inside.get(..inside.len() - after.len() - 1)?;
    match value.contains(['"', '\r']) {
        true => {
            let plain = value.replace("\"\"", "\"").replace("\r\n", "\n").replace('\r', "\n");
            Some((plain.into(), after))
        }
        false => Some((value.into(), after)),
    }
}

/// Spreadsheets add empty columns on the right.
fn without_padding<'a>(values: &'a [Cow<'a, str>], least: usize) -> &'a [Cow<'a, str>] {
    let filled = values.iter().rposition(|value| !value.is_empty()).map_or(0, |last| last + 1);
    values.get(..filled.max(least)).unwrap_or(values)
}

fn too_wide() -> String {
    format!("a table has at most {} columns", limits::COLUMNS)
}

fn names(header: &[Cow<str>]) -> Result<Vec<String>, String> {
    let header = without_padding(header, 0);
    if header.len() > limits::COLUMNS {
        return Err(too_wide());
    }
    let mut names: Vec<String> = vec![];
    for (number, written) in (1..).zip(header) {
        let name = super::column_name(written.trim());
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let shown: String = written.chars().take(40).collect();
        if !is_plain {
            return Err(format!(
                "the first row must name the columns, and {shown:?} cannot name column {number}; \
                 use ASCII letters, digits and `_`, starting with a letter"
            ));
        }
        if TAKEN.contains(&name.as_str()) || TAKEN_PREFIXES.iter().any(|it| name.starts_with(it)) {
            return Err(format!("a column {shown:?} would replace that variable; rename it"));
        }
        if names.iter().any(|other| other.eq_ignore_ascii_case(&name)) {
            return Err(format!("two columns are named {shown:?}; rename one"));
        }
        names.push(name);
    }
    Ok(names)
}

fn check_row(
    values: &[Cow<str>],
    columns: &[String],
    separator: Option<char>,
) -> Result<(), String> {
    if values.iter().any(|value| value.len() as u64 > limits::CELL.bytes()) {
        return Err(format!("a value is larger than {}; put it in a file", limits::CELL));
    }
    let Some(separator) = separator else { return Ok(()) };
    let values = without_padding(values, columns.len());
    if values.len() != columns.len() {
        return Err(format!(
            "this row has {} values, and the first row names {} columns; remove any title, note \
             or total, and put a value that holds {separator:?} in quotes",
            values.len(),
            columns.len()
        ));
    }
    if values.iter().zip(columns).all(|(value, name)| value == name) {
        return Err("the header is repeated here; remove it".into());
    }
    let is_digits =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || c == '.');
    let has_comma = |value: &&Cow<str>| {
        let number = value.trim_start_matches(['-', '+']).trim_end_matches(['%', ' ']);
        let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        exponent.parse::<i32>().is_ok()
            && digits.split_once(',').is_some_and(|(whole, it)| is_digits(whole) && is_digits(it))
    };
    match values.iter().find(has_comma).filter(|_| separator == ';') {
        Some(number) => Err(format!(
            "{number:?} looks like a number with a decimal comma, which few programs read; write \
             it with a point or, if it is meant so, separate the columns with commas"
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str, layout: Layout) -> Result<Vec<Vec<String>>, BadTable> {
        let table = Table::read(text.into(), layout)?;
        let row = |number| table.row(number).unwrap().into_iter().map(Cow::into_owned).collect();
        Ok([table.columns().to_vec()].into_iter().chain((1..=table.rows()).map(row)).collect())
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        let clean = read("rate,the_name\n0.5,a b\n007,\n", Layout::Csv).unwrap();
        assert_eq!(clean, [["rate", "the_name"], ["0.5", "a b"], ["007", ""]]);
        for text in [
            "\u{feff}rate,the_name\r\n0.5,a b\r\n007,",
            "rate;the name\r0.5;a b\r007;\r",
            "rate\tthe-name\n0.5\ta b\n007\t\n",
            "\n\"rate\", \"the_name\"\n\n 0.5 , \"a b\" \n,\n\"007\",\"\"\n \n",
            "rate,the_name,,\n0.5,a b,,\n007,,,\n,,,\n",
        ] {
            assert_eq!(read(text, Layout::Csv).as_ref(), Ok(&clean), "{text:?}");
        }
    }

    #[test]
    fn a_placeholder_may_be_spelt_as_its_heading_is() {
        let names =
            ["{Batch size}", "{batch-size}", "{ batch size }"].map(super::super::placeholder);
        assert_eq!(names, [Some("batch_size".into()), Some("batch_size".into()), None]);
    }

    #[test]
    fn a_line_is_one_value_whatever_it_holds() {
        let lines = read("\u{feff}a, \"b\r\n\r\n  $(c) \r\n", Layout::Lines).unwrap();
        assert_eq!(lines, [["line"], ["a, \"b"], ["$(c)"]]);
    }

    #[test]
    fn what_could_be_misread_is_refused_at_its_line() {
        for (text, line, words) in [
            ("a,b\n1,\"2\n3,4\n", 2, "never closes"),
            ("a,b\n1,\"2\"x\n", 2, "closing quote"),
            ("a,b\r\n1,2\r\n3\r\n", 3, "has 1 values"),
            ("Results\na,b\n1,2\n", 2, "title"),
            ("1,2\n3,4\n", 1, "must name the columns"),
            ("a,A\n1,2\n", 1, "two columns"),
            ("a,PATH\n1,2\n", 1, "rename"),
            ("a,b\n1,2\na,b\n", 3, "repeated"),
            ("a;b\n1;0,5\n", 2, "decimal comma"),
            ("a;b\n1;2,50E-04\n", 2, "decimal comma"),
            ("a;b\n1;+12,5 %\n", 2, "decimal comma"),
            ("a\0,\0b\0", 1, "UTF-8"),
            ("a,b\n,kg\nx,1\ny,2\n", 2, "units"),
            ("a,b\nx,1\ny,2\nTotal,3\n", 4, "totals"),
            ("a,b\n", 2, "0 tasks"),
        ] {
            let bad = read(text, Layout::Csv).unwrap_err();
            assert!(bad.line == line && bad.problem.contains(words), "{text:?}: {bad}");
        }
    }

    proptest! {
        #![proptest_config(super::super::seeded())]

        #[test]
        fn quoted_values_come_back_unchanged(rows in vec(["x[ ,;\"\né]{0,5}", "[ ,;\"\né]{0,5}"], 1..5)) {
            let quote = |value: &String| format!("\"{}\"", value.replace('"', "\"\""));
            let lines: Vec<_> = rows.iter().map(|[a, b]| format!("{},{}", quote(a), quote(b))).collect();
            let read = read(&format!("a,b\n{}", lines.join("\n")), Layout::Csv).unwrap();
            prop_assert_eq!(&read[1..], &rows[..]);
        }

        #[test]
        fn every_row_of_an_accepted_table_is_whole(text in "a,b\n[a,;\" \r\né]{0,20}") {
            let rows = read(&text, Layout::Csv).unwrap_or_default();
            prop_assert!(rows.iter().all(|row| row.len() == 2));
        }
    }
}
