//! A host's operating system, and the words in which its administrator is told what to do.

/// From `/etc/os-release`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum System {
    Debian,
    Ubuntu,
    /// With Fedora, and all that is built from either.
    RedHat,
    Suse,
    OpenEuler,
    /// The server edition, which is built from openEuler. The desktop one is Ubuntu.
    Kylin,
    #[default]
    Other,
}

impl System {
    /// `ids` are `ID`, and then the words of `ID_LIKE`.
    pub(crate) fn of(ids: &[&str]) -> Self {
        let has = |wanted: &str| ids.iter().any(|id| id.eq_ignore_ascii_case(wanted));
        let families: [(Self, &[&str]); 6] = [
            (Self::Ubuntu, &["ubuntu"]),
            (Self::Debian, &["debian"]),
            (Self::Kylin, &["kylin"]),
            (Self::OpenEuler, &["openEuler"]),
            (Self::Suse, &["suse", "sles", "opensuse"]),
            (Self::RedHat, &["rhel", "centos", "fedora"]),
        ];
        let found = families.into_iter().find(|(_, names)| names.iter().any(|it| has(it)));
        found.map_or(Self::Other, |(system, _)| system)
    }

    fn is_like_debian(self) -> bool {
        matches!(self, Self::Debian | Self::Ubuntu)
    }

    /// The package that has a program, or else is named so. Of `a|b`, that of `a`.
    fn package(self, program: &str) -> &str {
        let has_iproute2 = self.is_like_debian() || self == Self::Suse;
        match program.split('|').next().unwrap_or_default() {
            "ip" if has_iproute2 => "iproute2",
            "ip" => "iproute",
            "nft" => "nftables",
            "conntrack" if !self.is_like_debian() => "conntrack-tools",
            "mount" | "umount" | "losetup" if self.is_like_debian() => "mount",
            "mount" | "umount" | "losetup" | "flock" => "util-linux",
            "systemctl" => "systemd",
            "semodule" | "restorecon" => "policycoreutils",
            "container-selinux" if self.is_like_debian() => "selinux-policy-default",
            other => other,
        }
    }

    /// How to get `programs`.
    pub(crate) fn remedy_for_missing(self, programs: &[impl AsRef<str>]) -> String {
        let mut packages: Vec<&str> = programs.iter().map(|it| self.package(it.as_ref())).collect();
        packages.sort_unstable();
        packages.dedup();
        let manager = match self {
            Self::Debian | Self::Ubuntu => "apt-get",
            Self::RedHat | Self::OpenEuler | Self::Kylin => "dnf",
            Self::Suse => "zypper",
            Self::Other => return "install them, or bundle their packages with PACKAGES".into(),
        };
        format!("run `{manager} install {}`, or bundle that with PACKAGES", packages.join(" "))
    }

    /// How to boot with `argument` on the kernel's command line.
    pub(crate) fn remedy_by_kernel_argument(self, argument: &str) -> String {
        let in_grub = |command| {
            format!(
                "add {argument} to GRUB_CMDLINE_LINUX in /etc/default/grub, run `{command}` and reboot"
            )
        };
        match self {
            Self::Debian | Self::Ubuntu => in_grub("update-grub"),
            Self::Suse => in_grub("grub2-mkconfig -o /boot/grub2/grub.cfg"),
            Self::RedHat | Self::OpenEuler | Self::Kylin => {
                format!("run `grubby --update-kernel=ALL --args='{argument}'` and reboot")
            }
            Self::Other => format!("boot it with {argument}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_is_known_by_its_own_name_or_by_what_it_is_like() {
        for (ids, system) in [
            ("debian", System::Debian),
            ("ubuntu debian", System::Ubuntu),
            ("linuxmint ubuntu debian", System::Ubuntu),
            ("rocky rhel centos fedora", System::RedHat),
            ("ol fedora", System::RedHat),
            ("sles suse", System::Suse),
            ("opensuse-leap suse opensuse", System::Suse),
            ("openEuler", System::OpenEuler),
            ("kylin", System::Kylin),
            ("kylin debian", System::Debian),
            ("arch", System::Other),
        ] {
            assert_eq!(System::of(&Vec::from_iter(ids.split(' '))), system, "{ids}");
        }
    }

    #[test]
    fn a_missing_program_is_named_by_its_package() {
        let missing = ["umount", "ip", "nft|iptables", "mount"];
        assert!(
            System::RedHat
                .remedy_for_missing(&missing)
                .contains("`dnf install iproute nftables util-linux`")
        );
        assert!(
            System::Ubuntu
                .remedy_for_missing(&missing)
                .contains("`apt-get install iproute2 mount nftables`")
        );
    }
}
