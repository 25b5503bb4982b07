//! Applications and the launch list.

use sealift_image::{Platform, oci};
use serde_json::json;

use super::*;

const OBJECT: &str = "apiVersion: v1\nkind: Namespace\n";

#[test]
fn actions_follow_the_order_of_the_sources() {
    let user = User::new();
    user.touch("first.sh last.sh d/notes.txt").write("d/settings.yaml", "size: 3");
    user.write("d/b.yaml", OBJECT).write("d/a.yml.tmpl", OBJECT);
    let file = "FROM scratch\nAPP web local://first.sh local://d local://last.sh\nAPPENV web A=1\nLAUNCH web";
    user.builds(file, "").succeeds();
    let at = |name| format!("application/apps/web/{name}");
    let actions = json!([
        {"script": at("first.sh")}, {"manifest": at("a.yml")}, {"manifest": at("b.yaml")}, {"script": at("last.sh")},
    ]);
    let web = json!({"name": "web", "folder": "application/apps/web", "actions": actions, "env": {"A": "1"}});
    assert_eq!(user.built_description()["applications"], json!([web]));
    assert_eq!(user.built_file(&at("notes.txt")), "d/notes.txt");
}

#[test]
fn an_application_must_say_how_it_starts_and_a_launch_must_name_one() {
    let user = User::new();
    user.touch("tool");
    let start = "FROM scratch\nAPP web local://tool\n";
    user.builds(start, "").fails(2, &["Kubefile:2:5", "APPCMDS web"]);
    let start = format!("{start}APPCMDS web [\"./tool\", \"up\"]\n");
    user.builds(&start, "").warns(&["no LAUNCH names web"]);
    assert_eq!(
        user.built_description()["applications"][0]["actions"],
        json!([{"command": "./tool up"}])
    );
    user.builds(&format!("{start}LAUNCH wbe"), "").fails(2, &["Kubefile:4:8", "did you mean web?"]);
}

#[test]
fn the_launch_list_is_inherited_until_launch_or_cmds_replaces_it() {
    let user = User::new();
    user.write("net.yaml", OBJECT).touch("a.sh");
    user.builds("FROM scratch\nCNI net local://net.yaml\nLAUNCH net", "-t base:v1").succeeds();
    let launch = |lines: &str| {
        let ran = user.builds(&format!("FROM base:v1\n{lines}"), "").succeeds();
        (
            user.built_description()["launch"].take(),
            ran.stderr.contains("leaves out the pod network"),
        )
    };
    assert_eq!(launch("CMD a"), (json!([{"application": "net"}, {"command": "a"}]), false));
    assert_eq!(launch("CMDS [\"a\"]"), (json!([{"command": "a"}]), true));
    assert_eq!(
        launch("APP a a.sh\nLAUNCH net a"),
        (json!([{"application": "net"}, {"application": "a"}]), false)
    );
    assert_eq!(launch("APP a a.sh\nLAUNCH a"), (json!([{"application": "a"}]), true));
    assert_eq!(user.built_description()["applications"][0]["provides"], "cni");
}

#[test]
fn the_applications_of_a_base_that_sealer_made_are_inherited() {
    let user = User::new();
    let extension =
        json!({"applications": [{"name": "web", "type": "kube", "files": ["/web.yaml"]}]});
    let store = Store::open(user.home().join("store")).unwrap();
    let transaction = store.begin().unwrap();
    let add = |kind, json: Value| transaction.add_bytes(kind, json.to_string().as_bytes()).unwrap();
    let (arch, rootfs) =
        (Platform::local().architecture, json!({"type": "layers", "diff_ids": []}));
    let config = add(oci::CONFIG, json!({"os": "linux", "architecture": arch, "rootfs": rootfs}));
    let annotations = json!({"sealer.image.extension": extension.to_string()});
    let manifest = add(
        oci::MANIFEST,
        json!({"schemaVersion": 2, "config": config, "layers": [], "annotations": annotations}),
    );
    transaction.commit([("theirs:v1".parse().unwrap(), manifest)]).unwrap();
    user.builds("FROM theirs:v1\nLAUNCH web", "").succeeds();
    let actions = json!([{"manifest": "application/apps/web/web.yaml"}]);
    assert_eq!(user.built_description()["applications"][0]["actions"], actions);

    // On one of sealift's bases, this file would be read as old.
    user.touch("d/f").builds("FROM theirs:v1\nCOPY d x\nCMD a", "").succeeds();
    assert_eq!(user.listing(), "x/f");
}

