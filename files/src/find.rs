//! Which files a path or a pattern stands for. No link is followed out of the directory searched.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use downbeat_schemas::files::{FilePath, InputFile, OutputFile};
use downbeat_schemas::limits;
use globset::{GlobBuilder, GlobSet};
use walkdir::{DirEntry, WalkDir};

use crate::manifest::too_many_files;
use crate::{FileError, FileResult};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Found {
    pub path: FilePath,
    pub source: PathBuf,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Directory,
    File { bytes: u64, executable: bool },
}

impl Found {
    pub fn bytes(&self) -> u64 {
        if let Kind::File { bytes, .. } = self.kind { bytes } else { 0 }
    }
}

#[derive(Default)]
pub struct Survey {
    pub found: Vec<Found>,
    pub unfit: Vec<Unfit>,
}

/// What was wanted, and cannot be taken.
pub struct Unfit {
    pub path: String,
    pub why: String,
    /// False for what has no bytes of its own there: a socket, a pipe, a link that leads away.
    pub holds_data: bool,
}

/// Why something cannot be taken, and whether it holds data.
type Flaw = (String, bool);

/// A file, a directory with all that is in it, or a shell's pattern for those.
pub struct Pattern {
    text: FilePath,
    glob: Option<GlobSet>,
}

impl Pattern {
    /// One that is malformed stands only for the file of that very name.
    pub fn new(text: &FilePath) -> Self {
        let glob = || GlobBuilder::new(text.as_str()).literal_separator(true).build().ok();
        let glob = text.is_pattern().then(glob).flatten();
        // Unlike a single pattern's matcher, a set does not panic at what is too deep to compile.
        Self { text: text.clone(), glob: glob.and_then(|glob| GlobSet::new([glob]).ok()) }
    }

    pub fn holds(&self, path: &FilePath) -> bool {
        self.text.covers(path) || self.matches(path.as_ref())
    }

    fn matches(&self, path: &Path) -> bool {
        let Some(glob) = &self.glob else { return false };
        path.ancestors().any(|it| it != Path::new("") && glob.is_match(it) && self.shows(it))
    }

    /// As in a shell, a hidden name is matched only by a pattern that asks for one.
    fn shows(&self, path: &Path) -> bool {
        let hides = |path: &Path| path.iter().any(|it| it.as_encoded_bytes().starts_with(b"."));
        !hides(path) || hides(self.text.as_ref())
    }

    /// Whether the names of `directory` are those that a match would start with.
    fn leads_through(&self, directory: &Path) -> bool {
        let names = self.text.as_str().split('/').take(directory.iter().count());
        let start = Vec::from_iter(names).join("/");
        let start =
            start.split_once("**").map_or(start.clone(), |(before, _)| format!("{before}*"));
        let fits = |it: FilePath| it.as_ref() == directory || Self::new(&it).matches(directory);
        self.reaches_into(directory) && self.shows(directory) && start.parse().is_ok_and(fits)
    }

    /// Whether anything in `directory` can match, though it does not itself.
    fn reaches_into(&self, directory: &Path) -> bool {
        let text = self.text.as_str();
        text.contains("**") || directory.iter().count() < text.split('/').count()
    }
}

/// The directory before the first wildcard, and the rest.
fn split_at_wildcard(text: &str) -> (&str, &str) {
    let before = text.split(WILDCARDS).next().unwrap_or_default();
    text.split_at(before.rfind('/').map_or(0, |slash| slash + 1))
}

/// What `wanted` stands for in `root`, going on past what cannot be taken. `None` wants everything.
pub fn survey(root: &Path, wanted: Option<&FilePath>) -> FileResult<Survey> {
    let root = real(root)?;
    Search { root: &root, fences: &[&root], minds_links: false }.run(wanted)
}

