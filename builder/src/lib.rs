//! Compiles a Kubefile into a cluster image.
//!
//! [`build`] is one pass through these modules, and [`validate`] is the same pass with no
//! network, no RUN and no layers:
//!
//! | Module | Its job |
//! |---|---|
//! | `session` | What all the others share: the [`Options`], the context, the store |
//! | `kubefile` | Text in any [`Dialect`] to one list of steps |
//! | `steps` | Steps to a `stage`, whose tree of `files` says where each content lies |
//! | `fetch`, `sandbox` | What steps need from outside: the network, pinned by the `lock`, and RUN |
//! | `discover` | Finds the container images that the tree needs, and the `gaps` that it cannot close |
//! | `kubernetes` | Checks their tags against the image's own kubeadm |
//! | `images` | Adds them to the tree |
//! | `layers` | Cuts the tree into layers, and writes those that the `cache` lacks |
//!
//! [`diff()`] compares two images, [`audit()`] compares images with a running cluster, and
//! [`confine`] is the inner half of RUN's sandbox. `docs/kubefile.md` is the manual.

mod audit;
mod build;
mod cache;
mod chart;
mod counted;
mod diff;
mod discover;
mod fetch;
mod files;
mod gaps;
mod images;
mod kubefile;
mod kubernetes;
mod kustomization;
mod layers;
mod lock;
mod options;
mod packages;
mod program;
mod sandbox;
mod session;
mod stage;
mod steps;
mod unpack;
mod validate;
mod version_range;
mod yaml;

pub use audit::{Audit, AuditOptions, MissingImage, audit};
pub use build::{Built, build};
pub use diff::{Change, Diff, Difference, Entry, diff};
pub use kubefile::{Dialect, looks_like_kubefile};
pub use lock::LockMode;
pub use options::Options;
pub use sandbox::confine;
pub use validate::{Valid, check_syntax, validate};
