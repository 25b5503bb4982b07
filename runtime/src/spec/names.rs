//! Names and paths that are checked once, and are then safe in a unit file, a config or a path.

use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use sealift_image::{Error, Result};
use sealift_transfer::HostAddress;
use serde::{Deserialize, Serialize};

pub(crate) const MAX_HOSTS: usize = 5000;

/// The name of a cluster or a Node: a DNS name in lower case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_label = |label: &str| {
            label.starts_with(plain)
                && label.ends_with(plain)
                && label.chars().all(|c| plain(c) || c == '-')
        };
        if text.len() > 63 || !text.split('.').all(is_label) {
            return Err(Error::input(format!("{text:?} is not a valid name"))
                .with_help("use at most 63 lower-case letters and digits, joined by - or ."));
        }
        Ok(Self(text.into()))
    }
}

/// A folder on a host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HostPath(String);

impl FromStr for HostPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let names: Vec<&str> = text.split('/').filter(|name| !name.is_empty()).collect();
        let is_plain = |name: &&str| {
            !matches!(*name, "." | "..")
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
        };
        if !text.starts_with('/') || names.is_empty() || !names.iter().all(is_plain) {
            return Err(Error::input(format!(
                "{text:?} cannot be used as a directory on the hosts"
            ))
            .with_help("give an absolute path below /, of letters, digits and . _ - +"));
        }
        Ok(Self(format!("/{}", names.join("/"))))
    }
}

macro_rules! checked_text {
    ($name:ident) => {
        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

checked_text!(Name);
checked_text!(HostPath);

/// Kubernetes's rule for the key and value of a label or a taint.
pub(crate) struct Label;

impl Label {
    pub(crate) fn check(key: &str, value: &str) -> Result<()> {
        let plain = |c: char| c.is_ascii_alphanumeric();
        let is_word = |word: &str, longest| {
            word.len() <= longest
                && word.starts_with(plain)
                && word.ends_with(plain)
                && word.chars().all(|c| plain(c) || "._-".contains(c))
        };
        let (prefix, name) = key.split_once('/').unwrap_or(("a", key));
        if is_word(prefix, 253) && is_word(name, 63) && (value.is_empty() || is_word(value, 63)) {
            return Ok(());
        }
        Err(Error::input(format!("Kubernetes does not allow {key}={value} on a Node")).with_help(
            "a key and a value are each at most 63 letters and digits, joined by . _ or -",
        ))
    }
}

/// Reads hosts as people list them: `10.0.0.1,10.0.0.5-10.0.0.9,10.0.1.0/30,db1:2222`.
pub fn parse_addresses(list: &str) -> Result<Vec<HostAddress>> {
    let mut addresses = Vec::new();
    for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        if let Ok(block) = item.parse::<IpNet>() {
            // As `ip addr` prints one host's address.
            if block.addr() != block.network() {
                let (host, all) = (block.addr(), block.trunc());
                return Err(Error::input(format!("{item} may mean one host or its whole network"))
                    .with_help(format!("write {host} for the host, or {all} for every address")));
            }
            if block.hosts().nth(MAX_HOSTS).is_some() {
                return Err(Error::input(format!("{item} has more than {MAX_HOSTS} addresses")));
            }
            block.hosts().try_for_each(|ip| ip.to_string().parse().map(|it| addresses.push(it)))?;
            continue;
        }
        let range = item.split_once('-').map(|(first, last)| (first.trim().parse(), last.trim()));
        let Some((Ok(IpAddr::V4(first)), last)) = range else {
            addresses.push(item.parse()?);
            continue;
        };
        match last.parse() {
            Ok(IpAddr::V4(last)) if first <= last && (first..=last).nth(MAX_HOSTS).is_none() => {
                for ip in first..=last {
                    addresses.push(ip.to_string().parse()?);
                }
            }
            _ => {
                return Err(Error::input(format!("{item:?} is not a range of addresses"))
                    .with_help(format!(
                        "write both ends in full, rising, at most {MAX_HOSTS} apart"
                    )));
            }
        }
    }
    Ok(addresses)
}

/// The address `at` places into `network`.
pub(crate) fn nth_address(network: &IpNet, at: u64) -> Option<IpAddr> {
    let address = match network.network() {
        IpAddr::V4(first) => {
            IpAddr::from(first.to_bits().checked_add(at.try_into().ok()?)?.to_be_bytes())
        }
        IpAddr::V6(first) => IpAddr::from(first.to_bits().checked_add(at.into())?.to_be_bytes()),
    };
    network.contains(&address).then_some(address)
}

/// Reads `90s`, `10m` or `1h`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let unit =
        [("", 1), ("s", 1), ("m", 60), ("h", 3600)].into_iter().find(|(name, _)| *name == unit);
    match (number.parse::<u32>(), unit) {
        (Ok(number @ 1..), Some((_, seconds))) => {
            Ok(Duration::from_secs(u64::from(number) * seconds))
        }
        _ => Err(Error::input("write a time such as 90s, 10m or 1h")),
    }
}

pub(crate) const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_mix_addresses_ranges_and_names() {
        let list = parse_addresses("10.0.0.1, 10.0.0.255-10.0.1.0,db-1:2222,10.0.2.0/30,").unwrap();
        let list: Vec<String> = list.iter().map(ToString::to_string).collect();
        assert_eq!(
            list,
            ["10.0.0.1", "10.0.0.255", "10.0.1.0", "db-1:2222", "10.0.2.1", "10.0.2.2"]
        );
    }

    #[test]
    fn a_falling_short_or_huge_range_is_refused() {
        for range in ["10.0.0.2-10.0.0.1", "10.0.0.1-9", "10.0.0.1-11.0.0.1"] {
            assert!(parse_addresses(range).is_err(), "{range}");
        }
    }

    #[test]
    fn an_address_with_its_prefix_is_not_taken_for_the_whole_network() {
        let error = parse_addresses("10.0.0.12/24").unwrap_err();
        assert_eq!(
            error.help(),
            Some("write 10.0.0.12 for the host, or 10.0.0.0/24 for every address")
        );
        assert_eq!(parse_addresses("10.0.0.12/32").unwrap().len(), 1);
    }

    #[test]
    fn a_host_path_is_absolute_and_plain() {
        assert_eq!(&*"/data//k8s/".parse::<HostPath>().unwrap(), "/data/k8s");
        for path in ["/", "data", "/a/../b", "/a b", "/a$b", "/a%i"] {
            assert!(path.parse::<HostPath>().is_err(), "{path}");
        }
    }
}
