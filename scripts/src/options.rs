//! A directive's words, taken one option at a time.

use std::collections::VecDeque;

/// Why an option is not honoured.
#[derive(Debug)]
pub enum Objection {
    /// The job would run in another way without it.
    Refused(String),
    /// The job can do without it, and the user is told.
    Ignored(&'static str),
}

pub type Taken<T = ()> = Result<T, Objection>;

pub const UNKNOWN: Objection = Objection::Ignored("Downbeat has nothing like it");

pub fn refuse<T>(why: impl ToString) -> Taken<T> {
    Err(Objection::Refused(why.to_string()))
}

pub struct Options {
    words: VecDeque<String>,
    /// What stood in one word with the present option: the `2` of `-N2` and of `--nodes=2`.
    attached: Option<String>,
    /// The present option and its values so far.
    written: String,
}

impl Options {
    pub fn of(text: &str) -> Option<Self> {
        // Text that was copied from a web page has no-break spaces.
        let words = shlex::split(&text.replace(char::is_whitespace, " "))?.into();
        Some(Self { words, attached: None, written: String::new() })
    }

    /// The next option's name. With `has_long_names`, that may have several letters after one dash.
    pub fn advance(&mut self, has_long_names: bool) -> Option<String> {
        self.written = self.words.pop_front()?;
        let word = self.written.as_str();
        let short = word.split_at_checked(2).filter(|(name, rest)| {
            let is_value = !has_long_names || rest.starts_with(|c: char| c.is_ascii_digit());
            name.starts_with('-') && !rest.is_empty() && is_value
        });
        let halves = if word.starts_with("--") { word.split_once('=') } else { short };
        self.attached = halves.map(|(_, value)| value.into());
        Some(halves.map_or(word, |(name, _)| name).into())
    }

    pub fn value(&mut self) -> Taken<String> {
        let value = self.attached.take().or_else(|| {
            let word = self.words.pop_front_if(|word| !word.starts_with('-'))?;
            self.written += &format!(" {word}");
            Some(word)
        });
        value.filter(|it| !it.is_empty()).map_or_else(|| refuse("it needs a value"), Ok)
    }

    /// All the words up to the next option, as one value.
    pub fn phrase(&mut self) -> Taken<String> {
        let mut phrase = self.value()?;
        while let Ok(word) = self.value() {
            phrase += &format!(" {word}");
        }
        Ok(phrase)
    }

    /// Ends an option that was `taken`, and tells how it was written.
    pub fn finish(&mut self, taken: Taken) -> (&str, Taken) {
        let taken = match self.attached.take() {
            Some(_) if taken.is_ok() => refuse("it takes no value; write each option by itself"),
            _ => taken,
        };
        if taken.is_err() {
            let _ = self.phrase();
        }
        (&self.written, taken)
    }
}
