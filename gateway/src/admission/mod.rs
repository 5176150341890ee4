//! Who may run what here. The daemon asks when a placement arrives and again at its start; the
//! account's worker asks for itself before it submits.

mod accounts;
mod bounds;
mod map_program;
mod passed;
mod refusal;

use std::sync::Arc;

pub(crate) use accounts::Accounts;
use downbeat_conductor::Bans;
use downbeat_identity::{
    Peer, Rejection, Signed, SubjectList, Trust, names_user, recheck_envelope, same_subject,
};
use downbeat_schemas::batch::Tag;
use downbeat_schemas::link::{Placement, Purpose};
use downbeat_schemas::{Mandate, Moment, Needs, PlacementId, Reserve, SiteName, Subject, Subjob};
pub(crate) use passed::{Handed, vet_passed};
pub(crate) use refusal::{Refusal, SECOND_LOOK};

use crate::config::Mode;
use crate::privilege::LauncherLine;
use crate::{Config, LiveConfig, StartError};

pub(crate) struct Gate {
    name: SiteName,
    subject: Subject,
    trust: Arc<Trust>,
    bans: Option<SubjectList>,
    /// Only the daemon knows these.
    pub ordered_bans: Arc<Bans>,
    users: Users,
    config: Box<dyn Fn() -> Arc<Config> + Send + Sync>,
    reserves: bool,
    is_fork: bool,
}

enum Users {
    Only(Subject),
    Mapped(Box<Accounts>),
}

/// A placement that may run.
pub(crate) struct Admitted {
    pub owner: Subject,
    pub groups: Vec<String>,
    /// `None` in personal mode.
    pub account: Option<String>,
    pub mandate: Mandate,
    /// As it runs here, with the project that it is charged to.
    pub subjob: Subjob,
    pub needs: Needs,
    pub qos: Option<String>,
}

impl Gate {
    /// `subject` is that of the site's certificate.
    pub fn open(config: &Config, subject: Subject) -> Result<Self, StartError> {
        config.check()?;
        config.check_brokers(&subject)?;
        let trust = Trust::open(&config.trust)?.with_voms(&config.vomsdir, &subject);
        let trust = Arc::new(trust.with_attesters(config.all_attesters(&subject)?));
        let fixed = Arc::new(config.clone());
        Ok(Self {
            name: config.name.clone(),
            subject,
            trust,
            bans: config.bans.as_deref().map(SubjectList::open).transpose()?,
            ordered_bans: Arc::default(),
            users: match config.mode()? {
                Mode::Personal(personal) => Users::Only(personal.owner.clone()),
                Mode::MultiUser(rules) => Users::Mapped(Accounts::open(rules)?.into()),
            },
            config: Box::new(move || fixed.clone()),
            reserves: config.reservations.is_some(),
            is_fork: config.is_local(),
        })
    }

    /// Lets it have pool accounts leased.
    pub fn with_launcher(mut self, launcher: Option<Arc<LauncherLine>>) -> Self {
        if let Users::Mapped(accounts) = &mut self.users {
            accounts.launcher = launcher;
        }
        self
    }

    /// Makes it heed reloads.
    pub fn following(self, live: Arc<LiveConfig>) -> Self {
        Self { config: Box::new(move || live.current()), ..self }
    }

    /// As it is now.
    pub fn config(&self) -> Arc<Config> {
        (self.config)()
    }

    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    pub fn trust(&self) -> Arc<Trust> {
        self.trust.clone()
    }

    pub fn admit_broker(&self, broker: &Subject) -> Result<(), Refusal> {
        self.check_bans(broker)?;
        let listed = self.config().lists_broker(broker);
        if listed { Ok(()) } else { Err(Refusal::UnlistedBroker(broker.clone())) }
    }

    /// Whether somebody may use the job API.
    pub fn admit_caller(&self, caller: &Peer) -> Result<(), Refusal> {
        self.check_callers_bans(caller)?;
        match &self.users {
            Users::Mapped(accounts) => accounts.admit(&caller.subject, &caller.groups),
            Users::Only(_) => self.admit_user(&caller.subject, &caller.groups).map(drop),
        }
    }

    /// The account that the user's jobs run as.
    pub fn admit_user(&self, user: &Subject, groups: &[String]) -> Result<Option<String>, Refusal> {
        self.check_bans(user)?;
        match &self.users {
            Users::Only(owner) if same_subject(owner, user) => Ok(None),
            Users::Only(_) => Err(Refusal::NotTheOwner(user.clone())),
            Users::Mapped(accounts) => accounts.of(user, groups).map(Some),
        }
    }

