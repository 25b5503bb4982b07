//! Throw-away hosts with systemd and sshd, from `scripts/lab/hosts`. They need root.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use super::User;
use super::user::Ran;

const HOSTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/lab/hosts");

/// Hosts 1, 2, … at 10.77.0.11, .12, …, on a network of their own with no way out.
pub(crate) struct Lab {
    name: String,
    /// Takes the lab down when its input closes, so that a killed test leaves no hosts either.
    keeper: Child,
}

impl Lab {
    /// The password of the user `ops`, for SSH and for sudo.
    pub(crate) const OPS_PASSWORD: &str = "ops pass";

    #[track_caller]
    pub(crate) fn up(hosts: u8) -> Self {
        Self::with_packages(hosts, "")
    }

    /// Hosts that have more of Debian's packages, as `ufw,chrony`.
    #[track_caller]
    pub(crate) fn with_packages(hosts: u8, packages: &str) -> Self {
        static LABS: AtomicU32 = AtomicU32::new(0);
        let name = format!("test{}x{}", std::process::id(), LABS.fetch_add(1, Ordering::Relaxed));
        let keeper = Command::new("sh")
            .args(["-c", r#"cat; exec "$0" down"#, HOSTS])
            .env("LAB", &name)
            .env_remove("LAB_DIR")
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let lab = Self { name, keeper };
        Ran::of(lab.script(HOSTS).args(["up", &hosts.to_string()]).env("LAB_PACKAGES", packages))
            .succeeds();
        lab
    }

    pub(crate) fn address(host: u8) -> String {
        format!("10.77.0.{}", 10 + host)
    }

    /// A file in the lab's folder.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        PathBuf::from("/var/tmp").join(&self.name).join(name)
    }

    /// The private key that logs in as root.
    pub(crate) fn key(&self) -> String {
        self.path("key").display().to_string()
    }

    pub(crate) fn known_hosts(&self) -> String {
        self.path("known_hosts").display().to_string()
    }

    /// Any command of `scripts/lab/hosts`: `["stop", "2"]`.
    #[track_caller]
    pub(crate) fn hosts(&self, args: &[&str]) -> Ran {
        Ran::of(self.script(HOSTS).args(args))
    }

    /// Any command of `scripts/lab/vm`: `["reboot", "2"]`.
    #[track_caller]
    pub(crate) fn vm(&self, args: &[&str]) -> Ran {
        Ran::of(self.script(&HOSTS.replace("/lab/hosts", "/lab/vm")).args(args))
    }

    fn script(&self, path: &str) -> Command {
        let mut command = Command::new(path);
        command.env("LAB", &self.name).env_remove("LAB_DIR");
        command
    }

    /// Runs shell text as root on a host, without SSH.
    #[track_caller]
    pub(crate) fn on(&self, host: u8, script: &str) -> Ran {
        // kubectl's cache stays out of the folders that tests compare.
        let script = format!("set -euo pipefail; export KUBECACHEDIR=/tmp/kubectl\n{script}");
        self.hosts(&["in", &host.to_string(), "bash", "-c", &script])
    }

    /// How many bytes the operator has sent to all hosts so far.
    pub(crate) fn sent(&self) -> u64 {
        self.hosts(&["sent"]).succeeds().stdout.trim().parse().unwrap()
    }

    /// Any program, run by `user` on the hosts' network.
    pub(crate) fn program(&self, user: &User, program: impl AsRef<OsStr>) -> Command {
        let mut command = user.program("nsenter");
        command.arg(format!("--net=/run/netns/{}", self.name)).arg(program);
        command
    }

    /// sealift on the hosts' network, with exactly these arguments.
    #[track_caller]
    pub(crate) fn sealift(&self, user: &User, args: &[&str]) -> Ran {
        Ran::of(self.program(user, env!("CARGO_BIN_EXE_sealift")).args(args))
    }

    /// sealift on the hosts' network, with root's key and the hosts' keys.
    pub(crate) fn command_as_root(&self, user: &User, args: &[&str]) -> Command {
        self.binary_as_root(user, env!("CARGO_BIN_EXE_sealift"), args)
    }

    /// The same with another build of sealift.
    pub(crate) fn binary_as_root(
        &self,
        user: &User,
        binary: impl AsRef<OsStr>,
        args: &[&str],
    ) -> Command {
        let mut command = self.program(user, binary);
        let (name, rest) = args.split_first().unwrap();
        command.args([name, "--pk", &self.key(), "--known-hosts", &self.known_hosts()]).args(rest);
        command
    }

    #[track_caller]
    pub(crate) fn as_root(&self, user: &User, args: &[&str]) -> Ran {
        Ran::of(&mut self.command_as_root(user, args))
    }

    /// Runs shell text on a host again and again, until it succeeds.
    #[track_caller]
    pub(crate) fn eventually(&self, host: u8, script: &str) -> Ran {
        let deadline = Instant::now() + Duration::from_secs(180);
        loop {
            let ran = self.on(host, script);
            if ran.code == Some(0) {
                return ran;
            }
            assert!(Instant::now() < deadline, "never true on host {host}: {script}\n{ran:#?}");
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // Waiting closes the keeper's input first.
        let down = self.keeper.wait().is_ok_and(|status| status.success());
        assert!(down || std::thread::panicking(), "the lab {} is not down", self.name);
    }
}
