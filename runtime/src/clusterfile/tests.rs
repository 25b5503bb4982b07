use secrecy::ExposeSecret;
use serde_json::json;

use super::*;
use crate::spec::cluster::Cluster;
use crate::spec::hook::{HookPhase, Occasion};
use crate::spec::host::Role;
use crate::state::hooks;
use crate::state::member::Member;
use crate::state::record::Record;
use crate::yaml::yaml_documents;

const SEALER: &str = r#"
kind: Config
spec: {path: /etc/a.yaml, strategy: merge, data: "a: 1"}
---
apiVersion: sealer.io/v2
kind: Cluster
metadata: {name: shop, creationTimestamp: null}
Spec:
  image: shop:v1
  env: ['A=$x "y"=z']
  ssh: {passwd: 0123, port: "2222", pk: keys/id}
  registry: {localRegistry: {port: 5001}, externalRegistry: {domain: r.example, port: 443, prefix: a}}
  hooks: [{name: h, at: rolled-back, once: true, run: "true", timeout: 2m, materials: [m]}]
  hosts:
    - {ips: [10.0.0.1], roles: [master], ssh: {}}
    - {IPs: [10.0.0.2-10.0.0.3], roles: [storage], labels: {disk: 1.10}, taints: ["a:NoSchedule"]}
status: {}
---
kind: RKE2Configuration
spec: {config: {node-label: [a=b]}, server: {cni: cilium}}
---
kind: Application
spec: {configs: [{name: web, values: {a: null, b: []}, files: [{path: f, data: "x\n"}]}]}
---
kind: Plugin
metadata: {name: z}
spec: {type: SHELL, action: pre-init-host, scope: master|node, data: "true"}
---
kind: Plugin
metadata: {name: SHELL}
spec:
  action: PreInit|PostJoin
  on: 10.0.0.2-10.0.0.3,master0
  data: docker inspect -f '{{ .Id }}'
---
kind: Plugin
spec: {type: LABEL, action: PreGuest, data: "10.0.0.2 ssd=true,zone=a"}
"#;

const KUBEKEY: &str = r#"
apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata: {name: sample}
spec:
  hosts:
  - {name: Node1, address: gate.example, internalAddress: 10.0.0.1, port: 2201, password: 0123}
  - {name: node2, address: 10.0.0.2}
  - {name: node3, internalAddress: 10.0.0.3, labels: {a: b}}
  - {name: spare, address: 10.0.0.4}
  roleGroups: {etcd: [Node1], control-plane: [Node1], worker: [Node1, "node[2:3]"]}
  controlPlaneEndpoint: {domain: lb.example, address: "", port: "6443"}
  system:
    preInstall:
    - {name: runtime, shell: sh setup.sh, role: worker, materials: [setup.sh]}
  kubernetes: {version: 1.34.3, containerManager: crio, maxPods: 200, apiserverArgs: [--v=2], kata: {enabled: false}}
  etcd: {heartbeatInterval: 250, backupDir: /b, maxWals: 0}
  addons: []
"#;

fn parse(text: &str) -> Result<ClusterFile> {
    parse_with(text, &[])
}

fn parse_with(text: &str, set: &[&str]) -> Result<ClusterFile> {
    let set = set.iter().map(|pair| (*pair).into()).collect();
    let options = ReadOptions { syntax_only: true, set, ..ReadOptions::default() };
    ClusterFile::parse(&[(Path::new("/site/Clusterfile"), text.into())], &options)
}

fn help(text: &str) -> String {
    parse(text).unwrap_err().help().unwrap_or("").into()
}

#[test]
fn a_later_version_of_sealifts_own_format_is_refused() {
    assert!(help("apiVersion: sealift.io/v2\nkind: Cluster\nspec: {}").contains("newer sealift"));
}

