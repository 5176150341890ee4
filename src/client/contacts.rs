//! The sites that an RSL request names in GRAM's way.

use downbeat_schemas::Description;
use downbeat_schemas::rsl::Contact;
use miette::Result;

use super::Session;
use crate::requests::allow_site;
use crate::terminal::failure;

impl Session {
    pub(super) async fn find_contacts(
        &self,
        contacts: &[(usize, Contact)],
        job: &mut Description,
    ) -> Result<()> {
        if contacts.is_empty() {
            return Ok(());
        }
        let mut sites =
            super::persist(async || self.client.sites().await).await.map_err(failure)?;
        // A gatekeeper lists itself alone, and is wherever we reached it.
        if let [only] = sites.as_mut_slice() {
            only.address.get_or_insert_with(|| self.client.url().authority());
        }
        for (index, contact) in contacts {
            let name = &contact.find(&sites).map_err(failure)?.name;
            let host = job.subjobs.get_mut(*index).and_then(|part| part.site.replace(name.clone()));
            // The profile's `sites` were widened by the host.
            let widened = job.sites.iter_mut().filter(|site| Some(&**site) == host.as_ref());
            widened.for_each(|site| site.clone_from(name));
            allow_site(job, Some(name));
        }
        Ok(())
    }
}
