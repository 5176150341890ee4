//! A relation's values, read as the type that its attribute calls for.

use super::{Error, Fault, Relation, Value, excerpt};

impl Relation {
    pub(super) fn refuse(&self, fault: fn(String) -> Fault, why: &str) -> Error {
        fault(self.name()).at(self.span.clone(), format!("`{}`: {why}", excerpt(&self.attribute)))
    }

    pub(super) fn words(&self) -> Result<&[Value], Error> {
        match self.values.iter().all(is_word) {
            true => Ok(&self.values),
            false => Err(self.refuse(Fault::Shape, "its values stand without brackets")),
        }
    }

    pub(super) fn word(&self) -> Result<&Value, Error> {
        match self.words()? {
            [only] => Ok(only),
            _ => {
                Err(self.refuse(Fault::Shape, "it takes one value; put one with spaces in quotes"))
            }
        }
    }

    pub(super) fn pairs(&self) -> Result<Vec<(&Value, &Value)>, Error> {
        let pairs = self.values.iter().map(|value| match value {
            Value::Sequence(pair) if pair.len() == 2 && pair.iter().all(is_word) => {
                pair.first().zip(pair.last())
            }
            _ => None,
        });
        let unpaired = || self.refuse(Fault::Shape, "it takes pairs, written `(one other)`");
        pairs.collect::<Option<_>>().ok_or_else(unpaired)
    }

    /// The text of one of its words, which has to be known before the job starts.
    pub(super) fn known(&self, word: &Value) -> Result<String, Error> {
        let late = || self.refuse(Fault::Value, "this cannot use a variable of the site's");
        word.text().map(String::from).ok_or_else(late)
    }

    pub(super) fn text(&self) -> Result<String, Error> {
        self.known(self.word()?)
    }

    pub(super) fn number(&self) -> Result<u32, Error> {
        let text = self.text()?;
        text.trim().parse().map_err(|_| {
            self.refuse(Fault::Value, &format!("expected a whole number, not `{}`", excerpt(&text)))
        })
    }

    /// A number of `unit`s, where 0 means no limit.
    pub(super) fn limit<T>(&self, unit: impl Fn(u32) -> T) -> Result<Option<T>, Error> {
        Ok(Some(self.number()?).filter(|number| *number > 0).map(unit))
    }

    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Error> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&text));
        chosen.map(|(_, value)| *value).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            let why = format!("expected one of {}, not `{}`", words.join(", "), excerpt(&text));
            self.refuse(Fault::Value, &why)
        })
    }

    pub(super) fn flag(&self) -> Result<bool, Error> {
        self.choice(&[("yes", true), ("no", false)])
    }
}

fn is_word(value: &Value) -> bool {
    !matches!(value, Value::Sequence(_))
}
