//! Taking the chains of Kubernetes out of the kernel, on a host that has no iptables program.
//! kube-proxy brings its own, which keeps them in nftables.

use serde_json::{Value, json};

/// What `nft -j -f` needs to remove the chains whose names start with one of `prefixes`, and the
/// jumps to them, given what `nft -j list ruleset` printed. A table that had nothing else goes too.
pub(super) fn removal_of_chains(ruleset: &Value, prefixes: &[&str]) -> Vec<Value> {
    let is_ours = |chain: &Value| {
        chain.as_str().is_some_and(|it| prefixes.iter().any(|prefix| it.starts_with(prefix)))
    };
    let all = || {
        ruleset["nftables"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it.as_object()?.iter().next())
    };
    let leads_to_ours = |rule: &Value| {
        let mut steps = rule["expr"].as_array().into_iter().flatten();
        steps.any(|step| is_ours(&step["jump"]["target"]) || is_ours(&step["goto"]["target"]))
    };
    let mut commands = Vec::new();
    for (_, table) in all().filter(|(kind, _)| *kind == "table") {
        let (family, name) = (&table["family"], &table["name"]);
        let inside = || all().filter(|(_, it)| it["family"] == *family && it["table"] == *name);
        let chains: Vec<Value> = inside()
            .filter(|(kind, it)| *kind == "chain" && is_ours(&it["name"]))
            .map(|(_, it)| json!({"chain": {"family": family, "table": name, "name": it["name"]}}))
            .collect();
        let is_users = |(kind, it): (&String, &Value)| match kind.as_str() {
            "chain" => !is_ours(&it["name"]) && it["policy"] != "accept",
            "rule" => !is_ours(&it["chain"]) && !leads_to_ours(it),
            _ => true,
        };
        if !chains.is_empty() && !inside().any(is_users) {
            commands.push(json!({"delete": {"table": {"family": family, "name": name}}}));
            continue;
        }
        let jumps = inside()
            .filter(|(kind, it)| *kind == "rule" && !is_ours(&it["chain"]) && leads_to_ours(it));
        commands.extend(jumps.map(|(_, it)| {
            json!({"delete": {"rule": {"family": family, "table": name, "chain": it["chain"], "handle": it["handle"]}}})
        }));
        for verb in ["flush", "delete"] {
            commands.extend(chains.iter().map(|chain| json!({verb: chain})));
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_stays_while_the_user_has_a_rule_in_it() {
        let table = |name: &str, users: &[Value]| {
            let jump = json!([{"jump": {"target": "KUBE-A"}}]);
            let ours = [
                json!({"table": {"family": "ip", "name": name}}),
                json!({"chain": {"family": "ip", "table": name, "name": "INPUT", "policy": "accept"}}),
                json!({"chain": {"family": "ip", "table": name, "name": "KUBE-A"}}),
                json!({"rule": {"family": "ip", "table": name, "chain": "INPUT", "handle": 7, "expr": jump}}),
            ];
            [&ours[..], users].concat()
        };
        let users = json!({"rule": {"family": "ip", "table": "filter", "chain": "INPUT", "handle": 8, "expr": [{"drop": null}]}});
        let ruleset = [table("nat", &[]), table("filter", &[users])].concat();
        let chain = json!({"chain": {"family": "ip", "table": "filter", "name": "KUBE-A"}});
        assert_eq!(
            removal_of_chains(&json!({"nftables": ruleset}), &["KUBE-"]),
            [
                json!({"delete": {"table": {"family": "ip", "name": "nat"}}}),
                json!({"delete": {"rule": {"family": "ip", "table": "filter", "chain": "INPUT", "handle": 7}}}),
                json!({"flush": chain}),
                json!({"delete": chain}),
            ]
        );
    }
}
