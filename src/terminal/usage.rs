//! Usage as a table for people, or as CSV in seconds and bytes.

use downbeat_schemas::usage::{Bill, UsageRecord, UsageRow};
use downbeat_schemas::{Moment, Span};
use indicatif::HumanBytes;

use super::jobs::or_blank;
use super::{Table, escaped};

pub fn sums(rows: &[UsageRow], is_csv: bool) -> String {
    let cells = rows.iter().map(|row| {
        let held = if is_csv {
            row.core_seconds.to_string()
        } else {
            format!("{:.2}", row.core_seconds / 3600.0)
        };
        [
            or_blank(row.day),
            or_blank(row.user.as_ref()),
            or_blank(row.project.as_ref()),
            or_blank(row.site.as_ref()),
            row.attempts.to_string(),
            time(row.wall_seconds, is_csv),
            held,
            time(row.cpu_seconds, is_csv),
            memory(row.peak_memory_bytes, is_csv),
        ]
    });
    if is_csv {
        return csv(
            "day,user,project,site,attempts,wall_seconds,core_seconds,cpu_seconds,peak_memory_bytes",
            cells,
        );
    }
    let headings =
        ["DAY", "USER", "PROJECT", "SITE", "ATTEMPTS", "WALL", "CORE-HOURS", "CPU", "PEAK MEMORY"];
    Table::new(headings, cells).to_string()
}

pub fn records(records: &[UsageRecord], is_csv: bool) -> String {
    let cells = records.iter().map(|record| {
        let Bill { step, subjob, attempt, project, cores, used } = &record.bill;
        [
            Moment::from_secs(record.ended.secs()).to_string(),
            record.user.to_string(),
            or_blank(project.as_ref()),
            record.site.to_string(),
            or_blank(step.as_ref()),
            subjob.to_string(),
            attempt.to_string(),
            cores.to_string(),
            time(used.wall.secs_f64(), is_csv),
            time(used.cpu.secs_f64(), is_csv),
            memory(used.peak_memory.bytes(), is_csv),
        ]
    });
    if is_csv {
        return csv(
            "ended,user,project,site,step,subjob,attempt,cores,wall_seconds,cpu_seconds,peak_memory_bytes",
            cells,
        );
    }
    let headings = [
        "ENDED",
        "USER",
        "PROJECT",
        "SITE",
        "STEP",
        "SUBJOB",
        "ATTEMPT",
        "CORES",
        "WALL",
        "CPU",
        "PEAK MEMORY",
    ];
    Table::new(headings, cells).to_string()
}

fn time(seconds: f64, is_csv: bool) -> String {
    if is_csv {
        seconds.to_string()
    } else {
        Span::from_millis((seconds * 1e3) as i64).rough().to_string()
    }
}

fn memory(bytes: u64, is_csv: bool) -> String {
    if is_csv { bytes.to_string() } else { HumanBytes(bytes).to_string() }
}

/// With no final line break.
fn csv<const COLUMNS: usize>(
    headings: &str,
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> String {
    rows.fold(headings.into(), |all, row| all + "\n" + &row.map(|cell| csv_cell(&cell)).join(","))
}

/// A spreadsheet takes a cell that starts like a formula as text only after a `'`. Some also
/// split at `;` whatever the quotes, so what follows one is guarded too.
fn csv_cell(text: &str) -> String {
    let guard = |piece: &str| match piece
        .trim_start_matches([' ', '"'])
        .starts_with(['=', '+', '-', '@'])
    {
        true => format!("'{piece}"),
        false => piece.into(),
    };
    let text: String = escaped(text).split_inclusive(';').map(guard).collect();
    if text.contains([',', ';', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_csv() {
        for (text, cell) in [
            ("/O=Grid/CN=A", "/O=Grid/CN=A"),
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("-2,+3", "\"'-2,+3\""),
            ("/CN=a;=1+1", "\"/CN=a;'=1+1\""),
            ("\t=1\n\"", "\"\\t=1\\n\"\"\""),
        ] {
            assert_eq!(csv_cell(text), cell);
        }
    }
}
