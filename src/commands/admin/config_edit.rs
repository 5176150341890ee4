//! Changes a configuration file, and keeps its comments, layout, owner and mode.

use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use downbeat_api::without_passwords;
use miette::{Result, miette};
use nix::fcntl::OFlag;
use toml_edit::visit_mut::{VisitMut, visit_table_mut};
use toml_edit::{Array, DocumentMut, Item, RawString, Table, TableLike, Value};

pub struct Draft {
    path: PathBuf,
    original: String,
    document: DocumentMut,
    place: Place,
}

/// Where the file was read. Root may be editing a user's, whose links can change meanwhile.
struct Place {
    /// Locked, which keeps two commands from undoing each other's changes.
    directory: File,
    /// By way of `directory`.
    path: PathBuf,
    metadata: Metadata,
}

impl Place {
    fn read(path: &Path) -> io::Result<(Self, String)> {
        let real = path.canonicalize()?;
        let (parent, name) =
            real.parent().zip(real.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        let directory = File::open(parent)?;
        directory.lock()?;
        let path = Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name);
        let file = File::options().read(true).custom_flags(OFlag::O_NOFOLLOW.bits()).open(&path)?;
        Ok((Self { directory, path, metadata: file.metadata()? }, io::read_to_string(file)?))
    }

    fn replace(&self, text: &str) -> io::Result<()> {
        let Self { directory, path, metadata } = self;
        let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        fchown(&new, Some(metadata.uid()), Some(metadata.gid()))?;
        new.as_file().set_permissions(metadata.permissions())?;
        new.write_all(text.as_bytes())?;
        new.as_file().sync_all()?;
        new.persist(path)?;
        directory.sync_all()
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

impl Draft {
    /// Moves into the file's directory, where the paths in it start.
    pub fn open(given: &Path) -> Result<Self> {
        let read = || {
            let path = std::path::absolute(given)?;
            std::env::set_current_dir(path.parent().unwrap_or(&path))?;
            io::Result::Ok((Place::read(&path)?, path))
        };
        let name = given.display();
        let ((place, original), path) =
            read().map_err(|why| miette!("cannot read {name}: {why}"))?;
        let document = original.replace("\r\n", "\n").parse::<DocumentMut>();
        let document =
            document.map_err(|why| miette!("{name}: {}", without_passwords(&why.to_string())))?;
        Ok(Self { path, original, document, place })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn has(&self, key: &str) -> bool {
        self.document.contains_key(key)
    }

    pub fn text(&self) -> String {
        let line_end = if self.original.contains("\r\n") { "\r\n" } else { "\n" };
        self.document.to_string().replace('\n', line_end)
    }

    /// A table that is missing is made at the end of the file.
    pub fn set(&mut self, table: &[&str], key: &str, text: &str) -> Result<()> {
        if self.table(table).is_none() {
            self.make_table(table);
        }
        let name = table.join(".");
        let table = self.table(table).ok_or_else(|| miette!("`{name}` must be a table"))?;
        match table.get_mut(key).and_then(Item::as_value_mut) {
            Some(old) if old.as_str() == Some(text) => {}
            Some(old) => {
                let comments = old.decor().clone();
                *old = text.into();
                *old.decor_mut() = comments;
            }
            None => _ = table.insert(key, toml_edit::value(text)),
        }
        Ok(())
    }

    /// Says whether there was such a key. Comments above a table may be about anything, and stay.
    pub fn remove(&mut self, table: &[&str], is_it: impl Fn(&str) -> bool) -> bool {
        let Some(table) = self.table(table) else { return false };
        let key = table.iter().map(|(key, _)| key.to_owned()).find(|key| is_it(key));
        let Some(removed) = key.and_then(|key| table.remove(&key)) else { return false };
        if let Item::Table(removed) = removed
            && let Some(position) = removed.position()
        {
            self.put_after(position, comments(removed.decor().prefix()));
        }
        true
    }

    pub fn add_to_list(
        &mut self,
        key: &str,
        text: &str,
        is_it: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let list = self.document.entry(key).or_insert(toml_edit::value(Array::new()));
        let list = list.as_array_mut().ok_or_else(|| miette!("`{key}` must be a list"))?;
        if list.iter().filter_map(Value::as_str).any(is_it) {
            return Ok(());
        }
        let mut end = raw(Some(list.trailing())).to_owned();
        if let Some(last) = list.iter_mut().last() {
            end.insert_str(0, raw(last.decor().suffix()));
            last.decor_mut().set_suffix("");
        }
        if end.contains('\n') {
            list.push_formatted(
                Value::from(text).decorated(format!("{}\n    ", end.trim_end()), ""),
            );
            list.set_trailing("\n");
        } else {
            list.push(text);
        }
        Ok(())
    }

    /// Says whether it was there.
    pub fn remove_from_list(&mut self, key: &str, is_it: impl Fn(&str) -> bool) -> bool {
        let Some(list) = self.document.get_mut(key).and_then(Item::as_array_mut) else {
            return false;
        };
        let before = list.len();
        let find = |list: &Array| list.iter().position(|it| it.as_str().is_some_and(&is_it));
        while let Some(index) = find(list) {
            // What stands before a value is the comment on the one before it.
            let removed = list.remove(index);
            let kept = raw(removed.decor().prefix());
            match list.get_mut(index) {
                Some(next) => next.decor_mut().set_prefix(kept),
                None if kept.contains('\n') => list.set_trailing(format!("{}\n", kept.trim_end())),
                None => {}
            }
        }
        list.len() < before
    }

    /// Says whether any setting has changed. A crash leaves the old file or the new one.
    pub fn save(&self) -> Result<bool> {
        let text = self.text();
        if text.parse::<toml::Table>() == self.original.parse() {
            return Ok(false);
        }
        self.place
            .replace(&text)
            .map(|()| true)
            .map_err(|why| miette!("cannot write {self}: {why}"))
    }

    fn table(&mut self, path: &[&str]) -> Option<&mut dyn TableLike> {
        let root: &mut dyn TableLike = self.document.as_table_mut();
        path.iter().try_fold(root, |table, key| table.get_mut(key)?.as_table_like_mut())
    }

    fn make_table(&mut self, path: &[&str]) {
        let Some((name, outer)) = path.split_last() else { return };
        let (mut table, mut implied) = (Table::new(), Table::new());
        implied.set_implicit(true);
        // Keys that are commented out at the end belong to the table before.
        let above = format!("{}\n", comments(Some(self.document.trailing())));
        table.decor_mut().set_prefix(above);
        table.set_position(Some(isize::MAX));
        let enter = |item, key: &&str| {
            let table = Item::as_table_like_mut(item)?;
            Some(table.entry(key).or_insert(Item::Table(implied.clone())))
        };
        match outer.iter().try_fold(self.document.as_item_mut(), enter) {
            Some(Item::Table(outer)) if !outer.contains_key(name) => {
                outer.insert(name, Item::Table(table));
                self.document.set_trailing("");
            }
            Some(Item::Value(Value::InlineTable(outer))) => {
                outer.get_or_insert(*name, toml_edit::InlineTable::new());
            }
            _ => {}
        }
    }

    fn put_after(&mut self, position: isize, lines: String) {
        let mut later = vec![];
        self.each_table(|table| later.extend(table.position().filter(|it| *it > position)));
        let Some(next) = later.into_iter().min() else {
            let end = lines + raw(Some(self.document.trailing()));
            return self.document.set_trailing(end);
        };
        self.each_table(|table| {
            if table.position() == Some(next) {
                let above = format!("{lines}{}", raw(table.decor().prefix()));
                table.decor_mut().set_prefix(above);
            }
        });
    }

    fn each_table(&mut self, visit: impl FnMut(&mut Table)) {
        struct Tables<Visit>(Visit);
        impl<Visit: FnMut(&mut Table)> VisitMut for Tables<Visit> {
            fn visit_table_mut(&mut self, table: &mut Table) {
                self.0(table);
                visit_table_mut(self, table);
            }
        }
        Tables(visit).visit_document_mut(&mut self.document);
    }
}

fn raw(text: Option<&RawString>) -> &str {
    text.and_then(RawString::as_str).unwrap_or_default()
}

/// Whole lines, without the blank ones after them.
fn comments(text: Option<&RawString>) -> String {
    match raw(text).trim_end() {
        "" => String::new(),
        lines => format!("{lines}\n"),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_that_changes_meanwhile_leads_to_no_other_file() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        for name in ["own", "other"] {
            fs::create_dir(at(name)).unwrap();
            fs::write(at(name).join("file"), name).unwrap();
        }
        symlink("own/file", at("link")).unwrap();
        let (place, text) = Place::read(&at("link")).unwrap();
        fs::rename(at("own"), at("moved")).unwrap();
        symlink("other", at("own")).unwrap();
        place.replace(&format!("{text}, edited")).unwrap();
        assert_eq!(fs::read_to_string(at("moved/file")).unwrap(), "own, edited");
        assert_eq!(fs::read_to_string(at("other/file")).unwrap(), "other");
    }
}
