//! What the probes, kubectl and etcdctl print on a simulated host.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::BoxFuture;
use sealift_image::{Digest, Error, Platform, Result};
use sealift_transfer::{Command, HostAddress, Output};
use serde_json::{Value, json};

use super::agent::file_name;
use super::network::{Link, State};
use super::settings::{API_SERVER, ETCD, Process};
use super::world::{
    Cordon, Data, EtcdMember, HostId, Machine, Node, World, address_on, host_in, subnet_in,
};
use crate::kube::etcd::PEER_URL_FLAG;
use crate::kube::node::CORDONED;
use crate::shell::Shell;
use crate::state::clock::now;
use crate::state::paths::{MISSES, RECORD};
use crate::state::revision::Revision;

impl Shell for Link {
    fn address(&self) -> &HostAddress {
        &self.address
    }

    fn platform(&self) -> &Platform {
        &self.platform
    }

    fn host_key(&self) -> Option<&str> {
        None
    }

    fn run(&self, command: Command) -> BoxFuture<'_, Result<Output>> {
        Box::pin(async move {
            let stdout =
                self.act(command.name(), |state| answer(state, self.host, &command)).await?;
            Ok(Output { status: 0, stdout: stdout.into(), stderr: Vec::new() })
        })
    }

    fn try_run(&self, command: Command) -> BoxFuture<'_, Result<Output>> {
        Box::pin(async move {
            let printed = self.act(command.name(), |state| Ok(answer(state, self.host, &command)));
            Ok(match printed.await? {
                Ok(text) => Output { status: 0, stdout: text.into(), stderr: Vec::new() },
                Err(error) => {
                    Output { status: 1, stdout: Vec::new(), stderr: error.message().into() }
                }
            })
        })
    }
}

fn answer(state: &mut State, host: HostId, command: &Command) -> Result<String> {
    let args: Vec<&str> = command.arguments().iter().map(String::as_str).collect();
    let machine = &mut state.world.hosts[host];
    match (command.name(), &args[..]) {
        ("reading the receipt", _) => {
            let files = [("receipt", &machine.receipt), ("record", &machine.record)].into_iter();
            Ok(files
                .filter_map(|(name, it)| {
                    Some(format!("{name} {}\n", STANDARD.encode(&**it.as_ref()?)))
                })
                .collect())
        }
        ("gathering facts", _) => Ok(facts(host, machine)),
        (
            "reading the certificates"
            | "sync"
            | "journalctl"
            | "containerd"
            | "probing ports"
            | "looking for volumes"
            | "looking at the system",
            _,
        )
        | ("systemctl", ["show", ..]) => Ok(String::new()),
        ("systemctl", ["restart", units @ ..]) => {
            machine.started.extend(units.iter().map(|it| (*it).into()));
            machine.kubelet.take_if(|_| units.contains(&"kubelet"));
            Ok(String::new())
        }
        ("the shell", [_, text, ..]) => {
            state.world.data_from(host)?.application =
                text.strip_prefix("./start ").map(Into::into);
            Ok(String::new())
        }
        ("cat", [MISSES]) => Ok(String::new()),
        ("cat" | "dd", [path, ..]) => read(machine, path),
        ("sha256sum", [path]) => Ok(Digest::of(read(machine, path)?.as_bytes()).hex()),
        ("uploading the backup", _) => {
            let read = |name| {
                std::fs::read_to_string(state.upload.as_ref().unwrap().path().join(name)).unwrap()
            };
            machine.snapshots.insert(
                "restored".into(),
                (read("etcd.db").parse().unwrap(), read("record.json").into()),
            );
            Ok(String::new())
        }
        ("etcdctl", [_, _, _, _, _, args @ ..]) => etcdctl(&mut state.world, host, args),
        (name, ["--request-timeout=15s", args @ ..] | args) if name.starts_with("kubectl") => {
            kubectl(&mut state.world, host, args)
        }
        (name, _) => panic!("{name} {args:?} is not simulated"),
    }
}

fn read(machine: &Machine, path: &str) -> Result<String> {
    let (folder, name) = path.rsplit_once('/').unwrap();
    let snapshot = machine.snapshots.get(file_name(folder));
    let content = match name {
        "start" => machine.undo.as_ref().map(|undo| undo.start.clone()),
        "record.json" => snapshot.map(|(_, record)| record.to_string()),
        _ => snapshot.map(|(index, _)| index.to_string()),
    };
    content.ok_or_else(|| Error::failed(format!("{path}: No such file or directory")))
}

