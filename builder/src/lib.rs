//! Compiles a Kubefile into a cluster image.
//!
//! [`build`] is one pass through these modules, and [`validate`] is the same pass with no
//! network, no RUN and no layers:
//!
//! | Module | Its job |
//! |---|---|
//! | `kubefile` | Text in any [`Dialect`] to one list of steps |
//! | `stage` | Steps to a tree of `files` that says where each content lies |
//! | `images` | Finds the container images that the tree needs, and adds them |
//! | `layers` | Cuts the tree into layers, and writes those that the `cache` lacks |
//!
//! `docs/kubefile.md` is the manual.

mod build;
mod cache;
mod fetch;
mod files;
mod images;
mod kubefile;
mod layers;
mod lock;
mod options;
mod parallel;
mod program;
mod stage;
mod version_range;

pub use build::{Built, build};
pub use kubefile::{Dialect, looks_like_kubefile};
pub use lock::LockMode;
pub use options::Options;
