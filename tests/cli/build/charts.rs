//! Container images in charts, as the real helm renders them.

use serde_json::json;

use super::*;
use crate::support::{Message, Server};

fn with_chart(folder: &str) -> User {
    let user = User::new();
    let write = |path: &str, text: &str| user.write(format!("{folder}/{path}"), text);
    write("Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\nappVersion: '7'");
    write(
        "values.yaml",
        "tag: one\nmetrics: {enabled: false, image: {repository: metrics, tag: '1'}}",
    );
    write("templates/pod.yaml", &pod(&["web:{{ .Values.tag }}", "release:{{ .Release.Name }}"]));
    let when = |test: &str, image| format!("{{{{ if {test} }}}}\n{}{{{{ end }}}}", pod(&[image]));
    write("templates/upgrade.yaml", &when(".Release.IsUpgrade", "migrate:1"));
    write("templates/metrics.yaml", &when(".Values.metrics.enabled", "metrics:1"));
    let hook = "metadata: {name: hook, annotations: {helm.sh/hook: pre-install}}\n";
    write("templates/hook.yaml", &(pod(&["hook:{{ .Chart.AppVersion }}"]) + hook));
    write("charts/db/Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.0.0");
    write("charts/db/templates/pod.yaml", &pod(&["db:1"]));
    user
}

#[test]
#[ignore = "needs helm"]
fn hooks_upgrades_and_subcharts_count_and_values_that_are_off_are_named() {
    let user = with_chart("chart");
    let (found, warnings) = user.finds("FROM scratch\nAPP shop local://chart\nLAUNCH shop");
    assert_eq!(found, ["db:1", "hook:7", "migrate:1", "release:shop", "web:one"]);
    assert!(
        warnings.contains("values.yaml: looks like an image, and is not bundled: metrics:1"),
        "{warnings}"
    );

    user.types("helm package chart").succeeds();
    let file = "FROM scratch\nAPP shop local://web-1.0.0.tgz\nLAUNCH shop";
    assert_eq!(user.finds(file).0, found);
    user.builds(file, "--build-mode lite").succeeds();
    let actions = json!([{"chart": "application/apps/shop/web-1.0.0.tgz"}]);
    assert_eq!(user.built_description()["applications"][0]["actions"], actions);
}

#[test]
#[ignore = "needs helm"]
fn a_chart_is_rendered_with_the_values_that_its_command_gives() {
    let user = with_chart("charts/web");
    user.write("on.yaml", "metrics: {enabled: true}");
    let (found, _) = user.finds(
        "FROM scratch\nENV TAG=two\nCOPY charts charts\nCOPY on.yaml .\n\
         CMD [\"helm upgrade -i mine charts/web -n shop --create-namespace -f on.yaml --set tag=$(TAG)\"]",
    );
    assert_eq!(found, ["db:1", "hook:7", "metrics:1", "migrate:1", "release:mine", "web:two"]);

    user.write("charts/web.values.yaml", "tag: beside");
    assert!(user.finds("FROM scratch\nCOPY charts charts").0.contains(&"web:beside".into()));
}

