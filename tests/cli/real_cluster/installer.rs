//! From a vendor's build to a site that has no sealift.

use std::fs;

use super::Site;
use crate::support::{Ran, Terminal, User, flip_byte, shop};

#[test]
#[ignore = "needs root and script"]
fn slow_an_installer_sets_up_kubernetes_by_its_questions_and_a_small_one_upgrades_it() {
    let (site, vendor) = (Site::without_image(2), User::new());
    shop::build(&vendor);
    vendor
        .shell(&format!(
            "sed -i 's/is open/is open late/' examples/shop/shop.yaml
             sealift build -f Kubefile.example -t shop:v2 --offline --build-arg WEB=oci:examples/shop/image:busybox .
             sealift sign --generate-key; sealift sign shop:v1; sealift sign shop:v2
             sealift save shop:v1 --installer -o shop.run
             sealift save shop:v2 --since shop:v1 --installer -o update.run
             mv shop.run update.run cosign.pub '{}'",
            site.user.path("").display()
        ))
        .succeeds();
    let size = |name| fs::metadata(site.user.path(name)).unwrap().len();
    assert!(size("update.run") * 5 < size("shop.run"));
    site.user.shell("! type -P sealift").succeeds();

    let start = |line| Terminal::start(site.lab.program(&site.user, "script"), line);
    let middle = size("shop.run") as usize / 2;
    flip_byte(&site.user.path("shop.run"), middle);
    assert!(start("./shop.run").ends_with(1).contains("the installer is damaged"));
    flip_byte(&site.user.path("shop.run"), middle);

    let screen = start("./shop.run")
        .answer("Name of the cluster", "shop")
        .answer("public key", "cosign.pub")
        .answer("Control-plane hosts", "10.77.0.11")
        .answer("Workers", "10.77.0.12")
        .answer("SSH user", "")
        .answer("SSH private key", &site.lab.key())
        .answer("[Clusterfile]", "")
        .answer("Password for SSH", "")
        .answer("Install now?", "y")
        .ends_with(0);
    assert!(screen.contains("Kubernetes v1.34.3, signed"), "{screen}");
    site.has_nodes(&[1, 2]);
    site.shop_answers_a_pod_on(2);

    let typed = |line: &str| {
        Ran::of(site.lab.program(&site.user, "sh").args(["-c", line])).succeeds().stdout
    };
    assert!(typed("./shop.run apply -f Clusterfile").contains("Nothing was changed"));
    let upgraded = typed("./update.run upgrade");
    assert!(
        upgraded.contains("Upgraded from shop:v1") && upgraded.contains("to shop:v2"),
        "{upgraded}"
    );
    assert!(site.kubectl("get -A configmaps,deployments -o yaml").contains("is open late"));
    assert!(typed("./update.run status").starts_with("Cluster shop: shop:v2 ("));
}
