//! A workflow's envelope, made so that a site can check one step without seeing the others.
//!
//! The JWS holds a [`Cover`]. Each step follows it as a sheet, which is JSON in base64, and the
//! cover has the root of a hash tree over the sheets.
//!
//! ```text
//! JWS~sheet~sheet~sheet    the whole workflow, as its conductor gets it
//! JWS~sheet!proof          one step, as a site gets it
//! ```

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

use super::{Graph, Step};
use crate::mandate::{Source, StepTerms, decode};
use crate::{Blob, Envelope, Flaw, Mandate, Unreadable};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cover {
    /// Without its steps.
    pub workflow: Mandate,
    pub root: Blob,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Sheet {
    step: Step,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    sources: BTreeMap<String, Source>,
}

/// The parts of an envelope, still encoded.
pub struct Pieces<'a> {
    pub jws: &'a str,
    /// None, unless it is a workflow's.
    pub sheets: Vec<&'a str>,
    /// The hashes that lead from a lone sheet to the root.
    pub proof: Option<&'a str>,
}

impl Mandate {
    /// Takes the steps out, as sheets.
    pub fn take_sheets(&mut self) -> Result<Vec<String>, Flaw> {
        let steps = std::mem::take(&mut self.description.steps);
        let source = |(path, maker): (String, usize)| {
            let job = steps[maker].done_in.as_ref().unwrap_or(&self.job).clone();
            (path, Source { job, step: steps[maker].name.clone() })
        };
        let sheet = |(step, sources): (&Step, BTreeMap<String, usize>)| {
            let sheet =
                Sheet { step: step.clone(), sources: sources.into_iter().map(source).collect() };
            BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&sheet).unwrap_or_default())
        };
        Ok(steps.iter().zip(Graph::of(&steps)?.sources).map(sheet).collect())
    }
}

impl Envelope {
    pub fn pieces(&self) -> Pieces<'_> {
        let Some((jws, rest)) = self.as_str().split_once('~') else {
            return Pieces { jws: self.as_str(), sheets: vec![], proof: None };
        };
        match rest.split_once('!') {
            Some((sheet, proof)) => Pieces { jws, sheets: vec![sheet], proof: Some(proof) },
            None => Pieces { jws, sheets: rest.split('~').collect(), proof: None },
        }
    }
}

impl Pieces<'_> {
    pub fn envelope(&self) -> Envelope {
        let proof = self.proof.map(|proof| format!("!{proof}")).unwrap_or_default();
        Envelope::new([&[self.jws], &self.sheets[..]].concat().join("~") + &proof)
    }

    pub(crate) fn payload(&self) -> Result<&str, Unreadable> {
        self.jws.split('.').nth(1).ok_or_else(|| Unreadable::because("it is not a JWS"))
    }

    pub fn cover(&self) -> Result<Cover, Unreadable> {
        decode(self.payload()?)
    }

    /// That of the whole workflow or, where there is a proof, of its one step.
    pub(crate) fn mandate(&self) -> Result<Mandate, Unreadable> {
        let mut mandate = self.cover()?.workflow;
        for sheet in &self.sheets {
            let Sheet { step, sources } = decode(sheet)?;
            if self.proof.is_none() {
                mandate.description.steps.push(step);
            } else if let Some(job) = step.done_in {
                return Err(Unreadable::because(format!("the step was done in job {job}")));
            } else {
                mandate.step = Some(StepTerms { name: step.name, sources });
                mandate.description = step.description;
            }
        }
        Ok(mandate)
    }
}
