//! The ranges of KUBEVERSION: `>=1.22 <1.35`, `1.30 - 1.34`, `1.33.x || ~1.34.2`.

use std::str::FromStr;

use sealift_image::{Error, Result};
use semver::{Version, VersionReq};

/// Holds an image's range, under sealer's name for it.
pub(crate) const RANGE_LABEL: &str = "app.alpha.sealer.io/supported-kube-version";

/// Alternatives, of which one must hold.
#[derive(Debug)]
pub(crate) struct VersionRange(Vec<VersionReq>);

impl VersionRange {
    /// A vendor's suffix, as in `v1.34.3+rke2r1` or `v1.22.3-aliyun.1`, does not count.
    pub(crate) fn allows(&self, version: &str) -> Result<bool> {
        let bare = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
        let parsed = Version::parse(bare)
            .map_err(|_| Error::input(format!("{version:?} is not a version such as v1.34.3")))?;
        Ok(self.0.iter().any(|range| range.matches(&parsed)))
    }
}

impl FromStr for VersionRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let ranges: Option<_> = text.split("||").map(alternative).collect();
        ranges.map(Self).ok_or_else(|| {
            Error::input(format!("{text:?} is not a range of versions"))
                .with_help("write it as >=1.30 <1.35, as 1.30 - 1.34, or as 1.34")
        })
    }
}

fn alternative(text: &str) -> Option<VersionReq> {
    let text = match text.split_once(" - ") {
        Some((low, high)) => format!(">={low} <={high}"),
        None => text.into(),
    };
    let (mut parts, mut operator) = (Vec::new(), String::new());
    for word in text.split([' ', '\t', ',']) {
        let version = word.trim_start_matches(['<', '>', '=', '~', '^']);
        operator.push_str(&word[..word.len() - version.len()]);
        if let Some(version) = version.trim_start_matches('v').split(['-', '+']).next()
            && !version.is_empty()
        {
            // To Cargo a bare 1.22 would also allow 1.34.
            let exact = if operator.is_empty() && version != "*" { "=" } else { "" };
            parts.push(format!("{exact}{}{version}", std::mem::take(&mut operator)));
        }
    }
    VersionReq::parse(&parts.join(",")).ok().filter(|_| operator.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_read_as_helm_writes_them() {
        for (range, allowed) in [
            (">= v1.22.0-0, < 1.35", true),
            (">=1.22 <1.34", false),
            ("1.30 - 1.34", true),
            ("1.22", false),
            ("v1.34", true),
            ("1.33.x || ~1.34.2", true),
            ("v1.34.2", false),
        ] {
            let parsed: VersionRange = range.parse().unwrap();
            assert_eq!(parsed.allows("v1.34.3+rke2r1").unwrap(), allowed, "{range}");
        }
        assert!(["newest", ">=", "1 ||"].iter().all(|bad| bad.parse::<VersionRange>().is_err()));
    }
}
