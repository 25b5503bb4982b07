//! The instructions that say what is launched.

use sealift_image::Result;
use sealift_image::description::{Capability, HostPartKind};

use super::Scope;
use super::arguments::{is_on, roles, texts, usage};
use crate::kubefile::lines::{Instruction, Keyword};
use crate::kubefile::words::Cursor;
use crate::kubefile::{App, ChartFlags, Dialect, Part, Step, Word, commands};

impl Scope<'_> {
    pub(super) fn command(&mut self, line: &Instruction) -> Result<Vec<Step>> {
        let (mut steps, is_cmd) = (Vec::new(), line.keyword == Keyword::Cmd);
        let mut commands = match Cursor::new(line).json()? {
            Some(words) => texts(words),
            None if self.is(Dialect::Old) => {
                let commands = commands::split_at_commas(line.text());
                if commands.len() > 1 && !self.compiler.reading.stated {
                    steps.push(Step::Warning(format!(
                        "the old dialect cuts CMD at commas, here into {commands:?}; \
                         `--dialect new` keeps it whole"
                    )));
                }
                commands
            }
            None => vec![line.text().into()],
        };
        commands.retain(|word| !["", "/bin/sh", "-c"].contains(&word.as_str()));
        if commands.iter().any(|command| command.starts_with('-')) {
            let advice =
                "each element of the list is a command of its own; join these words into one";
            steps.push(Step::Warning(advice.into()));
        }
        if is_cmd && !self.is(Dialect::Sealos) {
            steps.extend(commands.into_iter().map(Step::LaunchCommand));
        } else if let Some((earlier, _)) = self.last.insert(is_cmd, (line.place.clone(), commands))
        {
            steps.push(Step::Warning(format!("this replaces the {} at {earlier}", line.keyword)));
        }
        Ok(steps)
    }

    pub(super) fn launch(&mut self, line: &Instruction) -> Result<Vec<Step>> {
        if self.lists.contains(&line.keyword) {
            return Err(line.place.error(format!("a stage has only one {}", line.keyword)));
        }
        if self.lists.is_empty() {
            self.steps.insert(0, (line.place.clone(), Step::ForgetLaunch));
        }
        self.lists.push(line.keyword);
        let mut cursor = Cursor::new(line);
        if line.keyword == Keyword::Launch {
            return Ok(self.list(line, &mut cursor)?.into_iter().map(Step::LaunchApp).collect());
        }
        let commands = cursor.json()?.map_or_else(|| vec![line.text().into()], texts);
        Ok(commands.into_iter().map(Step::LaunchCommand).collect())
    }

    pub(super) fn application(&mut self, line: &Instruction) -> Result<Step> {
        let mut cursor = Cursor::new(line);
        let mut flags = match line.keyword {
            Keyword::AppEnv | Keyword::AppCmds => Default::default(),
            _ => self.flags(
                line,
                &mut cursor,
                &["from", "namespace", "repo", "version", "skip-schema-validation"],
            )?,
        };
        let name = cursor.word()?.ok_or_else(|| usage(line, "NAME ..."))?;
        let name = self.filled(line, &name)?;
        let plain = |c: char| c.is_ascii_alphanumeric();
        if !(name.text.starts_with(plain)
            && name.text.chars().all(|c| plain(c) || "._-".contains(c)))
        {
            return Err(name
                .place
                .error(format!("{:?} is not a name for an application", name.text))
                .with_help("a name comes first, and is letters, digits and . _ -"));
        }
        let provides = match line.keyword {
            Keyword::AppEnv => {
                return Ok(Step::AppEnv { name, env: self.pairs(line, &mut cursor)? });
            }
            Keyword::AppCmds => {
                let words = cursor.json()?.filter(|words| !words.is_empty());
                let words = words.ok_or_else(|| usage(line, r#"NAME ["COMMAND"]"#))?;
                return Ok(Step::AppCommand { name, command: texts(words).join(" ") });
            }
            Keyword::Cni => Some(Capability::Cni),
            Keyword::Csi => Some(Capability::Csi),
            _ => None,
        };
        let namespace = flags.remove("namespace");
        if let Some(wrong) = namespace.as_ref().filter(|it| !is_label(&it.text)) {
            return Err(wrong
                .place
                .error(format!("{:?} is not a name for a namespace", wrong.text)));
        }
        let (sources, namespace) = (self.sources(line, &mut cursor)?, namespace.map(|it| it.text));
        let chart = ChartFlags {
            skip_schema_validation: is_on(&flags, "skip-schema-validation"),
            repo: flags.remove("repo"),
            version: flags.remove("version"),
        };
        let is_remote =
            chart.repo.is_some() || sources.iter().any(|it| it.text.starts_with("oci://"));
        if let Some(version) = chart.version.as_ref().filter(|_| !is_remote) {
            return Err(version.place.error("--version is for a chart from --repo or oci://"));
        }
        if let Some(repo) = chart.repo.as_ref().filter(|it| !it.text.contains("://")) {
            return Err(repo.place.error("--repo is the URL of a chart repository"));
        }
        Ok(Step::App(App { name, sources, from: flags.remove("from"), namespace, provides, chart }))
    }

    pub(super) fn host_part(&mut self, line: &Instruction) -> Result<Step> {
        let mut cursor = Cursor::new(line);
        let mut flags = self.flags(line, &mut cursor, &["roles", "from", "after-launch"])?;
        let name = self.label(line, &mut cursor, "[--roles=ROLE,...] NAME SOURCE")?;
        let roles = roles(&flags);
        let sources = self.sources(line, &mut cursor)?;
        let kind = match (line.keyword, sources.get(1)) {
            (Keyword::Service, _) => HostPartKind::Service,
            (_, None) => HostPartKind::StaticPod,
            (_, Some(second)) => return Err(second.place.error("a static pod has one manifest")),
        };
        let after_launch = is_on(&flags, "after-launch");
        Ok(Step::HostPart(Part {
            name,
            kind,
            sources,
            from: flags.remove("from"),
            roles,
            after_launch,
        }))
    }

    /// The next word, which must be a DNS label. `form` is what the instruction takes.
    pub(super) fn label(
        &mut self,
        line: &Instruction,
        cursor: &mut Cursor,
        form: &str,
    ) -> Result<Word> {
        let name = cursor.word()?.ok_or_else(|| usage(line, form))?;
        let name = self.filled(line, &name)?;
        if !is_label(&name.text) {
            return Err(name
                .place
                .error(format!("{:?} is not a name for a {}", name.text, line.keyword))
                .with_help(
                    "a name comes first, and is up to 63 lower-case letters, digits and -",
                ));
        }
        Ok(name)
    }

    fn sources(&mut self, line: &Instruction, cursor: &mut Cursor) -> Result<Vec<Word>> {
        let mut sources = self.list(line, cursor)?;
        for source in &mut sources {
            match source.text.split_once("://") {
                Some(("local", path)) => source.text = path.into(),
                None | Some(("http" | "https", _)) => {}
                Some(("oci", _))
                    if !matches!(line.keyword, Keyword::StaticPod | Keyword::Service) => {}
                Some((scheme, _)) => {
                    return Err(source
                        .place
                        .error(format!("cannot fetch from {scheme}://"))
                        .with_help("a source is local://PATH, an http:// or https:// URL, or a chart at oci://"));
                }
            }
        }
        if sources.is_empty() {
            return Err(usage(line, "NAME SOURCE..."));
        }
        Ok(sources)
    }
}

/// Whether `text` is one label of a DNS name.
fn is_label(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    text.len() <= 63 && text.chars().all(plain) && text.trim_matches('-') == text
}
