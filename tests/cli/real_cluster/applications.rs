//! Application images on a running cluster: charts, dropped objects, and parts for the hosts.

use std::process::{Child, Stdio};

use super::{Site, words};
use crate::support::{Ran, shop};

const GUARD: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: NAME}
webhooks:
  - name: guard.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    objectSelector: {matchLabels: {guarded: NAME}}
    clientConfig: {service: {namespace: default, name: SERVICE, port: 80}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
"#;
const DROPPED: &str = r#"
---
{apiVersion: v1, kind: Secret, metadata: {name: old}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
"#;
const KEPT: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: kept}, data: {a: image, b: image}}";
const GUARDED: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: guarded, labels: {guarded: guard}}}";
const SETTINGS: &str = "
kind: Application
spec:
  configs:
    - {name: greeter, namespace: greetings, values: {greeting: 'a \"site\" $value'}}
    - {name: guard, files: [{path: kept.yaml, strategy: merge, data: 'data: {b: site}'}]}
";

impl Site {
    /// Builds `name` from a Kubefile that starts from scratch, with busybox at hand.
    pub(super) fn build(&self, name: &str, lines: &str) {
        let (busybox, kubefile) = (
            format!("oci:{}/oci:busybox", shop::payload("1.34.3")),
            format!("FROM scratch\n{lines}\n"),
        );
        Ran::of(self.user.program("skopeo").args(["copy", &busybox, "oci:busybox:1"])).succeeds();
        self.user
            .write("Kubefile", kubefile)
            .sealift(&["build", "-t", name, "--offline", "--no-lock", "."])
            .succeeds();
    }
}

