//! A lab and an operator who stages images on it, for the tests of SSH and of the delta copy.

use std::process::Command;

use serde_json::Value;

use super::user::Ran;
use super::{Lab, User};

/// Where `stage` puts an image with the default names.
pub(crate) const STAGED: &str = "/var/lib/sealift/my-cluster/slots/base/staged";

pub(crate) struct Site {
    pub(crate) lab: Lab,
    pub(crate) user: User,
}

impl Site {
    pub(crate) fn up(hosts: u8) -> Self {
        let site = Self { lab: Lab::up(hosts), user: User::new() };
        site.user.write("Kubefile", "FROM scratch\nCOPY . .\n");
        site
    }

    /// Shell text, on the operator's machine.
    #[track_caller]
    pub(crate) fn shell(&self, script: &str) -> Ran {
        let mut bash = self.lab.program(&self.user, "bash");
        Ran::of(bash.args(["-euo", "pipefail", "-c", script])).succeeds()
    }

    /// Builds the image `name` from the folder `files`, after `script` has run in that.
    #[track_caller]
    pub(crate) fn build(&self, name: &str, script: &str) {
        self.shell(&format!("mkdir -p files; cd files; {script}"));
        self.user.sealift(&["build", "-f", "Kubefile", "-t", name, "files"]).succeeds();
    }

    /// `sealift stage` with root's key, and arguments set apart by spaces.
    pub(crate) fn command(&self, args: &str) -> Command {
        let args: Vec<&str> = ["stage", "--json"].into_iter().chain(args.split(' ')).collect();
        self.lab.command_as_root(&self.user, &args)
    }

    /// Gives the result for each host.
    #[track_caller]
    pub(crate) fn stage(&self, args: &str) -> Vec<Value> {
        Ran::of(&mut self.command(args)).json()["hosts"].as_array().unwrap().clone()
    }

    /// Checks that the host's staged release is the folder `files`.
    #[track_caller]
    pub(crate) fn assert_staged(&self, host: u8) {
        let sums = "find . -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum";
        let found = self.lab.on(host, &format!("cd {STAGED}; {sums}")).succeeds();
        assert_eq!(found.stdout, self.shell(&format!("cd files; {sums}")).stdout);
    }

    /// Copies programs of this machine to a host, with the libraries that it lacks.
    #[track_caller]
    pub(crate) fn install(&self, host: u8, programs: &str) {
        let (key, known) = (self.lab.key(), self.lab.known_hosts());
        self.shell(&format!(
            "files=$(which {programs}); libraries=$(ldd $files | grep -o '=> /[^ ]*' | cut -c 4- | sort -u)
             tar -chf - $files $libraries 2>/dev/null |
               ssh -F /dev/null -i {key} -o UserKnownHostsFile={known} root@{} \
               tar -C / -xf - --skip-old-files --keep-directory-symlink",
            Lab::address(host)
        ));
    }

    /// Starts one more sshd on host 1, which has only these lines for its configuration.
    #[track_caller]
    pub(crate) fn sshd(&self, port: u16, lines: &str) {
        let script = format!(
            "cat >/etc/ssh/{port} <<'END'\n{lines}\nUsePAM yes\nEND
             systemd-run -q -p Type=notify /usr/sbin/sshd -D -f /etc/ssh/{port} -p {port}"
        );
        self.lab.on(1, &script).succeeds();
    }
}
