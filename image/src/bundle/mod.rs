//! Images as files. A bundle is an OCI archive; other tools' archives are read too.

mod archive;
mod contents;
mod extent;
mod installer;
mod installer_frame;
mod load;
mod members;
mod output;
mod parts;
mod save;
#[cfg(test)]
mod tests;
mod update;

pub use archive::{Archive, ArchivedImage};
pub use installer::Installer;
pub use load::{Input, load, load_from};
pub use output::Output;
pub use save::{Saved, save, save_with_effort};
pub use update::{Effort, Inventory};
