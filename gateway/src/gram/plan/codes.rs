//! GRAM's codes for what is wrong with a request.

use downbeat_schemas::gram::{Code, Failure};
use downbeat_schemas::rsl::{Error, Fault};

/// Each attribute's code for values of the wrong shape, and for a wrong value.
const ATTRIBUTES: [(&str, u8, u8); 29] = [
    ("arguments", 50, 46),
    ("count", 51, 14),
    ("directory", 52, 4),
    ("dryrun", 53, 53),
    ("environment", 54, 40),
    ("executable", 55, 55),
    ("filecleanup", 145, 145),
    ("filestagein", 141, 141),
    ("filestageinshared", 142, 142),
    ("filestageout", 143, 143),
    ("grammyjob", 59, 20),
    ("hostcount", 56, 35),
    ("jobtype", 57, 19),
    ("maxcputime", 103, 104),
    ("maxmemory", 85, 87),
    ("maxtime", 58, 13),
    ("maxwalltime", 101, 102),
    ("minmemory", 84, 86),
    ("project", 61, 38),
    ("proxytimeout", 153, 154),
    ("queue", 62, 37),
    ("remoteiourl", 127, 127),
    ("savestate", 112, 150),
    ("scratchdir", 146, 146),
    ("stderr", 63, 63),
    ("stdin", 64, 64),
    ("stdout", 65, 65),
    ("twophase", 114, 115),
    ("username", 166, 166),
];

/// Clients show a detail in place of their own words, so there is none where GRAM5 gives none.
pub(super) fn failure(Error { fault, message, .. }: Error) -> Failure {
    let code = |name: &str, pick: fn((u8, u8)) -> u8| {
        let known = ATTRIBUTES.iter().find(|(it, ..)| *it == name);
        known.map_or(Code::BAD_RSL, |&(_, shape, value)| Code(pick((shape, value))))
    };
    match fault {
        Fault::Syntax | Fault::Structure => Code::BAD_RSL.because(message),
        Fault::Evaluation => Code::UNDEFINED_VARIABLE.into(),
        Fault::Missing(_) => Code::NO_EXECUTABLE.into(),
        Fault::Unknown(name) => Code::UNSUPPORTED_ATTRIBUTE
            .because(format!("the RSL attribute \"{name}\" is not supported by the LRM adapter")),
        Fault::Unsupported(_) => Code::UNSUPPORTED_ATTRIBUTE.because(message),
        Fault::Shape(name) => code(&name, |codes| codes.0).because(message),
        Fault::Value(name) if name == "count" && message.contains("whole number") => {
            code(&name, |codes| codes.1).into()
        }
        Fault::Value(name) => code(&name, |codes| codes.1).because(message),
    }
}
