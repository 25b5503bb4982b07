//! What a build is asked for.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sealift_image::layer::Compression;
use sealift_image::{Platform, Reference};

use crate::{Dialect, LockMode};

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub file: PathBuf,
    /// The folder that sources are read from.
    pub context: PathBuf,
    pub names: Vec<Reference>,
    /// `None` detects it.
    pub dialect: Option<Dialect>,
    /// The stage to build, instead of the last.
    pub target: Option<String>,
    /// Empty for this machine's.
    pub platforms: Vec<Platform>,
    pub args: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub compression: Compression,
    /// Files that name more container images.
    pub image_lists: Vec<PathBuf>,
    /// Instead of the context's `imageListWithAuth.yaml`.
    pub auth_list: Option<PathBuf>,
    /// Container images that are not bundled, whatever names them.
    pub ignored_images: Vec<Reference>,
    pub ignored_image_lists: Vec<PathBuf>,
    /// More rules for operators, beside the context's `imageRules.yaml`.
    pub image_rules: Vec<PathBuf>,
    /// Every warning that the image may be incomplete is an error.
    pub strict: bool,
    /// Bundle no container image from a registry.
    pub lite: bool,
    /// Keep all container images byte for byte, not only those named by digest.
    pub keep_digests: bool,
    /// Reuse no layer, download or result of RUN.
    pub no_cache: bool,
    /// Use nothing but the context, the store and the cache.
    pub offline: bool,
    /// Pull the base even if the store has it.
    pub pull: bool,
    pub lock: LockMode,
    /// `None` is the Kubefile's name with `.lock` added.
    pub lock_file: Option<PathBuf>,
}