/// The file at `path` in `root`, unless a link leads out of that.
pub fn resolve_inside(root: &Path, path: &FilePath) -> FileResult<PathBuf> {
    let (root, file) = (real(root), real(&root.join(path)));
    let file = root.ok().zip(file.ok()).filter(|(root, it)| it.starts_with(root) && it.is_file());
    let missing = || FileError::Missing(format!("the job's directory has no file `{path}`"));
    file.map(|(_, file)| file).ok_or_else(missing)
}

/// A local input's files, under their paths in the job's directory. What the input itself names
/// may be a link to anywhere. Links that are met on the way must stay in that, or in `base`.
pub fn find_local(base: &Path, input: &InputFile) -> FileResult<Vec<Found>> {
    let text = input.from.to_string();
    let locate = |text: &str| match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(inside), Some(home)) => home.join(inside),
        _ => base.join(".").join(text),
    };
    let (root, wanted, prefix) = if text.contains(WILDCARDS) && !locate(&text).exists() {
        let (directory, rest) = split_at_wildcard(&text);
        let kept = input.local_path().and(directory.parse().ok());
        let wanted: FilePath = rest.parse().map_err(FileError::refused)?;
        (real(&locate(directory))?, Some(wanted), input.to.clone().or(kept))
    } else {
        (real(&locate(&text))?, None, input.name())
    };
    let fences = [root.as_path(), &real(&locate(""))?];
    let mut found =
        Search { root: &root, fences: &fences, minds_links: true }.run(wanted.as_ref())?.whole()?;
    if let Some(prefix) = prefix {
        found.iter_mut().for_each(|it| it.path = prefix.join(&it.path));
        if wanted.is_none() {
            let kind = kind_of(&root).map_err(|why| FileError::Refused(format!("it {why}")))?;
            found.insert(0, Found { path: prefix, source: root, kind });
        }
    }
    let nothing = || FileError::Missing(format!("no file matches {}", locate(&text).display()));
    Some(found).filter(|found| !found.is_empty()).ok_or_else(nothing)
}

fn real(path: &Path) -> FileResult<PathBuf> {
    path.canonicalize().map_err(FileError::cannot("read", &path.components().collect::<PathBuf>()))
}

fn kind_of(path: &Path) -> Result<Kind, String> {
    match path.metadata().map_err(|error| format!("cannot be read: {error}"))? {
        it if it.is_dir() => Ok(Kind::Directory),
        it if it.is_file() => {
            Ok(Kind::File { bytes: it.len(), executable: it.permissions().mode() & 0o100 != 0 })
        }
        _ => Err("is neither a file nor a directory".into()),
    }
}

impl Survey {
    /// Moves the files that this account cannot read to the unfit.
    pub fn without_unreadable(mut self) -> Self {
        let unreadable = self.found.extract_if(.., |it| std::fs::File::open(&it.source).is_err());
        let unfit = |Found { path, .. }| Unfit {
            path: path.to_string(),
            why: "cannot be read".into(),
            holds_data: true,
        };
        self.unfit.extend(unreadable.map(unfit));
        self
    }

    /// What keeps it from being all of `output`, which is here at `path`. An optional output may be
    /// missing, but what there is of it must be whole.
    pub fn fault(&self, output: &OutputFile, path: &FilePath) -> Option<String> {
        let is_it = |unfit: &Unfit| unfit.path == path.as_str();
        let unfit = self.unfit.iter().find(|it| !output.optional || it.holds_data || is_it(it))?;
        Some(match is_it(unfit) {
            true => unfit.why.clone(),
            false => format!("lacks `{}`, which {}", unfit.path, unfit.why),
        })
    }

    fn whole(self) -> FileResult<Vec<Found>> {
        match self.unfit.first() {
            Some(Unfit { path, why, .. }) => Err(FileError::Refused(format!("`{path}` {why}"))),
            None => Ok(self.found),
        }
    }
}

struct Search<'a> {
    root: &'a Path,
    /// Where links may lead.
    fences: &'a [&'a Path],
    /// Whether a link that leads outside may hide matches. Among outputs it is one to an input.
    minds_links: bool,
}

