//! `sealift diff`.

use sealift_builder::{Change, Diff, Difference, Entry};
use sealift_image::report::Size;
use sealift_image::{Digest, Image, Platform, Reference, Result};

use crate::app::App;
use crate::ui::printable;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift diff shop:v1 shop:v2")]
pub(crate) struct Args {
    /// The image that the site runs now
    old: Reference,
    /// The image to upgrade to
    new: Reference,
    /// Compare only this platform [default: all platforms of the new image]
    #[arg(long)]
    platform: Option<Platform>,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let store = app.store()?;
    let (old, new) = (store.resolve(&args.old)?, store.resolve(&args.new)?);
    let images = match &args.platform {
        Some(platform) => vec![Image::open(&store, &new, platform)?],
        None => Image::open_all(&store, &new)?,
    };
    let mut diffs = Vec::new();
    for image in &images {
        match Image::open(&store, &old, &image.platform) {
            Ok(before) => diffs.push(sealift_builder::diff(&before, image)?),
            Err(error) if images.len() > 1 => app.reporter.warn(format!("{}: {error}", args.old)),
            Err(error) => return Err(error.context(format!("cannot compare with {}", args.old))),
        }
    }
    let text = || printable(&diffs.iter().map(render).collect::<Vec<_>>().join("\n"));
    app.show(&serde_json::json!({ "platforms": diffs }), text)
}

fn render(diff: &Diff) -> String {
    let entry = |entry: &Entry| match entry {
        Entry::Folder { mode } => format!("folder {mode:o}"),
        Entry::File { mode, size, .. } => format!("{}, {mode:o}", Size(*size)),
        Entry::Link { target } => format!("link to {target}"),
    };
    let sections = [
        section("Files", &diff.files, entry),
        section("Container images", &diff.container_images, Digest::short),
        section("Settings", &diff.settings, |()| String::new()),
    ];
    let (master, worker) = (Size(diff.upgrade_bytes), Size(diff.worker_upgrade_bytes));
    let body = match sections.concat() {
        none if none.is_empty() => "  No differences.\n".into(),
        some => {
            some + &format!(
                "  An upgrade sends about {master} to a control plane node and {worker} to a worker.\n  \
                 On a slow link it sends patches, which can be several times smaller.\n"
            )
        }
    };
    format!("Platform {}\n{body}", diff.platform)
}

fn section<T>(title: &str, all: &[Difference<T>], show: impl Fn(&T) -> String) -> String {
    let line = |Difference { name, change, old, new }: &Difference<T>| {
        let sign = match change {
            Change::Added => '+',
            Change::Removed => '-',
            Change::Changed => '~',
        };
        let mut states: Vec<String> = old.iter().chain(new).map(&show).collect();
        states.dedup();
        let detail =
            if states.is_empty() { String::new() } else { format!(" ({})", states.join(" -> ")) };
        format!("    {sign} {name}{detail}\n")
    };
    if all.is_empty() {
        String::new()
    } else {
        format!("  {title}:\n") + &all.iter().map(line).collect::<String>()
    }
}
