//! Instructions to steps.

mod arguments;
mod diagnostic;
mod input;
mod launch;
mod tree;

use std::collections::BTreeMap;

use sealift_image::foreign::references_to_shell;
use sealift_image::versions::{KubernetesVersion, Versions};
use sealift_image::{Platform, Reference, Result};

use self::arguments::{is_on, texts, usage};
use super::lines::{Instruction, Keyword};
use super::words::{Cursor, Variables, is_name_char};
use super::{Dialect, Kubefile, Place, Reading, Step, Word};

type Values = BTreeMap<String, String>;

/// Compiles the stages of one file for one platform, each once its base is known.
pub(crate) struct Compiler<'a> {
    file: &'a Kubefile,
    reading: &'a Reading,
    given: &'a Values,
    /// `ARCH` and the like.
    built_in: Values,
    /// The ARGs before the first FROM.
    global: Variables,
}

/// A FROM line.
pub(crate) struct Header {
    pub(crate) base: Word,
    /// Taken where the store has it and lacks `base`.
    pub(crate) fallback: Option<Word>,
    pub(crate) platform: Option<Platform>,
}

impl<'a> Compiler<'a> {
    pub(crate) fn new(
        file: &'a Kubefile,
        reading: &'a Reading,
        given: &'a Values,
        names: &[Reference],
        platform: &Platform,
    ) -> Result<Self> {
        let mut built_in = Values::from([("ARCH".into(), platform.architecture.clone())]);
        built_in.extend(tagged_kubernetes(names).map(|it| ("TAGGED_KUBERNETES".into(), it)));
        for (prefix, platform) in [("TARGET", platform), ("BUILD", &Platform::local())] {
            let values = [
                ("PLATFORM", platform.to_string()),
                ("OS", platform.os.clone()),
                ("ARCH", platform.architecture.clone()),
                ("VARIANT", platform.variant.clone().unwrap_or_default()),
            ];
            built_in.extend(values.map(|(name, value)| (format!("{prefix}{name}"), value)));
        }
        let mut compiler = Self { file, reading, given, built_in, global: Variables::default() };
        let mut scope = compiler.scope(Values::new());
        // To old sealer it is all one where an ARG stands.
        let old = reading.dialect == Some(Dialect::Old);
        let everywhere = file.stages.iter().flat_map(|stage| &stage.body).filter(|_| old);
        for line in file.preamble.iter().chain(everywhere) {
            if line.keyword == Keyword::Arg {
                scope.instruction(line)?;
            }
        }
        compiler.global = scope.variables;
        compiler.global.unset.clear();
        Ok(compiler)
    }

    /// The name of each stage, in lower case.
    pub(crate) fn stage_names(&self) -> Result<Vec<Option<String>>> {
        let mut names = Vec::new();
        for stage in &self.file.stages {
            let mut cursor = Cursor::new(&stage.from);
            while cursor.flag()?.is_some() {}
            let name = match &cursor.words()?[..] {
                [_] => None,
                [_, link, name] if link.text.eq_ignore_ascii_case("as") => {
                    let lower = Some(name.text.to_lowercase());
                    if names.contains(&lower) {
                        return Err(name
                            .place
                            .error(format!("two stages are named {}", name.text)));
                    }
                    lower
                }
                _ => return Err(usage(&stage.from, "[--platform=PLATFORM] IMAGE [AS NAME]")),
            };
            names.push(name);
        }
        Ok(names)
    }

    pub(crate) fn header(&self, stage: usize) -> Result<Header> {
        let mut scope = Scope { variables: self.global.clone(), ..self.scope(Values::new()) };
        scope.header(&self.file.stages[stage].from)
    }

    /// The steps of a stage whose base has the environment `env`.
    pub(crate) fn steps(&self, stage: usize, env: &Values) -> Result<Vec<(Place, Step)>> {
        let mut scope = self.scope(env.clone());
        for line in self.body(stage) {
            scope.instruction(line)?;
            let unset = std::mem::take(&mut scope.variables.unset);
            for Word { text: name, place } in unset.into_iter().take(3) {
                if !self.file.declares(&name) {
                    scope.steps.push((place, Step::Warning(format!("${name} is not set"))));
                } else if self.global.args.contains_key(&name) {
                    let advice = format!("${name} is empty here; repeat `ARG {name}` after FROM");
                    scope.steps.push((place, Step::Warning(advice)));
                }
            }
        }
        Ok(scope.finish())
    }

