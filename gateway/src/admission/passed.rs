//! A conductor says where an earlier step's outputs are. Only an allowed site says what they are.

use downbeat_identity::{Trust, lists_site, verify_receipt};
use downbeat_schemas::files::{FilePath, Passed, Receipt};
use downbeat_schemas::{Outcome, Subject};

use super::Admitted;

/// A [`Passed`] whose receipt has been checked.
pub(crate) struct Handed {
    pub inputs: Vec<FilePath>,
    pub receipt: Receipt,
    pub signer: Subject,
    /// Empty for a site that takes no connection.
    pub url: String,
}

pub(crate) fn vet_passed(
    passed: &[Passed],
    Admitted { owner, mandate, .. }: &Admitted,
    trust: &Trust,
) -> Result<Vec<Handed>, Outcome> {
    let vet = |Passed { inputs, signed, url }: &Passed| {
        let (signer, receipt) = verify_receipt(signed, trust).map_err(|why| why.to_string())?;
        if !lists_site(&mandate.sites, &receipt.site, &signer) {
            return Err(format!("{signer} signed for it, and is no site of this job"));
        }
        let is_from_its_step = |input: &&FilePath| {
            let source = mandate.step.as_ref().and_then(|step| step.sources.get(input.as_str()));
            source.is_some_and(|it| {
                it.job == receipt.job && Some(it.step.as_str()) == receipt.step.as_deref()
            })
        };
        match inputs.iter().find(|input| receipt.owner != *owner || !is_from_its_step(input)) {
            Some(input) => Err(format!("`{input}` does not come from the step that was signed")),
            None => Ok(Handed { inputs: inputs.clone(), receipt, signer, url: url.clone() }),
        }
    };
    let vetted: Result<_, String> = passed.iter().map(vet).collect();
    vetted
        .map_err(|why| Outcome::Refused { detail: format!("an input from an earlier step: {why}") })
}