#[test]
fn values_arrive_as_they_were_typed() {
    let file = parse(SEALER).unwrap();
    let Cluster { hosts, ssh, settings, .. } = &file.cluster;
    assert_eq!((&*file.name.unwrap(), &file.images[..]), ("shop", &["shop:v1".to_owned()][..]));
    assert_eq!(ssh.password.as_ref().unwrap().expose_secret(), "0123");
    assert_eq!((ssh.port, ssh.key_file.as_deref()), (Some(2222), Some("/site/keys/id".as_ref())));
    assert_eq!(settings.env.0["A"], r#"$x "y"=z"#);
    let roles: Vec<Role> = hosts.iter().map(|host| host.role).collect();
    assert_eq!(roles, [Role::Master, Role::Node, Role::Node]);
    assert_eq!((&*hosts[2].labels["disk"], &*hosts[1].labels["zone"]), ("1.10", "a"));
    assert!(hosts[2].has_role("storage") && file.warnings.is_empty());
}

#[test]
fn plugins_old_and_new_become_hooks_and_a_bare_on_counts() {
    let hooks = parse(SEALER).unwrap().cluster.settings.hooks;
    let shapes: Vec<_> = hooks[1..].iter().map(|it| (it.at, it.during, it.on.join(" "))).collect();
    let chosen = "10.0.0.2 10.0.0.3 master0".to_owned();
    assert_eq!(
        shapes,
        [
            (HookPhase::Prepared, Some(Occasion::Install), chosen.clone()),
            (HookPhase::Launched, Some(Occasion::Join), chosen),
            (HookPhase::Delivered, None, "master node".into()),
        ]
    );
    assert!(hooks[1].run.contains("{{ .Id }}"));
}

#[test]
fn what_would_never_run_or_cannot_is_said() {
    let plugin =
        |spec| format!("kind: Plugin\nmetadata: {{name: a.so}}\nspec: {{data: x, {spec}}}");
    assert_eq!(help(&plugin("type: SHELL, action: PostInstal")), "did you mean PostInstall?");
    let unscoped = parse(&plugin("type: SHELL, action: pre-init-host")).unwrap();
    assert!(
        unscoped.warnings[0].contains("no scope") && unscoped.cluster.settings.hooks.is_empty()
    );
    let library = parse(&plugin("type: MINE, action: PreInit")).unwrap().usable().unwrap_err();
    assert!(library.to_string().contains("a.so has the type MINE"), "{library}");
}

#[test]
fn a_misspelt_key_is_named_with_its_place_and_the_near_key() {
    let error = parse("kind: Cluster\nspec:\n  ssh:\n    pasword: x\n    pkk: y").unwrap_err();
    assert_eq!(error.to_string(), "/site/Clusterfile:4:5: unknown key pasword");
    let slips = [
        ("kind: Cluster\nspec:\n  hots: []".into(), "hosts"),
        ("kind: Cluster\nspec: {hosts: [{ips: [a], roles: [masters]}]}".into(), "master"),
        ("kind: Confg".into(), "Config"),
        ("kind: KubeletConfiguration\nmaxPod: 3".into(), "maxPods"),
        ("kind: ClusterConfiguration\nnetworking: {podSubnets: a}".into(), "podSubnet"),
        (KUBEKEY.replace("maxPods", "maxPod"), "maxPods"),
        (KUBEKEY.replace("materials", "material"), "materials"),
        (KUBEKEY.replace("worker:", "workers:"), "worker"),
        (KUBEKEY.replace("etcd: [Node1]", "etcd: [Nod1]"), "Node1"),
    ];
    for (text, near) in slips {
        assert_eq!(help(&text), format!("did you mean {near}?"));
    }
}

#[test]
fn a_pasted_character_is_named_and_no_password_is_shown() {
    let file = |ssh: &str| format!("kind: Cluster\nspec:\n  ssh:\n{ssh}\n");
    assert!(help(&file("\u{a0}\u{a0}passwd: x")).starts_with("line 4 has a no-break space"));
    assert!(help(&file("    passwd：x\n    user: a")).starts_with("line 4 has a full-width colon"));
    assert!(help(&format!("```yaml\n{}", file(""))).starts_with("line 1 has a Markdown fence"));
    assert!(parse(&file("    passwd: “x”")).unwrap().warnings[0].contains("a curly quote"));
    for ssh in ["    {passwd:hunter2}", "    {passwd：hunter2}", "    - A=hunter2{{ .Values.b }}"]
    {
        let error = parse_with(&file(ssh), &["a=1"]).unwrap_err();
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[test]
fn what_would_be_lost_is_an_error() {
    let cluster = |spec| format!("apiVersion: sealer.cloud/v2\nkind: Cluster\nspec: {{{spec}}}\n");
    let cases = [
        ("kind: RKE2Configuration\nspec: {agent: {token: a}}".into(), "sealift decides token"),
        (cluster("cmd: [a], command: [b]"), "keep one"),
        (cluster("hooks: [{name: a, run: b, at: leaving, during: install}]"), "never comes"),
        ("kind: Plugin\nspec: {type: LABEL, action: Never, data: a b}".into(), "unknown phase"),
        (
            cluster("env: [D=/d]")
                + "---\nkind: Plugin\nspec:\n  data: |\n    rm -r {{ .D }}/{{ .E }}",
            "no value on line 8",
        ),
    ];
    for (text, words) in cases {
        let error = parse(&text).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_host_named_as_a_role_is_the_only_one_that_gets_that_name() {
    let Cluster { hosts, settings, .. } =
        parse(&KUBEKEY.replace("Node1", "worker")).unwrap().cluster;
    let mut record = Record::new("a".parse().unwrap(), "/a".parse().unwrap()).unwrap();
    (record.members, record.settings) = (hosts.into_iter().map(Member::new).collect(), settings);
    for hook in record.settings.hooks.iter().filter(|hook| hook.run.starts_with("hostnamectl")) {
        assert_eq!(record.members.iter().filter(|it| hook.selects(&record, it, None)).count(), 1);
    }
    assert!(hooks::idle_selectors(&record).is_empty());
    record.settings.hooks[0].on = vec!["mastr".into()];
    assert!(hooks::idle_selectors(&record)[0].ends_with("did you mean master?"));
}

#[test]
fn older_kubeadm_documents_take_the_shape_of_v1beta4() {
    let text = "kind: ClusterConfiguration\nAPIServer: {ExtraArgs: {v: 2}, timeoutForControlPlane: 4m}\n\
                CIImageRepository: ''\ncontrolPlaneEndpoint: apiserver.cluster.local:6443";
    let file = parse(text).unwrap();
    let wanted = json!({"apiServer": {"extraArgs": [{"name": "v", "value": "2"}]}});
    assert_eq!(file.cluster.settings.kubeadm["ClusterConfiguration"], wanted);
    assert!(
        matches!(&file.warnings[..], [only] if only.contains(":2: timeoutForControlPlane has no effect"))
    );
}

#[test]
fn sealers_first_version_gives_hosts_and_networks_and_warns_of_the_cloud() {
    let text = "apiVersion: zlink.aliyun.com/v1alpha1\nkind: Cluster\nspec:\n  provider: ALI_CLOUD\n  \
                network: {podCIDR: 100.64.0.0/10}\n  masters: {cpu: 4, ipList: [10.0.0.1]}\n  env: [L=a, L=b]\n  \
                ssh: {encrypted: true, passwd: xnbY9OGQrvOIgkvGe3OIyA==}\n---\n\
                kind: ClusterConfiguration\nclusterName: {{ .L }}";
    let ClusterFile { cluster, warnings, .. } = parse(text).unwrap();
    let wanted = json!({"clusterName": "a;b", "networking": {"podSubnet": "100.64.0.0/10"}});
    assert_eq!(cluster.settings.kubeadm["ClusterConfiguration"], wanted);
    assert_eq!(cluster.ssh.password.unwrap().expose_secret(), "pa$$ word");
    assert!(cluster.hosts[0].is_master() && warnings.len() == 2, "{warnings:?}");
}

#[test]
fn a_file_of_sealoss_is_a_template_and_says_which_value_it_lacks() {
    let text = "apiVersion: apps.sealos.io/v1beta1\nkind: Cluster\nmetadata:\n  name: {{ .Values.name }}\nspec:\n  \
                image: {{ .Values.images | toYaml | nindent 4 }}\n  hosts: [{ips: ['10.0.0.1:22'], roles: [master, amd64]}]";
    let file = parse_with(text, &["name=a", "images={k:v1,calico:v3}"]).unwrap();
    assert_eq!(file.images, ["k:v1", "calico:v3"]);
    assert!(file.cluster.hosts[0].extra_roles.is_empty());
    assert!(parse(text).unwrap_err().message().ends_with("no value for name"));
}

#[test]
fn a_config_is_processed_into_a_secret() {
    let text = "kind: Config\nspec: {path: s, process: value|toJson|toSecret, data: 'k: {a: 1}'}";
    let edit = parse(text).unwrap().cluster.settings.edits.remove(0);
    let wanted = json!({"kind": "Secret", "data": {"k": "eyJhIjoxfQ=="}});
    assert_eq!(yaml_documents(&edit.data, "data").unwrap(), [wanted]);
}

#[test]
fn a_file_of_kubekeys_becomes_the_same_model() {
    let ClusterFile { cluster: Cluster { hosts, settings, .. }, warnings, refusals, .. } =
        parse(KUBEKEY).unwrap();
    let shapes: Vec<String> = hosts
        .iter()
        .map(|it| {
            format!("{} {} {} {}", it.address, it.name.as_ref().unwrap(), it.role, it.taints.len())
        })
        .collect();
    assert_eq!(
        shapes,
        ["gate.example:2201 node1 master 1", "10.0.0.2 node2 node 0", "10.0.0.3 node3 node 0"]
    );
    assert_eq!(hosts[0].ssh.password.as_ref().unwrap().expose_secret(), "0123");
    assert_eq!(
        (settings.api_name.as_deref(), settings.runtime.as_deref()),
        (Some("lb.example"), Some("/run/crio/crio.sock"))
    );
    assert_eq!(settings.kubeadm["KubeletConfiguration"], json!({"maxPods": 200}));
    assert_eq!(
        settings.kubeadm["ClusterConfiguration"],
        json!({
            "kubernetesVersion": "v1.34.3",
            "apiServer": {"extraArgs": [{"name": "v", "value": "2"}]},
            "etcd": {"local": {"extraArgs": [{"name": "heartbeat-interval", "value": "250"}]}},
            "networking": {"podSubnet": "10.233.64.0/18", "serviceSubnet": "10.233.0.0/18"},
        })
    );
    let script = settings.hooks.last().unwrap();
    assert_eq!(
        (script.link.as_deref(), &script.on[..]),
        (Some("/tmp/kubekeyPreInstall-0-script"), &["worker".to_owned()][..])
    );
    assert!(refusals.is_empty() && warnings.len() == 2, "{warnings:?}");
}

#[test]
fn what_would_give_another_cluster_is_refused() {
    let changes = [
        ("addons: []", "addons: [{name: a}]", "addons"),
        ("enabled: false", "enabled: true", "kata"),
        ("1.34.3", "v1.21.4-k3s", "k3s"),
        ("etcd: [Node1]", "etcd: [spare]", "spare is an etcd host"),
        ("address: \"\"", "internalLoadbalancer: kube-vip", "kube-vip"),
    ];
    for (old, new, words) in changes {
        let error = parse(&KUBEKEY.replace(old, new)).unwrap().usable().unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

/// Fails at the first key of `value` that `schema` does not allow.
fn conforms(value: &Value, schema: &Value, root: &Value) {
    let schema = schema["$ref"].as_str().map_or(schema, |at| root.pointer(&at[1..]).unwrap());
    for (key, inner) in
        value.as_object().into_iter().flatten().filter(|_| schema["properties"].is_object())
    {
        conforms(inner, schema["properties"].get(key).unwrap_or_else(|| panic!("{key}")), root);
    }
    value.as_array().into_iter().flatten().for_each(|item| conforms(item, &schema["items"], root));
    assert!(schema["enum"].as_array().is_none_or(|words| words.contains(value)), "{value}");
}

#[test]
fn a_converted_file_reads_back_the_same_and_fits_the_schema() {
    let schema: Value = serde_json::from_str(ClusterFile::SCHEMA).unwrap();
    for text in [SEALER, KUBEKEY] {
        let file = parse(text).unwrap();
        let clean = file.to_yaml().unwrap();
        let again = parse(&clean).unwrap();
        assert_eq!(
            (&again.cluster.hosts, &again.cluster.settings),
            (&file.cluster.hosts, &file.cluster.settings)
        );
        assert_eq!((again.to_yaml().unwrap(), again.warnings), (clean.clone(), Vec::new()));
        for document in yaml_documents(&clean, "clean").unwrap() {
            conforms(
                &document["spec"],
                &schema["definitions"][document["kind"].as_str().unwrap()],
                &schema,
            );
        }
    }
}

#[test]
fn control_plane_files_read_back_the_same_and_bad_ones_are_refused() {
    let with =
        |files: &str| parse(&format!("{SEALER}\n---\nkind: ControlPlaneFiles\nfiles: {files}\n"));
    let file =
        with(r#"[{path: /etc/kubernetes/audit.yaml, content: "a: ${b}\n  {{c}}\n\n"}]"#).unwrap();
    let settings = &file.cluster.settings;
    assert_eq!(
        Vec::from_iter(settings.control_plane_files()),
        [("/etc/kubernetes/audit.yaml", "a: ${b}\n  {{c}}\n\n")]
    );
    let clean = file.to_yaml().unwrap();
    assert_eq!(&parse(&clean).unwrap().cluster.settings, settings);
    let schema: Value = serde_json::from_str(ClusterFile::SCHEMA).unwrap();
    let documents = yaml_documents(&clean, "clean").unwrap();
    let document = documents.iter().find(|it| it["kind"] == "ControlPlaneFiles").unwrap();
    conforms(document, &schema["definitions"]["ControlPlaneFiles"], &schema);

    let large = format!(
        "[{{path: /etc/a, content: {0}}}, {{path: /etc/b, content: {0}}}]",
        "x".repeat((1 << 20) + 1)
    );
    for (files, words) in [
        ("[{path: /etc/a}]", "either source or content"),
        ("[{path: /etc/a, source: a, content: b}]", "either source or content"),
        ("[{path: /etc/a, content: a}, {path: /etc/a, content: b}]", "listed twice"),
        ("[{path: audit.yaml, content: a}]", "cannot be the path"),
        ("[{path: /etc/a/../sealift/record.json, content: a}]", "cannot be the path"),
        ("[{path: /etc/kubernetes/pki/ca.key, content: a}]", "manages"),
        ("[{path: /etc/kubernetes/manifests/a.yaml, content: a}]", "manages"),
        (&large, "2 MiB"),
    ] {
        let error = with(files).err().unwrap().to_string();
        assert!(error.contains(words), "{error}");
    }
}

proptest::proptest! {
    #![proptest_config(proptest::prelude::ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(8),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_damaged_file_gives_a_cluster_that_converts_or_an_error_of_input(kubekey: bool, at in 0..1200usize, length in 0..12usize, with in "[ -~\n]{0,3}") {
        let mut text = if kubekey { KUBEKEY } else { SEALER }.to_owned();
        let at = at % (text.len() - length);
        text.replace_range(at..at + length, &with);
        match parse(&text) {
            Ok(file) => drop(file.to_yaml().unwrap()),
            Err(error) => assert_eq!(error.kind(), sealift_image::ErrorKind::Input, "{error}"),
        }
    }
}
