//! The one path of every change: desired state, observe, preflight, plan, apply.

mod apply;
pub(crate) mod change;
mod confirm;
pub(crate) mod desired;
mod engine;
pub(crate) mod observe;
pub(crate) mod plan;
pub(crate) mod planned;
mod preflight;
pub(crate) mod proof;
mod upgrade_path;