    pub(super) fn check(&self) -> Result<()> {
        self.stage_names()?;
        for (number, stage) in self.file.stages.iter().enumerate() {
            let mut scope = Scope { variables: self.global.clone(), ..self.scope(Values::new()) };
            let header = scope.header(&stage.from);
            scope.unless_unset(header.map(drop))?;
            let mut scope = self.scope(Values::new());
            for line in self.body(number) {
                let compiled = scope.instruction(line);
                scope.unless_unset(compiled)?;
            }
        }
        Ok(())
    }

    fn body(&self, stage: usize) -> impl Iterator<Item = &'a Instruction> {
        let early = self.file.preamble.iter().filter(move |_| stage == 0);
        let old = self.reading.dialect == Some(Dialect::Old);
        let early = early.filter(move |line| old || line.keyword == Keyword::Cmd);
        early.chain(&self.file.stages[stage].body)
    }

    fn scope(&self, env: Values) -> Scope<'_> {
        let mut variables = Variables::default();
        variables.args.clone_from(&self.built_in);
        if self.reading.dialect == Some(Dialect::Old) {
            variables.args.extend(self.global.args.clone());
        } else {
            variables.env = env;
        }
        Scope {
            compiler: self,
            variables,
            folder: "/".into(),
            shell: vec!["/bin/sh".into(), "-c".into()],
            last: BTreeMap::new(),
            lists: Vec::new(),
            inputs: Vec::new(),
            steps: Vec::new(),
        }
    }
}

/// The version of Kubernetes that a tag such as `v1.34.3` names. `v1.2.0` is a product's own.
fn tagged_kubernetes(names: &[Reference]) -> Option<String> {
    let tags = names.iter().filter_map(Reference::tag);
    let mut versions = tags.filter_map(|tag| tag.parse::<KubernetesVersion>().ok());
    versions.find(|it| Versions::nearest(it.minor).minor == it.minor).map(|it| it.to_string())
}

/// What earlier lines of a stage mean for later ones.
struct Scope<'a> {
    compiler: &'a Compiler<'a>,
    variables: Variables,
    folder: String,
    shell: Vec<String>,
    /// The ENTRYPOINT (`false`) and sealos's CMD (`true`), of which the last counts.
    last: BTreeMap<bool, (Place, Vec<String>)>,
    /// LAUNCH and CMDS, once they were seen.
    lists: Vec<Keyword>,
    /// The names of the INPUT lines so far.
    inputs: Vec<String>,
    steps: Vec<(Place, Step)>,
}

