//! The hash tree over a workflow's steps, by which one signature serves for each step alone.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use downbeat_schemas::workflow::{Cover, Pieces};
use downbeat_schemas::{Blob, Envelope, Mandate};

use crate::digest::Digest;
use crate::{Credential, CredentialError, Rejection, jws, sha256};

/// A whole workflow's envelope, from which that of any step can be cut.
pub struct Excerpts {
    jws: String,
    sheets: Vec<String>,
    /// The leaves, then each level above them.
    levels: Vec<Vec<Digest>>,
}

impl Excerpts {
    pub fn of(envelope: &Envelope) -> Self {
        let Pieces { jws, sheets, .. } = envelope.pieces();
        let levels = levels(&sheets);
        Self { jws: jws.into(), sheets: sheets.into_iter().map(Into::into).collect(), levels }
    }

    pub fn step(&self, index: usize) -> Option<Envelope> {
        let sibling =
            |(height, level): (usize, &Vec<Digest>)| level.get((index >> height) ^ 1).copied();
        let proof: Vec<u8> = self.levels.iter().enumerate().filter_map(sibling).flatten().collect();
        let proof = BASE64_URL_SAFE_NO_PAD.encode(proof);
        let sheets = vec![self.sheets.get(index)?.as_str()];
        Some(Pieces { jws: &self.jws, sheets, proof: Some(&proof) }.envelope())
    }
}

pub(crate) fn sign(
    mandate: &Mandate,
    credential: &Credential,
) -> Result<Envelope, CredentialError> {
    let mut workflow = mandate.clone();
    let sheets = workflow.take_sheets().map_err(Rejection::from)?;
    let sheets: Vec<&str> = sheets.iter().map(String::as_str).collect();
    let jws = jws::sign(&Cover { workflow, root: Blob(root(&sheets).into()) }, credential)?;
    Ok(Pieces { jws: &jws, sheets, proof: None }.envelope())
}

/// Fails unless the steps, if there are any, are those that the JWS was made for.
pub(crate) fn check(pieces: &Pieces) -> Result<(), Rejection> {
    if pieces.sheets.is_empty() {
        return Ok(());
    }
    let proof = BASE64_URL_SAFE_NO_PAD.decode(pieces.proof.unwrap_or_default());
    let proof = proof.map_err(jws::unreadable)?;
    let found =
        proof.chunks(size_of::<Digest>()).fold(root(&pieces.sheets), |it, by| join(&it, by));
    match pieces.cover()?.root.0 == found {
        true => Ok(()),
        false => Err(jws::unreadable("its steps are not those that were signed")),
    }
}

fn levels(sheets: &[&str]) -> Vec<Vec<Digest>> {
    let leaves = sheets.iter().map(|sheet| sha256(&[&[0], sheet.as_bytes()].concat())).collect();
    let parent = |pair: &[Digest]| pair.get(1).map_or(pair[0], |right| join(&pair[0], right));
    let above =
        |level: &Vec<Digest>| (level.len() > 1).then(|| level.chunks(2).map(parent).collect());
    std::iter::successors(Some(leaves), above).collect()
}

fn root(sheets: &[&str]) -> Digest {
    levels(sheets).last().and_then(|top| top.first().copied()).unwrap_or_default()
}

/// The smaller comes first, so a proof need not say on which side each hash stands.
fn join(one: &[u8], other: &[u8]) -> Digest {
    sha256(&[&[1], one.min(other), one.max(other)].concat())
}
