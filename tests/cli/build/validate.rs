//! `validate`.

use serde_json::json;

use super::*;
use crate::support::{Message, Server};

#[test]
fn syntax_only_needs_no_context_and_no_arguments() {
    let user = User::new();
    user.write("K", "ARG BASE\nFROM $BASE\nARG V\nCOPY missing .\nIMAGE web:$V\nCMD a");
    let verdict = user.types("sealift validate --syntax-only K --json").json();
    assert_eq!(verdict, json!({"kind": "kubefile", "dialect": "new"}));
    assert!(!user.home().exists());
    user.write("K", "FROM a:1\n\tlaunhc web")
        .types("sealift validate --syntax-only K")
        .fails(2, &["K:2:2", "LAUNCH?"]);
}

#[test]
fn validate_checks_sources_and_touches_no_network() {
    let (user, server) = (User::new(), Server::start(|_| Message::answer(404, "")));
    let host = &server.address;
    let file = format!(
        "FROM {host}/base:1 AS a\nADD http://{host}/f .\nRUN make\n\
         FROM a\nCOPY --from=a made .\nIMAGE {host}/web:1\nCOPY script.sh .\nLAUNCH inherited"
    );
    user.write("d/Kubefile", file)
        .types("sealift validate d/Kubefile")
        .fails(2, &["d/Kubefile:7:6", "script.sh"]);
    let ran = user
        .touch("d/script.sh")
        .types("sealift validate d/Kubefile")
        .warns(&["is not in the store"]);
    assert!(ran.stdout.contains(&format!("bundles {host}/web:1")));
    assert!(server.seen("", "").is_empty() && !user.path("d/Kubefile.lock").exists());
}

#[test]
fn a_cluster_file_is_told_by_its_content() {
    let user = User::new();
    let cluster = "# note\nkind: Cluster\nspec:\n  image: a:1\n  hosts:\n  - {ips: [192.0.2.1], roles: [master]}\n";
    assert_eq!(
        user.write("Kubefile", cluster).types("sealift validate Kubefile --json").json()["kind"],
        "clusterfile"
    );
    user.write("Kubefile", cluster.replace("hosts", "hots"))
        .types("sealift validate Kubefile")
        .fails(2, &["Kubefile:5", "hosts"]);
}
