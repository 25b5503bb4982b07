//! Where containerd gets images from.

use sealift_image::Result;
use sealift_image::registry::Site;
use serde_json::json;

use super::Kubeadm;
use crate::services::MIRROR_PROXY_PORT;
use crate::setup::{Setup, fill};

const CERTS: &str = "/etc/containerd/certs.d";
const SITE_CA: &str = "/etc/sealift/site-registry.crt";

impl Kubeadm {
    /// Adds `config`, with the site registry's login if there is one, and the hosts files.
    pub(super) fn configure_containerd(&self, mut config: String, setup: &mut Setup) -> Result<()> {
        if let Some(registry) = &self.record.settings.registry {
            let site: Site = registry.location.parse()?;
            let host = registry.location.split('/').next().unwrap_or_default();
            // A JSON string is a TOML string.
            if let Some((user, password)) = &registry.login {
                let values =
                    [("host", json!(host)), ("user", json!(user)), ("password", json!(password))];
                let values = values.map(|(name, value)| (name, value.to_string()));
                config += &fill(
                    include_str!("site-login.toml"),
                    &values.each_ref().map(|(name, value)| (*name, value.as_str())),
                );
            }
            if let Some(ca) = &registry.ca {
                setup.file(SITE_CA, ca.clone(), None);
            }
            let scheme = if registry.plain_http { "http" } else { "https" };
            let ca = registry.ca.as_ref().map(|_| SITE_CA);
            for origin in &self.kubernetes.registries {
                let url = format!("{scheme}://{host}/v2/{}", site.namespace(origin));
                let values =
                    [("url", url.as_str()), ("ca", &json!(Vec::from_iter(ca)).to_string())];
                setup.file(
                    &format!("{CERTS}/{origin}/hosts.toml"),
                    fill(include_str!("site-hosts.toml"), &values),
                    None,
                );
            }
        } else {
            let hosts =
                fill(include_str!("hosts.toml"), &[("mirror", &MIRROR_PROXY_PORT.to_string())]);
            // Not in _default, which a folder of the user's for one registry would hide.
            for origin in &self.kubernetes.registries {
                setup.file(&format!("{CERTS}/{origin}/hosts.toml"), hosts.clone(), None);
            }
        }
        setup.secret("/etc/containerd/config.toml", config, Some("containerd"));
        Ok(())
    }
}