#[test]
#[ignore = "needs helm"]
fn a_chart_that_does_not_render_fails_with_helm_s_words() {
    let user = with_chart("chart");
    user.write("chart/templates/bad.yaml", r#"{{ required "set a domain" .Values.domain }}"#);
    user.builds("FROM scratch\nAPP shop local://chart", "")
        .fails(1, &["chart application/apps/shop", "set a domain"]);
}

#[test]
fn without_helm_a_chart_fails_the_build_instead_of_losing_its_images() {
    let user = with_chart("chart");
    user.write("Kubefile", "FROM scratch\nAPP shop local://chart");
    Ran::of(user.command("sealift build --offline -t a:1").env("PATH", user.path("nowhere")))
        .fails(1, &["no helm on PATH"]);
}

const KUBERNETES: &str = "FROM scratch\nLABEL io.sealift.kubernetes-version=v1.30.1";

fn definition(kind: &str) -> String {
    format!(
        "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {{name: x}}\n\
         spec: {{group: a.test, names: {{kind: {kind}}}, versions: [{{name: v1, served: true}}]}}\n"
    )
}

#[test]
#[ignore = "needs helm"]
fn a_chart_sees_its_namespace_its_kubernetes_and_the_apis_of_what_comes_before_it() {
    let user = User::new();
    let has =
        |api: &str, image: &str| pod_if(&format!(".Capabilities.APIVersions.Has \"{api}\""), image);
    let kinds = ["Inherited", "Applied", "Templated", "Own", "Later"];
    let template =
        kinds.map(|kind| has(&format!("a.test/v1/{kind}"), &kind.to_lowercase())).concat()
            + &has("policy/v1/PodDisruptionBudget", "old-api")
            + &has("networking.k8s.io/v1/ServiceCIDR", "new-api")
            + &pod_if("true", "{{ .Release.Namespace }}:{{ .Capabilities.KubeVersion.Minor }}");
    user.chart("web", "", &template).write("web/crds/own.yaml", definition("Own"));
    user.chart("first", "", &definition("Inherited")).chart("second", "", &definition("Templated"));
    user.write("applied.yaml", definition("Applied")).write("later.yaml", definition("Later"));
    user.builds(&format!("{KUBERNETES}\nAPP first first\nLAUNCH first"), "-t base:v1").succeeds();
    let (found, _) = user.finds(
        "FROM base:v1\nAPP later later.yaml\nAPP --namespace=shop a-web web\nAPP second second applied.yaml\n\
         LAUNCH first second a-web later",
    );
    let found: Vec<&str> = found.iter().map(|name| name.trim_end_matches(":latest")).collect();
    assert_eq!(found, ["applied", "inherited", "old-api", "own", "shop:30", "templated"]);
}

#[test]
#[ignore = "needs helm"]
fn with_no_base_a_chart_is_rendered_for_a_version_that_it_allows_and_a_dependence_on_it_is_said() {
    let user = User::new();
    user.chart(
        "web",
        "kubeVersion: '>=1.20.0-0 <1.25.0-0'",
        &pod(&["tool:{{ .Capabilities.KubeVersion.Minor }}"]),
    );
    let (found, warnings) = user.finds("FROM scratch\nAPP web web\nLAUNCH web");
    assert!(
        found == ["tool:24"] && warnings.contains("LABEL io.sealift.kubernetes-version="),
        "{found:?} {warnings}"
    );
    let (found, warnings) = user.finds("FROM scratch\nKUBEVERSION 1.22\nAPP web web\nLAUNCH web");
    assert!(found == ["tool:22"] && !warnings.contains("warning"), "{found:?} {warnings}");
    user.builds(&format!("{KUBERNETES}\nAPP web web"), "")
        .fails(1, &["a version of the chart that suits"]);
}

#[test]
#[ignore = "needs helm"]
fn values_manifests_and_scripts_beside_a_chart_count_whatever_its_form() {
    let user = User::new();
    user.chart("web", "", &pod(&["web:{{ .Values.tag }}"])).write("web/values.yaml", "tag: own");
    user.write("web/hack.sh", "false").write("web/files/a.tmpl", "{{ .Chart.Name }}");
    user.write(
        "web/templates/file.yaml",
        pod(&[r#"{{ tpl (.Files.Get "files/a.tmpl") . }}-file:1"#]),
    );
    user.write("web.values.yaml", "tag: beside").write("other.yaml", "tag: other");
    user.write("my-values.yaml", "tag: mine\nextra:\n- apiVersion: v1\n  kind: Secret");
    user.write("more.yaml", pod(&["more:1"])).write("check.sh", "true");
    user.types("helm package web").succeeds();
    for (source, chart) in
        [("web", "application/apps/shop"), ("web-1.0.0.tgz", "application/apps/shop/web-1.0.0.tgz")]
    {
        let file = format!(
            "{KUBERNETES}\nAPP shop {source} web.values.yaml more.yaml check.sh\nLAUNCH shop"
        );
        let (found, warnings) = user.finds(&file);
        assert_eq!(found, ["more:1", "web:beside", "web-file:1"]);
        assert_eq!(warnings.contains("hack.sh is not run"), source == "web", "{warnings}");
        user.builds(&file, "--build-mode lite").succeeds();
        let actions = json!([
            {"chart": chart}, {"manifest": "application/apps/shop/more.yaml"}, {"script": "application/apps/shop/check.sh"},
        ]);
        assert_eq!(user.built_description()["applications"][0]["actions"], actions);
        assert_eq!(user.built_file(&format!("{chart}.values.yaml")), "tag: beside");

        let with = |values: &str| {
            user.finds(&format!("{KUBERNETES}\nAPP shop {source} {values}\nLAUNCH shop"))
        };
        assert_eq!(with("my-values.yaml").0[0], "web:mine");
        assert!(
            with("other.yaml").1.contains("is not installed with application/apps/shop/other.yaml")
        );
        let (found, warnings) = with("my-values.yaml web.values.yaml");
        assert!(
            found[0] == "web:beside"
                && warnings.contains("is not installed with application/apps/shop/my-values.yaml"),
            "{warnings}"
        );
    }
}

#[test]
#[ignore = "needs helm"]
fn an_annotation_adds_the_images_that_the_values_do_not_decide_on() {
    let user = User::new();
    let listed = "annotations:\n  artifacthub.io/images: |\n    - image: r.test/engine:1\n    - image: r.test/metrics:1\n";
    let values = "global: {registry: r.test}\nweb: {image: {repository: shop/web, tag: '1'}}\n\
                  metrics: {enabled: false, image: r.test/metrics:1}";
    user.chart("web", listed, &pod(&["r.test/shop/web:1"])).write("web/values.yaml", values);
    let (found, said) =
        user.finds(&format!("# strict=true\n{KUBERNETES}\nAPP web web\nLAUNCH web"));
    assert_eq!(found, ["r.test/engine:1", "r.test/shop/web:1"]);
    assert!(said.contains("not bundled: r.test/metrics:1;"), "{said}");
}

#[test]
#[ignore = "needs helm"]
fn a_lookup_near_an_image_and_a_remote_schema_are_said_unless_their_subchart_is_off() {
    let (user, server) = (User::new(), Server::start(|_| Message::answer(200, "{}")));
    let dependency = "dependencies: [{name: db, version: 1.0.0, condition: db.enabled}]";
    user.chart("web", dependency, "").write("web/values.yaml", "db: {enabled: false}");
    user.chart("db", "", &(pod(&["db:1"]) + &pod_if(r#"lookup "v1" "Node" "" """#, "agent:1")));
    user.types("helm package db").succeeds();
    user.write(
        "db/values.schema.json",
        json!({"$ref": format!("http://{}/a.json", server.address)}).to_string(),
    );
    user.shell("mkdir web/charts; tar czf web/charts/db.tgz db").succeeds();
    let file = |flag: &str| format!("{KUBERNETES}\nAPP {flag} web web\nLAUNCH web");
    let (_, while_off) = user.finds(&file(""));
    let (_, warnings) = user.write("web/values.yaml", "db: {enabled: true}").finds(&file(""));
    for words in [
        "charts/db/templates/main.yaml: its images may depend on lookup",
        "/a.json at every install",
    ] {
        assert!(!while_off.contains(words), "{while_off}");
        assert_eq!(warnings.matches(words).count(), 1, "{warnings}");
    }
    let mended =
        file("--skip-schema-validation") + "\nREVIEWED application/apps/web/charts/db/templates";
    user.builds(&mended, "--strict --build-mode lite").succeeds();
    assert!(user.listing().contains("charts/db/Chart.yaml") && !user.listing().contains("schema"));
    assert!(server.seen("", "").is_empty());
}

#[test]
#[ignore = "needs helm"]
fn a_script_s_own_variables_reach_helm_and_those_that_are_unknown_are_said() {
    let user = with_chart("web");
    let script = "OPTIONS=${OPTIONS:-\"--set metrics.enabled=true\"}\nexport TAG=two\n\
                  helm upgrade -i a web $OPTIONS --set tag=$TAG --set password=$PASSWORD $EXTRA";
    let (found, warnings) = user
        .write("go.sh", script)
        .finds("FROM scratch\nCOPY web web\nCOPY go.sh .\nCMDS [\"bash go.sh\"]");
    assert!(found.contains(&"metrics:1".into()) && found.contains(&"web:two".into()), "{found:?}");
    assert!(
        warnings.contains("go.sh: helm is given $EXTRA") && !warnings.contains("PASSWORD"),
        "{warnings}"
    );
    user.builds(
        "FROM scratch\nCOPY web web\nCOPY go.sh .\nCMDS [\"bash go.sh\"]\nREVIEWED '$EXTRA'",
        "--strict --build-mode lite",
    )
    .succeeds();
}
