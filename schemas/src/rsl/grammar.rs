//! Text to tree. It takes what the Globus parser takes, with two differences: a carriage return
//! is white space, and text at which that parser silently stopped reading is refused.
//!
//! ```text
//! spec     = relation | ("&" | "|" | "+") ("(" spec ")")+
//! relation = literal ("=" | "!=" | "<" | "<=" | ">" | ">=") value+
//! value    = "(" value+ ")" | simple ("#" simple)*
//! simple   = literal | "$" "(" value+ ")"
//! ```

use winnow::combinator::{alt, opt};
use winnow::error::EmptyError;
use winnow::stream::Location;
use winnow::token::{any, rest, take_till, take_until, take_while};
use winnow::{LocatingSlice, Parser};

use super::{Connective, Error, Fault, Relation, Spec, Value};
use crate::limits;

const BLANKS: [char; 4] = [' ', '\t', '\n', '\r'];
const QUOTES: [char; 3] = ['"', '\'', '^'];
/// These end an unquoted literal.
const SPECIAL: &str = "=!<>()\"'^*$#?~";
/// These may stand in an unquoted literal, but not start one.
const CONNECTIVES: [char; 3] = ['&', '|', '+'];

type Input<'text> = LocatingSlice<&'text str>;

pub fn parse(text: &str) -> Result<Spec, Error> {
    if text.len() as u64 > limits::DESCRIPTION.bytes() {
        return Err(Fault::Syntax.at(0..0, format!("it is larger than {}", limits::DESCRIPTION)));
    }
    if let Some(at) = text.find('\0') {
        return Err(Fault::Syntax.at(at..at + 1, "RSL cannot hold a NUL byte; remove it"));
    }
    let mut reader = Reader { input: Input::new(text), depth: 0 };
    let spec = reader.spec()?;
    match reader.peek()? {
        None => Ok(spec),
        Some(_) => Err(reader.expected("the end of the request")),
    }
}

fn ends_literal(c: char) -> bool {
    BLANKS.contains(&c) || SPECIAL.contains(c)
}

fn starts_unquoted(c: char) -> bool {
    !ends_literal(c) && !CONNECTIVES.contains(&c)
}

fn starts_value(c: char) -> bool {
    starts_unquoted(c) || QUOTES.contains(&c) || matches!(c, '$' | '(')
}

struct Reader<'text> {
    input: Input<'text>,
    depth: usize,
}

impl<'text> Reader<'text> {
    fn spec(&mut self) -> Result<Spec, Error> {
        self.peek()?;
        let start = self.offset();
        let connective = self.take(alt((
            '&'.value(Connective::All),
            '|'.value(Connective::Any),
            '+'.value(Connective::Together),
        )));
        let Some(connective) = connective else { return self.relation().map(Spec::Relation) };
        let mut operands = vec![self.bracketed(Self::spec)?];
        while self.peek()? == Some('(') {
            operands.push(self.bracketed(Self::spec)?);
        }
        Ok(Spec::Compound { connective, operands, span: start..start + 1 })
    }

    fn relation(&mut self) -> Result<Relation, Error> {
        let start = self.offset();
        let attribute = self.literal("an attribute, or one of `&`, `+` and `|`")?;
        self.peek()?;
        let mut operators = ["!=", "<=", ">=", "=", "<", ">"].into_iter();
        let operator = operators.find(|operator| self.take(*operator).is_some());
        let operator = operator.ok_or_else(|| self.expected("`=`"))?;
        let values = self.values()?;
        Ok(Relation { attribute, operator, values, span: start..self.offset() })
    }

    fn values(&mut self) -> Result<Vec<Value>, Error> {
        let mut values = vec![self.value()?];
        while self.peek()?.is_some_and(starts_value) {
            values.push(self.value()?);
        }
        Ok(values)
    }

