//! GRAM's way to name a site: `host[:port][/service][:subject]`.

use std::fmt;
use std::str::FromStr;

use crate::SiteStatus;

const USUAL_PORT: u16 = 2119;

/// Job managers whose adapter has another name here.
const MANAGERS: [(&str, &str); 3] =
    [("pbs", "torque"), ("sge", "gridengine"), ("condor", "htcondor")];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact {
    /// Or a site's name. An IPv6 address keeps its brackets.
    pub host: String,
    pub port: Option<u16>,
    pub service: Option<String>,
    pub subject: Option<String>,
}

impl Contact {
    /// The site at this address or, failing that, of this name.
    pub fn find<'a>(&self, sites: &'a [SiteStatus]) -> Result<&'a SiteStatus, String> {
        let address = format!("{}:{}", self.host, self.port.unwrap_or(USUAL_PORT));
        let is_there = |site: &&SiteStatus| {
            site.address.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(&address))
        };
        let is_named = |site: &&SiteStatus| site.name.as_str().eq_ignore_ascii_case(&self.host);
        let site = sites.iter().find(is_there).or_else(|| sites.iter().find(is_named));
        let site = site.ok_or_else(|| {
            let listed = |site: &SiteStatus| match &site.address {
                Some(address) => format!("{} ({address})", site.name),
                None => site.name.to_string(),
            };
            let known: Vec<_> = sites.iter().map(listed).collect();
            format!(
                "no site has the name or address `{self}`; this server has: {}",
                known.join(", ")
            )
        })?;
        self.check(site).map(|()| site)
    }

    fn check(&self, site: &SiteStatus) -> Result<(), String> {
        let name = &site.name;
        if let Some((wanted, actual)) = self.subject.as_ref().zip(site.subject.as_ref())
            && !wanted.eq_ignore_ascii_case(actual.as_str())
        {
            return Err(format!(
                "the contact `{self}` asks for {wanted}, but `{name}` is {actual}"
            ));
        }
        let system = site.view.as_ref().and_then(|view| Some(&view.hardware.as_ref()?.system));
        let Some(service) = self.service.as_deref().filter(|it| *it != "jobmanager") else {
            return Ok(());
        };
        match (service.strip_prefix("jobmanager-"), system) {
            (Some(_), None) => Ok(()),
            (Some(manager), Some(system))
                if manager == system || MANAGERS.contains(&(manager, system.as_str())) =>
            {
                Ok(())
            }
            _ => Err(format!("`{name}` has no service `{service}`; leave that out of the contact")),
        }
    }
}

impl FromStr for Contact {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write it as `host`, `host:port` or `host:port/jobmanager`";
        let text = text.trim();
        let text = text.strip_prefix("https://").unwrap_or(text);
        let end = match text.starts_with('[') {
            true => text.find(']').ok_or(FORM)? + 1,
            false => text.find([':', '/']).unwrap_or(text.len()),
        };
        let (host, rest) = text.split_at(end);
        let (port, rest) = match rest.strip_prefix(':') {
            Some(rest) => rest.split_at(rest.find([':', '/']).unwrap_or(rest.len())),
            None => ("", rest),
        };
        let (service, subject) = rest.split_once(':').unwrap_or((rest, ""));
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Ok(Self {
            host: given(host).ok_or(FORM)?,
            port: given(port).map(|port| port.parse()).transpose().map_err(|_| FORM)?,
            service: given(service.trim_matches('/')),
            subject: given(subject),
        })
    }
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.host)?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))?;
        self.service.iter().try_for_each(|service| write!(f, "/{service}"))
    }
}
