//! Taking the chains of Kubernetes and its network out of iptables.

/// What `iptables-restore --noflush` needs to remove the chains whose names start with one of
/// `prefixes`, and the jumps to them, given what `iptables-save` printed.
pub(super) fn removal_of_chains(saved: &str, prefixes: &[&str]) -> String {
    let is_ours = |chain: &str| prefixes.iter().any(|prefix| chain.starts_with(prefix));
    let (mut script, mut table, mut jumps, mut chains) =
        (String::new(), "", Vec::new(), Vec::new());
    for line in saved.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [name] if name.starts_with('*') => table = name,
            [chain, ..] if chain.strip_prefix(':').is_some_and(is_ours) => chains.push(&chain[1..]),
            ["-A", chain, .., "-j" | "-g", target] if !is_ours(chain) && is_ours(target) => {
                jumps.push(&line[3..]);
            }
            ["COMMIT"] if !chains.is_empty() => {
                script += &format!("{table}\n");
                script.extend(jumps.drain(..).map(|jump| format!("-D {jump}\n")));
                script.extend(chains.iter().map(|chain| format!("-F {chain}\n")));
                script.extend(chains.drain(..).map(|chain| format!("-X {chain}\n")));
                script += "COMMIT\n";
            }
            _ => {}
        }
    }
    script
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_chains_and_the_jumps_to_them_go() {
        let saved = "*filter\n:INPUT ACCEPT [0:0]\n:KUBE-A - [0:0]\n:MINE - [0:0]\n\
            -A INPUT -m comment --comment \"for KUBE-A\" -j KUBE-A\n-A INPUT -j MINE\n\
            -A KUBE-A -j KUBE-A\nCOMMIT\n*nat\n:OUTPUT ACCEPT [0:0]\nCOMMIT\n";
        assert_eq!(
            removal_of_chains(saved, &["KUBE-"]),
            "*filter\n-D INPUT -m comment --comment \"for KUBE-A\" -j KUBE-A\n-F KUBE-A\n-X KUBE-A\nCOMMIT\n"
        );
    }
}
