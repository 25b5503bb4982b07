//! Kustomizations.

use serde_json::json;

use super::*;

const OVERLAY: &str = "FROM scratch\nAPP shop deploy/overlays/prod check.sh\nLAUNCH shop";

/// An overlay that pins one image and patches another, on a base with a generated ConfigMap.
fn with_overlay() -> (User, String) {
    let (user, digest) = (User::new(), format!("sha256:{}", "a".repeat(64)));
    let web = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\n\
               spec: {containers: [{name: a, image: 'r.test/web:1'}, {name: b, image: 'r.test/old:1'}]}";
    let base =
        "resources: [pod.yaml]\nconfigMapGenerator: [{name: c, files: [helperImage=name.txt]}]";
    user.write("deploy/base/kustomization.yaml", base).write("deploy/base/pod.yaml", web);
    user.write("deploy/base/name.txt", "r.test/helper:1").write("deploy/base/private.key", "key");
    let overlay = format!(
        "resources: [../../base]\nimages: [{{name: r.test/web, digest: '{digest}'}}]\npatches: [path: new.yaml]"
    );
    user.write("deploy/overlays/prod/kustomization.yml", overlay).write("check.sh", "true");
    user.write("deploy/overlays/prod/new.yaml", web.replace("old", "new"));
    (user, digest)
}

#[test]
#[ignore = "needs kustomize"]
fn an_overlay_is_built_by_kustomize_and_its_bases_are_packed_so_that_it_builds_on_a_host() {
    let (user, digest) = with_overlay();
    let (found, warnings) = user.finds(OVERLAY);
    assert_eq!(
        found,
        ["r.test/helper:1".into(), "r.test/new:1".into(), format!("r.test/web@{digest}")]
    );
    assert!(!warnings.contains("warning"), "{warnings}");

    user.builds(OVERLAY, "--build-mode lite --strict").succeeds();
    let actions = json!([{"command": "kubectl apply -k overlays/prod"}, {"script": "application/apps/shop/check.sh"}]);
    assert_eq!(user.built_description()["applications"][0]["actions"], actions);
    assert!(!user.listing().contains("private.key"));
    for (path, _) in user.built_tree().files() {
        user.write(format!("host/{path}"), user.built_file(&path.to_string()));
    }
    let built = |folder: &str| user.types(&format!("kustomize build {folder}")).succeeds().stdout;
    assert_eq!(built("host/application/apps/shop/overlays/prod"), built("deploy/overlays/prod"));
}

#[test]
fn without_kustomize_its_resources_and_its_images_count_and_the_rest_is_said_to_be_unknown() {
    let (user, digest) = with_overlay();
    let ran = Ran::of(
        user.write("Kubefile", OVERLAY)
            .command("sealift validate Kubefile")
            .env("PATH", user.path("nowhere")),
    );
    let found = ran.warns(&["no kustomize or kubectl on PATH"]).stdout;
    assert!(
        found.ends_with(&format!("  bundles r.test/old:1\n  bundles r.test/web@{digest}\n")),
        "{found}"
    );
}

#[test]
fn a_base_on_the_network_or_outside_the_image_is_said_and_not_fetched() {
    let (user, _) = with_overlay();
    let file = "FROM scratch\nCOPY deploy/overlays/prod prod\nCMDS [\"kubectl apply -k prod\"]";
    assert!(user.finds(file).1.contains("made of ../../base, which is not in the image"));
    let server = crate::support::Server::start(|_| crate::support::Message::answer(200, ""));
    let url = format!("http://{}/a.yaml", server.address);
    user.write("deploy/base/kustomization.yaml", format!("resources: [pod.yaml, '{url}']"));
    assert!(user.finds(OVERLAY).1.contains(&format!("kustomize fetches {url}")));
    assert!(server.seen("", "").is_empty());
}
