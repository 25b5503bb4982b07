//! The certificates on a host, and when they run out.

use sealift_image::Result;
use sealift_transfer::Command;
use serde::Serialize;

use crate::shell::Host;
use crate::state::clock::now;
use crate::state::pki::Validity;

/// One certificate on one host.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Certificate {
    pub file: String,
    /// Seconds since 1970.
    pub expires_at: i64,
    /// Negative once it has run out.
    pub days_left: i64,
}

impl Certificate {
    pub(crate) fn is_expired_kubelets(&self) -> bool {
        self.days_left < 0
            && ["kubelet-client", "client-kubelet"].iter().any(|it| self.file.contains(it))
    }
}

/// `patterns` name the files. Only certificates leave the host: a file may hold a key too.
pub(crate) async fn read(host: &Host, patterns: &[String]) -> Result<Vec<Certificate>> {
    let script = r#"for file in $FILES; do
        if [ -e "$file" ]; then echo "@$file"; sed -n '/-BEGIN CERTIFICATE-/,/-END CERTIFICATE-/p' "$file"; fi
    done"#;
    let text = host
        .run(
            Command::script(script)
                .named("reading the certificates")
                .env("FILES", patterns.join(" ")),
        )
        .await?
        .text();
    let certificate = |(file, pem): (&str, &str)| {
        let Validity { end, .. } =
            Validity::of(pem).map_err(|error| error.context(format!("cannot read {file}")))?;
        Ok(Certificate {
            file: file.into(),
            expires_at: end,
            days_left: (end - now()).div_euclid(24 * 3600),
        })
    };
    text.split('@').filter_map(|file| file.split_once('\n')).map(certificate).collect()
}
