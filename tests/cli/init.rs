//! `init`. `real_cluster::manual` installs what it writes.

use std::fs;

use crate::support::User;

#[test]
fn the_starter_files_are_valid_and_name_only_the_hosts_that_were_given() {
    let user = User::new();
    user.types("sealift init shop --masters 192.0.2.1,[2001:db8::1]:2222").succeeds();
    user.types("sealift validate --syntax-only shop/kubernetes/Kubefile").succeeds();
    let valid = user.types("sealift validate shop/Kubefile").succeeds();
    assert!(valid.stdout.contains("busybox:1.35.0"), "{valid:?}");
    let cluster = user.types("sealift convert shop/Clusterfile").succeeds().stdout;
    assert!(cluster.contains("192.0.2.1") && cluster.contains("[2001:db8::1]:2222"), "{cluster}");
    assert!(!cluster.contains("10.0.0."), "{cluster}");
}

#[test]
fn a_starter_with_no_hosts_installs_nowhere() {
    let user = User::new();
    user.shop();
    assert!(user.types("sealift init").succeeds().stdout.contains("Put your hosts in Clusterfile"));
    user.types("sealift validate Clusterfile").fails(0, &["names no master"]);
    user.types("sealift join --nodes 127.0.0.1:1").fails(2, &["no cluster", "sealift run"]);
    user.types("sealift apply -f Clusterfile").fails(2, &["--masters"]);
}

#[test]
fn nothing_is_written_where_one_of_the_files_exists() {
    let user = User::new();
    user.write("check.sh", "mine").types("sealift init").fails(2, &["check.sh exists"]);
    assert_eq!(user.shell("ls").stdout, "check.sh\n");
    assert_eq!(fs::read_to_string(user.path("check.sh")).unwrap(), "mine");
}
