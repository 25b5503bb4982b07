//! Hosts of several processors in one cluster.

use serde_json::Value;

use crate::support::{Lab, Ran, User};

const ROOT: &str = "/var/lib/sealift/my-cluster";

/// An amd64 control plane and a worker that says it is arm64, and `mixed:v1` for both.
fn mixed() -> (Lab, User) {
    let (lab, user) = (Lab::up(2), User::new());
    let uname = "printf '#!/bin/sh\\n/bin/uname \"$@\" | sed s/x86_64/aarch64/\\n' >/usr/local/bin/uname; chmod +x /usr/local/bin/uname";
    lab.on(2, uname).succeeds();
    user.write("amd64", "for amd64").write("arm64", "for arm64");
    user.write("Kubefile", "FROM scratch\nCOPY ${ARCH} tool\n");
    let build = "sealift build --platform linux/amd64,linux/arm64 --no-lock --dialect new";
    user.shell(&format!("{build} -t web:1 --compression gzip .; sealift save web:1 -o web.tar"))
        .succeeds();
    user.write(
        "Kubefile",
        "FROM scratch\nCOPY ${ARCH} tool\nIMAGE --from=oci-archive:web.tar web:1\n",
    );
    user.shell(&format!("{build} -t mixed:v1 .")).succeeds();
    (lab, user)
}

#[test]
#[ignore = "needs root, the lab and skopeo"]
fn each_host_gets_its_own_files_and_a_control_plane_the_container_images_of_all() {
    let (lab, user) = mixed();
    lab.as_root(&user, &["run", "mixed:v1", "--masters", "10.77.0.11", "--nodes", "10.77.0.12"])
        .succeeds();
    let tools =
        [1, 2].map(|host| lab.on(host, &format!("cat {ROOT}/rootfs/tool")).succeeds().stdout);
    assert_eq!(tools, ["for amd64", "for arm64"]);

    let pack = format!("tar -C {ROOT}/rootfs -c container-images | base64");
    user.write("served", lab.on(1, &pack).succeeds().stdout)
        .shell("base64 -d served | tar -x")
        .succeeds();
    for arch in ["amd64", "arm64"] {
        let pull = format!(
            "skopeo copy -q --override-arch {arch} oci:container-images dir:{arch}.d; skopeo inspect dir:{arch}.d"
        );
        let pulled: Value = serde_json::from_str(&user.shell(&pull).succeeds().stdout).unwrap();
        assert_eq!(pulled["Architecture"], arch);
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn a_program_of_another_release_for_the_other_processor_is_refused() {
    let (lab, user) = mixed();
    user.write("kit/sealift-linux-arm64", "#!/bin/sh\necho 0.0.1\n");
    user.shell(concat!("cp ", env!("CARGO_BIN_EXE_sealift"), " kit")).succeeds();
    let mut stage = lab.program(&user, user.path("kit/sealift"));
    stage.args(["stage", "mixed:v1", "--nodes", "10.77.0.12"]);
    Ran::of(stage.args(["--pk", &lab.key(), "--known-hosts", &lab.known_hosts()]))
        .fails(1, &["is of version 0.0.1"]);
}

/// `PEERS` has `sealift-linux-arm64`, a static build; and the kernel hands such programs to QEMU.
#[test]
#[ignore = "needs root, the lab, qemu-user-static and PEERS"]
fn peer_an_arm64_host_runs_its_own_copy_of_sealift() {
    let (lab, user) = mixed();
    let (own, peers) = (env!("CARGO_BIN_EXE_sealift"), std::env::var("PEERS").unwrap());
    user.shell(&format!("mkdir kit; cp {own} {peers}/sealift-linux-arm64 kit")).succeeds();
    let mut run = lab.program(&user, user.path("kit/sealift"));
    run.args(["run", "mixed:v1", "--masters", "10.77.0.11", "--nodes", "10.77.0.12"]);
    let said = Ran::of(run.args(["--pk", &lab.key(), "--known-hosts", &lab.known_hosts()]))
        .succeeds()
        .stderr;
    assert!(!said.contains("warning"), "{said}");
    // The ELF header's number for the processor.
    let machine =
        format!("od -An -tu1 -j18 -N1 {ROOT}/programs/*/sealift | xargs; cat {ROOT}/rootfs/tool");
    let found = [1, 2].map(|host| lab.on(host, &machine).succeeds().stdout);
    assert_eq!(found, ["62\nfor amd64", "183\nfor arm64"]);
}
