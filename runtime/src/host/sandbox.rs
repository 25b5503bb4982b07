//! The lines that keep sealift's own units to their jobs.

use super::facts::Facts;

/// What a unit needs beyond reading files and using the network.
pub(crate) struct Sandbox<'a> {
    pub(crate) capabilities: &'a str,
    /// `strict` for all but `writable`, or `true` for `/usr` alone.
    pub(crate) protect_system: &'a str,
    pub(crate) writable: &'a [&'a str],
}

impl Sandbox<'_> {
    /// Each starts with its line break.
    pub(crate) fn lines(&self, facts: &Facts) -> String {
        let Self { capabilities, protect_system, writable } = self;
        let mut lines = format!(
            "\nCapabilityBoundingSet={capabilities}\nProtectSystem={protect_system}\nReadWritePaths=-{}",
            writable.join(" -")
        );
        // It would keep ip and iptables out of the domains that SELinux has for them.
        if facts.system.selinux.is_none() {
            lines += "\nNoNewPrivileges=yes";
        }
        lines + include_str!("sandbox.conf").trim_end()
    }
}
