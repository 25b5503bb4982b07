//! New addresses for a cluster, and what they change in its record.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use sealift_image::{Error, Result};
use sealift_transfer::HostAddress;
use serde_json::Value;

use super::member::Member;
use super::record::Record;
use crate::spec::live_settings::LiveSettings;
use crate::spec::network::NetworkMode;

/// Says where each host now is, and not what it moved from. So it can be applied to any copy of the
/// record, also to one that has it already, and two hosts can exchange their addresses.
#[derive(Debug, Clone, Default)]
pub(crate) struct NewAddresses {
    cluster_id: String,
    pub(crate) hosts: Vec<MovedHost>,
    api_vip: Option<IpAddr>,
    /// By the JSON pointer of its place in the ClusterConfiguration.
    endpoints: BTreeMap<String, IpAddr>,
}

#[derive(Debug, Clone)]
pub(crate) struct MovedHost {
    /// As the record had it.
    pub(crate) member: Member,
    pub(crate) address: HostAddress,
    node_ip: Option<IpAddr>,
}

impl MovedHost {
    fn is(&self, other: &Member) -> bool {
        match self.member.node.as_ref().zip(other.node.as_ref()) {
            Some((one, other)) => one.name == other.name,
            None => {
                self.member.host_key == other.host_key
                    && [&self.member.address, &self.address].contains(&&other.address)
            }
        }
    }
}

impl NewAddresses {
    pub(crate) fn is_empty(&self) -> bool {
        self.cluster_id.is_empty()
    }

    /// Notes that whatever `record` has at `known` is now at `new`. Says whether it has anything there.
    pub(crate) fn add(
        &mut self,
        record: &Record,
        known: &HostAddress,
        new: &HostAddress,
    ) -> Result<bool> {
        let is_known = |ip: Option<IpAddr>| ip.is_some() && ip == known.ip();
        let new_ip = |old: IpAddr| match new.ip() {
            Some(ip) if ip.is_ipv4() == old.is_ipv4() => Ok(ip),
            Some(_) => Err(Error::input(format!("{known}={new} changes the IP version"))
                .with_help("a cluster keeps the IP version that it was installed with")),
            None => Err(Error::input(format!("{new} is a name, and {old} needs an IP address"))),
        };
        self.cluster_id.clone_from(&record.id);
        if let Some(vip) = record.settings.api_vip.filter(|it| is_known(Some(*it))) {
            self.api_vip = Some(new_ip(vip)?);
        }
        for (place, ip) in endpoints(&record.settings.kubeadm) {
            if is_known(Some(ip)) {
                self.endpoints.insert(place, new_ip(ip)?);
            }
        }

        let Some(member) = record.host_at(known) else { return Ok(record.has_api_at(known)) };
        let earlier = self.hosts.extract_if(.., |it| it.is(member)).next();
        let mut host = earlier.unwrap_or_else(|| MovedHost {
            member: member.clone(),
            address: member.address.clone(),
            node_ip: None,
        });
        let node_ip = member.node.as_ref().map(|node| node.ip);
        let is_for_ssh = record.meant_by(known).is_some();
        if is_for_ssh {
            host.address = new.with_port(new.port().or(member.address.port()));
        }
        if is_known(node_ip) || (is_for_ssh && member.address.ip() == node_ip) {
            host.node_ip = node_ip.map(new_ip).transpose()?;
        }
        self.hosts.push(host);
        Ok(true)
    }

    /// Gives the settings of an earlier `record`, such as a backup's, the addresses that are in `live`.
    pub(crate) fn follow(live: &Record, record: &mut Record) {
        let host = |member: &Member| MovedHost {
            member: member.clone(),
            address: member.address.clone(),
            node_ip: member.node.as_ref().map(|node| node.ip),
        };
        let (hosts, endpoints) =
            (live.members.iter().map(host).collect(), endpoints(&live.settings.kubeadm));
        Self { cluster_id: live.id.clone(), hosts, api_vip: live.settings.api_vip, endpoints }
            .replace_in(record);
    }

