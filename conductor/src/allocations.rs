//! An array's allocations as jobs: what each is planned as, and which sites could give one.

use downbeat_coalloc::array::{Fault, Offer, Request, Sweep};
use downbeat_schemas::{Description, Needs, Outcome, Queue, SiteName, Subjob};

use crate::matching::{is_closed, largest};
use crate::{Case, Site, Sites};

/// The first allocation at a site that does not say how large its nodes are.
const USUAL_NODE: u32 = 4;

/// One task, as a job of its own.
pub(crate) fn one_task(array: &Description) -> Description {
    let subjobs = array.subjobs.iter().map(Subjob::as_slot).collect();
    Description { array: None, mail: None, retries: 0, subjobs, ..array.clone() }
}

pub(crate) fn describe(array: &Description, request: &Request) -> Description {
    let mut job = one_task(array);
    for subjob in &mut job.subjobs {
        (subjob.count, subjob.walltime) = (request.slots, Some(request.length));
        subjob.site = Some(request.site.clone());
    }
    job
}

/// Whether the outputs of the tasks that ran in an allocation are safe, though it was cut short.
/// It then keeps them for `get`, but sends none to its `to`.
pub(crate) fn has_kept(job: &Description, has_results: bool, outcome: Option<&Outcome>) -> bool {
    let mut outputs = job.subjobs.iter().flat_map(|subjob| &subjob.outputs);
    let is_partial = matches!(outcome, Some(Outcome::OutputFailed { .. }));
    has_results && !is_partial && outputs.all(|it| it.to.is_none())
}

pub(crate) struct Prospects {
    /// From the sites that could take an allocation now.
    pub offers: Vec<Offer>,
    /// Why no site ever will.
    pub hopeless: Option<Fault>,
}

impl Prospects {
    pub fn of(array: Case, sweep: &Sweep, sites: &Sites) -> Self {
        let description = array.description();
        let (mut offers, mut faults, mut has_hope) = (vec![], vec![], false);
        for subjob in &description.subjobs {
            let task = subjob.as_slot();
            for name in array.signed.sites.keys().filter(|it| description.allows(subjob, it)) {
                match (sweep.barring(name), offer(array, &task, name, sites)) {
                    (Some(fault), _) => faults.push(fault.clone()),
                    (None, Err(why)) => faults.push(Fault::new(format!("at {name}: {why}"))),
                    (None, Ok(offer)) => {
                        has_hope = true;
                        offers.extend(offer);
                    }
                }
            }
        }
        let hopeless = (!has_hope).then(|| {
            let reasons: Vec<&str> = faults.iter().map(|fault| fault.reason.as_str()).collect();
            let exit_code = faults.iter().find_map(|fault| fault.exit_code);
            Fault { exit_code, ..Fault::new(format!("no site can run it: {}", reasons.join("; "))) }
        });
        Self { offers, hopeless }
    }
}

/// `None` while the site is closed or out of reach.
fn offer(
    array: Case,
    task: &Subjob,
    name: &SiteName,
    sites: &Sites,
) -> Result<Option<Offer>, String> {
    let is_open = !is_closed(array, task, 1, name, sites)?;
    let usable = |site: &&Site| is_open && site.unreachable().is_none();
    let Some(site) = sites.get(name).filter(usable) else { return Ok(None) };
    let width = array.description().array.as_ref().map_or(1, |array| array.width());
    let fits = |count| is_closed(array, task, count, name, sites) == Ok(false);
    let most = largest(width.min(downbeat_schemas::limits::PROCESSES) + 1, fits);
    let needs = Needs { count: most, ..array.description().needs(task, name) };
    let hardware = site.view().and_then(|view| view.hardware.as_ref());
    let queue = hardware.and_then(|hardware| Queue::choose(&hardware.queues, &needs).ok());
    let slots = |cores: u32| cores / task.cores.max(1);
    Ok(Some(Offer {
        site: name.clone(),
        most,
        size: slots(site.size()),
        free: site.free_cores().map_or(0, slots),
        per_node: queue.and_then(|queue| queue.processes_per_node(&needs)).unwrap_or(USUAL_NODE),
        longest: queue.and_then(|queue| queue.max_walltime),
    }))
}
