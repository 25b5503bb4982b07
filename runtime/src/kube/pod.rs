//! The pods that a drain evicts, and the Nodes that could take them.

use std::collections::BTreeMap;

use sealift_image::{Result, oci};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::kubectl::Api;
use super::node::Node;

/// Only these fields, as the whole list can take hundreds of megabytes.
const POD_FIELDS: [&str; 8] = [
    ".metadata.namespace",
    ".metadata.name",
    ".spec.nodeName",
    ".metadata.ownerReferences[0].kind",
    ".spec.tolerations",
    ".spec.nodeSelector",
    ".spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms",
    ".spec.volumes[*].persistentVolumeClaim.claimName",
];
const VOLUME_FIELDS: [&str; 3] = [
    ".spec.claimRef.namespace",
    ".spec.claimRef.name",
    ".spec.nodeAffinity.required.nodeSelectorTerms",
];

#[derive(Debug, Clone, Default)]
pub(crate) struct Pod {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) node: String,
    /// Whether a controller makes another once it is evicted.
    is_replaced: bool,
    tolerations: Vec<Toleration>,
    selector: BTreeMap<String, String>,
    /// Its own, and that of each of its volumes. A Node must match one term of each.
    affinities: Vec<Vec<Term>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

/// All that run, less those of DaemonSets and static pods.
pub(crate) async fn evictable(api: &Api) -> Result<Vec<Pod>> {
    let table = |fields: &[&str]| {
        let fields: Vec<String> = fields.iter().map(|field| format!("{{{field}}}")).collect();
        format!(r#"-o=jsonpath={{range .items[*]}}{}{{"|\n"}}{{end}}"#, fields.join(r#"{"\t"}"#))
    };
    let (pods, volumes) = (table(&POD_FIELDS), table(&VOLUME_FIELDS));
    let running = "--field-selector=status.phase!=Succeeded,status.phase!=Failed";
    let (pods, volumes) = tokio::try_join!(
        api.host.run(api.kubectl(["get", "pods", "-A", running, &pods])),
        api.host.run(api.kubectl(["get", "persistentvolumes", &volumes])),
    )?;
    parse(&String::from_utf8_lossy(&pods.stdout), &String::from_utf8_lossy(&volumes.stdout))
}

fn parse(pods: &str, volumes: &str) -> Result<Vec<Pod>> {
    fn rows<const N: usize>(table: &str) -> impl Iterator<Item = [&str; N]> {
        table
            .split_terminator("|\n")
            .filter_map(|row| row.split('\t').collect::<Vec<_>>().try_into().ok())
    }
    fn cell<T: DeserializeOwned + Default>(json: &str) -> Result<T> {
        if json.is_empty() {
            Ok(T::default())
        } else {
            oci::parse(json.as_bytes(), "the list of pods")
        }
    }
    let volumes: BTreeMap<_, _> =
        rows(volumes).map(|[namespace, claim, terms]| ((namespace, claim), terms)).collect();
    let mut all = Vec::new();
    for [namespace, name, node, owner, tolerations, selector, terms, claims] in rows(pods) {
        if ["DaemonSet", "Node"].contains(&owner) {
            continue;
        }
        let of_volumes =
            claims.split_whitespace().filter_map(|claim| volumes.get(&(namespace, claim)).copied());
        all.push(Pod {
            namespace: namespace.into(),
            name: name.into(),
            node: node.into(),
            is_replaced: !owner.is_empty(),
            tolerations: cell(tolerations)?,
            selector: cell(selector)?,
            affinities: of_volumes
                .chain([terms])
                .filter(|it| !it.is_empty())
                .map(cell)
                .collect::<Result<_>>()?,
        });
    }
    Ok(all)
}

impl Pod {
    /// Whether it would start again on `node`. Free resources and other pods are not considered.
    pub(crate) fn can_move_to(&self, node: &Node) -> bool {
        let labels = &node.metadata.labels;
        let tolerates = node.repelling_taints().all(|taint| {
            self.tolerations.iter().any(|it| {
                let is_any = it.operator == "Exists";
                (it.key == taint.key || (is_any && it.key.is_empty()))
                    && (is_any || it.value == taint.value)
                    && (it.effect.is_empty() || it.effect == taint.effect)
            })
        });
        let matches = |term: &Term| {
            term.match_expressions.iter().all(|it| it.holds(labels.get(&it.key)))
                && term.match_fields.iter().all(|it| it.holds(Some(&node.metadata.name)))
        };
        self.is_replaced
            && tolerates
            && self.selector.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.affinities.iter().all(|terms| terms.iter().any(matches))
    }
}

impl Requirement {
    fn holds(&self, value: Option<&String>) -> bool {
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = number(value).zip(number(self.values.first()));
        match self.operator.as_str() {
            "In" => value.is_some_and(|value| self.values.contains(value)),
            "NotIn" => value.is_none_or(|value| !self.values.contains(value)),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers.is_some_and(|(has, limit)| has > limit),
            "Lt" => numbers.is_some_and(|(has, limit)| has < limit),
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn taints_selectors_local_volumes_and_the_lack_of_a_controller_keep_a_pod_from_moving() {
        let pods = [
            "a\tplain\tone\tReplicaSet\t\t\t\t",
            "a\ttolerant\tone\tReplicaSet\t[{\"key\":\"gpu\",\"operator\":\"Exists\"}]\t\t\t",
            "a\tpicky\tone\tReplicaSet\t\t{\"disk\":\"ssd\"}\t\t",
            "a\tdatabase\tone\tStatefulSet\t\t\t\tlogs data",
            "a\tbare\tone\t\t\t\t\t",
            "a\tdaemon\tone\tDaemonSet\t\t\t\t",
        ];
        let volume = r#"[{"matchExpressions":[{"key":"host","operator":"In","values":["one"]}]}]"#;
        let pods = parse(&(pods.join("|\n") + "|\n"), &format!("a\tdata\t{volume}|\n")).unwrap();
        let moving = |taints| {
            let node = json!({"metadata": {"labels": {"host": "two"}}, "spec": {"taints": taints}});
            let node: Node = serde_json::from_value(node).unwrap();
            pods.iter()
                .filter(|pod| pod.can_move_to(&node))
                .map(|pod| pod.name.as_str())
                .collect::<Vec<_>>()
        };
        assert_eq!(pods.len(), 5);
        assert_eq!(
            moving(json!([{"key": "gpu", "effect": "PreferNoSchedule"}])),
            ["plain", "tolerant"]
        );
        assert_eq!(moving(json!([{"key": "gpu", "effect": "NoSchedule"}])), ["tolerant"]);
    }
}
