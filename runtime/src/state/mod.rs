//! What is saved, on hosts and on this machine. Knows no SSH and no distribution.

pub(crate) mod cache;
pub(crate) mod clock;
pub(crate) mod components;
pub(crate) mod encryption;
pub(crate) mod format;
pub(crate) mod hooks;
pub(crate) mod imports;
pub(crate) mod inventory;
pub(crate) mod kubernetes;
pub(crate) mod legacy;
pub(crate) mod member;
pub(crate) mod paths;
pub(crate) mod pki;
pub(crate) mod pod_network;
pub(crate) mod readdress;
pub(crate) mod receipt;
pub(crate) mod record;
pub(crate) mod revision;
mod secrets;
pub(crate) mod trust;
pub(crate) mod upgrade;
pub(crate) mod versions;
