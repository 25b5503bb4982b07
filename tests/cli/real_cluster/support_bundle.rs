//! What a vendor learns from a site's support bundle, and what it must not.

use super::Site;

/// `GENERATED` is a password that sealift never saw, as a chart or an operator makes one.
const TILL: &str = r#"apiVersion: apps/v1
kind: Deployment
metadata: { name: till }
spec:
  selector: { matchLabels: { app: till } }
  template:
    metadata: { labels: { app: till } }
    spec:
      containers:
        - name: till
          image: busybox:1.35.0
          envFrom: [{ secretRef: { name: till } }]
          command:
            - sh
            - -c
            - echo "session key $GENERATED"; echo "FATAL the database refuses till:$PASSWORD"; echo bye; exit 1
---
apiVersion: v1
kind: Pod
metadata: { name: homeless }
spec:
  nodeSelector: { disk: none }
  containers: [{ name: idle, image: "busybox:1.35.0" }]
"#;

const KUBEFILE: &str = r#"FROM shop:v1
INPUT --secret PASSWORD For the database
COLLECT secret kubectl get secret till -o yaml
"#;

#[test]
#[ignore = "needs root"]
fn slow_the_summary_has_the_fatal_line_of_a_crash_loop_and_no_file_has_its_passwords() {
    let site = Site::up(1);
    site.user.write("Kubefile", KUBEFILE).types("sealift build --offline -t till:v1 .").succeeds();
    site.sealift("run till:v1 --masters 10.77.0.11 --input PASSWORD=given-pa55word").succeeds();
    site.kubectl("create secret generic till --from-literal=PASSWORD=given-pa55word --from-literal=GENERATED=made-pa55word");
    site.kubectl(&format!("create -f - <<'END'\n{TILL}END"));
    site.lab.eventually(1, "kubectl logs --previous deploy/till | grep made-pa55word");

    let gather = || {
        site.sealift("support-bundle -o s.tgz").succeeds();
        // The password in base64 too, as the collector prints it.
        let script = "rm -rf *-support; tar -xzf s.tgz; tar -tzf s.tgz | sed -n 1p | grep -q summary.txt; cd *-support
                      ! grep -r -e pa55word -e bWFkZS1wYTU1 -e Z2l2ZW4tcGE1 . && cat summary.txt";
        site.user.shell(script).succeeds().stdout
    };
    let summary = gather();
    for words in [
        "container till: ",
        "> FATAL the database refuses till:${PASSWORD}",
        "default/homeless: Pending: Unschedulable",
    ] {
        assert!(summary.contains(words), "no {words:?} in\n{summary}");
    }
    site.user
        .shell(r"cd *-support; grep 'session key \[secret\]' pods/default/till-*/*; ls pods/default/till-*/till.previous.log operator/*-run-*
                 grep 'GENERATED: \[secret\]' collectors/base/secret/10.77.0.11.txt")
        .succeeds();

    site.lab.on(1, "mv /etc/kubernetes/manifests/kube-apiserver.yaml /root").succeeds();
    site.lab.eventually(1, "! kubectl get --raw /version");
    let summary = gather();
    assert!(summary.contains("the values of Secrets are not blanked"), "{summary}");
}
