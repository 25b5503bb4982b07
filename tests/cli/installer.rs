//! `save --installer`, and the file that it makes. `real_cluster::installer` installs Kubernetes with one.

use std::fs;

use crate::support::{Lab, Ran, Terminal, User, flip_byte};

#[test]
fn load_reads_an_installer_and_refuses_any_changed_byte() {
    let (vendor, site) = (User::new(), User::new());
    let digest = vendor.shop();
    vendor.shell("sealift sign --generate-key; sealift sign shop:v1").succeeds();
    let saved = vendor.types("sealift save shop:v1 --installer -o shop.run --json").json();
    let (file, whole) = (site.path("shop.run"), fs::read(vendor.path("shop.run")).unwrap());
    assert_eq!(saved["size"], whole.len());
    fs::copy(vendor.path("cosign.pub"), site.path("cosign.pub")).unwrap();
    fs::copy(vendor.path("shop.run"), &file).unwrap();

    // The script's padding, sealift, a layer, the tar's padding, and the checksum.
    let end = whole.len();
    for at in [4000, 100_000, end - 100_000, end - 100, end - 1] {
        flip_byte(&file, at);
        site.types("sealift load shop.run").fails(1, &["installer is damaged"]);
        if at > 4000 {
            site.types("sh shop.run load").fails(1, &["is damaged"]);
        }
        flip_byte(&file, at);
    }
    site.write("cut.run", &whole[..end / 2]).types("sealift load cut.run").fails(1, &["cut off"]);
    site.shell("cat shop.run | sealift load || exit ${PIPESTATUS[1]}")
        .fails(2, &["it is an installer", "-i FILE"]);
    site.shell("sed '2s/installer 1/installer 2/' shop.run >new.run; sealift load new.run")
        .fails(2, &["version 2"]);
    assert_eq!(site.image_names(), [""; 0]);

    site.types("sealift load shop.run --key cosign.pub").succeeds();
    assert_eq!(site.digest_of("shop:v1"), digest);
    site.types("./shop.run").fails(2, &["no terminal", "./shop.run run --masters"]);
    // A damaged copy of sealift is unpacked again.
    site.shell("truncate -s 5000 \"$SEALIFT_HOME\"/installers/*/*; ./shop.run rmi shop:v1; ./shop.run load").succeeds();
    assert_eq!(site.digest_of("shop:v1"), digest);
}

#[test]
fn an_installer_needs_sealift_for_each_architecture() {
    let user = User::new();
    user.write("Kubefile", "FROM scratch\nCOPY Kubefile .\n");
    user.types("sealift build -t both --platform linux/amd64,linux/arm64 .").succeeds();
    let other = if cfg!(target_arch = "x86_64") { "arm64" } else { "amd64" };
    user.shell("ln \"$0\" own || cp \"$0\" own; ./own save both --installer -o both.run")
        .fails(2, &[&format!("sealift-linux-{other}")]);
    user.shell(&format!(
        "cp /bin/true sealift-linux-{other}; ./own save both --installer -o both.run"
    ))
    .fails(2, &[&format!("no Linux binary for {other}")]);
    assert!(!user.path("both.run").exists());

    // Only its header is read here, so it need not run.
    let mut binary = fs::read("/bin/true").unwrap();
    binary[18] = if other == "arm64" { 183 } else { 62 };
    user.write(format!("sealift-linux-{other}"), binary)
        .shell(&format!(
            "./own save both --installer -o both.run; ./both.run version
             cmp sealift-linux-{other} \"$SEALIFT_HOME\"/installers/*/sealift-linux-{other}
             ./own save both --platform linux/{other} --installer -o other.run; ./other.run version"
        ))
        .fails(1, &["linked dynamically", "other.run holds no sealift for"]);
}

