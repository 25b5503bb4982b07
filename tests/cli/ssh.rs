//! SSH as people have it, and hosts as they are, against real servers.

use crate::support::{Lab, Ran, Site};

const HOST: &str = "10.77.0.11";

fn site() -> Site {
    let site = Site::up(1);
    site.build("a:1", "echo 1 >a");
    site
}

/// With no flags but `args`, so that the user's own files count.
#[track_caller]
fn stage(site: &Site, host: &str, args: &[&str]) -> Ran {
    site.lab.sealift(&site.user, &[&["stage", "a:1", "--masters", host], args].concat())
}

/// Stages enough new bytes for SFTP to be tried, and checks that they arrive.
#[track_caller]
fn stage_much(site: &Site, host: &str, args: &[&str]) -> Ran {
    site.build("a:1", "head -c 24M /dev/urandom >a");
    let ran = stage(site, host, args).succeeds();
    site.assert_staged(1);
    ran
}

fn authorize(site: &Site, keys: &str) {
    let keys = site.shell(&format!("cat {keys}")).stdout;
    site.lab.on(1, &format!("echo '{keys}' >>/root/.ssh/authorized_keys")).succeeds();
}

const OPS: &[&str] = &["-u", "ops", "-p", Lab::OPS_PASSWORD];

#[test]
#[ignore = "needs root and the lab"]
fn keys_of_every_usual_kind_log_in() {
    let site = site();
    site.shell(
        "key() { ssh-keygen -q -a 2 -f \"$@\"; }
         key rsa -t rsa -b 2048 -N ''; key ecdsa -t ecdsa -b 521 -N ''
         key locked -t ed25519 -N 'a phrase'; key pem -t rsa -b 2048 -m PEM -N 'a phrase'
         key pkcs8 -t ecdsa -m PKCS8 -N 'a phrase'; key sec1 -t ecdsa -m PEM -N ''
         sed 's/$/\\r/' rsa >windows",
    );
    authorize(&site, "*.pub");
    for key in ["rsa", "ecdsa", "locked", "pem", "pkcs8", "sec1", "windows"] {
        stage(&site, HOST, &["--pk", key, "--pk-passwd", "a phrase"]).succeeds();
    }
    stage(&site, HOST, &["--pk", "locked"]).fails(2, &["needs a passphrase"]);
    stage(&site, HOST, &["--pk", "locked", "--pk-passwd", "no"]).fails(2, &["passphrase is wrong"]);
    stage(&site, HOST, &["--pk", "rsa.pub"]).fails(2, &["it is a public key"]);
    stage(&site, HOST, &[]).fails(1, &[HOST, "there is no key or password"]);
    site.shell("mkdir ~/.ssh; cp ecdsa ~/.ssh/id_ecdsa");
    stage(&site, HOST, &[]).succeeds();

    let sealift = env!("CARGO_BIN_EXE_sealift");
    site.shell(&format!(
        "rm ~/.ssh/id_ecdsa
         ssh-agent sh -ec 'ssh-add -q rsa; {sealift} stage a:1 --masters {HOST}'"
    ));
}

#[test]
#[ignore = "needs root and the lab"]
fn certificates_stand_for_users_and_for_hosts() {
    let site = site();
    let made = site.lab.on(
        1,
        &format!(
            "cd /etc/ssh; for key in ca me; do ssh-keygen -q -t ed25519 -N '' -f $key; done
             ssh-keygen -q -s ca -I me -n root me.pub
             ssh-keygen -q -s ca -I host -h -n {HOST} ssh_host_ed25519_key.pub
             cat ca.pub"
        ),
    );
    site.user
        .write("known", format!("@cert-authority [10.77.0.*]:*,10.* {}", made.succeeds().stdout));
    for file in ["me", "me-cert.pub"] {
        site.user.write(file, site.lab.on(1, &format!("cat /etc/ssh/{file}")).succeeds().stdout);
    }
    site.sshd(
        2200,
        "TrustedUserCAKeys /etc/ssh/ca.pub\nHostCertificate /etc/ssh/ssh_host_ed25519_key-cert.pub",
    );
    let flags = ["--pk", "me", "--known-hosts", "known"];
    let ran = stage(&site, "10.77.0.11:2200", &flags).succeeds();
    assert!(!ran.stderr.contains("new host"), "{}", ran.stderr);
    stage(&site, HOST, &flags).fails(1, &["no valid certificate"]);
    site.lab.on(1, "ip addr add 10.77.0.99/24 dev eth0").succeeds();
    stage(&site, "10.77.0.99:2200", &flags).fails(1, &["no valid certificate"]);
}

#[test]
#[ignore = "needs root and the lab"]
fn a_new_host_is_recorded_and_a_changed_key_is_refused_before_any_password() {
    let site = site();
    stage(&site, HOST, OPS).fails(0, &["is a new host", "SHA256:"]);
    assert!(!stage(&site, HOST, OPS).succeeds().stderr.contains("new host"));
    site.shell(&format!(
        "cp {} hashed; ssh-keygen -qHf hashed; sed 's/^[^ ]*/10.77.0.1?/' hashed >wild
         sed 's/^/@revoked /' wild >revoked",
        site.lab.known_hosts()
    ));
    let with = |file| [OPS, &["--known-hosts", file]].concat();
    stage(&site, HOST, &with("revoked")).fails(1, &["is revoked in revoked:1"]);

    site.lab.hosts(&["reinstall", "1"]).succeeds();
    for file in ["hashed", "wild"] {
        stage(&site, HOST, &with(file)).fails(1, &["host key has changed", &format!("{file}:1")]);
    }
    let refused = stage(&site, HOST, OPS).fails(1, &[HOST, "host key has changed"]).stderr;
    site.lab
        .on(1, "journalctl --sync; journalctl -u ssh >/log; ! grep -i password /log")
        .succeeds();
    let accept = refused.split_whitespace().find(|word| word.contains("=SHA256:")).unwrap();
    let other = format!("{HOST}=SHA256:{}", "A".repeat(43));
    stage(&site, HOST, &[OPS, &["--accept-host-key", &other]].concat()).fails(1, &["has changed"]);
    stage(&site, HOST, &[OPS, &["--accept-host-key", accept]].concat()).succeeds();
    stage(&site, HOST, OPS).succeeds();
}

