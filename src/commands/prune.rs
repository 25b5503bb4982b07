//! `sealift prune`.

use sealift_image::Result;
use sealift_image::report::Size;

use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift prune --dry-run")]
pub(crate) struct Args {
    /// Show how much space would be freed, without removing anything
    #[arg(long)]
    dry_run: bool,
    /// Accepted for scripts' sake: nothing is asked, since no named image is touched
    #[arg(short, long, hide = true)]
    yes: bool,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let freed = app.store()?.prune(args.dry_run)?;
    app.show(&serde_json::json!({ "freedBytes": freed.bytes, "inUse": freed.in_use }), || {
        let verb = if args.dry_run { "Would free" } else { "Freed" };
        let kept = if freed.in_use > 0 { "; what running commands use was kept" } else { "" };
        format!("{verb} {}{kept}", Size(freed.bytes))
    })
}
