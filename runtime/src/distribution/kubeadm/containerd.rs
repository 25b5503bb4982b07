//! The configuration of sealift's own containerd, in the version that the release's one wants.

use serde_json::json;

use super::Kubeadm;
use crate::distribution::NodeHost;
use crate::host::config::HostConfig;
use crate::template::fill::fill;

const CONFIG: &str = "/etc/containerd/config.toml";
const IMPORTS: &str = r#"imports = ["/etc/containerd/conf.d/*.toml"]"#;

impl Kubeadm {
    /// containerd refuses a drop-in whose version is above that of this file.
    pub(super) fn configure_containerd(
        &self,
        host: NodeHost,
        values: &[(&str, &str)],
        setup: &mut HostConfig,
    ) {
        let selinux = host.spec.confines_containers.to_string();
        let render = |template, own: &[(&str, &str)]| fill(template, &[values, own].concat());
        let first = |imports: &str, selinux: &str| {
            render(include_str!("containerd-1.toml"), &[("imports", imports), ("selinux", selinux)])
                + &self.site_login("io.containerd.grpc.v1.cri")
        };
        let second = |version| {
            render(
                include_str!("containerd-2.toml"),
                &[("version", version), ("selinux", &selinux)],
            )
        };
        let config = match host.facts.system.containerd.as_ref().map(|it| (it.major, it.minor)) {
            Some(version) if version >= (2, 3) => second("4"),
            Some(version) if version >= (2, 0) => {
                second("3") + &self.site_login("io.containerd.cri.v1.images")
            }
            _ => first(&format!("\n{IMPORTS}"), &format!("\nenable_selinux = {selinux}")),
        };
        setup.secret(CONFIG, config, Some("containerd"));
        setup.earlier(CONFIG, Some((&first("", ""), 0o600)));
    }

    /// `hosts.toml` has the login too, but earlier versions do not show it to a token service.
    /// This form ends with containerd 2.4.
    fn site_login(&self, plugin: &str) -> String {
        let site = self.record.settings.registry.as_ref();
        let Some((site, (user, password))) =
            site.and_then(|site| Some((site, site.login.as_ref()?)))
        else {
            return String::new();
        };
        // A JSON string is a TOML string.
        let host = site.location.split('/').next().unwrap_or_default();
        let [host, user, password] = [host, user, password].map(|text| json!(text).to_string());
        fill(
            include_str!("site-login.toml"),
            &[("plugin", plugin), ("host", &host), ("user", &user), ("password", &password)],
        )
    }
}
