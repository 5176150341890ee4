//! YAML, and so JSON, as a tree that keeps each scalar's spelling and each node's place.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use granit_parser::{ErrorKind, Event, Parser, ScanError, Span, StrInput, Tag};

use super::{Problem, Read, vocabulary};
use crate::limits;

/// The deepest field lies nine levels down.
const DEPTH: usize = 16;

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    span: Range<usize>,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Nothing was written, or JSON's `null`.
    Empty,
    Text {
        text: Rc<str>,
        quoted: bool,
    },
    List(Rc<[Node]>),
    /// With merge keys resolved, and no key twice.
    Map(Rc<[Entry]>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub name: Rc<str>,
    pub key: Node,
    pub value: Node,
}

impl Node {
    pub fn problem(&self, message: impl ToString) -> Problem {
        Problem { message: message.to_string(), span: self.span.clone() }
    }

    /// The text of a scalar without quotes, which YAML may read as a keyword.
    pub fn unquoted(&self) -> Option<&str> {
        match &self.value {
            Value::Text { text, quoted: false } => Some(text),
            _ => None,
        }
    }

    pub fn find(&self, path: &[String]) -> Option<&Self> {
        path.iter().try_fold(self, |node, name| {
            let Value::Map(entries) = &node.value else { return None };
            let exact = entries.iter().find(|entry| *entry.name == **name);
            let loose = || entries.iter().find(|entry| vocabulary::fold(&entry.name) == *name);
            exact.or_else(loose).map(|entry| &entry.value)
        })
    }
}

/// Reads the one document of `text`.
pub fn parse(text: &str) -> Read<Node> {
    let room = usize::try_from(limits::DESCRIPTION.bytes()).unwrap_or(usize::MAX);
    if text.len() > room {
        let message = format!("the file is larger than {}", limits::DESCRIPTION);
        return Err(Problem { message, span: 0..0 });
    }
    let events = Parser::new_from_str(text);
    let mut builder = Builder { text, events, anchors: HashMap::new(), weight: 0, room };
    let mut root = Node { value: Value::Empty, span: 0..0 };
    while let Some(node) = builder.node(0)? {
        match (&root.value, &node.value) {
            (_, Value::Empty) => {}
            (Value::Empty, _) => root = node,
            _ => return Err(node.problem("a second document starts here; give it its own file")),
        }
    }
    Ok(root)
}

struct Builder<'text> {
    text: &'text str,
    events: Parser<'text, StrInput<'text>>,
    /// Each with the weight that an alias of it adds.
    anchors: HashMap<usize, (Value, usize)>,
    /// Nodes and bytes so far, as if every alias were written out.
    weight: usize,
    room: usize,
}

impl Builder<'_> {
    /// The next node, or `None` where the enclosing collection, or the file, ends.
    fn node(&mut self, depth: usize) -> Read<Option<Node>> {
        let weight_before = self.weight;
        let (event, place) = loop {
            match self.events.next().transpose().map_err(|it| syntax(self.text, &it))? {
                Some((event, place)) if event.is_node() => break (event, place),
                Some((Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _)) | None => {
                    return Ok(None);
                }
                Some(_) => {}
            }
        };
        let span = bytes(place);
        let problem = |message: String| Problem { message, span: span.clone() };
        if depth > DEPTH {
            return Err(too_deep(span));
        }
        if event.tag().is_some_and(|tag| !is_text_tag(tag)) {
            let message = "`!` starts a YAML tag; put the value in quotes".into();
            return Err(Problem { message, span: place.tag_span().map_or(span, bytes) });
        }
        let value = match &event {
            Event::Scalar { style, .. } if style.is_omitted() => Value::Empty,
            Event::Scalar { value, style, tag, .. } => {
                self.weight += value.len();
                Value::Text { text: (**value).into(), quoted: !style.is_plain() || tag.is_some() }
            }
            Event::SequenceStart { .. } => Value::List(self.children(depth)?.into()),
            Event::MappingStart { .. } => Value::Map(entries(self.children(depth)?)?.into()),
            alias => {
                let anchor = alias.alias_id().and_then(|id| self.anchors.get(&id));
                let (value, weight) = anchor
                    .ok_or_else(|| problem("this alias lies inside its own anchor".into()))?;
                self.weight += weight;
                value.clone()
            }
        };
        self.weight += 1;
        if self.weight > self.room {
            let limit = limits::DESCRIPTION;
            return Err(problem(format!("its aliases make the file larger than {limit}")));
        }
        if let Some(id) = event.anchor_id() {
            self.anchors.insert(id, (value.clone(), self.weight - weight_before));
        }
        Ok(Some(Node { value, span }))
    }

    fn children(&mut self, depth: usize) -> Read<Vec<Node>> {
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }
}

/// Pairs up a mapping's children. Its own keys win over merged ones, and earlier merges over later.
fn entries(children: Vec<Node>) -> Read<Vec<Entry>> {
    let (mut entries, mut merged, mut names) = (vec![], vec![], HashSet::new());
    let mut children = children.into_iter();
    while let Some((key, mut value)) = children.next().zip(children.next()) {
        let Value::Text { text: name, quoted } = key.value.clone() else {
            return Err(key.problem("expected a name before the `:`"));
        };
        if !names.insert(name.clone()) {
            return Err(key.problem(format!("`{name}` is given twice; keep one")));
        }
        if quoted && value.unquoted() == Some("null") {
            value.value = Value::Empty;
        }
        if matches!(value.value, Value::Empty) {
            value.span = key.span.clone();
        }
        match (key.unquoted(), &value.value) {
            (Some("<<"), Value::List(sources)) => merged.extend_from_slice(sources),
            (Some("<<"), _) => merged.push(value),
            _ => entries.push(Entry { name, key, value }),
        }
    }
    for source in merged {
        let inherited = source.map("a mapping to merge, such as `*base`")?;
        entries.extend(inherited.iter().filter(|entry| names.insert(entry.name.clone())).cloned());
    }
    Ok(entries)
}

fn too_deep(span: Range<usize>) -> Problem {
    Problem { message: format!("this is nested more than {DEPTH} levels deep"), span }
}

fn is_text_tag(tag: &Tag) -> bool {
    tag.is_yaml_core_schema_tag("str")
}

fn bytes(span: Span) -> Range<usize> {
    span.byte_range().unwrap_or_default()
}

fn syntax(text: &str, error: &ScanError) -> Problem {
    let at = error.marker().byte_offset().unwrap_or_default();
    // A parser often stumbles a line after the cause.
    let nearby = || text.lines().skip(error.marker().line().saturating_sub(2)).take(2);
    let starts = |mark| nearby().any(|line| line.trim_start().starts_with(mark));
    let remedy = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return too_deep(at..at),
        _ if nearby().any(|line| line.contains('\u{a0}')) => {
            "; replace the no-break space (U+00A0) on this line or the one before"
        }
        _ if starts("```") => "; remove the Markdown fence",
        _ if starts("//") => "; a comment starts with `#`",
        ErrorKind::TabNotAllowed
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation => "; indent with spaces",
        ErrorKind::UnknownAnchor => "; put a value that starts with `*` in quotes",
        ErrorKind::MappingValueNotAllowed => {
            "; check the indentation, and put a value that holds `: ` in quotes"
        }
        ErrorKind::ExpectedFlowSequenceSeparator | ErrorKind::ExpectedFlowMappingSeparator => {
            "; put a value that holds a bracket or a brace in quotes"
        }
        _ => "",
    };
    Problem { message: format!("not valid YAML or JSON: {}{remedy}", error.info()), span: at..at }
}
