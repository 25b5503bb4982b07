//! `sealift readdress`.

use sealift_image::{Error, Result};
use sealift_runtime::{Change, parse_addresses};

use super::change::How;
use super::reach::Reach;
use crate::app::App;

#[derive(clap::Args)]
#[command(
    after_help = "Configure the new addresses on the hosts first. If the floating API address (apiVip) changes, give a pair for it too.
Afterwards, put the new addresses in your Clusterfile.

Examples:
  sealift readdress 10.0.0.11=192.168.5.21 10.0.0.12=192.168.5.22
  sealift readdress 10.0.0.11-10.0.0.14=192.168.5.21-192.168.5.24
  sealift readdress 10.0.0.11=192.168.5.21 --via 192.168.5.21"
)]
pub(crate) struct Args {
    /// An old address and the new one, or two ranges of the same length
    #[arg(required = true, value_name = "OLD=NEW")]
    pairs: Vec<String>,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    how: How,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let mut pairs = Vec::new();
    for text in &args.pairs {
        let sides: Vec<_> = text.split('=').map(parse_addresses).collect::<Result<_>>()?;
        match &sides[..] {
            [old, new] if old.len() == new.len() && !old.is_empty() => {
                pairs.extend(old.iter().cloned().zip(new.iter().cloned()));
            }
            _ => {
                return Err(Error::input(format!(
                    "{text:?} does not pair old addresses with new ones"
                ))
                .with_help(
                    "write OLD=NEW, with as many addresses on each side, and a space between pairs",
                ));
            }
        }
    }
    let (operator, _) = args.reach.open(app)?;
    args.how.carry_out(app, &operator, Change::Readdress(pairs))
}