#[test]
#[ignore = "needs root and script"]
fn an_installer_on_a_read_only_medium_asks_installs_and_upgrades() {
    let (lab, vendor, site) = (Lab::up(1), User::new(), User::new());
    let medium = site.path("my stick");
    fs::create_dir(&medium).unwrap();
    for (version, since) in [("1", &[][..]), ("2", &["--since", "app:1"])] {
        vendor.write("Kubefile", format!(
            "FROM scratch\nINPUT --pattern=[a-z.]+ DOMAIN The name\nINPUT --default=80 PORT The port\n\
             INPUT --secret TOKEN For the bank\nCMDS [\"echo {version} $DOMAIN $PORT $TOKEN >/root/ran\"]\n"
        ));
        let (name, file) = (format!("app:{version}"), medium.join(format!("{version}.run")));
        vendor.sealift(&["build", "-t", &name, "."]).succeeds();
        let save = ["save", &name, "--installer", "-o", file.to_str().unwrap()];
        vendor.sealift(&[&save[..], since].concat()).succeeds();
    }
    // Nothing on the medium is executable, and /tmp has no room for sealift.
    site.write(
        "../boot",
        r#"mount --bind -o ro,noexec "my stick" "my stick"
        case $PWD in /tmp/*) ;; *) mount -t tmpfs -o size=64k none /tmp ;; esac
        cd "my stick"; exec sh "$@""#,
    );
    let start = |line: &str| {
        Terminal::start(lab.program(&site, "script"), &format!("unshare -m sh -e ../boot {line}"))
    };
    let ran = || lab.on(1, "cat /root/ran").succeeds().stdout;

    let screen = start("1.run")
        .answer("Name of the cluster [my-cluster]", "till")
        .answer("Control-plane hosts", "")
        .answer("Control-plane hosts", "10.77.0.11")
        .answer("Workers", "10.77.0.11")
        .answer("Workers", "")
        .answer("SSH user", "ops")
        .answer("SSH private key", "")
        .answer("DOMAIN (The name)", "UPPER")
        .answer("DOMAIN (The name)", "shop.test")
        .answer("PORT (The port) [80]", "")
        .answer("Clusterfile]", "")
        .answer("Password for SSH", "wrong")
        .answer("TOKEN", "first")
        .answer("Once more", "first")
        .ends_with(1);
    assert!(screen.contains("app:1 (") && screen.contains("not signed"), "{screen}");
    let screen = start("1.run")
        .answer("Name of the cluster", "till")
        .answer("[yes]", "")
        .answer("Password for SSH", Lab::OPS_PASSWORD)
        .answer("TOKEN (For the bank)", "s3cret-token")
        .answer("Once more", "s3cret-token")
        .answer("Install now?", "y")
        .ends_with(0);
    assert_eq!(ran(), "1 shop.test 80 s3cret-token\n");
    let clusterfile = fs::read_to_string(site.path("../Clusterfile")).unwrap();
    for secret in [Lab::OPS_PASSWORD, "s3cret-token"] {
        assert!(!screen.contains(secret) && !clusterfile.contains(secret), "{screen}{clusterfile}");
    }
    let agents =
        lab.on(1, "cat /var/lib/sealift/till/programs/*/sealift | wc -c").succeeds().stdout;
    assert_eq!(
        agents.trim(),
        fs::metadata(env!("CARGO_BIN_EXE_sealift")).unwrap().len().to_string()
    );

    let upgrade = |agrees: &str, code: i32| {
        start("2.run")
            .answer("Name of the cluster [till]", "")
            .answer("Password for SSH", Lab::OPS_PASSWORD)
            .answer("Upgrade now?", agrees)
            .ends_with(code)
    };
    upgrade("n", 1);
    assert_eq!(ran(), "1 shop.test 80 s3cret-token\n");
    assert!(upgrade("y", 0).contains("Upgraded from app:1"));
    assert_eq!(ran(), "2 shop.test 80 s3cret-token\n");

    let mut again = start("2.run");
    again.answer("Name of the cluster", "").answer("Password for SSH", Lab::OPS_PASSWORD);
    assert!(again.ends_with(0).contains("Nothing was changed"));

    let typed = |line: &str| {
        let words: Vec<&str> = line.split(' ').collect();
        let mut command = lab.program(&site, medium.join("1.run"));
        Ran::of(command.args(words).env("SEALIFT_PASSWD", Lab::OPS_PASSWORD)).succeeds()
    };
    typed("delete --all --yes -c till");
    typed("run --masters 10.77.0.11 -u ops --input DOMAIN=a --input TOKEN=b");
    assert_eq!(ran(), "1 a 80 b\n");
}
