//! The certificates by which the mirrors and the hosts know each other, and when any certificate expires.

use std::fmt;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};
use sealift_image::{Context, Result};
use serde::{Deserialize, Serialize};
use x509_cert::der::DecodePem;

/// PEM. The authority's key is thrown away, and nothing here runs out: a site may go
/// unvisited for years, with any clock.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MirrorKeys {
    pub(crate) ca: String,
    pub(crate) server: String,
    pub(crate) server_key: String,
    pub(crate) client: String,
    pub(crate) client_key: String,
}

impl MirrorKeys {
    pub(crate) fn generate() -> Result<Self> {
        let generate = || -> Result<Self, rcgen::Error> {
            let named = |name: &str, addresses: Vec<String>| {
                let mut params = CertificateParams::new(addresses)?;
                params.distinguished_name.push(DnType::CommonName, name);
                Ok::<_, rcgen::Error>(params)
            };
            let mut authority = named("sealift mirror authority", Vec::new())?;
            authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
            let issue = |name, purpose| {
                // containerd reaches every mirror through the proxy on loopback.
                let mut params = named(name, vec!["127.0.0.1".into()])?;
                params.extended_key_usages = vec![purpose];
                let key = KeyPair::generate()?;
                Ok::<_, rcgen::Error>((
                    params.signed_by(&key, &authority)?.pem(),
                    key.serialize_pem(),
                ))
            };
            let (server, server_key) =
                issue("sealift mirror", ExtendedKeyUsagePurpose::ServerAuth)?;
            let (client, client_key) = issue("sealift host", ExtendedKeyUsagePurpose::ClientAuth)?;
            Ok(Self { ca: authority.pem(), server, server_key, client, client_key })
        };
        generate().context("cannot make certificates")
    }
}

impl fmt::Debug for MirrorKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MirrorKeys")
    }
}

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

    pub(crate) fn is_due(self, now: i64) -> bool {
        (self.end - now) * 3 < self.end - self.start
    }
}
