//! What sealift does to the files of hosts, with images that hold no Kubernetes.

mod aliases;
mod damage;
mod diagnostics;
mod environment;
mod exec;
mod inputs;
mod interruptions;
mod names;
mod ownership;
mod record;
mod releases;
mod trust;
mod without_agent;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use crate::support::{Lab, Ran, User};

/// `<dataRoot>/<cluster>` with the default names.
const ROOT: &str = "/var/lib/sealift/my-cluster";
const UNIT: &str = "/etc/systemd/system/idle.service";

/// Kubefile lines for the service `idle`, a template, and a command that logs each of its runs.
const FULL_IMAGE: &str = r#"COPY site.conf.tmpl etc/
SERVICE idle idle.service
CMDS ["echo ran $(cat version) >>/var/log/command"]"#;
/// Clusterfile lines that go with it.
const FULL_SPEC: &str = "env: [GREETING=hello]
  hostAliases: [{ip: 192.0.2.1, hostnames: [registry.site]}]";

/// Lab hosts and their operator.
struct Fleet {
    lab: Lab,
    user: User,
}

impl Fleet {
    fn up(hosts: u8) -> Self {
        let user = User::new();
        user.write("site.conf.tmpl", "greeting={{ .GREETING }}\n").write(
            "idle.service",
            "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n",
        );
        Self { lab: Lab::up(hosts), user }
    }

    /// Builds `app:VERSION`, which has that number in the file `version`, with `more` Kubefile lines.
    #[track_caller]
    fn build(&self, version: u8, more: &str) {
        let kubefile = format!("# dialect=new\nFROM scratch\nCOPY version ./\n{more}\n");
        self.user.write("version", format!("{version}\n")).write("Kubefile", kubefile);
        self.user.sealift(&["build", "--no-lock", "-t", &format!("app:{version}"), "."]).succeeds();
    }

    /// Writes `Clusterfile` for `app:1`, with `more` lines in its `spec`.
    fn write_clusterfile(&self, masters: &[u8], nodes: &[u8], more: &str) {
        let mut text = format!("kind: Cluster\nspec:\n  image: app:1\n  {more}\n  hosts:\n");
        for (role, hosts) in [("master", masters), ("node", nodes)] {
            for &host in hosts {
                text += &format!("    - {{ips: [{}], roles: [{role}]}}\n", Lab::address(host));
            }
        }
        self.user.write("Clusterfile", text);
    }

    #[track_caller]
    fn install(&self, masters: &[u8], nodes: &[u8], more: &str) {
        self.write_clusterfile(masters, nodes, more);
        self.sealift("apply -f Clusterfile").succeeds();
    }

    /// A command line whose words have no blanks in them, which logs in as root.
    fn command(&self, line: &str) -> Command {
        self.lab.command_as_root(&self.user, &line.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    fn sealift(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    /// The output of shell text that must succeed on a host.
    #[track_caller]
    fn on(&self, host: u8, script: &str) -> String {
        let ran = self.lab.on(host, script);
        assert_eq!(ran.code, Some(0), "on host {host}: {script}\n{}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    /// The type, mode, owner and content of all that lies at or below `paths`.
    #[track_caller]
    fn tree(&self, host: u8, paths: &str) -> Lines {
        let list = "-printf '%p %y %m %u %l\\n' -type f -exec sha256sum {} +";
        Lines::of(&self.on(host, &format!("find {paths} {list} 2>&1 || true")))
    }

    /// What an install could leave on a host.
    #[track_caller]
    fn traces(&self, host: u8) -> Lines {
        let script = "find /etc /opt /root /srv /tmp /usr/local /var/lib /var/tmp \
              -name 'systemd-private-*' -prune -o -path /var/lib/systemd -prune -o -print
            pgrep -xl sleep || true
            cat /etc/hosts";
        Lines::of(&self.on(host, script))
    }

    /// Puts a host's data root on a file system of its own.
    #[track_caller]
    fn mount_data_root(&self, host: u8, options: &str) {
        let mount = format!("mount -t tmpfs -o mode=755,{options} data /var/lib/sealift");
        self.on(host, &format!("mkdir /var/lib/sealift; {mount}"));
    }

    /// Leaves no free space on the file system of `directory`, by a file named `filler`.
    #[track_caller]
    fn fill(&self, host: u8, directory: &str) {
        // Any other file system is the machine's own disk.
        self.on(host, &format!("test $(stat -fc %T {directory}) = tmpfs"));
        self.lab.on(host, &format!("cat /dev/zero >>{directory}/filler")).fails(1, &["No space"]);
    }
}

/// A state of a host, to compare with a later one.
struct Lines(BTreeSet<String>);

impl Lines {
    fn of(text: &str) -> Self {
        Self(text.lines().map(String::from).collect())
    }

    #[track_caller]
    fn assert_same(&self, now: &Self, when: &str) {
        let gone: Vec<_> = self.0.difference(&now.0).take(30).collect();
        let new: Vec<_> = now.0.difference(&self.0).take(30).collect();
        assert!(gone.is_empty() && new.is_empty(), "{when}\ngone: {gone:#?}\nnew: {new:#?}");
    }
}

/// Cases that share a lab. One that fails does not hide the others.
#[derive(Default)]
struct Cases {
    failed: Vec<String>,
}

impl Cases {
    /// Returns whether the case passed.
    fn check(&mut self, name: &str, case: impl FnOnce()) -> bool {
        let passed = catch_unwind(AssertUnwindSafe(case)).is_ok();
        self.failed.extend((!passed).then(|| name.to_owned()));
        passed
    }

    #[track_caller]
    fn assert_all_passed(self) {
        assert!(self.failed.is_empty(), "these cases failed: {:#?}", self.failed);
    }
}

#[track_caller]
fn assert_says(ran: &Ran, word: &str) {
    assert!(ran.stdout.contains(word) || ran.stderr.contains(word), "no {word:?} in {ran:#?}");
}