#[test]
#[ignore = "needs root, the lab and helm"]
fn slow_a_new_version_of_an_application_leaves_nothing_stale() {
    let site = Site::up(2);
    site.sealift("run shop:v1 --masters 10.77.0.11 --nodes 10.77.0.12").succeeds();
    let guard = |name: &str, service: &str| GUARD.replace("NAME", name).replace("SERVICE", service);
    site.kubectl(&format!("create -f - <<<'{}'", guard("forgotten", "gone")));
    site.kubectl("create configmap kept");
    site.user
        .write("Clusterfile", SETTINGS)
        .write("kept.yaml", KEPT)
        .write("guard.yaml", guard("guard", "shop") + DROPPED);
    site.user
        .write("chart/Chart.yaml", "apiVersion: v2\nname: greeter\nversion: 1.0.0")
        .write("chart/values.yaml", "greeting: hi");
    let greeting = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: greeting}\ndata: {text: {{ quote .Values.greeting }} }";
    site.user.write("chart/templates/greeting.yaml", greeting);
    let apps = "APP guard local://kept.yaml local://guard.yaml\nAPP greeter local://chart\nLAUNCH guard greeter";
    site.build("extras:v1", apps);
    let warnings =
        ["forgotten calls the Service default/gone", "takes over ConfigMap default/kept"];
    site.sealift("run extras:v1 -f Clusterfile").fails(0, &warnings);
    assert_eq!(
        site.kubectl("get -n greetings configmap greeting -o jsonpath={.data.text}"),
        r#"a "site" $value"#
    );
    assert_eq!(site.kubectl("get configmap kept -o jsonpath={.data.a},{.data.b}"), "image,site");
    site.lab.on(1, &format!("kubectl create -f - <<<'{GUARDED}'")).fails(1, &["guard.example.com"]);

    // Version 2 holds an object that version 1's webhook refuses, and finds the chart's release stuck and edited.
    site.kubectl("label -n greetings secret -l owner=helm status=pending-upgrade --overwrite");
    site.kubectl(r#"patch -n greetings configmap greeting -p '{"data": {"text": "by hand"}}'"#);
    site.user.write("guard.yaml", GUARDED);
    site.build("extras:v2", apps);
    let upgrade = site
        .sealift("upgrade extras:v2")
        .fails(0, &["PersistentVolumeClaim default/data is no longer wanted"]);
    assert!(!upgrade.stderr.contains("drain"), "{}", upgrade.stderr);
    let left = || {
        site.kubectl("get -o name --ignore-not-found validatingwebhookconfiguration/guard secret/old pvc/data configmap/guarded")
    };
    assert_eq!(left(), "persistentvolumeclaim/data\nconfigmap/guarded\n");

    site.kubectl("delete configmap guarded");
    assert!(
        site.sealift("status")
            .fails(1, &[])
            .stdout
            .contains("ConfigMap default/guarded is missing")
    );
    site.sealift("apply").succeeds();
    site.sealift("status").succeeds();

    site.sealift("uninstall extras --delete-data --yes").succeeds();
    assert_eq!(
        left() + &site.kubectl("get -n greetings configmap,secret -o name"),
        "configmap/kube-root-ca.crt\n"
    );
    site.sealift("status").succeeds();
    site.shop_answers_a_pod_on(2);
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_a_static_pod_or_service_that_crashes_gives_way_to_the_old_one() {
    let site = Site::up(2);
    let bare = site.traces(2);
    site.sealift("run shop:v1 --masters 10.77.0.11 --nodes 10.77.0.12").succeeds();
    let version = |name: &str, pod: &str, service: &str| {
        let container = serde_json::json!({"name": "main", "image": "busybox:1.35.0", "command": ["sh", "-c", pod]});
        let spec =
            serde_json::json!({"terminationGracePeriodSeconds": 1, "containers": [container]});
        site.user.write("pod.yaml", serde_json::json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "beacon"}, "spec": spec}).to_string());
        let unit =
            "[Service]\nExecStart=sh {{folder}}/ticker.sh\n[Install]\nWantedBy=multi-user.target\n";
        site.user.write("ticker.service", unit).write("ticker.sh", service);
        let parts = "STATICPOD --roles=node beacon pod.yaml\nSERVICE --roles=node ticker ticker.service ticker.sh";
        site.build(name, &format!("IMAGE --from=oci:busybox:1 busybox:1.35.0\n{parts}"));
    };
    let runs_version_1 = || {
        site.lab.eventually(1, "kubectl logs beacon-host2 | grep -x one && kubectl wait --for=condition=Ready pod/beacon-host2");
        site.lab.on(2, "systemctl is-active ticker && pgrep -fx 'sleep 1111111'").succeeds();
    };
    version("parts:v1", "echo one; sleep 999999", "exec sleep 1111111");
    site.sealift("run parts:v1").succeeds();
    runs_version_1();
    site.lab.on(1, "systemctl cat ticker").fails(1, &[]);

    version("parts:v2", "echo the beacon is broken; exit 1", "exec sleep 1111111");
    site.sealift("upgrade parts:v2")
        .fails(1, &["10.77.0.12", "the beacon is broken", "keeps crashing"]);
    runs_version_1();
    site.sealift("status").succeeds();

    version("parts:v3", "echo one; sleep 999999", "echo the ticker is broken; exit 1");
    site.sealift("upgrade parts:v3").fails(1, &["10.77.0.12", "the ticker is broken"]);
    runs_version_1();

    site.sealift("delete --all --yes").succeeds();
    site.is_as_before(2, &bare);
}

struct Stopped(Child);

