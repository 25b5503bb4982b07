//! One Linux machine: what it is like, and what it should have.

pub(crate) mod certificates;
pub(crate) mod config;
pub(crate) mod facts;
pub(crate) mod finding;
pub(crate) mod packages;

pub(crate) mod profile;
pub(crate) mod user_script;

pub(crate) mod firewall;
pub(crate) mod logs;
pub(crate) mod os;
pub(crate) mod ports;
pub(crate) mod sandbox;
pub(crate) mod system;
