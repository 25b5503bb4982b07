//! Templates: users' Go templates, and sealift's own.

pub(crate) mod fill;
pub(crate) mod go;
mod nesting;
