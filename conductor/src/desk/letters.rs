//! Mail is stored in the same commit as what it tells of.

use downbeat_store::StoreError;

use super::Desk;

impl Desk {
    pub(super) fn write_letters(&mut self) -> Result<(), StoreError> {
        let Some(office) = self.post_office.clone() else { return Ok(()) };
        let asked = |ticket| {
            let entry = self.jobs.get(ticket).filter(|entry| entry.record.kin.is_none())?;
            let mail = entry.signed.description.mail.clone()?;
            Some((Clone::clone(ticket), mail))
        };
        for (ticket, mail) in self.round.changed_jobs.iter().filter_map(asked).collect::<Vec<_>>() {
            let Some(status) = self.status(&ticket) else { continue };
            let letters = office.letters(&ticket, &status, &mail)?;
            if !letters.is_empty() {
                self.round.changes.extend(letters);
                let office = office.clone();
                self.after_commit(move |_| office.bell.notify_one());
            }
        }
        Ok(())
    }
}
