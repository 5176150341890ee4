//! A whole request: one part for a conjunction, and one for each operand of a `+`.

use std::ops::Range;

use super::{Connective, Error, Fault, Part, Relation, Spec, Value, Variables, excerpt, parse};
use crate::files::{BadPath, FilePath, InputFile, Location, OutputFile};
use crate::jobfile::{Draft, Problem, Profile, Settings, describe_parts};
use crate::{Description, Flaw, Role, limits};

/// The attributes that give a description's fields, where the names differ.
const SOURCES: [(&str, &[&str]); 7] = [
    ("cpu_time", &["maxcputime"]),
    ("name", &["label", "name"]),
    ("command", &["arguments", "executable"]),
    ("env", &["environment"]),
    ("nodes", &["hostcount"]),
    ("walltime", &["maxwalltime", "maxtime"]),
    ("barrier", &["subjobstarttype"]),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub parts: Vec<Part>,
    /// For each part, where each of its attributes was written.
    places: Vec<Vec<(String, Range<usize>)>>,
}

pub fn read(text: &str, variables: &Variables) -> Result<Request, Error> {
    let spec = parse(text)?.substitute(variables)?;
    let (mut shared, mut together) = (vec![], None);
    conjunction(&spec, &mut shared, &mut together)?;
    let mut operands = vec![];
    match together {
        Some(spec) => multi_request(spec, &mut operands)?,
        None => operands.push((std::mem::take(&mut shared), 0..0)),
    }
    let weight: usize = shared.iter().flat_map(|it| &it.values).map(Value::weight).sum();
    let is_large = weight.saturating_mul(operands.len()) as u64 > limits::DESCRIPTION.bytes();
    if is_large || !(1..=limits::SUBJOBS).contains(&operands.len()) {
        let (parts, size) = (limits::SUBJOBS, limits::DESCRIPTION);
        return Err(
            Fault::Structure.at(0..0, format!("a job has 1 to {parts} parts, within {size}"))
        );
    }
    let mut request = Request { parts: vec![], places: vec![] };
    for (own, span) in operands {
        request.parts.push(Part::of(&shared, &own)?);
        let places: Vec<_> =
            own.iter().chain(&shared).map(|it| (it.name(), it.span.clone())).collect();
        if !places.iter().any(|(name, _)| name == "executable") {
            let message = "`executable` is missing; say what to run";
            return Err(Fault::Missing("executable".into()).at(span, message));
        }
        request.places.push(places);
    }
    Ok(request)
}

/// Reads an RSL job file, with `profile`'s defaults filled in.
pub fn draft(text: &str, profile: &Profile) -> Result<Draft, Problem> {
    let mut request = read(text, &Variables::at_site())?;
    if let Some(relation) = request.parts.iter().find_map(|part| part.for_door.as_ref()) {
        let why = "this works only with a GRAM client, such as `globusrun`";
        return Err(relation.refuse(Fault::Unsupported, why).into());
    }
    request.stage_as_files()?;
    let contacts = request.parts.iter().enumerate();
    let contacts = contacts.filter_map(|(index, part)| Some((index, part.contact.clone()?)));
    Ok(Draft { contacts: contacts.collect(), ..Draft::from(request.describe(profile)?) })
}

/// Collects the relations that all hold, and the one `+` that may stand among them.
fn conjunction<'a>(
    spec: &'a Spec,
    relations: &mut Vec<&'a Relation>,
    together: &mut Option<&'a Spec>,
) -> Result<(), Error> {
    match spec {
        Spec::Relation(relation) if relation.operator != "=" => {
            let why = format!("a job is described with `=`, not `{}`", relation.operator);
            return Err(relation.refuse(|_| Fault::Structure, &why));
        }
        Spec::Relation(relation) if relation.defines_variables() => {}
        Spec::Relation(relation) => relations.push(relation),
        Spec::Compound { connective: Connective::All, operands, .. } => {
            operands.iter().try_for_each(|it| conjunction(it, relations, together))?;
        }
        Spec::Compound { connective: Connective::Any, span, .. } => {
            return Err(
                Fault::Structure.at(span.clone(), "`|` is not supported; keep one alternative")
            );
        }
        Spec::Compound { connective: Connective::Together, span, .. } => {
            if together.replace(spec).is_some() {
                return Err(Fault::Structure.at(span.clone(), "list all the parts under one `+`"));
            }
        }
    }
    Ok(())
}

type Operand<'a> = (Vec<&'a Relation>, Range<usize>);

