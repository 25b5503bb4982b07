//! `/etc/hosts`, which sealift shares with the user.

use super::{Cases, Fleet};
use crate::support::{Lab, Ran};

/// A Clusterfile's line for `count` aliases, from `NAME1.site` on.
pub(super) fn aliases(name: &str, count: u8) -> String {
    let alias = |number| format!("{{ip: 192.0.2.{number}, hostnames: [{name}{number}.site]}}");
    format!("hostAliases: [{}]", (1..=count).map(alias).collect::<Vec<_>>().join(", "))
}

/// So many that `/etc/hosts` needs another block.
pub(super) const MANY: u8 = 200;

impl Fleet {
    /// Moves `/etc` to a file system that can be filled.
    #[track_caller]
    pub(super) fn mount_small_etc(&self, host: u8) {
        self.on(
            host,
            "mkdir /run/etc; mount -t tmpfs -o size=8m,mode=755 etc /run/etc
             cp -a /etc/. /run/etc; mount --bind /run/etc /etc",
        );
    }

    /// Makes `/etc/hosts` a bind mount of `/run/small/hosts`, as container runtimes do.
    #[track_caller]
    fn bind_mount_hosts_file(&self, host: u8) {
        self.on(
            host,
            "mkdir /run/small; mount -t tmpfs -o size=64k small /run/small
             cp /etc/hosts /run/small; mount --bind /run/small/hosts /etc/hosts",
        );
    }

    /// The lines of `/etc/hosts` that are not the test's aliases.
    #[track_caller]
    pub(super) fn users_lines(&self, host: u8) -> String {
        self.on(host, r"sed '/^192\.0\.2\..*\.site # sealift$/d' /etc/hosts")
    }

    /// Whether the aliases are exactly those of [`aliases`].
    #[track_caller]
    pub(super) fn has_aliases(&self, host: u8, name: &str, count: u8) -> bool {
        let found = self.on(host, r"awk '/\.site/ { print $1, $2 }' /etc/hosts | sort -V");
        found == (1..=count).map(|n| format!("192.0.2.{n} {name}{n}.site\n")).collect::<String>()
    }

    /// A command that met a full disk may fail, if it names the host. It may not claim success.
    #[track_caller]
    pub(super) fn assert_done_or_reported(&self, ran: &Ran, host: u8, name: &str, count: u8) {
        let reported = ran.code == Some(1) && ran.stderr.contains(&Lab::address(host));
        assert!(self.has_aliases(host, name, count) || reported, "host {host}: {ran:#?}");
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn a_full_disk_never_costs_the_users_lines_of_etc_hosts() {
    let fleet = Fleet::up(3);
    fleet.build(1, "");
    fleet.mount_small_etc(2);
    fleet.bind_mount_hosts_file(3);
    let full = [(2, "/etc"), (3, "/run/small")];
    let own = full.map(|(host, _)| {
        fleet.on(host, "echo '198.51.100.9 db.corp # ours' >>/etc/hosts; cat /etc/hosts")
    });
    fleet.install(&[1], &[2, 3], &aliases("old", 1));

    let mut cases = Cases::default();
    fleet.write_clusterfile(&[1], &[2, 3], &aliases("new", MANY));
    for (line, count) in
        [("apply -f Clusterfile", MANY), ("delete --nodes 10.77.0.12,10.77.0.13 --yes", 0)]
    {
        full.iter().for_each(|(host, directory)| fleet.fill(*host, directory));
        let ran = fleet.sealift(line);
        for ((host, directory), own) in full.into_iter().zip(&own) {
            cases.check(&format!("{line}, with {directory} full"), || {
                assert_eq!(&fleet.users_lines(host), own);
                fleet.assert_done_or_reported(&ran, host, "new", count);
            });
            fleet.on(host, &format!("rm {directory}/filler"));
        }
        cases.check(&format!("{line}, with room again"), || {
            if ran.code != Some(0) {
                // A host that is wiped has left the cluster, and cannot be named again.
                fleet.sealift(if count == 0 { "delete --all --yes" } else { line }).succeeds();
            }
            for ((host, _), own) in full.into_iter().zip(&own) {
                assert_eq!(&fleet.users_lines(host), own);
                assert!(fleet.has_aliases(host, "new", count), "host {host}");
            }
        });
    }
    cases.assert_all_passed();
}

#[test]
#[ignore = "needs root and the lab"]
fn etc_hosts_stays_a_symlink_or_a_bind_mount_with_its_mode_and_owner() {
    let fleet = Fleet::up(2);
    fleet.build(1, "");
    fleet.on(1, "mv /etc/hosts /srv/hosts; ln -s ../srv/hosts /etc/hosts");
    fleet.bind_mount_hosts_file(2);
    let kinds = [
        (1, "test $(readlink /etc/hosts) = ../srv/hosts"),
        (2, "test /etc/hosts -ef /run/small/hosts"),
    ];
    let own = [1, 2]
        .map(|host| fleet.on(host, "chmod 664 /etc/hosts; chgrp ops /etc/hosts; cat /etc/hosts"));
    let check = |name, count| {
        for ((host, kind), own) in kinds.into_iter().zip(&own) {
            assert_eq!(
                fleet.on(host, &format!("{kind}; stat -Lc '%a %G' /etc/hosts")),
                "664 ops\n"
            );
            assert_eq!(&fleet.users_lines(host), own);
            assert!(
                fleet.has_aliases(host, name, count),
                "host {host} lacks {count} {name} aliases"
            );
        }
    };

    for (name, count) in [("old", MANY), ("new", 1)] {
        fleet.install(&[1], &[2], &aliases(name, count));
        check(name, count);
    }
    fleet.sealift("delete --all --yes").succeeds();
    check("", 0);
}
