//! Images that operators start, and what a build says of all that it cannot know.

use super::*;
use crate::support::{Message, Registry, Server};

const APPLICATION: &str = "FROM scratch\nAPP a a.yaml\nLAUNCH a";

fn handing_on(image: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\ndata: {{helperImage: '{image}'}}\n")
}

#[test]
#[ignore = "needs docker-registry"]
fn an_inferred_image_is_bundled_if_it_can_be_had_and_must_be_once_it_is_pinned() {
    let (user, registry) = (User::new(), Registry::start());
    let name = registry.name("helper:1");
    user.write("a.yaml", handing_on(&name));
    user.builds_online(APPLICATION, "--plain-http")
        .warns(&["is not bundled", &format!("`IMAGE --ignore {name}`")]);
    assert!(user.bundled().is_empty() && !user.path("Kubefile.lock").exists());
    user.builds_online(APPLICATION, "--plain-http --strict")
        .fails(2, &[&name, "the build is strict"]);
    let ignoring = format!("{APPLICATION}\nIMAGE --ignore {}", registry.name("helper"));
    user.builds(&ignoring, "--strict").succeeds().says_nothing_of("helper");

    user.publish(&name, "helper");
    user.builds_online(APPLICATION, "--plain-http --strict").succeeds();
    assert_eq!(user.bundled(), [name]);
    user.builds(APPLICATION, "--no-cache").fails(1, &["cannot bundle"]);
}

#[test]
fn strict_fails_with_every_gap_before_any_download_and_each_line_that_it_offers_closes_one() {
    let (user, server) = (User::new(), Server::start(|_| Message::answer(404, "")));
    let script = "curl -fsS https://ann:sesame@files.example/tool -o tool\ncurl http://shop.default.svc/ready\n\
                  echo helm install docs vendor/docs\nkubectl run x --image=scripted:1\n";
    user.write("a.yaml", pod(&["$IMAGE", &format!("{}/web:1", server.address)]))
        .write("go.sh", script);
    let file = "FROM scratch\nAPP a a.yaml go.sh\nLAUNCH a\nCMD helm upgrade -i db oci://r.example/db --version 1.0.0\n\
                CMD helm install web vendor/web && kubectl apply -f https://files.example/a.yaml\n";
    let subjects = [
        "files.example/tool",
        "scripted:1",
        "$IMAGE",
        "oci://r.example/db",
        "vendor/web",
        "files.example/a.yaml",
    ];
    let warned =
        user.builds(file, "--build-mode lite --platform linux/amd64,linux/arm64").warns(&subjects);
    assert_eq!(warned.says_nothing_of("sesame").stderr.matches("warning").count(), subjects.len());

    let strict = format!("# The shop.\n# strict=true\n{file}");
    let said = user.builds_online(&strict, "--plain-http").fails(2, &subjects).stderr;
    assert!(server.seen("", "").is_empty());
    user.types("sealift validate Kubefile").fails(2, &subjects);
    user.write("K", file).types("sealift validate K --strict").fails(2, &subjects);
    let offered = said.split('`').filter(|line| {
        line.starts_with("REVIEWED") && !line.ends_with("go.sh")
            || line.starts_with("IMAGE --ignore")
    });
    let mended = strict + &offered.collect::<Vec<_>>().join("\n");
    user.builds(&mended, "--build-mode lite").succeeds().says_nothing_of("warning");

    user.builds("FROM scratch\n# strict=true", "")
        .fails(2, &["Kubefile:2", "before the first instruction"]);
    user.builds("# strict=yes\nFROM scratch", "").fails(2, &["true or false"]);
}

#[test]
fn rules_name_what_an_operator_has_compiled_in_and_an_unknown_version_or_operator_is_said() {
    let user = User::new();
    let installation = "---\napiVersion: operator.tigera.io/v1\nkind: Installation\nspec: {kubeletVolumePluginPath: None}\n";
    let with =
        |operator: &str| user.write("a.yaml", pod(&[operator]) + installation).finds(APPLICATION);
    let (found, warnings) = with("site.test/mirror/tigera/operator:v1.42.3");
    assert!(found.contains(&"quay.io/calico/node:v3.32.1".into()) && found.len() == 6, "{found:?}");
    assert_eq!(warnings, "");
    assert!(with("quay.io/tigera/operator:v9").1.contains("knows the images of this version"));
    assert!(with("r.test/db-operator:2").1.contains("nothing says which images it starts"));

    let rules = "version: 1\nrules:\n- {operator: tigera/operator, versions: {v10: v9}}\n\
                 - operator: r.test/db-operator\n  parts: [{images: 'r.test/db:{version}'}]\n";
    user.write("imageRules.yaml", rules);
    assert!(with("quay.io/tigera/operator:v9").0.contains(&"quay.io/calico/node:v10".into()));
    assert_eq!(
        with("r.test/db-operator:2"),
        (vec!["r.test/db:2".into(), "r.test/db-operator:2".into()], String::new())
    );
    for (wrong, words) in [("images", "did you mean images?"), ("version: 1", "`version: 1`")] {
        user.write(
            "more.yaml",
            rules.replacen(wrong, &wrong.replace("ages", "gaes").replace('1', "2"), 1),
        );
        user.types("sealift validate Kubefile --image-rules more.yaml")
            .fails(2, &["more.yaml", words]);
    }
}

#[test]
fn a_rule_looks_at_each_resource_and_knows_the_operators_of_the_base() {
    let user = User::new();
    let cluster = |spec: &str| {
        format!("---\napiVersion: postgresql.cnpg.io/v1\nkind: Cluster\nspec: {{{spec}}}\n")
    };
    let named =
        pod(&["r.test/cloudnative-pg/cloudnative-pg:1.30.0"]) + &cluster("imageName: r.test/own:1");
    let has_default = |text: &str| {
        user.write("a.yaml", text).finds(APPLICATION).0.concat().contains("postgresql:18")
    };
    assert!(!has_default(&named) && has_default(&(named + &cluster("instances: 1"))));

    user.archive("operator.tar", b"operator");
    user.builds(
        "FROM scratch\nIMAGE --from=oci-archive:operator.tar quay.io/tigera/operator:v1.42.3",
        "-t base:v1",
    )
    .succeeds();
    user.write("a.yaml", "apiVersion: operator.tigera.io/v1\nkind: Goldmane");
    assert_eq!(
        user.finds(&APPLICATION.replace("scratch", "base:v1")),
        (vec!["quay.io/calico/goldmane:v3.32.1".into()], String::new())
    );
}

#[test]
fn what_a_script_hands_to_kubectl_is_read_or_said_to_be_unknown() {
    let user = User::new();
    user.write("d/pod.txt", pod(&["text:1"])).write("d/a.yaml", pod(&["matched:1"]));
    let script = "cd d\nkubectl apply -f pod.txt -f *.yaml\nkubectl delete -f gone.yaml\nkubectl apply -f \"$URL\"\n\
                  kubectl apply -f - <<END\n  image: redis\nEND\n";
    let (found, warnings) = user
        .write("go.sh", script)
        .finds("FROM scratch\nCOPY d d\nCOPY go.sh .\nCMDS [\"bash go.sh\"]");
    assert_eq!(found, ["matched:1", "text:1"]);
    assert!(
        warnings.contains("kubectl is given $URL")
            && warnings.contains("not bundled: redis:latest"),
        "{warnings}"
    );
    assert_eq!(warnings.matches("warning").count(), 2, "{warnings}");
}