fn multi_request<'a>(spec: &'a Spec, parts: &mut Vec<Operand<'a>>) -> Result<(), Error> {
    match spec {
        Spec::Compound { connective: Connective::Together, operands, .. } => {
            operands.iter().try_for_each(|operand| multi_request(operand, parts))
        }
        Spec::Relation(relation) if relation.defines_variables() => Ok(()),
        Spec::Compound { span, .. } | Spec::Relation(Relation { span, .. }) => {
            let mut relations = vec![];
            conjunction(spec, &mut relations, &mut Some(spec))?;
            parts.push((relations, span.clone()));
            Ok(())
        }
    }
}

impl Request {
    /// The valid description of all but what its parts ask of the [`Door`](super::Door).
    pub fn describe(mut self, profile: &Profile) -> Result<Description, Error> {
        // Somebody has to open the barrier.
        let is_required = |it: &Part| it.settings.barrier.unwrap_or_default() == Role::Required;
        if !self.parts.iter().any(is_required)
            && let Some(first) = self.parts.first_mut()
        {
            first.settings.barrier = None;
        }
        let mpi = self.parts.iter().any(|part| part.is_mpi);
        let is_inside = |part: &Part| part.settings.barrier != Some(Role::Outside);
        let joins = |part: &Part| part.is_mpi && (!part.is_independent || self.parts.len() == 1);
        if let Some(odd) = self.parts.iter().position(|it| mpi && is_inside(it) != joins(it)) {
            let span = self.place(odd, &["subjobcommstype", "jobtype", "executable"]);
            let message = "`job_type`: the parts behind the barrier, and only they, are one MPI \
                           job; give each `(job_type=mpi)`, and any other `no-barrier`";
            return Err(
                Fault::Unsupported("jobtype".into()).at(span.unwrap_or_default().1, message)
            );
        }
        let name = self.parts.iter().find_map(|part| part.title.clone());
        let subjobs = self.parts.drain(..).map(|Part { mut settings, program, .. }| {
            program.fill(&mut settings);
            settings
        });
        let job = Settings { name, mpi, ..Settings::default() };
        describe_parts(subjobs.collect(), job, profile).map_err(|flaw| self.locate(&flaw))
    }

    fn stage_as_files(&mut self) -> Result<(), Error> {
        let file = |url: &str, path: &str| -> Result<(Location, FilePath), String> {
            match (url.parse(), path.parse()) {
                (Ok(Location::Local(_)), _) => Err(format!("`{}` is no URL", excerpt(url))),
                (Ok(url), Ok(path)) => Ok((url, path)),
                (Err(error), _) | (_, Err(error)) => Err(BadPath::to_string(&error)),
            }
        };
        let stage =
            |Part { door, settings, program, .. }: &mut Part| -> Result<(), ([&str; 2], String)> {
                if program.has_computed_directory()
                    && door.stage_in.len() + door.stage_out.len() > 0
                {
                    let why = "with staged files, its only variable can be a leading $(HOME); write it out";
                    return Err((["directory"; 2], why.into()));
                }
                for (url, path) in &door.stage_in {
                    let (from, to) = file(url, path)
                        .map_err(|why| (["filestagein", "filestageinshared"], why))?;
                    settings.inputs.push(InputFile { to: Some(to), ..InputFile::new(from) });
                }
                for (path, url) in &door.stage_out {
                    let (to, from) = file(url, path).map_err(|why| (["filestageout"; 2], why))?;
                    let output = OutputFile { to: Some(to), ..OutputFile::new(from) };
                    settings.outputs.get_or_insert_default().push(output);
                }
                Ok(())
            };
        let mut parts = self.parts.iter_mut().enumerate();
        let Some((part, (attributes, why))) =
            parts.find_map(|(at, it)| Some((at, stage(it).err()?)))
        else {
            return Ok(());
        };
        let (name, span) = self.place(part, &attributes).unwrap_or_default();
        Err(Fault::Unsupported(name.clone()).at(span, format!("`{name}`: {why}")))
    }

    fn place(&self, part: usize, attributes: &[&str]) -> Option<(String, Range<usize>)> {
        let places = self.places.get(part)?;
        attributes.iter().find_map(|wanted| places.iter().find(|(it, _)| it == wanted)).cloned()
    }

    fn locate(&self, flaw: &Flaw) -> Error {
        let (part, field) = match flaw.path.as_slice() {
            [_subjobs, index, field, ..] => (index.parse().unwrap_or_default(), field.as_str()),
            path => (0, path.first().map_or("", String::as_str)),
        };
        let source = SOURCES.iter().find(|(it, _)| *it == field).map(|(_, attributes)| *attributes);
        match self.place(part, source.unwrap_or(&[field])) {
            Some((name, span)) => {
                Fault::Value(name.clone()).at(span, format!("`{name}`: {}", flaw.problem))
            }
            None => Fault::Structure.at(0..0, flaw.to_string()),
        }
    }
}
