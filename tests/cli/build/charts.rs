//! Container images in charts, as the real helm renders them.

use serde_json::json;

use super::*;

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
fn hooks_upgrades_and_subcharts_count_and_values_that_are_off_draw_a_warning() {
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
