//! Where a host is reached.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use sealift_image::{Error, Result};
use serde::{Deserialize, Serialize};

/// An IP address or a name, with or without a port: `10.0.0.1`, `node-1:2222`, `[fd00::1]:22`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostAddress {
    // First, so that addresses sort as numbers.
    ip: Option<IpAddr>,
    host: String,
    port: Option<u16>,
}

impl HostAddress {
    /// The IP address or the name, without brackets or port.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    #[must_use]
    pub fn with_port(&self, port: Option<u16>) -> Self {
        Self { port, ..self.clone() }
    }

    /// `None` for a name.
    pub fn ip(&self) -> Option<IpAddr> {
        self.ip
    }
}

impl FromStr for HostAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let wrong = |why: &str| {
            Error::input(format!("{text:?} is not a host's address: {why}"))
                .with_help("write it like 10.0.0.1, node-1, 10.0.0.1:2222 or [fd00::1]:2222")
        };
        let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((inner, _)) if inner.parse::<Ipv6Addr>().is_err() => {
                return Err(wrong("brackets are for an IPv6 address"));
            }
            Some((inner, "")) => (inner, None),
            Some((inner, rest)) => (inner, Some(rest.strip_prefix(':').unwrap_or_default())),
            None if text.parse::<Ipv6Addr>().is_ok() => (text, None),
            None => text.split_once(':').map_or((text, None), |(host, port)| (host, Some(port))),
        };
        let number = |port: &str| port.parse().ok().filter(|&port: &u16| port > 0);
        let port = port
            .map(|port| number(port).ok_or_else(|| wrong("its port is not from 1 to 65535")))
            .transpose()?;
        if let Ok(ip) = host.parse::<IpAddr>() {
            return Ok(Self { ip: Some(ip), host: ip.to_string(), port });
        }
        let in_name = |b: u8| b.is_ascii_alphanumeric() || b"-._".contains(&b);
        if host.is_empty() || host.len() > 253 || host.starts_with(['-', '.']) {
            Err(wrong("it has no valid name"))
        } else if !host.bytes().all(in_name) {
            Err(wrong("a name has only letters, digits, dots, hyphens and underscores"))
        } else if host.bytes().all(|b| b.is_ascii_digit() || b == b'.') {
            // The resolver would read 010 as octal and 10.1 as 10.0.0.1.
            Err(wrong("an IPv4 address is four numbers up to 255, without leading zeros"))
        } else {
            Ok(Self { ip: None, host: host.into(), port })
        }
    }
}

impl fmt::Display for HostAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.ip, self.port) {
            (_, None) => f.pad(&self.host),
            (Some(IpAddr::V6(_)), Some(port)) => f.pad(&format!("[{}]:{port}", self.host)),
            (_, Some(port)) => f.pad(&format!("{}:{port}", self.host)),
        }
    }
}

impl TryFrom<String> for HostAddress {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<HostAddress> for String {
    fn from(address: HostAddress) -> Self {
        address.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_in_each_form_and_written_in_one() {
        for (text, shown, port) in [
            (" 10.0.0.1 ", "10.0.0.1", None),
            ("node_1.lan:2222", "node_1.lan:2222", Some(2222)),
            ("FD00:0::1", "fd00::1", None),
            ("[fd00::1]", "fd00::1", None),
            ("[fd00::1]:22", "[fd00::1]:22", Some(22)),
        ] {
            let address: HostAddress = text.parse().unwrap();
            assert_eq!((address.to_string().as_str(), address.port()), (shown, port));
        }
    }

    #[test]
    fn what_could_reach_another_host_than_meant_is_refused() {
        for text in ["", "10.1", "10.0.0.010", "10.0.0.256", "a:0", "a:", "-oX", "a b", "[::1]22"] {
            assert!(text.parse::<HostAddress>().is_err(), "{text:?}");
        }
    }
}
