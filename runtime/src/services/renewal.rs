//! When certificates run out, and renewing a host's in good time.

use sealift_image::report::Reporter;
use sealift_image::{Context, Error, Result};
use x509_cert::der::DecodePem;

use crate::clock::now;

/// Written by the distribution; it renews whatever the dates are.
pub(crate) const RENEW_SCRIPT: &str = "/etc/sealift/renew.sh";

/// Seconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Validity {
    pub(crate) start: i64,
    pub(crate) end: i64,
}

impl Validity {
    /// Of the first certificate in `pem`.
    pub(crate) fn of(pem: &str) -> Result<Self> {
        const END: &str = "-----END CERTIFICATE-----";
        let first = pem.split_inclusive(END).next().unwrap_or_default();
        let certificate =
            x509_cert::Certificate::from_pem(first.trim()).context("a certificate is malformed")?;
        let validity = certificate.tbs_certificate().validity();
        let seconds = |time: x509_cert::time::Time| time.to_unix_duration().as_secs().cast_signed();
        Ok(Self { start: seconds(validity.not_before), end: seconds(validity.not_after) })
    }

    fn is_due(self, now: i64) -> bool {
        (self.end - now) * 3 < self.end - self.start
    }
}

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