#[test]
#[ignore = "needs root and the lab"]
fn passwords_answer_ssh_and_sudo() {
    let site = site();
    stage_much(&site, HOST, OPS);
    stage(&site, HOST, &["-u", "ops", "-p", "no"])
        .fails(1, &[HOST, "refuses the password for ops"]);
    site.sshd(2200, "PasswordAuthentication no\nKbdInteractiveAuthentication yes");
    stage(&site, "10.77.0.11:2200", OPS).succeeds();

    site.lab.on(1, "cp -r /root/.ssh /home/ops; chown -R ops /home/ops").succeeds();
    let key = site.lab.key();
    let with_key =
        |more: &[&str]| stage(&site, HOST, &[&["-u", "ops", "--pk", &key], more].concat());
    with_key(&[]).fails(1, &["sudo asks for a password"]);
    with_key(&["-p", "no"]).fails(1, &["sudo refuses the password"]);
    site.sshd(2201, "AuthenticationMethods publickey,password");
    with_key(&["-p", Lab::OPS_PASSWORD, "--port", "2201"]).succeeds();
    site.lab.on(1, "echo 'ops ALL=NOPASSWD: ALL' >/etc/sudoers.d/ops").succeeds();
    with_key(&[]).succeeds();
    site.lab.on(1, "chage -d 0 ops; chage -d 0 root").succeeds();
    with_key(&[]).fails(1, &["password or account has expired"]);
    stage(&site, HOST, &["--pk", &key]).fails(1, &["password or account has expired"]);
    site.lab
        .on(1, "chage -d $(date +%F) ops; rm /etc/sudoers.d/ops; gpasswd -d ops sudo")
        .succeeds();
    with_key(&["-p", Lab::OPS_PASSWORD]).fails(1, &["cannot become root"]);
}

#[test]
#[ignore = "needs root and the lab"]
fn sudo_may_insist_on_a_terminal() {
    let site = site();
    site.lab.on(1, "echo 'Defaults requiretty' >/etc/sudoers.d/tty").succeeds();
    stage_much(&site, HOST, OPS);
    site.lab.on(1, "echo 'Defaults !use_pty' >>/etc/sudoers.d/tty").succeeds();
    stage_much(&site, HOST, OPS);
}

#[test]
#[ignore = "needs root and the lab"]
fn the_users_configuration_leads_through_a_bastion_and_over_ipv6() {
    let site = site();
    site.sshd(2200, "ListenAddress ::1");
    site.shell(&format!(
        "mkdir ~/.ssh; cat >~/.ssh/config <<END
         Host inner
           HostName ::1
           Port 2200
           ProxyJump gate,root@127.0.0.1
         Host gate
           HostName {HOST}
         Host piped
           ProxyCommand ssh -F ~/.ssh/config -o UserKnownHostsFile={} -W localhost:%p root@gate
         Host *
           IdentityFile {}\nEND",
        site.lab.known_hosts(),
        site.lab.key()
    ));
    stage_much(&site, "inner", &[]);
    stage(&site, "piped", &[]).succeeds();
    site.shell("ip addr add fd77::1/64 dev br0 nodad");
    site.lab.on(1, "ip addr add fd77::11/64 dev eth0 nodad").succeeds();
    stage(&site, "[fd77::11]:22", &[]).succeeds();
    stage(&site, "10.77.0.11:9", &[]).fails(1, &["10.77.0.11:9", "cannot connect to port 9"]);
}

#[test]
#[ignore = "needs root, the lab, fish and tcsh"]
fn a_hardened_host_with_any_shell_gets_its_files() {
    let site = site();
    site.install(1, "fish tcsh");
    site.sshd(2200, "MaxSessions 1\nSubsystem sftp /usr/lib/openssh/sftp-server");
    let harden = "mount -t tmpfs -o noexec,size=64k tmpfs /tmp; mkdir -p /root/.config/fish
        for file in .bashrc .cshrc .config/fish/config.fish; do
          echo 'umask 077; echo Welcome; printf motd >/dev/stderr' >/root/$file
        done";
    site.lab.on(1, harden).succeeds();
    for shell in ["bash", "fish", "tcsh"] {
        site.lab.on(1, &format!("usermod -s /usr/bin/{shell} root")).succeeds();
        stage_much(&site, "10.77.0.11:2200", &["--pk", &site.lab.key()]);
    }
    let mode = site.lab.on(1, &format!("stat -Lc %a {0} {0}/a", crate::support::STAGED));
    assert_eq!(mode.succeeds().stdout, "755\n644\n");
}

#[test]
#[ignore = "needs root, the lab and dropbear"]
fn dropbear_and_a_server_without_sftp_serve() {
    let site = site();
    site.install(1, "dropbear");
    site.sshd(2200, "");
    let start = "mkdir -p /etc/dropbear; systemd-run -q -p Type=forking dropbear -R -p 2201";
    site.lab.on(1, start).succeeds();
    for host in ["10.77.0.11:2200", "10.77.0.11:2201"] {
        stage_much(&site, host, &["--pk", &site.lab.key()]);
    }
}
