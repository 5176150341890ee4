//! `rsl_substitution` and `$(NAME)`. A name holds from its definition to the end of its list.

use std::collections::HashMap;

use super::{Error, Fault, Relation, Spec, Value, excerpt};
use crate::limits;

/// The variables that a request may use without defining them.
#[derive(Clone, Debug, Default)]
pub struct Variables(HashMap<String, Value>);

impl Variables {
    /// Those that only the job's own shell can tell, once it has a site and an account.
    pub fn at_site() -> Self {
        let names =
            [("HOME", "HOME"), ("LOGNAME", "LOGNAME"), ("GLOBUS_GRAM_JOB_ID", "DOWNBEAT_JOB")];
        Self(names.map(|(name, there)| (name.into(), Value::Variable(vec![there.into()]))).into())
    }

    pub fn with(mut self, name: &str, value: impl Into<String>) -> Self {
        self.0.insert(name.into(), Value::Literal(value.into()));
        self
    }
}

impl Spec {
    pub fn substitute(mut self, variables: &Variables) -> Result<Self, Error> {
        let room = limits::DESCRIPTION.bytes();
        Scopes { scopes: vec![variables.0.clone()], room }.spec(&mut self)?;
        Ok(self)
    }
}

struct Scopes {
    /// The innermost comes last.
    scopes: Vec<HashMap<String, Value>>,
    /// What variables may yet add. Each definition could double the one before it.
    room: u64,
}

impl Scopes {
    fn spec(&mut self, spec: &mut Spec) -> Result<(), Error> {
        match spec {
            Spec::Compound { operands, .. } => {
                self.scopes.push(HashMap::new());
                operands.iter_mut().try_for_each(|operand| self.spec(operand))?;
                self.scopes.pop();
                Ok(())
            }
            Spec::Relation(relation) => self
                .relation(relation)
                .map_err(|message| Fault::Evaluation.at(relation.span.clone(), message)),
        }
    }

    fn relation(&mut self, relation: &mut Relation) -> Result<(), String> {
        let defines = relation.defines_variables();
        for value in &mut relation.values {
            self.value(value)?;
            if defines {
                self.define(value)?;
            }
        }
        Ok(())
    }

    fn define(&mut self, pair: &Value) -> Result<(), String> {
        if let Value::Sequence(pair) = pair
            && let [Value::Literal(name), value] = pair.as_slice()
            && !matches!(value, Value::Sequence(_))
            && let Some(scope) = self.scopes.last_mut()
        {
            // As in Globus, a second definition in one list has no effect.
            scope.entry(name.clone()).or_insert_with(|| value.clone());
            return Ok(());
        }
        Err("`rsl_substitution` takes pairs, written `(NAME value)`".into())
    }

    fn value(&mut self, value: &mut Value) -> Result<(), String> {
        match value {
            Value::Literal(_) => {}
            Value::Sequence(values) => values.iter_mut().try_for_each(|it| self.value(it))?,
            Value::Joined(pieces) => {
                pieces.iter_mut().try_for_each(|it| self.value(it))?;
                *value = Value::join(&*pieces);
            }
            Value::Variable(_) => {
                let plain = "a variable is written `$(NAME)`, with a plain name and no default";
                *value = self.look_up(value.variable().ok_or(plain)?)?;
            }
        }
        Ok(())
    }

    fn look_up(&mut self, name: &str) -> Result<Value, String> {
        let value =
            self.scopes.iter().rev().find_map(|scope| scope.get(name)).ok_or_else(|| {
                let name = excerpt(name);
                format!(
                    "`{name}` is not defined; put `(rsl_substitution=({name} value))` before this"
                )
            })?;
        self.room = self.room.checked_sub(value.weight() as u64).ok_or_else(|| {
            format!("its variables make the request larger than {}", limits::DESCRIPTION)
        })?;
        Ok(value.clone())
    }
}
