//! When certificates run out, and renewing a host's in good time.

use sealift_image::report::Reporter;
use sealift_image::{Context, Error, Result};

use crate::state::clock::now;
use crate::state::pki::Validity;

/// Written by the distribution; it renews whatever the dates are.
pub(crate) const RENEW_SCRIPT: &str = "/etc/sealift/renew.sh";

/// Renews once less than a third of the certificates' life is left.
pub(super) async fn renew_if_due(watched: &str, reporter: &Reporter) -> Result<()> {
    let pem = std::fs::read_to_string(watched).with_context(|| format!("cannot read {watched}"))?;
    if !Validity::of(&pem)?.is_due(now()) {
        reporter.note("the certificates are not due for renewal");
        return Ok(());
    }
    let status = tokio::process::Command::new("sh")
        .arg(RENEW_SCRIPT)
        .status()
        .await
        .context("cannot run sh")?;
    if !status.success() {
        return Err(Error::failed(format!("renewing the certificates failed with {status}")));
    }
    reporter.note("renewed the certificates");
    Ok(())
}
