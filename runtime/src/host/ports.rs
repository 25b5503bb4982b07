//! Whether one host reaches the ports of others, though nothing may listen there yet.

use std::net::SocketAddr;

use sealift_image::Result;
use sealift_transfer::Command;

use crate::shell::Host;

/// What came of a connection that was not accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unreached {
    /// As by a closed port, which shows that packets pass both ways.
    Refused,
    /// No answer, or a router's or firewall's "no".
    Blocked,
}

/// Those of `targets` that did not accept a connection from `host`.
pub(crate) async fn probe(
    host: &Host,
    targets: &[SocketAddr],
) -> Result<Vec<(SocketAddr, Unreached)>> {
    let command = Command::script(include_str!("ports.sh")).named("probing ports");
    let said = host.run(command.args(targets.iter().map(ToString::to_string))).await?.text();
    let result = |line: &str| match line.split_once(' ')? {
        ("refused", target) => Some((target.parse().ok()?, Unreached::Refused)),
        ("blocked", target) => Some((target.parse().ok()?, Unreached::Blocked)),
        _ => None,
    };
    let mut results: Vec<(SocketAddr, _)> = said.lines().filter_map(result).collect();
    results.sort_by_key(|(target, _)| *target);
    Ok(results)
}
