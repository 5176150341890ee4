//! Jobs, sites and users are known by their places in tables.

pub type JobIndex = usize;
pub type SiteIndex = usize;
pub type UserIndex = usize;