fn facts(host: HostId, machine: &Machine) -> String {
    let mut lines = vec![format!(
        "hostname host-{host}\nkernel 6.1.0\ntime {}\ncpus 4\nmemory 8000000\nis systemd\n\
         controller cpu\ncontroller cpuset\ncontroller memory\ncontroller pids\n\
         address eth0 {}/24\nnameserver 10.0.0.1",
        now(),
        address_on(machine.subnet, host)
    )];
    let manifest = |name: &str, Process { version, setting }: &Process| {
        let mut flags = Vec::from_iter(setting.as_ref().map(|it| format!("--v={it}")));
        let (subnet, is_interim) = (machine.configured_subnet, machine.is_interim);
        let url = EtcdMember { host, votes: true, subnet, is_interim }.peer_url();
        flags.push(format!("--{PEER_URL_FLAG}={url}"));
        let pod = json!({"spec": {"containers": [{"image": format!("pod:{version}"), "command": flags}]}});
        format!("manifest {name} {}", STANDARD.encode(pod.to_string()))
    };
    lines.extend((!machine.has_cgroup_v1).then(|| "is cgroup2".into()));
    lines.extend(machine.marks.iter().map(|mark| format!("is {mark}")));
    lines.extend(machine.joined.iter().map(|it| format!("is joined\nrunning {it}")));
    lines.extend(machine.record.iter().map(|_| format!("mode 600 0 {RECORD}")));
    lines.extend(machine.files.manifests.iter().map(|(name, it)| manifest(name, it)));
    lines.extend(machine.snapshots.keys().map(|name| format!("snapshot {name}")));
    if let Some(undo) = &machine.undo {
        lines.push("is undo".into());
        lines.extend(undo.targets.iter().map(|it| format!("target {it}")));
        lines.extend(undo.files.manifests.get(ETCD).map(|it| manifest("earlier-etcd", it)));
    }
    for (name, slot) in &machine.slots {
        lines.extend(slot.current.iter().map(|(it, _)| format!("release {name} {}", it.hex())));
    }
    for (path, (digest, mode)) in &machine.files.managed {
        lines.push(format!("file {} {path}\nmode {mode:o} 0 {path}", digest.hex()));
    }
    for unit in &machine.enabled {
        let is_active = if unit == "kubelet" {
            machine.kubelet.is_some()
        } else {
            machine.started.contains(unit)
        };
        let state = if is_active { "active" } else { "inactive" };
        lines.push(format!(
            "unit Id={unit} LoadState=loaded ActiveState={state} UnitFileState=enabled"
        ));
    }
    lines.join("\n")
}

fn etcdctl(world: &mut World, host: HostId, args: &[&str]) -> Result<String> {
    let etcd = world.etcd_on(host).filter(|etcd| world.has_quorum(*etcd));
    let etcd = etcd.ok_or_else(|| Error::failed("context deadline exceeded"))?;
    let members = world.etcds[etcd].members.iter();
    let url = |host: HostId| format!("https://{}:2379", address_on(world.hosts[host].subnet, host));
    let json: Value = match args {
        ["member", "list", ..] => {
            let member = members.map(|(id, it)| json!({"ID": id, "name": format!("host-{}", it.host), "peerURLs": [it.peer_url()], "isLearner": !it.votes}));
            json!({"members": member.collect::<Value>()})
        }
        // A learner answers no read.
        ["endpoint", "health", ..] => members
            .map(|(id, it)| json!({"endpoint": url(it.host), "health": it.votes && world.is_up(etcd, *id)}))
            .collect(),
        ["endpoint", "status", ..] => members
            .filter(|(id, _)| world.is_up(etcd, **id))
            .map(|(_, it)| json!({"Endpoint": url(it.host), "Status": {"version": world.hosts[it.host].pods[ETCD].version}}))
            .collect(),
        ["member", "update", id, _, url] => {
let member = world.etcds[etcd].members.get_mut(&u64::from_str_radix(id, 16).unwrap()).unwrap();
(member.subnet, member.is_interim) = (subnet_in(url), url.ends_with(":02380"));
Value::Null
}
["member", "remove", id] => {
            let id = u64::from_str_radix(id, 16).unwrap();
            let refusal = |why: &str| Error::failed("etcdctl failed").with_output(why);
            let member = world.etcds[etcd].members.remove(&id).ok_or_else(|| refusal("member not found"))?;
            // As etcd's own check of a reconfiguration does.
            if !world.has_quorum(etcd) {
                world.etcds[etcd].members.insert(id, member);
                return Err(refusal("unhealthy cluster"));
            }
            Value::Null
        }
        _ => panic!("etcdctl {args:?} is not simulated"),
    };
    Ok(json.to_string())
}