    /// Says whether `record` had other addresses.
    pub(crate) fn apply(&self, record: &mut Record) -> bool {
        if record.id != self.cluster_id {
            return false;
        }
        let before = record.clone();
        let addresses = self.replace_in(record);
        if let Some(previous) = &mut record.previous {
            self.replace_in(&mut previous.record);
            if let Some(snapshot) = &mut previous.snapshot {
                let holders = snapshot.holders.iter().map(|it| addresses.get(it).unwrap_or(it));
                snapshot.holders = holders.cloned().collect();
            }
        }
        note_work(record, &before);
        *record != before
    }

    /// Gives the hosts' new addresses by their old ones.
    fn replace_in(&self, record: &mut Record) -> BTreeMap<HostAddress, HostAddress> {
        let (mut addresses, mut ips) = (BTreeMap::new(), BTreeMap::new());
        for member in &mut record.members {
            let Some(moved) = self.hosts.iter().find(|it| it.is(member)) else { continue };
            let old = std::mem::replace(&mut member.spec.address, moved.address.clone());
            ips.extend(old.ip().zip(moved.address.ip()));
            addresses.insert(old, moved.address.clone());
            record.former.remove(&moved.address);
            if let Some((node, ip)) = member.node.as_mut().zip(moved.node_ip) {
                ips.insert(std::mem::replace(&mut node.ip, ip), ip);
                member.spec.node_ip = member.spec.node_ip.map(|_| ip);
            }
        }
        for founder in record.kubernetes.iter_mut().flat_map(|it| &mut it.founder) {
            *founder = addresses.get(founder).unwrap_or(founder).clone();
        }
        let settings = &mut record.settings;
        ips.extend(settings.api_vip.zip(self.api_vip));
        for alias in &mut settings.host_aliases {
            alias.ip = *ips.get(&alias.ip).unwrap_or(&alias.ip);
        }
        for selector in settings.hooks.iter_mut().flat_map(|hook| &mut hook.on) {
            if let Some(new) = selector.parse().ok().and_then(|it: HostAddress| addresses.get(&it))
            {
                *selector = new.to_string();
            }
        }
        let mut live = settings.live();
        for LiveSettings { kubeadm, api_vip, .. } in
            record.previous_settings.iter_mut().chain([&mut live])
        {
            *api_vip = api_vip.map(|old| self.api_vip.unwrap_or(old));
            self.endpoints.iter().for_each(|(place, ip)| set_endpoint(kubeadm, place, *ip));
        }
        settings.set_live(live);
        addresses
    }
}

/// Marks the hosts whose certificates and configuration have an address of `before`.
fn note_work(record: &mut Record, before: &Record) {
    let (had, now) = (&before.settings, &record.settings);
    let [had_endpoints, now_endpoints] = [had, now].map(|it| endpoints(&it.kubeadm));
    let has_new_endpoint = had_endpoints.get(API_ENDPOINT) != now_endpoints.get(API_ENDPOINT);
    let has_new_api = had_endpoints != now_endpoints || had.api_vip != now.api_vip;
    let Some(kubernetes) = &mut record.kubernetes else { return };
    if has_new_api {
        kubernetes.published.clear();
    }
    for (member, earlier) in record.members.iter_mut().zip(&before.members) {
        let Some((node, earlier)) = member.node.as_ref().zip(earlier.node.as_ref()) else {
            continue;
        };
        if node.ip != earlier.ip {
            let ips = member.readdressing.get_or_insert_default();
            ips.insert(earlier.ip);
            ips.remove(&node.ip);
            // Plain routes may not work on the new network.
            record.pod_network.undecided =
                now.network.mode.map_or(record.manages_hosts, |it| it == NetworkMode::Auto);
        } else if has_new_endpoint || (has_new_api && member.is_master()) {
            member.readdressing.get_or_insert_default();
        }
    }
}

const CLUSTER: &str = "ClusterConfiguration";
const API_ENDPOINT: &str = "/controlPlaneEndpoint";

