//! Where on a host a tree goes.

use std::sync::Arc;

use sealift_image::{Error, Result, Tree};

use crate::Host;

/// One tree for one host.
#[derive(Debug, Clone)]
pub struct Target {
    pub host: Host,
    /// The cluster's folder on the host.
    pub root: String,
    /// `base`, or an application image's name.
    pub slot: String,
    pub tree: Arc<Tree>,
}

pub(crate) fn is_slot_name(slot: &str) -> bool {
    let allowed = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b".-".contains(&b);
    !slot.is_empty() && !slot.starts_with('.') && slot.bytes().all(allowed)
}

pub(crate) fn check_place(root: &str, slot: &str) -> Result<()> {
    if !is_slot_name(slot) {
        return Err(Error::input(format!("{slot:?} cannot name a slot")));
    } else if !root.starts_with('/') {
        return Err(Error::input(format!("the directory {root:?} is not an absolute path")));
    }
    Ok(())
}
