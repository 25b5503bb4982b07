//! A build without its costly parts: no network, no RUN and no layers.

use std::collections::BTreeSet;

use sealift_image::report::Reporter;
use sealift_image::{Reference, Result, Store};
use serde::Serialize;

use crate::build::open;
use crate::kubefile::{Evidence, Kubefile};
use crate::{Dialect, Options, discover, images, kubernetes, steps};

/// A Kubefile in which no fault was found.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Valid {
    /// `None` where nothing tells the dialects apart.
    pub dialect: Option<Dialect>,
    /// The container images that were found, if the context was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_images: Option<BTreeSet<Reference>>,
}

/// Checks the file alone.
pub fn check_syntax(options: &Options) -> Result<Valid> {
    let file = Kubefile::read(&options.file)?;
    let reading = file.reading(options.dialect, &Evidence::default());
    file.check(&reading, &options.args)?;
    Ok(Valid { dialect: reading.dialect, container_images: None })
}

/// Checks the file, its sources, applications and programs, and its base if `store` has it.
pub fn validate(store: &Store, options: &Options, reporter: &Reporter) -> Result<Valid> {
    let session = open(store, None, options, reporter)?;
    let mut names = BTreeSet::new();
    for platform in &session.platforms() {
        let stage = steps::target(&session, platform)?;
        let needs = discover::needs(&session, &stage)?;
        kubernetes::check(&session, &stage, &Vec::from_iter(needs.images.keys()));
        session.report_gaps(&stage.reviewed)?;
        images::check_archives(&session, &needs, platform)?;
        names.extend(needs.images.into_keys());
    }
    Ok(Valid { dialect: session.reading.dialect, container_images: Some(names) })
}
