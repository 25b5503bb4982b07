//! `sealift validate`.

use std::path::{Path, PathBuf};

use sealift_image::{Error, Result, text};
use sealift_runtime::{KubekeyManifest, Role};
use serde::Serialize;

use super::build::ReadingFlags;
use super::reach::FileFlags;
use crate::app::App;

const MAX_FILE: u64 = 16 << 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sealift validate Kubefile\n  sealift validate Clusterfile")]
pub(crate) struct Args {
    /// A Kubefile, a cluster file or a KubeKey Manifest; the type is detected from the content
    file: PathBuf,
    /// The Kubefile's build context [default: the file's directory]
    context: Option<PathBuf>,
    /// Check only the file, not the build context or hook materials that it refers to
    #[arg(long)]
    syntax_only: bool,
    #[command(flatten)]
    reading: ReadingFlags,
    #[command(flatten)]
    cluster: FileFlags,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
enum Verdict {
    Kubefile(sealift_builder::Valid),
    Clusterfile { refusals: Vec<Error> },
    KubekeyManifest,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let name = args.file.display().to_string();
    let text = text::read(&args.file, MAX_FILE)?;
    if text.trim().is_empty() {
        return Err(Error::input(format!("{name} is empty")));
    }
    let has = |key: &str| text.lines().any(|line| line.starts_with(key));
    if !sealift_builder::looks_like_kubefile(&text) || (has("kind: Cluster") && !has("FROM ")) {
        if let Some(manifest) = KubekeyManifest::read(&args.file)? {
            manifest.warnings.iter().for_each(|warning| app.reporter.warn(warning));
            return app.show(&Verdict::KubekeyManifest, || format!("{name} is a valid Manifest of KubeKey; `sealift convert` makes a Kubefile of it"));
        }
        let file = args.cluster.read(Some(args.file), args.syntax_only, app)?;
        if !file.cluster.hosts.iter().any(|host| host.role == Role::Master) {
            app.reporter.warn("it names no master, so a new cluster needs --masters as well");
        }
        let refusals = if args.syntax_only { file.refusals } else { file.usable()?.refusals };
        refusals
            .iter()
            .for_each(|refusal| app.reporter.warn(format!("{refusal}; `apply` refuses this")));
        let verdict = Verdict::Clusterfile { refusals };
        return app.show(&verdict, || format!("{name} is a valid cluster file"));
    }
    let beside = args.file.parent().filter(|folder| *folder != Path::new(""));
    let context = args.context.unwrap_or_else(|| beside.unwrap_or(Path::new(".")).into());
    let options = args.reading.options(args.file, context)?;
    let valid = if args.syntax_only {
        sealift_builder::check_syntax(&options)?
    } else {
        sealift_builder::validate(&app.store()?, &options, &app.reporter)?
    };
    let dialect = valid.dialect.map(|dialect| format!(" in the {dialect} dialect"));
    let mut lines = vec![format!("{name} is a valid Kubefile{}", dialect.unwrap_or_default())];
    lines.extend(valid.container_images.iter().flatten().map(|image| format!("  bundles {image}")));
    app.show(&Verdict::Kubefile(valid), || lines.join("\n"))
}
