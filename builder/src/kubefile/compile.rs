//! Instructions to steps.

use std::collections::BTreeMap;

use sealift_image::description::Capability;
use sealift_image::{Digest, Platform, Result, text};

use super::lines::{Instruction, Keyword};
use super::words::{Cursor, Variables, is_name_char};
use super::{Checksum, Copy, Dialect, Kubefile, Place, Reading, Rules, Run, Step, Word, commands};

type Values = BTreeMap<String, String>;
type Flags = BTreeMap<&'static str, Word>;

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
    pub(crate) platform: Option<Platform>,
}

impl<'a> Compiler<'a> {
    pub(crate) fn new(
        file: &'a Kubefile,
        reading: &'a Reading,
        given: &'a Values,
        platform: &Platform,
    ) -> Result<Self> {
        let mut built_in = Values::from([("ARCH".into(), platform.architecture.clone())]);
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
            for Word { text: name, place } in std::mem::take(&mut scope.variables.unset) {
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
            steps: Vec::new(),
        }
    }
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
                let command = commands::references_to_shell(&command, &self.variables.env);
                self.steps.push((place.clone(), Step::LaunchCommand(command)));
            }
        }
        self.steps
    }

    fn header(&mut self, line: &Instruction) -> Result<Header> {
        let mut cursor = Cursor::new(line);
        let flags = self.flags(line, &mut cursor, &["platform"])?;
        let base = cursor.word()?.ok_or_else(|| usage(line, "IMAGE"))?;
        let base = self.filled(line, &base)?;
        Ok(Header { base, platform: flags.get("platform").map(Word::parse).transpose()? })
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
            K::Image => {
                let flags = self.flags(line, &mut cursor, &["from"])?;
                let [name] = &cursor.words()?[..] else {
                    return Err(usage(line, "[--from=SOURCE] NAME"));
                };
                let from = flags.get("from").map(Word::parse).transpose()?;
                vec![Step::Image { name: self.filled(line, name)?.parse()?, from }]
            }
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

    fn copy(&mut self, line: &Instruction) -> Result<Vec<Step>> {
        let (mut cursor, add) = (Cursor::new(line), line.keyword == Keyword::Add);
        let known: &[_] = if add {
            &["checksum", "unpack", "chmod", "chown", "link"]
        } else {
            &["from", "chmod", "chown", "link"]
        };
        let mut flags = self.flags(line, &mut cursor, known)?;
        let mut words = self.list(line, &mut cursor)?;
        let mut steps = Vec::new();
        if self.is(Dialect::Old) && words.len() > 2 {
            words.truncate(2);
            steps.push(Step::Warning("the old dialect ignores all but two words of COPY".into()));
        }
        let (Some(destination), false) = (words.pop(), words.is_empty()) else {
            return Err(usage(line, "SOURCE... DESTINATION"));
        };
        if flags.contains_key("chown") {
            steps.push(Step::Warning("--chown has no effect: all files belong to root".into()));
        }
        let checksum = flags.get("checksum").map(checksum).transpose()?;
        if checksum.is_some() && words.len() > 1 {
            return Err(words[1].place.error("--checksum is for one source"));
        }
        let unpack = flags.get("unpack").map(|flag| match flag.text.as_str() {
            "true" => Ok(true),
            "false" => Ok(false),
            _ => Err(flag.place.error("--unpack is true or false")),
        });
        let mode = flags.get("chmod").map(|flag| {
            let mode = u32::from_str_radix(&flag.text, 8).ok().filter(|&mode| mode <= 0o7777);
            mode.ok_or_else(|| flag.place.error("--chmod takes an octal mode such as 755"))
        });
        steps.push(Step::Copy(Copy {
            // sealos makes this folder while it builds.
            optional: self.is(Dialect::Sealos)
                && matches!(&words[..], [only] if only.text.trim_matches(['.', '/']) == "registry"),
            sources: words,
            destination: destination.with(self.inside(&destination.text)),
            rules: match self.compiler.reading.dialect {
                Some(Dialect::Old) => Rules::Old,
                Some(_) => Rules::Docker,
                None => Rules::Either,
            },
            from: flags.remove("from"),
            mode: mode.transpose()?,
            checksum,
            unpack: if add { unpack.transpose()? } else { Some(false) },
        }));
        Ok(steps)
    }

    fn run(&mut self, line: &Instruction) -> Result<Step> {
        let mut cursor = Cursor::new(line);
        let network = match self.flags(line, &mut cursor, &["network"])?.get("network") {
            Some(flag) if !["none", "host", "default"].contains(&flag.text.as_str()) => {
                return Err(flag.place.error("--network is none, host or default"));
            }
            flag => flag.is_none_or(|flag| flag.text != "none"),
        };
        let command = match (cursor.json()?, cursor.rest().text) {
            (Some(words), _) if !words.is_empty() => texts(words),
            (None, text) if !text.is_empty() => [&self.shell[..], &[text]].concat(),
            _ => return Err(usage(line, "COMMAND")),
        };
        let mut env = self.variables.args.clone();
        env.extend(self.variables.env.clone());
        let machine_programs = self.compiler.reading.dialect.map(|d| d == Dialect::Old);
        Ok(Step::Run(Run { command, env, folder: self.folder.clone(), network, machine_programs }))
    }

    fn command(&mut self, line: &Instruction) -> Result<Vec<Step>> {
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
        if is_cmd && !self.is(Dialect::Sealos) {
            steps.extend(commands.into_iter().map(Step::LaunchCommand));
        } else if let Some((earlier, _)) = self.last.insert(is_cmd, (line.place.clone(), commands))
        {
            steps.push(Step::Warning(format!("this replaces the {} at {earlier}", line.keyword)));
        }
        Ok(steps)
    }

    fn launch(&mut self, line: &Instruction) -> Result<Vec<Step>> {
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

    fn application(&mut self, line: &Instruction) -> Result<Step> {
        let mut cursor = Cursor::new(line);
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
        let mut sources = self.list(line, &mut cursor)?;
        for source in &mut sources {
            match source.text.split_once("://") {
                Some(("local", path)) => source.text = path.into(),
                None | Some(("http" | "https", _)) => {}
                Some((scheme, _)) => {
                    return Err(source
                        .place
                        .error(format!("cannot fetch from {scheme}://"))
                        .with_help("a source is local://PATH, or an http:// or https:// URL"));
                }
            }
        }
        if sources.is_empty() {
            return Err(usage(line, "NAME SOURCE..."));
        }
        Ok(Step::App { name, sources, provides })
    }

    fn packages(&mut self, line: &Instruction) -> Result<Step> {
        let mut cursor = Cursor::new(line);
        let mut flags = self.flags(line, &mut cursor, &["os", "arch", "checksum"])?;
        let mut words = self.list(line, &mut cursor)?.into_iter();
        let (Some(os), Some(source)) = (flags.remove("os"), words.next()) else {
            return Err(usage(line, "--os=ID:VERSION [--arch=ARCH] SOURCE [PACKAGE...]"));
        };
        let platform = flags.get("arch").map(|arch| Platform::linux(&arch.text));
        let systems: Vec<String> = os.text.to_lowercase().split(',').map(Into::into).collect();
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| is_name_char(c) || ".-".contains(c))
        };
        if !systems.iter().all(|system| system.splitn(2, ':').all(is_word)) {
            return Err(os
                .place
                .error("--os is ID:VERSION_ID of /etc/os-release, as in debian:12"));
        }
        let checksum = flags.get("checksum").map(checksum).transpose()?;
        let top = source.with("");
        let source = Copy { checksum, unpack: None, ..Copy::into_folder(vec![source], top) };
        Ok(Step::Packages { source, systems, platform, install: words.collect() })
    }

    /// `A=1 B=2`, or the older `A the rest of the line`.
    fn pairs(&mut self, line: &Instruction, cursor: &mut Cursor) -> Result<Vec<(String, String)>> {
        let mut words = Vec::from_iter(cursor.word()?);
        let mut raw = Vec::new();
        match words.first() {
            Some(name) if !name.text.contains('=') => {
                let value = cursor.rest();
                if value.text.is_empty() || value.text.starts_with("= ") {
                    return Err(usage(line, "NAME=VALUE..., with no blanks around ="));
                }
                raw.push((name.clone(), value));
            }
            Some(_) => {
                words.extend(cursor.words()?);
                for word in words {
                    let (name, value) = word.text.split_once('=').ok_or_else(|| {
                        let error = word.place.error("this word is not NAME=VALUE");
                        error.with_help("put quotes around a value that has blanks")
                    })?;
                    raw.push((word.with(name), word.with(value)));
                }
            }
            None => return Err(usage(line, "NAME=VALUE...")),
        }
        let expand = |(name, value): &(Word, Word)| {
            Ok((self.filled(line, name)?.text, self.variables.expand(value, line.escape)?.text))
        };
        raw.iter().map(expand).collect()
    }

    fn flags(
        &mut self,
        line: &Instruction,
        cursor: &mut Cursor,
        known: &[&'static str],
    ) -> Result<Flags> {
        let mut flags = Flags::new();
        while let Some(flag) = cursor.flag()? {
            let (typed, value) = match flag.text[2..].split_once('=') {
                Some((name, value)) => (name, Some(value)),
                None => (&flag.text[2..], None),
            };
            let Some(&name) = known.iter().find(|name| **name == typed) else {
                let help = match text::nearest(typed, known) {
                    Some(near) => format!("did you mean --{near}?"),
                    None => format!("it has --{}", known.join(", --")),
                };
                let message = format!("{} has no flag --{typed}", line.keyword);
                return Err(flag.place.error(message).with_help(help));
            };
            let value = value.or(["unpack", "link"].contains(&name).then_some("true"));
            let value = value.ok_or_else(|| flag.place.error(format!("write --{name}=VALUE")))?;
            if flags.insert(name, self.filled(line, &flag.with(value))?).is_some() {
                return Err(flag.place.error(format!("--{name} is given twice")));
            }
        }
        Ok(flags)
    }

    fn list(&mut self, line: &Instruction, cursor: &mut Cursor) -> Result<Vec<Word>> {
        cursor.list()?.iter().map(|word| self.filled(line, word)).collect()
    }

    /// Expands a word that must not come out empty.
    fn filled(&mut self, line: &Instruction, word: &Word) -> Result<Word> {
        let expanded = self.variables.expand(word, line.escape)?;
        if !expanded.text.is_empty() {
            return Ok(expanded);
        }
        Err(match self.variables.unset.last() {
            Some(Word { text: name, .. }) => {
                word.place.error(format!("${name} is not set here")).with_help(format!(
                    "declare `ARG {name}=DEFAULT` in this stage, or pass --build-arg"
                ))
            }
            None => word.place.error("this word is empty"),
        })
    }

    /// `path` as seen from WORKDIR.
    fn inside(&self, path: &str) -> String {
        if path.starts_with('/') {
            path.into()
        } else {
            format!("{}/{path}", self.folder.trim_end_matches('/'))
        }
    }
}

fn checksum(flag: &Word) -> Result<Checksum> {
    if flag.text.starts_with("http://") || flag.text.starts_with("https://") {
        return Ok(Checksum::File(flag.text.clone()));
    }
    let digest = Digest::from_hex(flag.text.strip_prefix("sha256:").unwrap_or(&flag.text));
    digest.map(Checksum::Digest).map_err(|_| {
        flag.place.error("--checksum is sha256: and 64 digits, or the URL of a file of checksums")
    })
}

fn texts(words: Vec<Word>) -> Vec<String> {
    words.into_iter().map(|word| word.text).collect()
}

fn usage(line: &Instruction, form: &str) -> sealift_image::Error {
    let keyword = line.keyword;
    let error = line.place_of(0).error(format!("cannot read this {keyword}"));
    error.with_help(format!("write {keyword} {form}"))
}
