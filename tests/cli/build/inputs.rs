//! INPUT, at build time. `hosts::inputs` has what a site does with one.

use serde_json::json;

use super::*;

#[test]
#[ignore = "needs helm"]
fn a_sample_renders_a_chart_s_required_value_and_stays_out_of_the_image() {
    let user = User::new();
    user.chart(
        "db",
        "",
        &(pod(&["db:1"]) + r#"x: {{ required "set a password" .Values.auth.password }}"#),
    );
    user.write("db/values.yaml", "auth: {}");
    let start = "FROM scratch\nAPP db db\nLAUNCH db\n";
    user.builds(start, "")
        .fails(1, &["set a password", "INPUT --secret --sample=TEXT --value=db:KEY.PATH"]);
    let input = r"INPUT --secret --pattern=^\S{8,}$ --sample=stand-in-123 --value=db:auth.password DB_PASSWORD The database's password";
    user.builds(&format!("{start}{input}"), "--strict --build-mode lite").succeeds();
    let inputs = json!([{
        "name": "DB_PASSWORD", "description": "The database's password", "secret": true, "pattern": r"^\S{8,}$",
        "chartValues": [{"application": "db", "keys": ["auth", "password"]}],
    }]);
    assert_eq!(user.built_description()["inputs"], inputs);
    assert!(!user.types("sealift inspect built:v1 --json").succeeds().stdout.contains("stand-in"));
    assert!(
        user.built_tree()
            .files()
            .all(|(path, _)| !user.built_file(&path.to_string()).contains("stand-in"))
    );
}

#[test]
fn inspect_lists_inherited_inputs_and_hides_a_secret_s_default() {
    let user = User::new();
    let base =
        "FROM scratch\nINPUT --secret --default=hunter22 TOKEN A token\nINPUT --default=1 SIZE Old";
    user.builds(base, "-t base:v1")
        .warns(&["can read the default of TOKEN"])
        .says_nothing_of("hunter22");
    user.builds("FROM base:v1\nINPUT --default= SIZE \"How many\"", "").succeeds();
    let shown = user.types("sealift inspect built:v1").succeeds().stdout;
    assert!(
        shown.contains(
            "TOKEN (default \"[secret]\", secret): A token\n    SIZE (default \"\"): How many\n"
        ),
        "{shown}"
    );
    assert!(!user.types("sealift inspect built:v1 --json").stdout.contains("hunter22"));
}

#[test]
#[ignore = "needs helm"]
fn images_that_a_site_s_value_decides_on_are_not_taken_for_known() {
    let user = User::new();
    user.write("a.yaml.tmpl", pod(&["web:v{{ .TAG }}", "db:{{ .DB }}"]));
    let (found, warnings) = user.finds("FROM scratch\nINPUT --sample=9 TAG A tag\nINPUT --default=2 DB A tag\nAPP a a.yaml.tmpl\nLAUNCH a");
    assert!(
        found == ["db:2"] && warnings.contains(r#"which image "web:v{{...}}" is"#),
        "{warnings}"
    );

    user.chart(
        "web",
        "",
        &(pod(&["web:1"]) + &pod_if(r#"eq (toString .Values.extra) "true""#, "extra:1")),
    );
    let file =
        "FROM scratch\nAPP web web\nLAUNCH web\nINPUT --sample=1 --value=web:pin PIN A number\n";
    assert!(!user.finds(file).1.contains("warning"));
    let (_, warnings) =
        user.finds(&format!("{file}INPUT --default=false --value=web:extra EXTRA A switch"));
    assert!(warnings.contains("its images depend on what a site gives for EXTRA\n"), "{warnings}");
}

#[test]
fn a_line_that_cannot_work_is_refused_with_its_place() {
    let user = User::new();
    user.touch("a.sh");
    for (line, words) in [
        ("INPUT A", "a description must follow"),
        ("INPUT A --secret The password", "flags must precede"),
        ("INPUT A The password --value=web:a", "flags must precede"),
        ("COPY <<END a\n$B\nEND", "the input B has no value at build time"),
        ("INPUT a-b Text", "not a name for an environment variable"),
        ("INPUT PATH Text", "sets PATH itself"),
        ("INPUT --secert A Text", "did you mean --secret?"),
        ("INPUT --pattern=a)(b A Text", "not a regular expression"),
        ("INPUT --pattern=[0-9]+ --default=x A Text", "does not match [0-9]+"),
        ("INPUT --value=password A Text", "APP:KEY.PATH"),
        ("INPUT --value=web:a[0] A Text", "item of a list"),
        ("INPUT --value=wbe:a A Text", "did you mean web?"),
        ("INPUT --value=web:a A Text", "web has none"),
        ("INPUT B Again", "already declared at Kubefile:3"),
    ] {
        user.builds(&format!("FROM scratch\nAPP web a.sh\nINPUT B Text\n{line}"), "")
            .fails(2, &["Kubefile:4", words]);
    }
}