impl Drop for Stopped {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
#[ignore = "needs root, the lab and docker-registry"]
fn slow_a_cluster_pulls_from_the_sites_registry_and_takes_only_signed_images() {
    let site = Site::up(2);
    let run =
        |line: &str| Ran::of(site.lab.program(&site.user, "sh").args(["-ec", line])).succeeds();
    run(
        "htpasswd -Bbc users site 'p\"ss $word'; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=site \
         -addext subjectAltName=IP:10.77.0.1 -keyout site.key -out site.crt",
    );
    let config = "{version: 0.1, storage: {filesystem: {rootdirectory: data}}, auth: {htpasswd: {realm: a, path: users}},
                   http: {addr: '10.77.0.1:5000', tls: {certificate: site.crt, key: site.key}}}";
    site.user.write("registry.yml", config);
    let mut registry = site.lab.program(&site.user, "docker-registry");
    let _registry = Stopped(
        registry
            .args(["serve", "registry.yml"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    site.lab.eventually(1, "curl -sk https://10.77.0.1:5000/v2/");
    let sealift = env!("CARGO_BIN_EXE_sealift");
    run(&format!(
        "printf %s 'p\"ss $word' | {sealift} login 10.77.0.1:5000 -u site --password-stdin --ca-file site.crt
         {sealift} push shop:v1 --container-images 10.77.0.1:5000/k8s --ca-file site.crt"
    ));
    let registry = "{domain: 10.77.0.1, port: 5000, prefix: k8s, username: site, password: 'p\"ss $word', caFile: site.crt}";
    site.write_clusterfile(&[1], &[2], &format!("registry: {{externalRegistry: {registry}}}"));

    site.build("note:v1", "CMD true");
    run(&format!("COSIGN_PASSWORD=x {sealift} sign --generate-key note:v1"));
    site.sealift("apply -f Clusterfile --key cosign.pub").fails(1, &["shop:v1 is refused"]);
    site.lab.on(1, "test ! -e /etc/sealift").succeeds();
    run(&format!("COSIGN_PASSWORD=x {sealift} sign --key cosign.key shop:v1"));
    site.sealift("apply -f Clusterfile --key cosign.pub").succeeds();
    site.shop_answers_a_pod_on(1);
    site.lab.on(1, "test ! -e /var/lib/sealift/my-cluster/rootfs/container-images && ! systemctl is-active sealift-mirror").succeeds();

    // The cluster remembers the key, also for an operator who has an unsigned copy and never heard of it.
    site.build("note:v2", "CMD false");
    site.sealift("run note:v2").fails(1, &["note:v2 is refused"]);
    site.sealift("stage note:v2").fails(1, &["note:v2 is refused"]);
    site.lab
        .as_root(&site.newcomer(), &words("apply --via 10.77.0.11"))
        .fails(1, &["shop:v1 is refused"]);
    site.sealift("run note:v1").succeeds();
}

const WIDGET: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: first}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: beside}}
";
const CRASHES: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: crashes}
spec:
  selector: {matchLabels: {app: crashes}}
  template:
    metadata: {labels: {app: crashes}}
    spec:
      containers: [{name: main, image: 'docker.io/library/busybox:1.35.0', command: [sh, -c, 'echo no licence; exit 3']}]
";

#[test]
#[ignore = "needs root and the lab"]
fn slow_a_deleted_definition_is_drift_and_a_pod_that_crashes_shows_why() {
    let site = Site::up(1);
    site.sealift("run shop:v1 --masters 10.77.0.11").succeeds();
    let busybox = "IMAGE --from=oci:busybox:1 busybox:1.35.0";
    site.user.write("widget.yaml", WIDGET).write("crashes.yaml", CRASHES);
    site.build("widgets:v1", "APP widgets local://widget.yaml\nLAUNCH widgets");
    site.sealift("run widgets:v1").succeeds();
    site.kubectl("delete crd widgets.example.com");
    site.lab.on(1, "rm -rf /root/.kube/cache").succeeds();
    let status = site.sealift("status").fails(1, &[]).stdout;
    assert!(status.contains("Widget default/first is missing"), "{status}");
    assert!(!status.contains("beside"), "{status}");
    site.sealift("apply").succeeds();
    site.kubectl("get widget first");

    // No step of a plan repairs this, and it is no success.
    site.kubectl(r#"patch deployment shop -p '{"spec": {"template": {"spec": {"nodeSelector": {"no": "such"}}}}}'"#);
    site.sealift("apply --timeout 5s").fails(1, &["Deployment default/shop is not ready"]);
    assert!(site.sealift("uninstall widgets --yes").succeeds().stdout.starts_with("Done."));
    site.kubectl("rollout undo deployment/shop");
    site.sealift("apply").succeeds();

    site.build(
        "crashes:v1",
        &format!("{busybox}\nAPP crashes local://crashes.yaml\nLAUNCH crashes"),
    );
    site.sealift("run crashes:v1 --timeout 30s").fails(1, &["keeps exiting", "no licence"]);
}
