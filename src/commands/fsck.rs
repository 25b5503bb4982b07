//! `sealift fsck`.

use sealift_image::report::Size;
use sealift_image::{Error, Result};

use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if it finds damage.\n\nExample:\n  sealift fsck")]
pub(crate) struct Args {
    /// Report damage without removing anything
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let task = app.reporter.task("store", "check");
    let found = app.store()?.check(args.dry_run, &task)?;
    task.finish("");
    app.show(&found, || {
        let files = found.damaged_files.iter().map(|file| format!("damaged: {}\n", file.display()));
        let broken = found.broken_images.iter().map(|name| format!("broken: {name}\n"));
        let recovered = found.recovered_images.iter().map(|name| format!("found: {name}\n"));
        let verdict = if found.is_clean() { ": no damage" } else { "" };
        let list: String = files.chain(broken).chain(recovered).collect();
        format!("{list}Checked {}{verdict}", Size(found.checked_bytes))
    })?;
    match (found.is_clean(), args.dry_run) {
        (true, _) => Ok(()),
        (false, true) => Err(Error::damaged("the store is damaged")
            .with_help("run `sealift fsck` to drop the damage")),
        (false, false) => Err(Error::damaged("the store was damaged, and the damage is dropped")
            .with_help("build, pull or load each broken image again")),
    }
}
