//! How far Kubernetes and etcd may move in one step.

use sealift_image::versions::Versions;
use sealift_image::{Error, Result};
use semver::Version;

use crate::distribution;
use crate::kube::version::minor;
use crate::state::record::Record;

pub(crate) fn check_skew(from: &Record, to: &Record) -> Result<()> {
    let versions =
        distribution::data_version(from)?.into_iter().zip(distribution::data_version(to)?);
    for (name, (had, wanted)) in ["Kubernetes", "etcd"].into_iter().zip(versions) {
        had.zip(wanted).map_or(Ok(()), |(had, wanted)| check_step(name, had, wanted))?;
    }
    Ok(())
}

/// Each moves up by at most one minor version, and never down.
pub(crate) fn check_step(
    name: &str,
    had @ (major, minor): (u64, u64),
    wanted: (u64, u64),
) -> Result<()> {
    let step = format!("{name} cannot go from {major}.{minor} to {}.{}", wanted.0, wanted.1);
    if wanted < had {
        return Err(Error::input(step).with_help("`sealift rollback` undoes the last upgrade"));
    } else if wanted > (major, minor.saturating_add(1)) {
        return Err(Error::input(format!("{step} in one step")).with_help(format!(
            "upgrade to {major}.{} first; `sealift upgrade` takes several images, and goes through them in order", minor + 1
        )));
    }
    Ok(())
}

/// Fails if etcd is to leave a minor version from too early a patch of it.
pub(crate) fn check_etcd_patch(had: &Version, wanted: &Version) -> Result<()> {
    let mut all = Versions::ALL.iter().filter_map(|it| Version::parse(it.least_etcd?).ok());
    match all.find(|least| minor(least) == minor(had) && had < least && minor(had) < minor(wanted))
    {
        None => Ok(()),
        Some(least) => Err(Error::input(format!(
            "etcd must run {least} or later before it goes to {}.{}, and runs {had}",
            wanted.major, wanted.minor
        ))
        .with_help(format!(
            "first upgrade to an image of the present Kubernetes version that bundles etcd {least}"
        ))),
    }
}

/// The faults behind [`Versions::least_etcd`] come from changes of membership. The record does not say
/// which role a deleted host had, so one control-plane host alone is only warned.
pub(crate) fn has_had_several_etcd_members(record: &Record) -> bool {
    record.masters().count() > 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etcd_leaves_a_minor_version_only_from_a_late_patch() {
        let allows = |had: &str, wanted: &str| {
            check_etcd_patch(&had.parse().unwrap(), &wanted.parse().unwrap()).is_ok()
        };
        assert!(!allows("3.5.21", "3.6.4") && !allows("3.6.10", "3.7.0"));
        assert!(
            allows("3.5.32", "3.6.4") && allows("3.5.21", "3.5.32") && allows("3.4.23", "3.5.16")
        );
    }
}
