//! Which of a script's lines are directives. Each system has its own rules for that.

use std::ops::Range;

use downbeat_schemas::jobfile::Problem;

use crate::dialects::{DIALECTS, DOWNBEAT, Dialect, Reach};

pub struct Directive {
    pub dialect: &'static Dialect,
    /// What follows the marker.
    pub text: String,
    pub span: Range<usize>,
}

/// The directives that count, and a warning for each line that only looks like one.
pub struct Scan {
    /// That of the first directive.
    pub dialect: Option<&'static Dialect>,
    pub directives: Vec<Directive>,
    pub warnings: Vec<Problem>,
}

pub fn has_directives(script: &str) -> bool {
    script.lines().any(|line| marked(line).is_some())
}

pub fn scan(script: &str) -> Scan {
    let mut scan = Scan { dialect: None, directives: vec![], warnings: vec![] };
    let (mut lines, mut offset, mut has_begun) = (script.split('\n'), 0, false);
    while let Some(line) = lines.next() {
        let span = offset..offset + line.len();
        offset = span.end + 1;
        let Some((dialect, marker, text)) = marked(line) else {
            let is_comment = line.trim().is_empty() || line.trim_start().starts_with('#');
            // A lone `:` is an old way to ask for the Bourne shell.
            has_begun |= !(is_comment || span.start == 0 && line.trim() == ":");
            continue;
        };
        let mut text = text.trim_end().to_owned();
        while text.ends_with('\\')
            && dialect.continues
            && let Some(more) = lines.next()
        {
            offset += more.len() + 1;
            text.pop();
            text += more.trim_end();
        }
        match scan.objection(dialect, marker, has_begun) {
            Some(why) => {
                scan.warnings.push(Problem {
                    message: format!("`{}` is ignored: {why}", line.trim()),
                    span,
                });
            }
            None => {
                scan.dialect = scan.dialect.or(Some(dialect).filter(|it| **it != DOWNBEAT));
                scan.directives.push(Directive { dialect, text, span });
            }
        }
    }
    scan
}

impl Scan {
    fn objection(&self, dialect: &Dialect, marker: &str, has_begun: bool) -> Option<String> {
        let (system, proper) = (dialect.system, dialect.marker);
        let is_proper = match dialect.is_indentable {
            true => marker.replace(char::is_whitespace, "") == proper,
            false => marker == proper,
        };
        match self.dialect {
            _ if !is_proper => {
                Some(format!("{system} reads only lines that start with `{proper}`"))
            }
            _ if has_begun && dialect.reach == Reach::Head => {
                Some(format!("{system} reads no directive after the first command"))
            }
            Some(first) if first != dialect && *dialect != DOWNBEAT => {
                Some(format!("the script's first directive is for {}", first.system))
            }
            _ => None,
        }
    }
}

/// The dialect that a line seems to speak, its marker as written, and the rest.
fn marked(line: &str) -> Option<(&'static Dialect, &str, &str)> {
    let comment = line.trim_start().strip_prefix('#')?;
    DIALECTS.into_iter().find_map(|dialect| {
        let word = dialect.marker.trim_start_matches('#');
        // Elsewhere, a space after the `#` is how people switch a directive off.
        let comment = if dialect.is_spaceable { comment.trim_start() } else { comment };
        let (written, rest) = comment.split_at_checked(word.len())?;
        // This tells a directive from prose, and from `#$Id$` or `#$HOME/bin/old`.
        let is_option = rest.trim_start().starts_with(['-', '–', '—']);
        let is_apart = rest.starts_with(char::is_whitespace) && !rest.trim().is_empty();
        let is_exact = line.starts_with(dialect.marker) && word != "$";
        let is_marked = written.eq_ignore_ascii_case(word) && (is_option || is_apart && is_exact);
        is_marked.then(|| (dialect, line.split_at(line.len() - rest.len()).0, rest))
    })
}
