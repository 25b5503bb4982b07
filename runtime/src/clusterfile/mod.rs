//! Reading a Clusterfile into a [`Cluster`].

mod application;
mod kubeadm;
mod sealer;
mod yaml;

use std::path::Path;

use sealift_image::{Error, Result, text};
use serde_json::{Value, json};

use self::yaml::Yaml;
use crate::{Cluster, HostPath, Name};

const MAX_SIZE: u64 = 4 << 20;

/// What a cluster file asks for.
#[derive(Debug, Clone, Default)]
pub struct ClusterFile {
    pub name: Option<Name>,
    /// Names of images, or paths of bundles: the base first.
    pub images: Vec<String>,
    pub cluster: Cluster,
    /// What the file says that has no effect here, and why.
    pub warnings: Vec<String>,
}

impl ClusterFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&text::read(path, MAX_SIZE)?, path)
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        let documents = yaml::parse(text, &path.display().to_string())?;
        if documents.is_empty() {
            return Err(Error::input(format!("{} is empty", path.display())));
        }
        let mut file = Self::default();
        let mut kinds = Vec::new();
        for document in &documents {
            let written = document.require("kind")?;
            let known = || ["Cluster", "Application"].into_iter().chain(kubeadm::KINDS);
            let name = written.text()?;
            let Some(kind) = known().find(|kind| kind.eq_ignore_ascii_case(name)) else {
                let help = match text::nearest(name, known()) {
                    Some(near) => format!("did you mean {near}?"),
                    None => format!("the kinds are {}", known().collect::<Vec<_>>().join(", ")),
                };
                return Err(written.error(format!("sealift reads no kind {name}")).with_help(help));
            };
            if kinds.contains(&kind) {
                return Err(written.error(format!("this is the second {kind} in the file")));
            }
            kinds.push(kind);
            match kind {
                "Cluster" => sealer::read(document, path, &mut file)?,
                "Application" => application::read(document, path, &mut file.cluster.settings)?,
                _ => {
                    file.cluster.settings.kubeadm.insert(kind.into(), kubeadm::read(document)?);
                }
            }
        }
        // kubeadm's own way of saying where etcd's data lies.
        let etcd = |document| Yaml::get(document, "etcd")?.get("local")?.get("dataDir");
        if let Some(written) = documents.iter().find_map(etcd) {
            let folder = written.checked(str::parse)?;
            if *file.cluster.settings.folders.etcd.get_or_insert(HostPath::clone(&folder)) != folder
            {
                return Err(written.error("this differs from spec.folders.etcd"));
            }
        }
        Ok(file)
    }
}

/// Any YAML as JSON, within the limits of a cluster file. `name` is for errors.
pub(crate) fn yaml_documents(text: &str, name: &str) -> Result<Vec<Value>> {
    yaml::parse(text, name)?.iter().map(Yaml::to_json).collect()
}

/// Lays `over` on `under`, key by key. A null takes the key away.
pub(crate) fn merge(under: &mut Value, over: &Value) {
    let Value::Object(over) = over else {
        *under = over.clone();
        return;
    };
    if !under.is_object() {
        *under = json!({});
    }
    for (key, value) in over {
        match under.as_object_mut() {
            Some(under) if value.is_null() => drop(under.remove(key)),
            _ => merge(&mut under[key], value),
        }
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;
    use crate::Role;

    fn parse(text: &str) -> Result<ClusterFile> {
        ClusterFile::parse(text, Path::new("/site/Clusterfile"))
    }

    #[test]
    fn values_arrive_as_they_were_typed() {
        let file = parse(
            r#"
kind: Cluster
metadata: {name: shop, creationTimestamp: null}
Spec:
  image: shop:v1
  env: ['A=$x "y"=z']
  ssh: {passwd: 0123, port: "2222", pk: keys/id}
  hosts:
    - {ips: [10.0.0.1], roles: [master], ssh: {}}
    - {IPs: [10.0.0.2-10.0.0.3], roles: [storage], labels: {disk: 1.10}, taints: ["a:NoSchedule"]}
status: {}
"#,
        )
        .unwrap();
        let Cluster { hosts, ssh, settings, .. } = &file.cluster;
        assert_eq!((&*file.name.unwrap(), &file.images[..]), ("shop", &["shop:v1".to_owned()][..]));
        assert_eq!(ssh.password.as_ref().unwrap().expose_secret(), "0123");
        assert_eq!(
            (ssh.port, ssh.key_file.as_deref()),
            (Some(2222), Some("/site/keys/id".as_ref()))
        );
        assert_eq!(settings.env.0["A"], r#"$x "y"=z"#);
        let roles: Vec<Role> = hosts.iter().map(|host| host.role).collect();
        assert_eq!(roles, [Role::Master, Role::Node, Role::Node]);
        assert_eq!(hosts[2].labels["disk"], "1.10");
        assert!(hosts[2].has_role("storage"));
    }

    #[test]
    fn a_misspelt_key_is_named_with_its_place_and_the_near_key() {
        let error = parse("kind: Cluster\nspec:\n  ssh:\n    pasword: x\n    pkk: y").unwrap_err();
        assert_eq!(error.to_string(), "/site/Clusterfile:4:5: unknown key pasword");
        let error = parse("kind: Cluster\nspec:\n  hots: []").unwrap_err();
        assert_eq!(error.help(), Some("did you mean hosts?"));
    }

    #[test]
    fn a_misspelt_master_is_not_taken_for_a_role_of_the_users_own() {
        let error = parse("kind: Cluster\nspec: {hosts: [{ips: [a], roles: [masters]}]}");
        assert_eq!(error.unwrap_err().help(), Some("did you mean master?"));
    }

    #[test]
    fn older_kubeadm_documents_take_the_shape_of_v1beta4() {
        let file = parse("kind: ClusterConfiguration\napiServer:\n  extraArgs: {v: 2}").unwrap();
        assert_eq!(
            file.cluster.settings.kubeadm["ClusterConfiguration"],
            json!({"apiServer": {"extraArgs": [{"name": "v", "value": "2"}]}})
        );
    }
}
