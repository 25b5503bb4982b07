//! Everything that runs on a host.

pub(crate) mod services;