/// What comes before the address in `https://10.0.0.1:2379`, and the address.
fn split_endpoint(value: &Value) -> Option<(&str, HostAddress)> {
    let text = value.as_str()?;
    let (scheme, address) = text.split_at(text.find("://").map_or(0, |at| at + 3));
    Some((scheme, address.trim_end_matches('/').parse().ok()?))
}

/// Those of the API and of an external etcd that are no names, by their JSON pointers.
fn endpoints(documents: &BTreeMap<String, Value>) -> BTreeMap<String, IpAddr> {
    let at = |place: &str| documents.get(CLUSTER)?.pointer(place);
    let etcd = (0..)
        .map(|index| format!("/etcd/external/endpoints/{index}"))
        .take_while(|it| at(it).is_some());
    let found = |place: String| Some((place.clone(), split_endpoint(at(&place)?)?.1.ip()?));
    etcd.chain([API_ENDPOINT.into()]).filter_map(found).collect()
}

fn set_endpoint(documents: &mut BTreeMap<String, Value>, place: &str, ip: IpAddr) {
    if let Some(value) = documents.get_mut(CLUSTER).and_then(|it| it.pointer_mut(place))
        && let Some((scheme, had)) = split_endpoint(value)
        && had.ip().is_some_and(|had| had != ip)
    {
        let address =
            had.port().map_or(ip.to_string(), |port| SocketAddr::new(ip, port).to_string());
        *value = format!("{scheme}{address}").into();
    }
}

impl Record {
    /// Whether that is the floating address, or an endpoint of the API or of an external etcd.
    pub(crate) fn has_api_at(&self, address: &HostAddress) -> bool {
        let mut all = endpoints(&self.settings.kubeadm).into_values().chain(self.settings.api_vip);
        all.any(|ip| Some(ip) == address.ip())
    }

    pub(crate) fn is_readdressing(&self) -> bool {
        self.members.iter().any(|member| member.readdressing.is_some())
    }

    /// The member that is reached at `address`, or whose Node has it.
    pub(crate) fn host_at(&self, address: &HostAddress) -> Option<&Member> {
        let has_it = |it: &&Member| it.node.as_ref().is_some_and(|it| Some(it.ip) == address.ip());
        self.meant_by(address).or_else(|| self.members.iter().find(has_it))
    }

