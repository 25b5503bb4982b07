//! An image in the making.

use std::collections::BTreeMap;
use std::sync::Arc;

use sealift_image::{ImageContent, Platform, Reference, Tree, TreePath};

use crate::files::Files;
use crate::kubefile::{ImageSource, Place, Word};

#[derive(Clone)]
pub(crate) struct Stage {
    /// Its layers are still the base's alone.
    pub(crate) image: ImageContent,
    pub(crate) base: Arc<Tree>,
    /// The base image, as it describes itself.
    pub(crate) inherited: Arc<ImageContent>,
    pub(crate) files: Files,
    /// Its IMAGE lines.
    pub(crate) wanted: Vec<(Place, Reference, Option<ImageSource>)>,
    /// The names of its `IMAGE --ignore` lines.
    pub(crate) ignored: Vec<Word>,
    pub(crate) reviewed: Vec<Word>,
    /// What stands for each input while charts and templates are rendered.
    pub(crate) samples: BTreeMap<String, String>,
    /// While validating: charts that lack a dependency from the network.
    pub(crate) unfetched: Vec<TreePath>,
    /// While validating: a base, a download or a RUN was skipped, so files may be missing.
    pub(crate) partial: bool,
}

impl Stage {
    pub(crate) fn empty(platform: &Platform) -> Self {
        let image = ImageContent::empty(platform.clone());
        let inherited = Arc::new(image.clone());
        Self {
            image,
            base: Arc::default(),
            inherited,
            files: Files::default(),
            wanted: Vec::new(),
            ignored: Vec::new(),
            reviewed: Vec::new(),
            samples: BTreeMap::new(),
            unfetched: Vec::new(),
            partial: false,
        }
    }
}
