//! The cluster's environment variables: any name, any value and any size.

use super::{Cases, Fleet, ROOT};
use crate::support::{Ran, User};

/// Names that shells and wrapper scripts are likely to use for themselves.
const VARIABLES: [&str; 12] = [
    "shell=zsh",
    "PATH=/opt/bin",
    "IFS=/",
    "CDPATH=/usr",
    "HOME=/nowhere",
    "TMPDIR=/nowhere",
    "state=texas",
    "root=square",
    "path=garden",
    "status=married",
    "FILE=nail",
    "TEXT=it's \"$(touch /root/expanded)\" `x` \\ *",
];

#[test]
#[ignore = "needs root and the lab"]
fn variables_of_any_name_reach_commands_scripts_and_hooks_unchanged() {
    let fleet = Fleet::up(1);
    // bash resets IFS as it starts, so that one shows only in what bash was given.
    let dump = |name: &str| {
        format!(
            "/usr/bin/env -0 >/run/{name}; /bin/grep -z ^IFS= /proc/$$/environ >>/run/{name}; true"
        )
    };
    fleet.user.write("setup.sh", dump("script"));
    fleet.build(1, &format!("APP setup local://setup.sh\nLAUNCH setup\nCMD {}", dump("command")));
    let hooks = format!(
        "hooks: [{{name: dump, at: delivered, materials: [setup.sh], run: '{}'}}]",
        dump("hook")
    );
    fleet.user.write("Clusterfile", format!("kind: Cluster\nspec:\n  {hooks}\n"));
    let bare = fleet.traces(1);

    let mut run = fleet.command("run app:1 -f Clusterfile --masters 10.77.0.11");
    Ran::of(run.args(VARIABLES.iter().flat_map(|variable| ["--env", variable]))).succeeds();
    let mut cases = Cases::default();
    for name in ["command", "script", "hook"] {
        cases.check(name, || {
            let seen = fleet.on(1, &format!("cat /run/{name}"));
            let seen: Vec<_> = seen.split('\0').collect();
            let lost: Vec<_> = VARIABLES.iter().filter(|it| !seen.contains(it)).collect();
            assert!(lost.is_empty(), "the {name} lacks {lost:?} in {seen:#?}");
        });
    }
    cases.assert_all_passed();
    fleet.on(1, &format!("test -e {ROOT}/rootfs/version"));
    fleet.sealift("status").succeeds();
    fleet.sealift("delete --all --yes").succeeds();
    bare.assert_same(&fleet.traces(1), "after delete");
}

/// `validate` must take the file or refuse it with a reason, within 1 GB of address space.
#[track_caller]
fn assert_validates_in_little_memory(clusterfile: &str) {
    let user = User::new();
    user.write("Clusterfile", clusterfile);
    let ran = user.shell("ulimit -v 1000000; sealift validate Clusterfile");
    if ran.code != Some(0) {
        ran.fails(2, &["error", "Clusterfile"]);
    }
}

#[test]
fn a_large_env_that_a_block_of_hosts_shares_does_not_exhaust_memory() {
    assert_validates_in_little_memory(&format!(
        "kind: Cluster\nspec:\n  image: app:1\n  hosts:
    - {{ips: [198.18.16.1], roles: [master]}}
    - {{ips: [198.18.0.0/20], roles: [node], env: [A={}]}}\n",
        "x".repeat(1_000_000)
    ));
}

#[test]
fn a_large_env_that_hosts_share_by_a_yaml_alias_does_not_exhaust_memory() {
    let mut text = format!(
        "kind: Cluster\nspec:\n  image: app:1\n  hosts:
    - {{ips: [198.18.16.1], roles: [master], env: &shared [A={}]}}\n",
        "x".repeat(1_000_000)
    );
    for host in 1..4094 {
        let address = format!("198.18.{}.{}", host / 256, host % 256);
        text += &format!("    - {{ips: [{address}], roles: [node], env: *shared}}\n");
    }
    assert_validates_in_little_memory(&text);
}

#[test]
fn a_manifest_whose_aliases_expand_to_gigabytes_is_taken_or_refused() {
    let user = User::new();
    let (text, aliases) = ("x".repeat(1_000_000), ", *text".repeat(20_000));
    let pod =
        format!("apiVersion: v1\nkind: Pod\nmetadata: {{name: p}}\nx: [&text {text}{aliases}]\n");
    user.write("pod.yaml", pod)
        .write("Kubefile", "FROM scratch\nAPP a local://pod.yaml\nLAUNCH a\n");
    // The limit on CPU time only turns a hang into a failure.
    let ran = user.shell("ulimit -v 1000000 -t 60; sealift validate Kubefile");
    if ran.code != Some(0) {
        ran.fails(2, &["pod.yaml"]);
    }
}
