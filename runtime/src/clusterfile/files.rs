//! The `ControlPlaneFiles` document: files that flags of the control plane name.

use sealift_image::{Error, Result, text};
use serde_json::{Map, Value};

use super::Reader;
use crate::spec::kubeadm::{FILES_KIND, is_kubeadms};
use crate::spec::names::HostPath;
use crate::yaml::Yaml;

/// For all files together, as the record holds them.
const MAX_SIZE: usize = 2 << 20;

impl Reader {
    pub(super) fn control_plane_files(&mut self, document: &Yaml) -> Result<()> {
        document.only(&["apiVersion", "kind", "metadata", "files"])?;
        let (mut files, mut size) = (Map::new(), 0);
        for item in document.list("files") {
            item.only(&["path", "source", "content"])?;
            let path = item.require("path")?.checked(file_path)?;
            let content = match (item.get("source"), item.get("content")) {
                (Some(_), None) if self.syntax_only => String::new(),
                (Some(source), None) => {
                    source.checked(|it| text::read(&self.beside(it)?, MAX_SIZE as u64))?
                }
                (None, Some(content)) => content.text()?.to_owned(),
                _ => {
                    return Err(item.error("a file needs either source or content").with_help(
                        "source is a path beside the Clusterfile, and content is the text itself",
                    ));
                }
            };
            size += content.len();
            if size > MAX_SIZE {
                return Err(item
                    .error(format!("the files pass the limit of {} MiB in all", MAX_SIZE >> 20)));
            } else if files.insert(path.to_string(), content.into()).is_some() {
                return Err(item.error(format!("{path} is listed twice")));
            }
        }
        self.file.cluster.settings.kubeadm.insert(FILES_KIND.into(), Value::Object(files));
        Ok(())
    }
}

fn file_path(text: &str) -> Result<HostPath> {
    const TAKEN: [&str; 8] = [
        "/etc/sealift/",
        "/etc/kubernetes/manifests/",
        "/etc/containerd/",
        "/etc/systemd/",
        "/var/lib/kubelet/",
        "/proc/",
        "/sys/",
        "/dev/",
    ];
    let path: HostPath = text.parse().map_err(|error: Error| {
        Error::input(format!("{text:?} cannot be the path of a file on the hosts"))
            .with_help(error.help().unwrap_or_default())
    })?;
    if is_kubeadms(&path) || TAKEN.iter().any(|directory| path.starts_with(directory)) {
        return Err(Error::input(format!(
            "{path} is in a place that sealift, kubeadm or the system manages"
        ))
        .with_help("use a path such as /etc/kubernetes/audit-policy.yaml"));
    }
    Ok(path)
}
