//! Debian's `docker-registry`, on a free port of loopback.

use std::fs::{self, File};
use std::process::Child;
use std::time::{Duration, Instant};

use super::User;

pub(crate) struct Registry {
    /// `127.0.0.1:PORT`.
    pub(crate) address: String,
    process: Child,
    owner: User,
}

impl Registry {
    /// With plain HTTP, and open to all.
    pub(crate) fn start() -> Self {
        Self::with(&[])
    }

    /// `settings` are the registry's variables, less `REGISTRY_`: `HTTP_TLS_KEY`.
    pub(crate) fn with(settings: &[(&str, &str)]) -> Self {
        let owner = User::new();
        let data = owner.path("data");
        let storage = format!("{{filesystem: {{rootdirectory: {data:?}}}}}");
        owner.write(
            "config.yml",
            format!("version: 0.1\nstorage: {storage}\nhttp: {{addr: '127.0.0.1:0'}}\n"),
        );
        let log = File::create(owner.path("log")).unwrap();
        let mut command = owner.program("docker-registry");
        command.args(["serve", "config.yml"]).stdout(log.try_clone().unwrap()).stderr(log);
        command.envs(settings.iter().map(|(name, value)| (format!("REGISTRY_{name}"), value)));
        let process = command.spawn().expect("docker-registry is installed");
        let (log, start) = (owner.path("log"), Instant::now());
        let mut registry = Self { address: String::new(), process, owner };
        loop {
            let said = fs::read_to_string(&log).unwrap();
            let rest = said.split_once("listening on ").map(|(_, rest)| rest);
            if let Some((address, _)) = rest.and_then(|rest| rest.split_once([',', '"'])) {
                registry.address = address.into();
                return registry;
            }
            let running = registry.process.try_wait().unwrap().is_none();
            assert!(running && start.elapsed() < Duration::from_secs(60), "no registry:\n{said}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub(crate) fn storage(&self) -> std::path::PathBuf {
        self.owner.path("data")
    }

    /// The whole name of `repository:tag` in this registry.
    pub(crate) fn name(&self, rest: &str) -> String {
        format!("{}/{rest}", self.address)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
