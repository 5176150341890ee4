//! A site's `[commands]`: the only programs that jobs may run there.
//!
//! Each other way by which a job could bring code of its own is shut with it.

use downbeat_schemas::{Command, Description, Subjob};
use globset::{GlobBuilder, GlobMatcher};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Commands {
    allow: Vec<Pattern>,
    /// The variables that a job may set.
    #[serde(default)]
    env: Vec<Pattern>,
}

/// `*` stays within one directory, and `**` does not.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(GlobMatcher);

impl TryFrom<String> for Pattern {
    type Error = globset::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(GlobBuilder::new(&text).literal_separator(true).build()?.compile_matcher()))
    }
}

impl Pattern {
    fn text(&self) -> &str {
        self.0.glob().glob()
    }
}

impl Commands {
    pub(crate) fn check(&self) -> Result<(), String> {
        match self.allow.iter().find(|it| !it.text().starts_with('/')) {
            Some(it) => Err(format!("`commands.allow` takes absolute paths, not {:?}", it.text())),
            None => Ok(()),
        }
    }

    /// Replaces a bare name by the allowed path that ends in it, so that no search finds another.
    pub(crate) fn admit(&self, job: &Description, subjob: &mut Subjob) -> Result<(), String> {
        if job.array.as_ref().is_some_and(|array| array.file().is_some()) {
            return Err("an array's table could set any variable; give a range instead".into());
        }
        self.admit_setting(subjob)?;
        let Command::Program(words) = &mut subjob.command else {
            return Err("a shell would run the string; write `command` as a list".into());
        };
        let program = words.first_mut().ok_or("the command is empty")?;
        let named = str::from_utf8(program.as_bytes()).unwrap_or_default();
        let mut listed = self.allow.iter().map(Pattern::text);
        let is_named =
            |it: &&str| it.rsplit('/').next() == Some(named) && !it.contains(['*', '?', '[']);
        let path = listed.find(is_named).unwrap_or(named).to_owned();
        let is_plain = |path: &str| path.split('/').all(|step| !["", ".", ".."].contains(&step));
        if !(path.strip_prefix('/').is_some_and(is_plain)
            && self.allow.iter().any(|it| it.0.is_match(&path)))
        {
            let allowed: Vec<&str> = self.allow.iter().map(Pattern::text).collect();
            return Err(format!("{:?} is none of [{}]", program.lossy(), allowed.join(", ")));
        }
        *program = path.as_str().into();
        Ok(())
    }

    fn admit_setting(&self, subjob: &Subjob) -> Result<(), String> {
        let is_allowed = |name: &&String| self.env.iter().any(|it| it.0.is_match(name));
        if let Some(name) = subjob.env.keys().find(|name| !is_allowed(name)) {
            return Err(format!("a job may not set the variable {name}"));
        }
        // A file that is written outside the scratch directory might be a login script.
        let writes_at_site =
            subjob.outputs.iter().any(|it| it.to.iter().any(|to| to.site().is_some()));
        let barred = [
            (subjob.setup.is_some(), "`setup`; `software` runs the site's own"),
            (subjob.container.is_some(), "a `container`"),
            (subjob.directory.is_some(), "a `directory` of its own"),
            (writes_at_site, "outputs that go to `site://`"),
        ];
        barred
            .iter()
            .find(|(is_so, _)| *is_so)
            .map_or(Ok(()), |(_, what)| Err(format!("a job may not have {what}")))
    }
}