    fn value(&mut self) -> Result<Value, Error> {
        if self.peek()? == Some('(') {
            return self.bracketed(Self::values).map(Value::Sequence);
        }
        let mut pieces = vec![];
        loop {
            // Without a `#`, only variables and unquoted literals that touch are joined.
            let is_quoted = self.peek()?.is_some_and(|c| QUOTES.contains(&c));
            pieces.push(self.simple()?);
            let touches = !is_quoted && self.input.starts_with(|c| c == '$' || starts_unquoted(c));
            self.peek()?;
            if !touches && self.take('#').is_none() {
                return Ok(<[Value; 1]>::try_from(pieces).map_or_else(Value::Joined, |[it]| it));
            }
        }
    }

    fn simple(&mut self) -> Result<Value, Error> {
        let start = self.offset();
        if self.take('$').is_none() {
            return self.literal("a value").map(Value::Literal);
        }
        if self.peek()? != Some('(') {
            return Err(mistake(start, "write a variable as `$(NAME)`, or put the `$` in quotes"));
        }
        self.bracketed(Self::values).map(Value::Variable)
    }

    fn literal(&mut self, wanted: &str) -> Result<String, Error> {
        let start = self.offset();
        if let Some(quote) = self.take(alt(('"', '\'', ('^', any).map(|(_, quote)| quote)))) {
            return self.quoted(quote, start);
        }
        let unquoted = take_till(1.., ends_literal).verify(|it: &str| !it.starts_with(CONNECTIVES));
        self.take(unquoted).map(String::from).ok_or_else(|| self.expected(wanted))
    }

    /// What follows an opening `quote`, which is doubled to stand for itself.
    fn quoted(&mut self, quote: char, start: usize) -> Result<String, Error> {
        let mut text = String::new();
        loop {
            let closed = self.take((take_till(0.., quote), quote));
            text += closed.ok_or_else(|| mistake(start, "this quote is never closed"))?.0;
            if self.input.is_empty() {
                // The Globus parser loses such a literal.
                return Err(mistake(start, "RSL cannot end with a quote; write `&(name=value)`"));
            }
            match self.take(quote) {
                Some(quote) => text.push(quote),
                None => return Ok(text),
            }
        }
    }

    fn bracketed<T>(&mut self, inside: fn(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        self.peek()?;
        let start = self.offset();
        self.take('(').ok_or_else(|| self.expected("`(`"))?;
        if self.depth == limits::RSL_DEPTH {
            return Err(mistake(start, &format!("this is nested more than {} deep", self.depth)));
        }
        self.depth += 1;
        let inside = inside(self)?;
        self.depth -= 1;
        self.peek()?.ok_or_else(|| mistake(start, "this `(` is never closed"))?;
        self.take(')').ok_or_else(|| self.expected("`)`"))?;
        Ok(inside)
    }

    /// Passes white space and comments, and tells what comes next.
    fn peek(&mut self) -> Result<Option<char>, Error> {
        let comment = || ("(*", take_until(0.., "*)"), "*)").void();
        while self.take(alt((take_while(1.., BLANKS).void(), comment()))).is_some() {}
        let start = self.offset();
        match self.take(("(*", rest)) {
            Some(_) => Err(mistake(start, "this comment is never closed; end it with `*)`")),
            None => Ok(self.input.chars().next()),
        }
    }

    fn take<T>(&mut self, parser: impl Parser<Input<'text>, T, EmptyError>) -> Option<T> {
        opt(parser).parse_next(&mut self.input).ok().flatten()
    }

    fn offset(&self) -> usize {
        self.input.current_token_start()
    }

    fn expected(&self, wanted: &str) -> Error {
        let at = self.offset();
        let Some(found) = self.input.chars().next() else {
            return Fault::Syntax.at(at..at, format!("expected {wanted}, but the text ends here"));
        };
        let remedy = match found {
            '#' => "; a comment is written `(* like this *)`",
            '(' if self.depth == 0 => "; a list of relations starts with `&`",
            '(' | ')' => "",
            _ if self.depth > 0 && !starts_unquoted(found) => {
                "; put a value that holds it in quotes"
            }
            _ => "",
        };
        Fault::Syntax
            .at(at..at + found.len_utf8(), format!("expected {wanted}, not `{found}`{remedy}"))
    }
}

/// One that starts with the ASCII character at `at`.
fn mistake(at: usize, message: &str) -> Error {
    Fault::Syntax.at(at..at + 1, message)
}
