//! The secrets that a record holds, and keeping them out of messages and the log.

use super::record::Record;
use crate::spec::cluster::Settings;

impl Record {
    /// Replaces in `text` each secret input, env value and registry password that is long enough to
    /// be a secret.
    pub(crate) fn redact(&self, text: &str) -> String {
        self.secrets().iter().fold(text.into(), |text: String, (line, name)| {
            let (mark, quoted) =
                (format!("${{{name}}}"), serde_json::Value::from(*line).to_string());
            text.replace(line, &mark).replace(&quoted[1..quoted.len() - 1], &mark)
        })
    }

    /// Keeps the same out of the log.
    pub(crate) fn conceal_secrets(&self) {
        self.secrets().into_iter().for_each(|(secret, _)| sealift_image::report::conceal(secret));
    }

    /// Each with its name, the longest first.
    pub(crate) fn secrets(&self) -> Vec<(&str, &str)> {
        let envs = self.members.iter().map(|member| &member.env).chain([&self.settings.env]);
        let envs = envs.chain(self.settings.configs.values().map(|config| &config.env));
        let Settings { registry, local_registry, .. } = &self.settings;
        let logins =
            registry.iter().map(|it| &it.login).chain(local_registry.iter().map(|it| &it.login));
        let mut secrets: Vec<(&str, &str)> = envs
            .flat_map(|env| &env.0)
            .flat_map(|(name, value)| value.lines().map(move |line| (line.trim(), name.as_str())))
            .chain(self.encryption.keys.iter().map(|key| (key.as_str(), "ENCRYPTION_KEY")))
            .chain(logins.flatten().map(|(_, password)| (password.as_str(), "REGISTRY_PASSWORD")))
            .filter(|(line, _)| line.len() >= 6)
            .collect();
        // These are known to be secrets. A line such as `}` is in too much else to be taken out.
        for (name, input) in self.inputs.iter().filter(|(_, input)| input.secret) {
            let lines = input.value.lines().map(str::trim).filter(|line| line.len() >= 4);
            secrets.extend(lines.map(|line| (line, name.as_str())));
        }
        secrets.sort_by_key(|(line, _)| (std::cmp::Reverse(line.len()), *line));
        secrets.dedup();
        secrets
    }
}
