//! Versions, as images are tagged and as running components report them.

use semver::Version;

/// From `v1.34.3+rke2r1` or `3.6.4-0`. What follows the patch number says who built it.
pub(crate) fn parse(text: &str) -> Option<Version> {
    text.trim_start_matches('v').split(['-', '+', '_']).next()?.parse().ok()
}

pub(crate) fn is_same(one: &Version, other: &Version) -> bool {
    (minor(one), one.patch) == (minor(other), other.patch)
}

pub(crate) fn minor(version: &Version) -> (u64, u64) {
    (version.major, version.minor)
}