impl Search<'_> {
    fn run(&self, wanted: Option<&FilePath>) -> FileResult<Survey> {
        let is_literal = |it: &&FilePath| self.root.join(it).symlink_metadata().is_ok();
        let pattern = wanted.filter(|it| it.is_pattern() && !is_literal(it)).map(Pattern::new);
        let start = wanted.map_or("", FilePath::as_str);
        let start = if pattern.is_some() { split_at_wildcard(start).0 } else { start };
        let start = if start.is_empty() { self.root.into() } else { self.root.join(start) };
        let mut survey = Survey::default();
        if !start.exists() {
            return Ok(survey);
        }
        let is_wanted = |path: &Path| pattern.as_ref().is_none_or(|it| it.matches(path));
        let mut walk = WalkDir::new(start).follow_links(true).sort_by_file_name().into_iter();
        while let Some(entry) = walk.next() {
            let (source, taken) = match &entry {
                Ok(entry) => (entry.path(), self.take(entry)),
                Err(error) => {
                    let why =
                        error.io_error().map_or("links form a loop".into(), |it| it.to_string());
                    let path = error.path().unwrap_or(self.root);
                    let holds_data = path
                        .symlink_metadata()
                        .map_or_else(|it| it.kind() != ErrorKind::NotFound, |it| !it.is_symlink());
                    (path, Err((format!("cannot be read: {why}"), holds_data)))
                }
            };
            let path = source.strip_prefix(self.root).unwrap_or(source);
            let is_wanted = is_wanted(path);
            let leads_on = is_wanted || pattern.as_ref().is_some_and(|it| it.reaches_into(path));
            if entry.as_ref().is_ok_and(|it| it.file_type().is_dir())
                && !(leads_on && taken.is_ok())
            {
                walk.skip_current_dir();
            }
            let hides_matches = |holds_data| {
                (holds_data || self.minds_links)
                    && source.is_dir()
                    && !entry.as_ref().is_err_and(|it| it.loop_ancestor().is_some())
                    && pattern.as_ref().is_some_and(|it| it.leads_through(path))
            };
            match taken {
                Ok(found) if is_wanted => survey.found.extend(found),
                Err((why, holds_data)) if is_wanted || hides_matches(holds_data) => {
                    survey.unfit.push(Unfit { path: path.display().to_string(), why, holds_data })
                }
                _ => {}
            }
            if survey.found.len() + survey.unfit.len() >= limits::FILES {
                return Err(too_many_files());
            }
        }
        Ok(survey)
    }

    /// `None` for the root itself.
    fn take(&self, entry: &DirEntry) -> Result<Option<Found>, Flaw> {
        let source = entry.path();
        let Some(path) = source.strip_prefix(self.root).ok().filter(|it| *it != Path::new(""))
        else {
            return Ok(None);
        };
        let is_fenced = |it: PathBuf| self.fences.iter().any(|fence| it.starts_with(fence));
        if (entry.path_is_symlink() || entry.depth() == 0)
            && !source.canonicalize().is_ok_and(is_fenced)
        {
            return Err(("is a link that leads outside the directory".into(), false));
        }
        let holds_data = entry.file_type().is_file() || entry.file_type().is_dir();
        let flaw = |why: &str| (why.to_owned(), holds_data);
        let path = path.to_str().ok_or_else(|| flaw("has a name that is not UTF-8"))?;
        let path = path.parse().map_err(|_| flaw("has too long a path"))?;
        let kind = kind_of(source).map_err(|why| flaw(&why))?;
        Ok(Some(Found { path, source: source.into(), kind }))
    }
}

/// A path at a site. One that is relative, or starts with `~`, lies in the account's home.
pub fn at_site(path: &str) -> FileResult<PathBuf> {
    let homeless = || FileError::refused("the account has no home directory");
    let inside = if path == "~" { "" } else { path.strip_prefix("~/").unwrap_or(path) };
    match path.starts_with('/') {
        true => Ok(path.into()),
        false => {
            Ok(std::env::home_dir().ok_or_else(homeless)?.join(inside.trim_start_matches('/')))
        }
    }
}
