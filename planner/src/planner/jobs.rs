//! What the planner is told of jobs.

use std::sync::Arc;

use downbeat_schemas::Moment;

use super::Planner;
use crate::index::JobIndex;
use crate::record::Record;
use crate::{Adopted, Finish, Job, Refusal, Rejection};

/// The newest jobs that a step looks at, however many wait.
const FRESH: usize = 8;

/// News of jobs.
impl<K: Ord + Clone> Planner<K> {
    /// Returns the execution queue that took the job.
    pub fn submit(&mut self, key: K, job: &Job) -> Result<&str, Rejection> {
        if self.indices.contains_key(&key) {
            return Err(Rejection::Duplicate);
        }
        let record = self.state.draft(job, false)?;
        let queue = record.account.queue as usize;
        let job = self.insert(key, record);
        self.wait(job);
        Ok(&self.state.config.queues[queue].name)
    }

    /// The execution queue that would take the job, in place of any that is known under this key.
    /// Its sites are not looked at.
    pub fn route(&mut self, key: &K, job: &Job) -> Result<&str, Rejection> {
        let known = self.indices.get(key).map(|job| self.state.jobs[*job].account);
        known.into_iter().for_each(|account| self.state.ledger.count_job(account, -1));
        let queue = self.state.route(job);
        known.into_iter().for_each(|account| self.state.ledger.count_job(account, 1));
        Ok(&self.state.config.queues[queue?].name)
    }

    /// Takes back a job that was accepted before a restart, whatever the queues' rules are now.
    /// `parts` says where each part is; if it does not cover them all, the job waits. A job that is
    /// known under this key is replaced. One with no candidates at all is set aside: it only counts
    /// toward its queue's limit of jobs.
    pub fn adopt(
        &mut self,
        key: K,
        job: &Job,
        parts: &[Adopted],
        now: Moment,
    ) -> Result<(), Rejection> {
        self.remove(&key, now);
        if !parts.is_empty() && parts.iter().all(|part| *part == Adopted::Over) {
            return Ok(());
        }
        let record = self.state.draft(job, true)?;
        let index = self.insert(key, record);
        if parts.len() == job.parts.len() {
            self.state.adopt(index, parts);
        } else {
            self.wait(index);
        }
        Ok(())
    }

    /// Forgets a job in any state, and frees its cores at once. Nothing is learnt from it.
    pub fn remove(&mut self, key: &K, now: Moment) {
        self.requeue(key, now);
        if let Some(&job) = self.indices.get(key) {
            self.lines.leave(&self.state.jobs[job]);
            self.fresh.retain(|fresh| *fresh != job);
            self.state.loosened = true;
            self.forget(key, job);
        }
    }

    /// The caller has withdrawn all the job's parts. It waits again, in its old place.
    pub fn requeue(&mut self, key: &K, now: Moment) {
        if let Some(&job) = self.indices.get(key).filter(|it| !self.state.jobs[**it].is_waiting()) {
            self.state.unplace(job, now);
            self.wait(job);
        }
    }

    /// The part has its cores. In a [`View::pool`], placing it has said so already.
    pub fn started(&mut self, key: &K, part: usize, now: Moment) {
        if let Some(&job) = self.indices.get(key) {
            self.state.start(job, part, now);
        }
    }

    /// The part has given up its cores. With its last part the job is forgotten; to retry it,
    /// submit it again, without the site if it should go elsewhere.
    pub fn ended(&mut self, key: &K, part: usize, finish: Finish, now: Moment) {
        if let Some(&job) = self.indices.get(key)
            && self.state.end(job, part, finish, now)
        {
            self.forget(key, job);
        }
    }

    /// The site did not take the part. The caller withdraws the other parts, and the job waits
    /// again. If no site is left for it, it is forgotten instead, and the error says so.
    pub fn refused(
        &mut self,
        key: &K,
        part: usize,
        refusal: Refusal,
        now: Moment,
    ) -> Result<(), Rejection> {
        let Some(&job) = self.indices.get(key) else { return Ok(()) };
        let record = &mut self.state.jobs[job];
        let Some(part) = record.parts.get_mut(part) else { return Ok(()) };
        let Some(site) = part.phase.site() else { return Ok(()) };
        match refusal {
            Refusal::ForNow => self.state.sites[site].health.refused(record.shape.user, now),
            Refusal::ForGood => {
                let others = part.choices.iter().filter(|it| it.site != site);
                part.choices = Arc::new(others.copied().collect());
                part.verdicts.clear();
            }
        }
        self.requeue(key, now);
        self.state.check_fit(&self.state.jobs[job]).inspect_err(|_| self.remove(key, now))
    }

    fn insert(&mut self, key: K, record: Record) -> JobIndex {
        self.state.ledger.count_job(record.account, 1);
        let job = self.state.jobs.insert(record);
        match self.keys.get_mut(job) {
            Some(old) => old.clone_from(&key),
            None => self.keys.push(key.clone()),
        }
        self.indices.insert(key, job);
        job
    }

    fn wait(&mut self, job: JobIndex) {
        self.lines.join(job, &self.state.jobs[job]);
        if self.state.jobs[job].effort() == 0 {
            return;
        }
        if self.fresh.len() == FRESH {
            self.fresh.pop_front();
        }
        self.fresh.push_back(job);
    }

    fn forget(&mut self, key: &K, job: JobIndex) {
        self.indices.remove(key);
        let record = self.state.jobs.remove(job);
        self.state.ledger.count_job(record.account, -1);
    }
}