    /// Whether etcd may know two control-plane hosts by one address.
    pub(crate) fn has_reused_peer_address(&self) -> bool {
        let ips = self.masters().flat_map(|master| {
            master.node.iter().map(|node| &node.ip).chain(master.readdressing.iter().flatten())
        });
        let mut seen = BTreeSet::new();
        !ips.into_iter().all(|ip| seen.insert(ip))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::spec::cluster::HostAlias;
    use crate::spec::host::{HostSpec, Role};
    use crate::state::kubernetes::Kubernetes;
    use crate::state::member::NodeIdentity;
    use crate::state::pki::MirrorKeys;

    /// Control-plane hosts, each an SSH address and its Node's.
    fn record(hosts: &[(&str, &str)]) -> Record {
        let mut record = Record::new("c".parse().unwrap(), "/d".parse().unwrap()).unwrap();
        let version = semver::Version::new(1, 37, 0);
        record.kubernetes =
            Some(Kubernetes::new("kubeadm", version, MirrorKeys::generate().unwrap()));
        for (at, (address, ip)) in hosts.iter().enumerate() {
            let name = format!("host{at}").parse().unwrap();
            record.members.push(Member {
                node: Some(NodeIdentity { name, ip: ip.parse().unwrap() }),
                ..Member::new(HostSpec::new(address.parse().unwrap(), Role::Master))
            });
        }
        record
    }

    fn moved(record: &Record, pairs: &[(&str, &str)]) -> Record {
        let (mut addresses, mut moved) = (NewAddresses::default(), record.clone());
        for (old, new) in pairs {
            assert!(addresses.add(record, &old.parse().unwrap(), &new.parse().unwrap()).unwrap());
        }
        assert!(addresses.apply(&mut moved));
        assert!(!addresses.apply(&mut moved), "a second time changes it again");
        moved
    }

    fn hosts(record: &Record) -> Vec<String> {
        let line = |it: &Member| {
            format!("{} {} {:?}", it.address, it.node.as_ref().unwrap().ip, it.readdressing)
        };
        record.members.iter().map(line).collect()
    }

    #[test]
    fn a_pair_moves_the_ssh_address_or_the_nodes_or_both() {
        let before = record(&[
            ("10.0.0.1:2222", "10.0.0.1"),
            ("db.example", "10.0.0.2"),
            ("192.168.0.3", "10.0.0.3"),
            ("10.0.0.4", "10.0.0.4"),
        ]);
        let pairs =
            [("10.0.0.1", "10.1.0.1"), ("10.0.0.2", "10.1.0.2"), ("192.168.0.3", "192.168.1.3")];
        let expected = [
            "10.1.0.1:2222 10.1.0.1 Some({10.0.0.1})",
            "db.example 10.1.0.2 Some({10.0.0.2})",
            "192.168.1.3 10.0.0.3 None",
            "10.0.0.4 10.0.0.4 None",
        ];
        assert_eq!(hosts(&moved(&before, &pairs)), expected);
    }

    #[test]
    fn two_hosts_exchange_their_addresses_and_the_endpoint_follows_its_host() {
        let mut before = record(&[("10.0.0.1", "10.0.0.1"), ("10.0.0.2", "10.0.0.2")]);
        let document = json!({"controlPlaneEndpoint": "10.0.0.1:6443"});
        before.settings.kubeadm.insert("ClusterConfiguration".into(), document);
        let after = moved(&before, &[("10.0.0.1", "10.0.0.2"), ("10.0.0.2", "10.0.0.1")]);
        let expected = ["10.0.0.2 10.0.0.2 Some({10.0.0.1})", "10.0.0.1 10.0.0.1 Some({10.0.0.2})"];
        assert_eq!(hosts(&after), expected);
        assert_eq!(after.settings.kubeadm[CLUSTER]["controlPlaneEndpoint"], "10.0.0.2:6443");
        assert!(after.has_reused_peer_address() && !before.has_reused_peer_address());
    }

    #[test]
    fn an_external_etcd_moves_and_a_backups_settings_follow_the_hosts() {
        let mut before = record(&[("192.168.0.1", "10.0.0.1")]);
        let etcd = |ip| json!({"etcd": {"external": {"endpoints": ["https://etcd.example:2379", format!("https://{ip}:2379")]}}});
        before.settings.kubeadm.insert(CLUSTER.into(), etcd("10.0.0.9"));
        let alias = |ip: &str| HostAlias { ip: ip.parse().unwrap(), hostnames: vec!["one".into()] };
        before.settings.host_aliases = vec![alias("192.168.0.1"), alias("10.0.0.1")];
        let after = moved(
            &before,
            &[("10.0.0.9", "10.1.0.9"), ("192.168.0.1", "10.1.0.1"), ("10.0.0.1", "10.1.0.1")],
        );
        assert_eq!(after.settings.kubeadm[CLUSTER], etcd("10.1.0.9"));
        assert_eq!(after.settings.host_aliases, [alias("10.1.0.1"), alias("10.1.0.1")]);
        NewAddresses::follow(&after, &mut before);
        assert_eq!(before.settings, after.settings);
    }

    #[test]
    fn a_new_floating_address_needs_new_certificates_and_version_2() {
        let mut before = record(&[("10.0.0.1", "10.0.0.1")]);
        before.settings.api_vip = Some([10, 0, 0, 100].into());
        let mut after = moved(&before, &[("10.0.0.100", "10.0.0.200")]);
        assert_eq!(after.settings.api_vip, Some([10, 0, 0, 200].into()));
        assert_eq!(hosts(&after), ["10.0.0.1 10.0.0.1 Some({})"]);
        after.settings.api_vip = None;
        assert_eq!((after.needed_version(), record(&[]).needed_version()), (2, 1));
    }
}
