//! Base images of sealer's and sealos's, which install themselves by their own scripts.

pub(crate) mod base;
pub(crate) mod detect;
