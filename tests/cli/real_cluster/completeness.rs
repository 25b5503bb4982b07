//! Inputs, a chart's definitions, and an image that only an operator knows of.

use super::Site;
use crate::support::{Ran, shop};

const SECRET: &str = r#"
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: {{ required "set a password" .Values.auth.password | quote }}}
"#;
const PASSWORD: &str = r#"007,a=b: "c" \n $d {{ e }}"#;
/// Like a real one, it has the name of its image inside, and starts that once it runs.
const OPERATOR: &str = r#"
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: engines}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: [{kind: ServiceAccount, name: default, namespace: default}]
---
apiVersion: v1
kind: Pod
metadata: {name: manager}
spec:
  containers:
    - name: main
      image: busybox:1.35.0
      volumeMounts: [{name: host, mountPath: /host}, {name: token, mountPath: /host/run}]
      command:
        - sh
        - -c
        - |
          mkdir -p /host/run/secrets && cp -rL /var/run/secrets/kubernetes.io /host/run/secrets
          name=engine
          until chroot /host /usr/local/bin/kubectl --kubeconfig=/dev/null --cache-dir=/run/cache run -n default $name \
            --image=r.example/shop/$name:v1 --command -- sleep infinity; do sleep 1; done
          exec sleep infinity
  volumes: [{name: host, hostPath: {path: /}}, {name: token, emptyDir: {}}]
"#;

fn definition(kind: &str, short_name: &str) -> String {
    let (plural, schema) = (kind.to_lowercase() + "s", "{openAPIV3Schema: {type: object}}");
    format!(
        "---\napiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {{name: {plural}.a.example}}\n\
         spec:\n  group: a.example\n  scope: Namespaced\n  names: {{kind: {kind}, plural: {plural}, shortNames: [{short_name}]}}\n  \
         versions: [{{name: v1, served: true, storage: true, schema: {schema}}}]\n"
    )
}

#[test]
#[ignore = "needs root, the lab and helm"]
fn slow_a_site_s_password_reaches_a_chart_and_an_unbundled_image_fails_the_launch_by_name() {
    let site = Site::up(1);
    let (user, bare) = (&site.user, site.traces(1));
    let chart = "apiVersion: v2\nname: db\nversion: 1.0.0\ndependencies: [{name: extra, version: 1.0.0, condition: extra.enabled}]";
    user.write("db/Chart.yaml", chart).write("db/values.yaml", "auth: {}\nextra: {enabled: false}");
    user.write("db/templates/secret.yaml", SECRET)
        .write("db/crds/all.yaml", definition("Table", "old"));
    user.write("db/charts/extra/Chart.yaml", "apiVersion: v2\nname: extra\nversion: 1.0.0");
    user.write("db/charts/extra/crds/all.yaml", definition("Unwanted", "off1"));
    user.write("after.sh", "kubectl get secret db");
    let lines = "APP db db after.sh\nINPUT --secret --sample=stand-in --value=db:auth.password DB_PASSWORD The password\nLAUNCH db";
    site.build("db:v1", lines);
    let run = "run shop:v1 db:v1 --masters 10.77.0.11";
    site.sealift(run).fails(2, &["db:v1 needs a value for DB_PASSWORD", "Nothing was changed"]);
    site.is_as_before(1, &bare);
    user.write("password", PASSWORD);
    site.sealift(&format!("{run} --input-file DB_PASSWORD=password")).succeeds();

    // A new version changes a definition, adds one, and has an object of it.
    user.write("db/crds/all.yaml", definition("Table", "new") + &definition("View", "vw"));
    user.write(
        "db/templates/view.yaml",
        "{apiVersion: a.example/v1, kind: View, metadata: {name: first}}",
    );
    site.build("db:v2", lines);
    site.sealift("upgrade db:v2").succeeds();
    assert_eq!(site.kubectl("get secret db -o jsonpath={.data.password} | base64 -d"), PASSWORD);
    assert_eq!(site.kubectl("get crd -o jsonpath={..spec.names.shortNames}"), r#"["new"] ["vw"]"#);

    // The definitions stay as they are, since objects may have been stored by them.
    site.sealift("rollback").succeeds();
    assert_eq!(
        site.kubectl("get crd tables.a.example -o jsonpath={..spec.names.shortNames}"),
        r#"["new"]"#
    );

    let audit = |images: &str| {
        let kubeconfig = user.home().join("clusters/my-cluster/kubeconfig");
        let mut command = site.lab.program(user, env!("CARGO_BIN_EXE_sealift"));
        command.args(["audit", "--kubeconfig"]).arg(kubeconfig).args(images.split(' '));
        Ran::of(command.env("PATH", shop::payload("1.34.3") + "/bin:/usr/bin"))
    };
    assert_eq!(audit("shop:v1").succeeds().stdout, "");
    let (engine, lines) = (
        "r.example/shop/engine:v1",
        "IMAGE --from=oci:busybox:1 busybox:1.35.0\nAPP engines a.yaml\nLAUNCH engines",
    );
    user.write("a.yaml", OPERATOR);
    site.build("engines:v1", lines);
    // The second time, the pod is no longer new.
    for _ in 0..2 {
        site.sealift("run engines:v1").fails(
            1,
            &[&format!("needs {engine}, which no image has bundled"), "Pod default/engine"],
        );
    }
    site.lab.on(1, &format!("grep -x {engine} /run/sealift-mirror-misses")).succeeds();
    assert!(site.sealift("status").fails(1, &[]).stdout.contains(&format!("asked for {engine}")));
    let found = audit("shop:v1 engines:v1").fails(1, &["1 of the"]).stdout;
    assert_eq!(found, format!("IMAGE {engine} # Pod default/engine\n"));

    site.build(
        "engines:v2",
        &format!("{lines}\n{}", found.replace("IMAGE", "IMAGE --from=oci:busybox:1")),
    );
    site.sealift("upgrade engines:v2").succeeds();
    site.lab.eventually(1, "kubectl get pod engine | grep Running");
    audit("shop:v1 engines:v2").succeeds();
    assert_eq!(site.sealift("status --json").json()["missingImages"], serde_json::json!([]));
}
