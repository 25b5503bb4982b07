//! An image, as one host gets it.

pub(crate) mod image;
pub(crate) mod legacy;
pub(crate) mod render;
pub(crate) mod variables;
