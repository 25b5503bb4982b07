//! The minor versions of Kubernetes that sealift knows, and what goes with each.

use std::fmt;
use std::str::FromStr;

use time::{Date, Month, OffsetDateTime};

use crate::{Error, Result};

/// One minor version of Kubernetes, and the releases of other projects that suit it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Versions {
    pub minor: u64,
    /// The one that `init` starts from.
    pub patch: u64,
    pub containerd: &'static str,
    pub runc: &'static str,
    /// Late enough for the step to the next row's.
    pub etcd: &'static str,
    /// etcd's upgrade guides ask for this patch before the next minor version. With earlier
    /// ones, members can come back as learners, or after they were removed.
    pub least_etcd: Option<&'static str>,
    pub coredns: &'static str,
    pub pause: &'static str,
    /// Year, month and day.
    end_of_support: (i32, Month, u8),
}

const V1_33: Versions = Versions {
    minor: 33,
    patch: 13,
    containerd: "2.3.7",
    runc: "1.5.1",
    etcd: "3.5.32",
    least_etcd: Some("3.5.32"),
    coredns: "1.12.0",
    pause: "3.10",
    end_of_support: (2026, Month::June, 28),
};
const V1_34: Versions = Versions {
    minor: 34,
    patch: 3,
    etcd: "3.6.11",
    least_etcd: Some("3.6.11"),
    coredns: "1.12.1",
    pause: "3.10.1",
    end_of_support: (2026, Month::October, 27),
    ..V1_33
};
const V1_35: Versions = Versions {
    minor: 35,
    patch: 4,
    coredns: "1.13.1",
    end_of_support: (2027, Month::February, 28),
    ..V1_34
};
const V1_36: Versions = Versions {
    minor: 36,
    patch: 3,
    coredns: "1.14.2",
    pause: "3.10.2",
    end_of_support: (2027, Month::June, 28),
    ..V1_35
};
const V1_37: Versions = Versions {
    minor: 37,
    patch: 3,
    etcd: "3.7.0",
    least_etcd: None,
    coredns: "1.14.6",
    end_of_support: (2027, Month::October, 28),
    ..V1_36
};

impl Versions {
    /// Oldest first, with no gaps.
    pub const ALL: &[Self] = &[V1_33, V1_34, V1_35, V1_36, V1_37];
    pub const NEWEST: Self = V1_37;

    /// Those of this minor version, or of the nearest that is known.
    pub fn nearest(minor: u64) -> Self {
        Self::ALL.iter().copied().find(|it| it.minor >= minor).unwrap_or(Self::NEWEST)
    }

    /// As `2027-02-28`.
    pub fn end_of_support(&self) -> String {
        let (year, month, day) = self.end_of_support;
        format!("{year}-{:02}-{day:02}", u8::from(month))
    }
}

/// `1.37.2`, `v1.37.2+rke2r1`, or `1.37` for the patch that [`Versions`] has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KubernetesVersion {
    pub minor: u64,
    pub patch: u64,
}

impl KubernetesVersion {
    /// Says so if the Kubernetes project no longer mends it.
    pub fn support_warning(self) -> Option<String> {
        self.support_warning_on(OffsetDateTime::now_utc().date())
    }

    fn support_warning_on(self, today: Date) -> Option<String> {
        let known = Versions::nearest(self.minor);
        let (year, month, day) = known.end_of_support;
        let has_ended = Date::from_calendar_date(year, month, day).is_ok_and(|end| end < today);
        let when = if known.minor == self.minor { "on" } else { "before" };
        (has_ended && self.minor <= known.minor).then(|| {
            format!(
                "Kubernetes 1.{} gets no security fixes: its support ended {when} {}",
                self.minor,
                known.end_of_support()
            )
        })
    }
}

impl From<Versions> for KubernetesVersion {
    fn from(Versions { minor, patch, .. }: Versions) -> Self {
        Self { minor, patch }
    }
}

impl FromStr for KubernetesVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.strip_prefix('v').unwrap_or(text).split(['-', '+', '_']).next();
        let numbers: Option<Vec<u64>> =
            numbers.unwrap_or_default().split('.').map(|it| it.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[1, minor, patch]) => Ok(Self { minor, patch }),
            Some(&[1, minor]) if Versions::nearest(minor).minor == minor => {
                Ok(Versions::nearest(minor).into())
            }
            Some(&[1, minor]) => Err(Error::input(format!(
                "sealift knows Kubernetes 1.{} to 1.{}; write another with its patch, as 1.{minor}.0",
                V1_33.minor,
                Versions::NEWEST.minor
            ))),
            _ => Err(Error::input(format!(
                "{text:?} is not a version of Kubernetes, such as {}",
                Self::from(Versions::NEWEST)
            ))),
        }
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}.{}", self.minor, self.patch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_read_as_people_write_it() {
        let read = |text: &str| text.parse::<KubernetesVersion>().ok().map(|it| it.to_string());
        for text in ["1.34", "v1.34", "1.34.3", "v1.34.3+rke2r1", "v1.34.3-shop"] {
            assert_eq!(read(text).as_deref(), Some("1.34.3"), "{text}");
        }
        for text in ["", "1", "1.32", "2.0.0", "1.34.x", "1.34.3.1", "latest"] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn support_lasts_through_its_last_day() {
        let warning = |minor, day| {
            let today = Date::from_calendar_date(2026, Month::October, day).unwrap();
            KubernetesVersion { minor, patch: 0 }.support_warning_on(today)
        };
        assert_eq!((warning(34, 27), warning(35, 28), warning(99, 28)), (None, None, None));
        assert!(warning(34, 28).unwrap().ends_with("ended on 2026-10-27"));
        assert!(warning(28, 1).unwrap().ends_with("ended before 2026-06-28"));
    }

    #[test]
    fn each_row_can_be_upgraded_to_the_next() {
        let numbers =
            |text: &str| -> Vec<u64> { text.split('.').map(|it| it.parse().unwrap()).collect() };
        for pair in Versions::ALL.windows(2) {
            let (had, next) = (numbers(pair[0].etcd), numbers(pair[1].etcd));
            assert_eq!(pair[0].minor + 1, pair[1].minor);
            assert!(had <= next && next[1] <= had[1] + 1, "{pair:?}");
            assert!(had >= numbers(pair[0].least_etcd.unwrap()), "{pair:?}");
        }
    }
}