    /// As `admit`, with the rules that concern only a start: a change to these costs no running
    /// part its outputs.
    pub fn admit_start(
        &self,
        sender: &Subject,
        placement: &Placement,
        arrived: Moment,
    ) -> Result<Admitted, Refusal> {
        let (mut admitted, config) = (self.admit(sender, placement, arrived)?, self.config());
        if let (Users::Mapped(accounts), Some(account)) = (&self.users, &admitted.account) {
            accounts.check_unlocked(account)?;
        }
        config.traits().meet(self.signed_subjob(&admitted.mandate, &placement.share)?)?;
        self.charge(&mut admitted)?;
        let description = &admitted.mandate.description;
        if description.needs_relays() && !config.relay {
            return Err(Refusal::NoConsent("relaying `ports`"));
        }
        if description.terminal.is_some() && !config.shells.allow {
            return Err(Refusal::NoConsent("shells"));
        }
        if let Some(commands) =
            config.commands.as_ref().filter(|_| description.reserve != Reserve::Only)
        {
            commands.admit(description, &mut admitted.subjob).map_err(Refusal::Command)?;
        }
        if let Some(step) = &admitted.mandate.step {
            admitted.subjob.env.insert("DOWNBEAT_STEP".into(), step.name.as_str().into());
        }
        Ok(admitted)
    }

    /// Expiry is judged as of `arrived`, and everything else as of now.
    pub fn admit(
        &self,
        sender: &Subject,
        placement: &Placement,
        arrived: Moment,
    ) -> Result<Admitted, Refusal> {
        self.judge(sender, placement, arrived, Moment::now()).map_err(|it| self.weigh(it))
    }

    /// For a part that has run. A CRL that has run out since it arrived does not count against it.
    pub fn admit_afterwards(
        &self,
        sender: &Subject,
        placement: &Placement,
        arrived: Moment,
    ) -> Result<Admitted, Refusal> {
        let as_of_then = |refusal| self.judge(sender, placement, arrived, arrived).or(Err(refusal));
        self.admit(sender, placement, arrived).or_else(as_of_then)
    }

    /// What is missing from a file that has only just changed may be on its way there.
    fn weigh(&self, refusal: Refusal) -> Refusal {
        let is_in_doubt = match (&refusal, &self.users) {
            (Refusal::Identity(Rejection::Unmapped(_)), Users::Mapped(it)) => it.is_changing(),
            (Refusal::Identity(rejection), _) => self.trust.may_yet_mend(rejection),
            _ => false,
        };
        if is_in_doubt { Refusal::Doubt(refusal.to_string()) } else { refusal }
    }

    fn judge(
        &self,
        sender: &Subject,
        placement: &Placement,
        arrived: Moment,
        now: Moment,
    ) -> Result<Admitted, Refusal> {
        let Signed { owner, groups, mandate } =
            recheck_envelope(&placement.envelope, &self.trust, arrived.min(now), now)?;
        if mandate.server != *sender {
            return Err(Refusal::WrongSender {
                signed_for: mandate.server,
                sender: sender.clone(),
            });
        }
        if *sender != self.subject {
            self.admit_broker(sender)?;
        }
        let portal = mandate.attestation.as_ref().and_then(|it| it.portal.as_ref());
        portal.map_or(Ok(()), |portal| self.check_bans(portal))?;
        let account = self.admit_user(&owner, &groups)?;
        let signed = self.signed_subjob(&mandate, &placement.share)?;

        if matches!(placement.share.purpose, Purpose::Reserve(_)) && !self.reserves {
            return Err(Refusal::NoConsent("reservations"));
        }
        let count = placement.share.count;
        let slot = placement.share.allocation.map(|_| signed.as_slot());
        let signed = slot.as_ref().unwrap_or(signed);
        let needs = Needs { count, ..mandate.description.needs(signed, &self.name) };
        let subjob = Subjob { count, ..mandate.description.at_site(signed, &self.name) };
        if let Some(name) = subjob.batch_reservation.as_ref().filter(|it| self.is_the_grids(it)) {
            return Err(Refusal::GridReservation(name.clone()));
        }
        Ok(Admitted { owner, groups, account, mandate, subjob, needs, qos: None })
    }

    fn charge(
        &self,
        Admitted { owner, groups, subjob, qos, .. }: &mut Admitted,
    ) -> Result<(), Refusal> {
        let config = self.config();
        let charge = config.charge.iter().find(|rule| names_user(&rule.subject, owner, groups));
        let allowed = charge.map_or(&[][..], |rule| &rule.projects);
        subjob.project = match subjob.project.take() {
            Some(wanted) if !allowed.is_empty() && !allowed.contains(&wanted) => {
                return Err(Refusal::Project { wanted, allowed: allowed.to_vec() });
            }
            wanted => wanted.or_else(|| allowed.first().cloned()),
        };
        *qos = charge.and_then(|rule| rule.qos.clone());
        Ok(())
    }

    /// The batch system cannot tell whose it is, where several users share an account.
    fn is_the_grids(&self, reservation: &str) -> bool {
        let name = reservation.split('.').next().unwrap_or_default();
        Tag::parse(name).is_some() || (self.is_fork && name.parse::<PlacementId>().is_ok())
    }

    pub fn check_callers_bans(&self, caller: &Peer) -> Result<(), Refusal> {
        caller.portal.iter().chain([&caller.subject]).try_for_each(|it| self.check_bans(it))
    }

    pub fn is_in_bans_file(&self, subject: &Subject) -> bool {
        self.bans.as_ref().is_some_and(|bans| bans.contains(subject))
    }

    pub fn check_bans(&self, subject: &Subject) -> Result<(), Refusal> {
        let banned = self.is_in_bans_file(subject) || self.ordered_bans.contains(subject);
        if banned { Err(Refusal::Banned(subject.clone())) } else { Ok(()) }
    }
}
