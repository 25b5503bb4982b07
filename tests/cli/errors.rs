//! Typical errors, as the user sees them. `INSTA_UPDATE=always` writes the snapshots anew.

use crate::support::{Message, Ran, Server, User};

const CLUSTER: &str =
    "kind: Cluster\nspec:\n  image: shop:v1\n  hosts:\n  - {ips: [127.0.0.1], roles: [master]}\n";

/// The exit code and standard error, without what differs from run to run.
fn seen(user: &User, ran: Ran) -> String {
    let home = user.home().display().to_string();
    let text = ran.stderr.replace(&home, "$SEALIFT_HOME");
    let text = text.replace(user.home().parent().unwrap().to_str().unwrap(), "$HOME");
    let text = replace_between(&text, "$SEALIFT_HOME/logs/", ".log", "NAME");
    let lines = text.lines().map(|line| match line.rsplit_once(" (") {
        Some((start, end)) if end.ends_with(" s)") => format!("{start} (TIME)\n"),
        _ => format!("{line}\n"),
    });
    format!("{}exit {}", lines.collect::<String>(), ran.code.unwrap())
}

fn replace_between(text: &str, start: &str, end: &str, with: &str) -> String {
    let Some((before, rest)) = text.split_once(start) else { return text.into() };
    format!("{before}{start}{with}{end}{}", rest.split_once(end).unwrap().1)
}

fn typed(user: &User, line: &str) -> String {
    seen(user, user.types(&format!("sealift {line}")))
}

fn built(kubefile: &str) -> String {
    typed(User::new().write("Kubefile", kubefile), "build -t shop:v1 --offline")
}

/// `line` against a registry that gives this answer to all but the first greeting.
fn answered(status: u16, body: &'static str, line: &str) -> String {
    let server = Server::start(move |request| match request.target() {
        "/v2/" => Message::answer(200, "{}"),
        _ => Message::answer(status, body),
    });
    let text = typed(&User::new(), &line.replace("REGISTRY", &server.address));
    text.replace(&server.address, "REGISTRY")
}

#[test]
fn misspelt_instruction() {
    insta::assert_snapshot!(built("FROM scratch\nLAUNHC web\n"));
}

#[test]
fn missing_source() {
    insta::assert_snapshot!(built("FROM scratch\nCOPY web.yaml manifests/\n"));
}

#[test]
fn misspelt_cluster_file_key() {
    let user = User::new();
    user.write("Clusterfile", CLUSTER.replace("hosts", "hots"));
    insta::assert_snapshot!(typed(&user, "validate Clusterfile"));
}

#[test]
fn tab_in_cluster_file() {
    let user = User::new();
    user.write("Clusterfile", CLUSTER.replace("  hosts", "\thosts"));
    insta::assert_snapshot!(typed(&user, "apply -f Clusterfile"));
}

#[test]
fn misspelt_image() {
    let user = User::new();
    user.shop();
    insta::assert_snapshot!(typed(&user, "inspect shpo:v1"));
}

#[test]
fn truncated_bundle() {
    let user = User::new();
    user.shop();
    user.shell("sealift save shop:v1 -o shop.tar; truncate -s 100000 shop.tar").succeeds();
    let text = typed(&user, "load -i shop.tar");
    insta::assert_snapshot!(replace_between(&text, "blobs/sha256/", "\n", "DIGEST"));
}

#[test]
fn password_without_a_terminal() {
    insta::assert_snapshot!(typed(&User::new(), "login 127.0.0.1:1 -u ann"));
}

#[test]
fn registry_without_tls() {
    insta::assert_snapshot!(answered(200, "", "pull REGISTRY/shop:v1"));
}

#[test]
fn registry_denies_access() {
    let body = r#"{"errors": [{"message": "requested access to the resource is denied"}]}"#;
    insta::assert_snapshot!(answered(403, body, "pull REGISTRY/shop:v1 --plain-http"));
}

#[test]
fn registry_lacks_the_image_as_json() {
    insta::assert_snapshot!(answered(404, "", "pull REGISTRY/shop:v1 --plain-http --json"));
}

#[test]
fn unknown_cluster() {
    insta::assert_snapshot!(typed(&User::new(), "status --cluster shop"));
}

#[test]
fn host_named_twice() {
    insta::assert_snapshot!(typed(&User::new(), "run shop:v1 -m 127.0.0.1:1 -n 127.0.0.1:1"));
}

#[test]
fn hosts_without_ssh() {
    let user = User::new();
    user.shop();
    insta::assert_snapshot!(typed(&user, "stage -q shop:v1 -m 127.0.0.1:1 -n 127.0.0.2:1"));
}
