//! YAML that is small on disk and huge once its aliases are expanded.

use crate::support::{Ran, User};

const POD: &str = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers:\n  - image: r.test/web:1\n";
const LIMIT: &str = "its aliases repeat more than 16 MiB, or 50 times its size";

/// A list of a 1 MB text and 20,000 aliases of it.
fn texts() -> String {
    format!("[&a \"{}\"{}]", "x".repeat(1_000_000), ",*a".repeat(20_000))
}

/// A list of a large map and 20,000 maps that merge it.
fn merges() -> String {
    let keys: String = (0..50_000).map(|number| format!("k{number}: v, ")).collect();
    format!("[&a {{{keys}}}{}]", ",{<<: *a}".repeat(20_000))
}

/// Within 1 GB of memory, where the expanded text would take 20.
fn sealift(user: &User, line: &str) -> Ran {
    user.shell(&format!("ulimit -d 1000000; sealift {line}"))
}

#[test]
fn a_manifest_past_the_limit_is_searched_by_lines_with_a_warning() {
    let user = User::new();
    user.write("Kubefile", "FROM scratch\nAPP a local://m.yaml\nLAUNCH a\n");
    for aliases in [texts(), merges()] {
        user.write("m.yaml", format!("{POD}x: {aliases}\n"));
        let ran = sealift(&user, "validate Kubefile").fails(0, &["m.yaml", LIMIT]);
        assert!(ran.stdout.contains("r.test/web:1"), "{}", ran.stdout);
    }
}

#[test]
fn a_list_of_private_images_past_the_limit_is_refused() {
    let user = User::new();
    user.write("Kubefile", "FROM scratch\nCOPY Kubefile .\n");
    user.write("imageListWithAuth.yaml", format!("- images: {}\n", texts()));
    sealift(&user, "build -t a:1 --offline").fails(2, &["imageListWithAuth.yaml", LIMIT]);
}

#[test]
fn a_cluster_file_past_the_limit_is_refused() {
    let user = User::new();
    for aliases in [texts(), merges()] {
        user.write(
            "Clusterfile",
            format!("kind: Cluster\nspec:\n  image: a:1\n  env: {aliases}\n"),
        );
        sealift(&user, "validate Clusterfile")
            .fails(2, &["Clusterfile:4", "aliases expanded", "limit"]);
    }
}
