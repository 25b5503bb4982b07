//! `sealift convert`.

use std::path::PathBuf;

use sealift_image::{Error, Result};
use sealift_runtime::{ClusterFile, KubekeyManifest};

use super::reach::FileFlags;
use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sealift convert config-sample.yaml --image kubernetes:v1.34.3 >Clusterfile
  sealift convert manifest-sample.yaml >Kubefile
  sealift convert --schema >clusterfile.schema.json")]
pub(crate) struct Args {
    /// A cluster file of sealer, sealos, KubeKey or sealift, or KubeKey's Manifest
    #[arg(required_unless_present = "schema")]
    file: Option<PathBuf>,
    /// Use this image in the output instead of the file's own; may be repeated
    #[arg(long, value_name = "IMAGE")]
    image: Vec<String>,
    /// Print the JSON Schema of a Clusterfile, for an editor
    #[arg(long, conflicts_with = "file")]
    schema: bool,
    #[command(flatten)]
    reading: FileFlags,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    if args.schema {
        let schema: serde_json::Value =
            sealift_image::oci::parse(ClusterFile::SCHEMA.as_bytes(), "the schema")?;
        return app.show(&schema, || ClusterFile::SCHEMA.into());
    }
    if let Some(manifest) = args.file.as_deref().map(KubekeyManifest::read).transpose()?.flatten() {
        if !args.image.is_empty() {
            return Err(Error::input("--image is for a cluster file, and this is a Manifest"));
        }
        manifest.warnings.iter().for_each(|warning| app.reporter.warn(warning));
        return app.show(&serde_json::json!({"kubefile": manifest.kubefile}), || {
            manifest.kubefile.clone()
        });
    }
    let mut file = args.reading.read(args.file, false, app)?.usable()?;
    if !args.image.is_empty() {
        file.images = args.image;
    }
    let text = file.to_yaml()?;
    app.show(&serde_json::json!({"clusterfile": text}), || text.clone())
}
