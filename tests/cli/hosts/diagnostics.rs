//! A vendor's preflight checks and collectors. `real_cluster::support_bundle` has the logs of pods.

use super::{Fleet, assert_says};
use crate::support::User;

const IMAGE: &str = r#"INPUT --secret TOKEN For the bank
PREFLIGHT --roles=node disk test -e /root/disk || { echo "no disk for $SEALIFT_CHANGE with $TOKEN"; exit 1; }
PREFLIGHT --warn quiet false
PREFLIGHT unused test $SEALIFT_CHANGE = upgrade -o ! -e /root/ran
COLLECT state echo "version $(cat version), token $TOKEN"; printf %s "$TOKEN" | base64
COLLECT --roles=node broken hostname; exit 3
CMDS ["touch /root/ran; test ! -e /root/refuse || { echo the bank refuses $TOKEN; exit 1; }"]"#;

#[test]
#[ignore = "needs root"]
fn checks_stop_an_install_and_an_upgrade_and_collectors_reach_the_support_bundle() {
    let fleet = Fleet::up(2);
    [1, 2].into_iter().for_each(|version| fleet.build(version, IMAGE));
    fleet.write_clusterfile(&[1], &[2], "inputs: {TOKEN: s3cret-token}");
    let bare = fleet.traces(1);
    let refused = fleet.sealift("apply -f Clusterfile");
    let refused = refused
        .fails(1, &["10.77.0.12", "disk of app:1 failed: no disk for install with ${TOKEN}"]);
    assert_eq!(refused.stderr.matches("quiet of app:1 failed: it exited with status 1").count(), 2);
    assert_says(
        &fleet.sealift("preflight -f Clusterfile").fails(1, &["1 of the findings"]),
        "no disk",
    );
    bare.assert_same(&fleet.traces(1), "after a failed check");

    fleet.on(2, "touch /root/disk");
    fleet.sealift("apply -f Clusterfile").succeeds();
    fleet.on(2, "rm /root/disk");
    fleet.sealift("status").succeeds();
    fleet.sealift("delete --nodes 10.77.0.12 --yes").succeeds();
    fleet.sealift("join --nodes 10.77.0.12").fails(1, &["no disk for install"]);
    fleet.on(2, "touch /root/disk");
    fleet.sealift("join --nodes 10.77.0.12").succeeds();
    fleet.on(2, "rm /root/disk");
    fleet.sealift("upgrade app:2").fails(1, &["no disk for upgrade", "Nothing was changed"]);
    fleet.on(2, "touch /root/disk");
    fleet.on(1, "touch /root/refuse");
    fleet.sealift("upgrade app:2").fails(1, &["the bank refuses"]);
    fleet.sealift("status -c other --via 10.77.0.11").fails(2, &[]);
    fleet.sealift("apply -c other").fails(2, &[]);

    fleet
        .sealift("support-bundle -o s.tgz")
        .fails(0, &["broken/10.77.0.12.txt: it exited with status 3"]);
    let read = |script: &str| {
        fleet.user.shell(&format!("tar -xzf s.tgz; cd *-support; {script}")).succeeds().stdout
    };
    assert_eq!(read("cat collectors/base/state/*"), "version 2, token ${TOKEN}\n${TOKEN}\n");
    assert_eq!(read("cat collectors/base/broken/*"), "host2\n");
    assert_eq!(
        read("ls operator | cut -d- -f2 | xargs"),
        "apply preflight apply delete join join upgrade upgrade\n"
    );
    let summary = read("! grep -r s3cret . && cat summary.txt");
    for words in
        ["Cluster my-cluster: app:2", "last command failed", "the bank refuses", "status 3"]
    {
        assert!(summary.contains(words), "no {words:?} in\n{summary}");
    }

    fleet.on(1, "rm /root/refuse");
    fleet.on(2, "rm /root/disk");
    fleet.sealift("rollback --yes").succeeds();
    fleet.lab.hosts(&["stop", "2"]).succeeds();
    fleet.user.sealift(&["rmi", "app:1"]).succeeds();
    fleet
        .sealift("support-bundle -o s.tgz")
        .fails(0, &["10.77.0.12", "collectors of app:1", "not in the store"]);
}

#[test]
fn a_line_that_would_check_nothing_is_refused_and_an_inherited_one_is_replaced() {
    let user = User::new();
    let build = |text: &str| user.write("Kubefile", text).types("sealift build --no-lock -t a:1 .");
    for (line, words) in [
        ("PREFLIGHT disk", "NAME COMMAND"),
        ("PREFLIGHT disk # later", "NAME COMMAND"),
        ("PREFLIGHT disk --warn false", "NAME COMMAND"),
        ("PREFLIGHT My_Disk true", "not a name"),
        ("COLLECT --warn a true", "--warn"),
        (r#"COLLECT a ["df", "-h"]"#, "shell text"),
        ("COLLECT a df\nCOLLECT a du", "already declared"),
    ] {
        build(&format!("FROM scratch\n{line}\n")).fails(2, &[words]);
    }
    build("FROM scratch\nPREFLIGHT a true\nCOLLECT a df\n").succeeds();
    build("FROM a:1\nPREFLIGHT --warn --roles=node a [ -d \"$DIR\" ]\n").succeeds();
    let shown = user.types("sealift inspect a:1").succeeds().stdout;
    let expected = "Preflight checks:\n    a, on node, as a warning: [ -d \"$DIR\" ]\n  Collectors:\n    a: df\n";
    assert!(shown.contains(expected), "{shown}");
}