#[test]
fn static_pods_and_services_are_checked_and_replace_those_of_the_base() {
    let user = User::new();
    let named = "metadata: {name: vip}\nx: {{folder}}/data\n";
    user.write("pod", format!("---\n{}{named}---\n", pod(&["vip:1"])))
        .write("bare.yaml", pod(&["vip:1"]));
    user.write("agent.service", "[Service]\nExecStart={{folder}}/agent").touch("agent");
    let base = "FROM scratch\nSTATICPOD --roles=master,edge vip pod\nSERVICE agent agent.service local://agent";
    assert_eq!(user.finds(base).0, ["vip:1"]);
    user.builds(base, "-t base:v1 --build-mode lite").succeeds();
    user.builds("FROM base:v1\nSERVICE agent agent.service", "").succeeds();
    assert_eq!(user.listing(), "host/agent/agent.service host/vip/pod");
    let parts = json!([
        {"name": "vip", "kind": "staticPod", "folder": "host/vip", "file": "host/vip/pod", "roles": ["master", "edge"]},
        {"name": "agent", "kind": "service", "folder": "host/agent", "file": "host/agent/agent.service", "roles": []},
    ]);
    assert_eq!(user.built_description()["hostParts"], parts);
    user.builds("FROM scratch\nSTATICPOD vip bare.yaml", "")
        .fails(2, &["Kubefile:2:15", "metadata.name"]);
    user.builds("FROM scratch\nSERVICE a agent agent.service", "")
        .fails(2, &["must be a systemd unit"]);
    user.builds("FROM scratch\nSERVICE Agent agent.service", "").fails(2, &["is not a name"]);
}

#[test]
fn applications_and_services_take_their_files_from_a_stage() {
    let user = User::new();
    user.write("a.sh", "true\n").write("unit", "[Service]\n");
    let stage = "FROM scratch AS kit\nCOPY a.sh unit kit/\nFROM scratch\n";
    let lines = "APP --from=kit --namespace=edge a kit/a.sh\nLAUNCH a\nSERVICE --from=kit --after-launch s kit/unit";
    user.builds(&format!("{stage}{lines}"), "").succeeds();
    assert_eq!(user.listing(), "application/apps/a/a.sh host/s/unit");
    let description = user.built_description();
    assert_eq!(description["applications"][0]["namespace"], "edge");
    assert_eq!(description["hostParts"][0]["afterLaunch"], true);
    user.builds("FROM scratch\nAPP --namespace=A_b a a.sh", "")
        .fails(2, &["not a name for a namespace"]);
}

#[test]
fn a_script_saved_on_windows_draws_a_warning() {
    let user = User::new();
    user.write("a.sh", "echo a\r\n");
    user.builds("FROM scratch\nAPP a a.sh\nLAUNCH a", "").warns(&["a.sh has Windows line ends"]);
}

#[test]
fn a_sealos_file_builds_without_the_registry_folder_that_sealos_would_make() {
    let user = User::new();
    user.touch("opt/tool").write(
        "Sealfile",
        "FROM scratch\nENV N=1\nCOPY registry registry\nCOPY opt opt\nCMD [\"a $(N)\", \"b\"]",
    );
    user.types("sealift build --offline -t built:v1").warns(&["sealos dialect"]);
    assert_eq!(user.listing(), "opt/tool");
    assert_eq!(
        user.built_description()["launch"],
        json!([{"command": "a ${N}"}, {"command": "b"}])
    );
}
