//! Reads the Standard Workload Format.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use downbeat_planner::{Job, Part};
use downbeat_schemas::{Moment, Span};

const LONGEST_LINE: u64 = 64 * 1024;
const MOST_JOBS: usize = 50_000_000;
/// Comments and empty lines, beside two for each job. A small file can unpack to billions.
const MOST_OTHER_LINES: usize = 100_000;
/// In seconds: three centuries, so that Unix times will do.
const LATEST: f64 = 1e10;
const XZ_MEMORY_KIB: u32 = 256 * 1024;

/// The usable jobs of a log, in order of submission.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Log {
    pub processors: u32,
    pub jobs: Vec<LoggedJob>,
    /// Records that lack a width, a run time, a limit or a submit time, or are too wide.
    pub dropped: usize,
}

/// Times are in seconds. `run` is at most `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoggedJob {
    pub submit: i64,
    pub run: i64,
    pub limit: i64,
    pub width: u32,
    pub user: i64,
}

#[derive(Debug, thiserror::Error)]
pub enum BadLog {
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}, line {line}: {problem}", .path.display())]
    Line { path: PathBuf, line: usize, problem: String },
    #[error("{} has no `; MaxProcs: N` header; add one, or give the number of processors", .0.display())]
    NoSize(PathBuf),
    #[error("{} has no job with a width that fits, a run time and a limit (fields 8, 4 and 9)", .0.display())]
    NoJobs(PathBuf),
}

impl LoggedJob {
    /// All that a planner may know of it.
    pub(crate) fn as_submitted(&self, part: Part) -> Job {
        let (submitted, limit) = (Moment::from_secs(self.submit), Span::from_secs(self.limit));
        Job::new(self.user.to_string(), submitted, limit, vec![part])
    }
}

impl Log {
    /// Reads a plain, `.gz` or `.xz` file. `processors` overrides its `MaxProcs` header.
    pub fn read(path: &Path, processors: Option<u32>) -> Result<Self, BadLog> {
        let unreadable = |cause| BadLog::Unreadable { path: path.into(), cause };
        let mut text = BufReader::new(open(path).map_err(unreadable)?);
        let (mut header, mut records, mut bytes) = (None, Vec::new(), Vec::new());
        for line in 1.. {
            let bad = |problem: String| BadLog::Line { path: path.into(), line, problem };
            bytes.clear();
            match (&mut text)
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut bytes)
                .map_err(unreadable)?
            {
                0 => break,
                length if length as u64 == LONGEST_LINE => {
                    return Err(bad("it is longer than 64 KiB, so this is no SWF log".into()));
                }
                _ => {}
            }
            let content = String::from_utf8_lossy(&bytes);
            let content = content.trim_start_matches('\u{feff}').trim();
            if let Some(comment) = content.strip_prefix(';') {
                header = header.or(max_procs(comment));
            } else if records.len() == MOST_JOBS {
                return Err(bad(format!("a log may have {MOST_JOBS} jobs; split it")));
            } else if !content.is_empty() {
                records.push(record(content).map_err(bad)?);
            }
            if line > MOST_OTHER_LINES + 3 * records.len() {
                return Err(bad(format!("it has over {MOST_OTHER_LINES} lines that are no jobs")));
            }
        }
        let processors = processors.or(header).ok_or_else(|| BadLog::NoSize(path.into()))?;
        let mut jobs: Vec<_> = records.iter().filter_map(|it| clean(it, processors)).collect();
        if jobs.is_empty() {
            return Err(BadLog::NoJobs(path.into()));
        }
        jobs.sort_by_key(|job| job.submit);
        Ok(Self { processors, dropped: records.len() - jobs.len(), jobs })
    }
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let file = BufReader::new(File::open(path)?);
    let is = |extension| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension));
    Ok(if is("gz") {
        Box::new(flate2::bufread::MultiGzDecoder::new(file))
    } else if is("xz") {
        Box::new(lzma_rust2::XzReader::new_mem_limit(file, true, XZ_MEMORY_KIB))
    } else {
        Box::new(file)
    })
}

fn max_procs(comment: &str) -> Option<u32> {
    let (name, value) = comment.split_once(':')?;
    let value = value.split_whitespace().next()?.parse().ok().filter(|cores| *cores > 0);
    value.filter(|_| name.trim().eq_ignore_ascii_case("MaxProcs"))
}

/// The fields that matter, numbered from 1.
const FIELDS: [(usize, &str); 6] = [
    (2, "submit time"),
    (4, "run time"),
    (5, "allocated processors"),
    (8, "requested processors"),
    (9, "time limit"),
    (12, "user"),
];

fn record(line: &str) -> Result<[i64; 6], String> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    if fields.len() < 12 {
        let found = fields.len();
        return Err(format!("a job has 18 fields with spaces between, and this line has {found}"));
    }
    let mut values = [0; 6];
    for (value, (number, name)) in values.iter_mut().zip(FIELDS) {
        let text = fields[number - 1];
        let parsed = text.parse::<f64>().ok().filter(|it| it.abs() <= LATEST);
        *value = parsed.map(|it| it.round() as i64).ok_or_else(|| {
            let text: String = text.chars().take(40).collect();
            format!("field {number}, the {name}, must be a number up to 1e10, not {text:?}")
        })?;
    }
    Ok(values)
}

fn clean(record: &[i64; 6], processors: u32) -> Option<LoggedJob> {
    let [submit, run, allocated, requested, limit, user] = *record;
    let width = u32::try_from(if requested > 0 { requested } else { allocated }).ok()?;
    let fits = allocated.max(requested) <= processors.into();
    let is_whole = width > 0 && run > 0 && limit > 0 && submit >= 0;
    (fits && is_whole).then_some(LoggedJob { submit, run: run.min(limit), limit, width, user })
}
