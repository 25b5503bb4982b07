//! Which cluster a command means, and the names that it gives for images.

use super::{Fleet, assert_says};

#[test]
#[ignore = "needs root"]
fn the_only_known_cluster_needs_no_name_and_its_images_are_named_as_in_the_store() {
    let fleet = Fleet::up(2);
    [1, 2].into_iter().for_each(|version| fleet.build(version, r#"CMDS ["true"]"#));
    let [old, new] = ["app:1", "app:2"].map(|name| fleet.user.digest_of(name));
    fleet.sealift("run app:1 -c shop --masters 10.77.0.11").succeeds();

    let status = fleet.sealift("status").succeeds();
    assert_says(&status, &format!("Cluster shop: app:1 ({})", &old[7..19]));
    assert_eq!(status.stdout.matches(&old[7..19]).count(), 2, "{}", status.stdout);
    assert_says(&fleet.user.sealift(&["images"]), &old[7..19]);

    let upgrade = fleet.sealift("upgrade app:2").succeeds();
    assert_says(&upgrade, &format!("Upgraded from app:1 ({})\n", &old[7..19]));
    assert_says(&upgrade, &format!(" to app:2 ({})\n", &new[7..19]));
    assert!(fleet.sealift("upgrade app:2 --json").json().get("upgraded").is_none());
    assert_eq!(fleet.sealift("status --json").json()["hosts"][0]["image"], new);
    fleet.sealift("apply").succeeds();

    for line in ["delete --all --yes", "restore --snapshot daily --yes"] {
        fleet.sealift(line).fails(2, &["no cluster my-cluster", "--cluster: shop"]);
    }
    fleet.sealift("run missing:1").fails(2, &["a new cluster on this machine", "--cluster shop"]);
    fleet.user.write(
        "Other",
        "kind: Cluster\nspec: {image: 'missing:1', hosts: [{ips: [10.77.0.12], roles: [master]}]}",
    );
    assert!(
        !fleet
            .sealift("preflight -f Other")
            .fails(2, &["missing:1"])
            .stderr
            .contains("a new cluster")
    );
    fleet.sealift("run app:1 -c till --masters 10.77.0.12").succeeds();
    fleet.sealift("status").fails(2, &["--cluster: shop, till"]);
    fleet.sealift("delete --all --yes -c shop").succeeds();
    assert_eq!(fleet.sealift("status --json").json()["cluster"], "till");
}
