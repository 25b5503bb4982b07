//! What the record lets happen: outdated copies, hosts and images that replace others.

use super::{Fleet, ROOT};

const RECORD: &str = "/etc/sealift/record.json";

#[test]
#[ignore = "needs root and the lab"]
fn a_control_plane_host_that_missed_an_upgrade_does_not_undo_it() {
    let fleet = Fleet::up(3);
    let power = |verb, host| fleet.lab.hosts(&[verb, host]).succeeds();
    let version = |host| fleet.on(host, &format!("cat {ROOT}/rootfs/version"));
    fleet.build(1, "");
    fleet.build(2, "");
    fleet.install(&[1, 2], &[3], "");
    let old = version(3);
    power("stop", "2");
    fleet.sealift("upgrade app:2").fails(1, &["10.77.0.12"]);
    let new = version(3);
    assert_ne!(new, old);

    power("start", "2");
    power("stop", "1");
    fleet.sealift("apply").fails(1, &["outdated record", "bring 10.77.0.11 back"]);
    assert_eq!(version(3), new);
    power("start", "1");
    fleet.sealift("apply").succeeds();
    assert_eq!([1, 2, 3].map(version), [&*new; 3]);

    // As if another operator had changed the cluster through this host alone.
    let mut forked: serde_json::Value = fleet.on(2, &format!("cat {RECORD}")).parse().unwrap();
    forked["settings"]["env"]["SITE"] = "other".into();
    fleet.on(2, &format!("cat >{RECORD} <<'END'\n{forked}\nEND"));
    fleet.sealift("apply").fails(1, &["forked", "10.77.0.11", "10.77.0.12", "--use-record-of"]);
    fleet.sealift("apply --use-record-of 10.77.0.13 --yes").fails(2, &["holds no record"]);
    fleet.sealift("apply --use-record-of 10.77.0.12").fails(2, &["replaces every copy", "--yes"]);
    fleet.sealift("apply --use-record-of 10.77.0.12 --yes").succeeds();
    fleet.sealift("apply").succeeds();
    let record = |host| fleet.on(host, &format!("cat {RECORD}"));
    assert_eq!(record(1), record(2));
    assert!(record(1).contains("SITE"));
}

#[test]
#[ignore = "needs root and the lab"]
fn a_host_is_removed_only_once_its_replacement_works() {
    let fleet = Fleet::up(3);
    let hook = "hooks: [{name: licence, at: delivered, run: 'test ! -e /root/unlicensed'}]";
    fleet.build(1, "");
    fleet.install(&[1], &[2], hook);
    fleet.write_clusterfile(&[1], &[3], hook);
    fleet.on(3, "touch /root/unlicensed");
    let replace = "apply -f Clusterfile --remove-hosts --yes";
    fleet.sealift(replace).fails(1, &["10.77.0.13", "licence", "not removing 10.77.0.12"]);
    fleet.on(2, &format!("test -e {ROOT}/rootfs/version"));

    fleet.on(3, "rm /root/unlicensed");
    fleet.sealift(replace).succeeds();
    fleet.on(2, &format!("test ! -e {ROOT}"));
}

#[test]
#[ignore = "needs root and the lab"]
fn an_application_image_does_not_replace_another_vendors_of_the_same_name() {
    let fleet = Fleet::up(1);
    for version in [1, 2, 3] {
        fleet.build(version, "");
    }
    for (image, name) in [("app:2", "a/operator:1"), ("app:3", "b/operator:1")] {
        fleet.user.sealift(&["tag", image, name]).succeeds();
    }
    fleet.sealift("run app:1 a/operator:1 --masters 10.77.0.11").succeeds();
    fleet.sealift("run app:1 b/operator:1").fails(2, &["would replace", "a/operator:1"]);
    assert_eq!(fleet.on(1, &format!("cat {ROOT}/slots/app-operator/current/version")), "2\n");
}

#[test]
#[ignore = "needs root and the lab"]
fn an_upgrade_that_is_given_up_takes_its_kubeadm_documents_back() {
    let fleet = Fleet::up(1);
    fleet.build(1, "SERVICE idle idle.service");
    fleet.install(&[1], &[], "");
    fleet.user.write("idle.service", "[Service]\nExecStart=/bin/false\n");
    fleet.build(2, "SERVICE idle idle.service");
    fleet.user.write("Clusterfile", "kind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n");
    fleet.sealift("upgrade app:2 -f Clusterfile").fails(1, &["stays on its previous release"]);
    assert!(!fleet.on(1, &format!("cat {RECORD}")).contains("kubernetesVersion"));
}

#[test]
#[ignore = "needs root and the lab"]
fn a_delete_that_was_killed_after_its_last_wipe_is_finished() {
    let fleet = Fleet::up(2);
    fleet.build(1, "");
    fleet.install(&[1], &[2], "");
    fleet.user.shell("cp -a \"$SEALIFT_HOME/clusters\" before").succeeds();
    fleet.sealift("delete --all --yes").succeeds();
    fleet.user.shell("cp -aT before \"$SEALIFT_HOME/clusters\"").succeeds();

    fleet.sealift("delete --all --yes").succeeds();
    fleet.sealift("status").fails(2, &["there is no cluster"]);
}

#[test]
#[ignore = "needs root and the lab"]
fn a_host_joins_with_the_clusters_login_and_follows_a_file_that_omits_it() {
    let fleet = Fleet::up(2);
    let lines = "INPUT --default=hello GREETING What it says\nCOPY site.conf.tmpl etc/";
    (1..=2).for_each(|version| fleet.build(version, lines));
    fleet.install(&[1], &[], "");
    fleet.lab.sealift(&fleet.user, &["join", "--nodes", "10.77.0.12"]).succeeds();
    fleet.sealift("upgrade app:2").succeeds();
    let on_omitted = || fleet.on(2, &format!("cd {ROOT}/rootfs; cat version etc/site.conf"));

    let [old, new] = ["app:2", "app:1"].map(|it| fleet.user.digest_of(it)[7..19].to_owned());
    let change = format!("~ image app:2 ({old}) -> app:1 ({new})");
    let plan = fleet.sealift("apply -f Clusterfile --dry-run --json").json();
    assert_eq!(plan["changes"], serde_json::json!([change]));
    fleet
        .sealift("apply -f Clusterfile")
        .fails(0, &["returns to the images", "is not in the file"]);
    assert_eq!(on_omitted(), "1\ngreeting=hello\n");

    fleet.sealift("apply -f Clusterfile --input GREETING=hi").fails(0, &["+ input GREETING"]);
    assert_eq!(on_omitted(), "1\ngreeting=hi\n");
    fleet.sealift("status").succeeds();

    fleet.lab.hosts(&["stop", "2"]).succeeds();
    fleet.sealift("apply -f Clusterfile --input GREETING=hey").fails(1, &["10.77.0.12"]);
    fleet.lab.hosts(&["start", "2"]).succeeds();
    fleet.sealift("apply -f Clusterfile --input GREETING=hey").succeeds();
    assert_eq!(on_omitted(), "1\ngreeting=hey\n");
    // Once it has them, the file no longer answers for it.
    fleet.lab.hosts(&["stop", "2"]).succeeds();
    assert_eq!(fleet.sealift("apply -f Clusterfile --json").json()["changed"], false);
}