impl Scope<'_> {
    fn is(&self, dialect: Dialect) -> bool {
        self.compiler.reading.dialect == Some(dialect)
    }

    /// A fault that may go away once the base or `--build-arg` sets a variable is none yet.
    fn unless_unset(&mut self, result: Result<()>) -> Result<()> {
        let unset = std::mem::take(&mut self.variables.unset);
        result.or_else(|error| if unset.is_empty() { Err(error) } else { Ok(()) })
    }

    fn finish(mut self) -> Vec<(Place, Step)> {
        for (place, commands) in self.last.into_values() {
            for command in commands {
                let command = references_to_shell(&command, &self.variables.env);
                self.steps.push((place.clone(), Step::LaunchCommand(command)));
            }
        }
        self.steps
    }

    fn header(&mut self, line: &Instruction) -> Result<Header> {
        let mut cursor = Cursor::new(line);
        let flags = self.flags(line, &mut cursor, &["platform", "fallback"])?;
        let base = cursor.word()?.ok_or_else(|| usage(line, "IMAGE"))?;
        let base = self.filled(line, &base)?;
        let platform = flags.get("platform").map(Word::parse).transpose()?;
        Ok(Header { base, fallback: flags.get("fallback").cloned(), platform })
    }

    fn instruction(&mut self, line: &Instruction) -> Result<()> {
        use Keyword as K;
        let keyword = line.keyword;
        if self.is(Dialect::Old) && !matches!(keyword, K::Copy | K::Run | K::Cmd | K::Arg) {
            return Err(line
                .place
                .error(format!("the old dialect has no {keyword}"))
                .with_help("it has FROM, COPY, RUN, CMD and ARG; the new dialect has everything"));
        }
        let mut cursor = Cursor::new(line);
        let steps = match keyword {
            K::From => Vec::new(),
            K::Arg => self.arg(line)?,
            K::Copy | K::Add => self.copy(line)?,
            K::Run => vec![self.run(line)?],
            K::Env => {
                let pairs = self.pairs(line, &mut cursor)?;
                self.variables.env.extend(pairs.clone());
                pairs.into_iter().map(|(name, value)| Step::Env(name, value)).collect()
            }
            K::Label => {
                let pairs = self.pairs(line, &mut cursor)?;
                pairs.into_iter().map(|(name, value)| Step::Label(name, value)).collect()
            }
            K::Maintainer => {
                vec![Step::Label("org.opencontainers.image.authors".into(), line.text().into())]
            }
            K::Workdir => {
                self.folder = self.filled(line, &cursor.rest()).map(|to| self.inside(&to.text))?;
                line.place.blame(self.variables.spend(self.folder.len()))?;
                vec![Step::Folder(self.folder.clone())]
            }
            K::Shell => {
                let shell = cursor.json()?.filter(|words| !words.is_empty());
                self.shell = texts(shell.ok_or_else(|| usage(line, r#"["PROGRAM", "FLAG"]"#))?);
                Vec::new()
            }
            K::Cmd | K::Entrypoint => self.command(line)?,
            K::Launch | K::Cmds => self.launch(line)?,
            K::App | K::Cni | K::Csi | K::AppCmds | K::AppEnv => vec![self.application(line)?],
            K::Image => vec![self.image(line)?],
            K::Input => self.input(line)?,
            K::Preflight => vec![Step::PreflightCheck(self.diagnostic(line, &["roles", "warn"])?)],
            K::Collect => vec![Step::Collector(self.diagnostic(line, &["roles"])?)],
            K::Reviewed => self.list(line, &mut cursor)?.into_iter().map(Step::Reviewed).collect(),
            K::StaticPod | K::Service => vec![self.host_part(line)?],
            K::Packages => vec![self.packages(line)?],
            K::KubeVersion => {
                let range = self.filled(line, &cursor.rest())?;
                range.parse::<crate::version_range::VersionRange>()?;
                vec![Step::KubeVersion(range.text)]
            }
            K::User | K::Expose | K::Volume | K::StopSignal | K::HealthCheck | K::OnBuild => {
                vec![Step::Warning(format!("{keyword} has no effect on a cluster image"))]
            }
        };
        self.steps.extend(steps.into_iter().map(|step| (line.place.clone(), step)));
        Ok(())
    }

    fn image(&mut self, line: &Instruction) -> Result<Step> {
        let mut cursor = Cursor::new(line);
        let flags = self.flags(line, &mut cursor, &["from", "ignore"])?;
        let (from, ignore) =
            (flags.get("from").map(Word::parse).transpose()?, is_on(&flags, "ignore"));
        let name = match &cursor.words()?[..] {
            [name] if !(ignore && from.is_some()) => self.filled(line, name)?,
            _ => return Err(usage(line, "[--from=SOURCE] NAME, or IMAGE --ignore NAME")),
        };
        let parsed = name.parse()?;
        Ok(if ignore { Step::IgnoreImage(name) } else { Step::Image { name: parsed, from } })
    }

    fn arg(&mut self, line: &Instruction) -> Result<Vec<Step>> {
        let (mut cursor, old) = (Cursor::new(line), self.is(Dialect::Old));
        let all = cursor.rest();
        let words = if old {
            all.text.split(',').map(|pair| all.with(pair)).collect()
        } else {
            cursor.words()?
        };
        let mut steps = Vec::new();
        for word in words {
            let (name, default) = match word.text.split_once('=') {
                Some((name, default)) => (name.trim(), Some(word.with(default.trim()))),
                None => (word.text.trim(), None),
            };
            if name.is_empty() || !name.chars().all(is_name_char) {
                return Err(word.place.error(format!("{name:?} is not a name for a variable")));
            }
            let value = match (self.compiler.given.get(name), default) {
                (Some(given), _) => Some(given.clone()),
                (None, Some(default)) => Some(self.variables.expand(&default, line.escape)?.text),
                (None, None) => self.compiler.global.args.get(name).cloned(),
            };
            if let Some(value) = value {
                // The old dialect's commands see its ARGs when they are launched.
                steps.extend(old.then(|| Step::Env(name.into(), value.clone())));
                self.variables.args.insert(name.into(), value);
            }
        }
        Ok(steps)
    }
}