fn kubectl(world: &mut World, host: HostId, args: &[&str]) -> Result<String> {
    match args {
        ["config", "view", ..] => return Ok(json!({"clusters": [{"cluster": {}}]}).to_string()),
        ["get", "--raw", _, "--server", url, ..] => {
            world
                .server_on(host_in(url))
                .ok_or_else(|| Error::failed("the connection was refused"))?;
            return Ok(json!({"gitVersion": world.hosts[host_in(url)].pods[API_SERVER].version})
                .to_string());
        }
        _ => {}
    }
    let data = world.data_from(host)?;
    let json = match args {
        ["get", "--raw", "/api/v1/nodes"] => {
            json!({"metadata": {}, "items": data.nodes.iter().map(node_object).collect::<Value>()})
        }
        ["get", "--raw", "/api/v1/namespaces/kube-system"] => {
            let annotations =
                data.revision.as_ref().map_or(json!({}), |it| json!({Revision::ANNOTATION: it}));
            json!({"metadata": {"annotations": annotations}})
        }
        ["get", "lease", _, _, name, ..] => node(data, name)?.heartbeat.into(),
        ["get", "-n", "kube-system", "daemonset/kube-proxy", ..]
        | ["get", "--ignore-not-found", "-f", ..] => proxy_object(data),
        ["get", "pods", .., "k8s-app in (kube-proxy,kube-dns)", _, _]
            if !data.proxy.as_ref().is_none_or(Process::works) =>
        {
            let container = json!({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"reason": "Error"}}});
            json!({"metadata": {"name": "kube-proxy-1"}, "status": {"containerStatuses": [container]}})
        }
        // No other object is simulated.
        ["get", ..] => return Ok(String::new()),
        _ => return change(data, args).map(|()| String::new()),
    };
    Ok(json.to_string())
}

fn change(data: &mut Data, args: &[&str]) -> Result<()> {
    match args {
        ["annotate", .., note] => data.revision = note.split_once('=').map(|(_, it)| it.into()),
        ["patch", "node", name, .., patch] => {
            let (node, patch) = (node(data, name)?, serde_json::from_str::<Value>(patch).unwrap());
            node.is_annotated = !patch["metadata"]["annotations"][CORDONED].is_null();
            node.cordon = (patch["spec"]["unschedulable"] == true).then_some(Cordon::Sealift);
        }
        ["drain", name, ..] => {
            node(data, name).map(|it| it.cordon = it.cordon.or(Some(Cordon::Sealift)))?
        }
        ["label", "node", name, ..] => node(data, name)?.is_labelled = true,
        ["taint", "node", name, ..] => node(data, name).map(drop)?,
        ["delete", "node", name, ..] => drop(data.nodes.remove(&host_in(name))),
        ["delete", "pods", ..] => {}
        _ => panic!("kubectl {args:?} is not simulated"),
    }
    Ok(())
}

fn node<'a>(data: &'a mut Data, name: &str) -> Result<&'a mut Node> {
    data.nodes.get_mut(&host_in(name)).ok_or_else(|| Error::failed(format!("{name} not found")))
}

fn node_object((host, node): (&HostId, &Node)) -> Value {
    let entry = |is_set, key: &str| if is_set { json!({key: ""}) } else { json!({}) };
    json!({
        "metadata": {
            "name": format!("host-{host}"),
            "uid": node.uid.to_string(),
            "labels": entry(node.is_labelled, "node-role.kubernetes.io/control-plane"),
            "annotations": entry(node.is_annotated, CORDONED),
        },
        "spec": {"unschedulable": node.cordon.is_some()},
        "status": {
            "conditions": [{"type": "Ready", "status": if node.is_ready { "True" } else { "Unknown" }}],
            "addresses": [{"type": "InternalIP", "address": address_on(node.subnet, *host)}],
            "nodeInfo": {"kubeletVersion": format!("v{}", node.kubelet)},
        },
    })
}

/// Its rollout stops at the first pod that fails.
fn proxy_object(data: &Data) -> Value {
    let ready = data.nodes.values().filter(|node| node.is_ready).count();
    let available =
        ready.saturating_sub(usize::from(!data.proxy.as_ref().is_some_and(Process::works)));
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "kube-proxy", "namespace": "kube-system"},
        "status": {"desiredNumberScheduled": data.nodes.len(), "numberAvailable": available, "updatedNumberScheduled": available},
    })
}
