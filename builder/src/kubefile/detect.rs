//! Telling the dialects apart.

use super::lines::{Instruction, Keyword as K};
use super::words::Cursor;
use super::{Dialect, Kubefile};

/// What the context shows of the tool that it was made for.
#[derive(Debug, Default)]
pub(crate) struct Evidence {
    pub(crate) shim_lists: bool,
    pub(crate) uninstall_scripts: bool,
}

/// A dialect, and why.
#[derive(Debug, Clone)]
pub(crate) struct Reading {
    /// `None` where nothing decides.
    pub(crate) dialect: Option<Dialect>,
    /// The user said so.
    pub(crate) stated: bool,
    pub(crate) reason: &'static str,
}

impl Kubefile {
    pub(crate) fn reading(&self, asked: Option<Dialect>, context: &Evidence) -> Reading {
        if let Some(dialect) = asked.or(self.directives.dialect) {
            return Reading { dialect: Some(dialect), stated: true, reason: "that was asked for" };
        }
        let found = self.clues(context).into_iter().find(|(holds, ..)| *holds);
        Reading {
            dialect: found.map(|(_, dialect, _)| dialect),
            stated: false,
            reason: found.map_or("nothing tells the dialects apart", |(.., reason)| reason),
        }
    }

    /// The first that holds decides.
    fn clues(&self, context: &Evidence) -> Vec<(bool, Dialect, &'static str)> {
        use Dialect::{New, Old, Sealos};
        let all = |keyword| self.instructions().filter(move |line| line.keyword == keyword);
        let has = |keywords: &[K]| self.instructions().any(|line| keywords.contains(&line.keyword));
        let is_json = |line: &Instruction| matches!(Cursor::new(line).json(), Ok(Some(_)));
        let words = |line| -> Vec<String> {
            let words = Cursor::new(line).list().unwrap_or_default();
            words.into_iter().map(|word| word.text).collect()
        };
        let copies: Vec<Vec<String>> = all(K::Copy).map(words).collect();
        let labels: Vec<String> = all(K::Label).flat_map(words).collect();
        let label_keys = || labels.iter().filter_map(|pair| pair.split('=').next());
        let froms: Vec<Vec<String>> = all(K::From).map(words).collect();

        let name = self.name.rsplit('/').next().unwrap_or_default();
        let has_flag = |line: &Instruction| line.text().starts_with("--");
        let ours = has(&[K::Image, K::Packages, K::StaticPod, K::Service, K::Input, K::Reviewed])
            || has(&[K::Preflight, K::Collect])
            || all(K::Add).any(has_flag);
        let docker_words = has(&[K::Env, K::Label, K::Maintainer, K::Add]);
        let docker_forms = froms.len() > 1
            || froms.iter().any(|words| words.len() > 1)
            || copies.iter().any(|words| words.len() > 2)
            || all(K::Copy).any(is_json)
            || self.instructions().any(|line| !line.heredocs.is_empty())
            || all(K::Run).any(|line| has_flag(line) || is_json(line));
        let from_scratch = froms.iter().all(|words| words.first().is_some_and(|w| w == "scratch"));
        // Under sealos only the last CMD counts, so nobody writes two.
        let one_cmd = all(K::Cmd).count() == 1;
        let copy = |test: fn(&str, &str) -> bool| {
            copies.iter().any(|words| matches!(&words[..], [from, to] if test(from, to)))
        };
        let sealer = [K::App, K::AppCmds, K::AppEnv, K::Launch, K::Cmds, K::Cni, K::Csi];
        let docker = [K::Entrypoint, K::Workdir, K::Shell, K::User, K::Expose, K::Volume];
        let sealos_label =
            |key: &str| key.contains("sealos.io") || ["init", "clean", "check"].contains(&key);
        let into_registry = copy(|_, to| to.trim_matches(['.', '/']) == "registry");
        // Docker wants the destination of several sources to end in a slash.
        let spreads = copy(|from, to| from.ends_with("/*") && !to.ends_with(['/', '.']));
        let fetches = copy(|from, _| from.contains("://") || from.starts_with("git@"));
        vec![
            (has(&sealer) || has(&[K::KubeVersion]), New, "it has instructions of sealer 0.9"),
            (label_keys().any(|key| key.contains("sealer.io")), New, "it has a sealer label"),
            (label_keys().any(sealos_label), Sealos, "it has a sealos label"),
            (context.shim_lists, Sealos, "the context has images/shim"),
            (into_registry, Sealos, "it copies a registry folder"),
            (ours && !has(&[K::Entrypoint]), New, "it has instructions of sealift's own"),
            (["Dockerfile", "Sealfile", "Containerfile"].contains(&name), Sealos, "of its name"),
            (has(&docker), Sealos, "it has instructions that only Docker knows"),
            (has(&[K::StopSignal, K::HealthCheck, K::OnBuild]), Sealos, "it is a Dockerfile"),
            (one_cmd && (docker_words || docker_forms), Sealos, "it has CMD and Docker's forms"),
            (one_cmd && from_scratch && all(K::Cmd).all(is_json), Sealos, "its CMD is a list"),
            (docker_words || docker_forms, New, "it has forms that sealer 0.8 lacks"),
            (has(&[K::Cmd]), Old, "it has CMD, and only what sealer 0.8 knows"),
            (fetches, Old, "it copies from a URL"),
            (all(K::Arg).any(|line| line.text().contains(',')), Old, "an ARG has a comma"),
            (context.uninstall_scripts, New, "the context has sealer 0.9's scripts"),
            (spreads && !from_scratch, Old, "it copies folder/* to a name without a slash"),
        ]
    }
}
