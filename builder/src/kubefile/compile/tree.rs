//! The instructions that fill the tree.

use std::collections::BTreeMap;

use sealift_image::{Digest, Platform, Result};

use super::Scope;
use super::arguments::{texts, usage};
use crate::kubefile::lines::{Instruction, Keyword};
use crate::kubefile::words::{Cursor, is_name_char};
use crate::kubefile::{Checksum, Copy, Dialect, Rules, Run, Step, Word};

impl Scope<'_> {
    pub(super) fn copy(&mut self, line: &Instruction) -> Result<Vec<Step>> {
        let (mut cursor, add) = (Cursor::new(line), line.keyword == Keyword::Add);
        let known: &[_] = if add {
            &["checksum", "unpack", "chmod", "chown", "link"]
        } else {
            &["from", "chmod", "chown", "link"]
        };
        let mut flags = self.flags(line, &mut cursor, known)?;
        let mut words = self.list(line, &mut cursor)?;
        let heredocs = self.heredoc_sources(line, &mut words)?;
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
            heredocs,
        }));
        Ok(steps)
    }

    /// Gives the line's here-documents by name, and leaves the bare names in `words`.
    fn heredoc_sources(
        &mut self,
        line: &Instruction,
        words: &mut Vec<Word>,
    ) -> Result<BTreeMap<String, String>> {
        let mut texts = BTreeMap::new();
        for heredoc in &line.heredocs {
            let text = match heredoc.is_literal {
                true => heredoc.text.clone(),
                false => self
                    .variables
                    .expand_text(&Word { text: heredoc.text.clone(), place: line.place.clone() })?,
            };
            if let Some(Word { text: name, .. }) =
                self.variables.unset.iter().find(|it| self.inputs.contains(&it.text))
            {
                return Err(line
                    .place
                    .error(format!("the input {name} has no value at build time"))
                    .with_help(format!(
                        "to leave it for the site, write \\${name}, or <<\"{}\"",
                        heredoc.name
                    )));
            }
            if texts.insert(heredoc.name.clone(), text).is_some() {
                return Err(line
                    .place
                    .error(format!("two here-documents are named {}", heredoc.name)));
            }
        }
        if !texts.is_empty() {
            words.retain(|word| !["<<", "<<-"].contains(&word.text.as_str()));
            for word in words.iter_mut().filter(|word| word.text.starts_with("<<")) {
                word.text = word.text.trim_start_matches(['<', '-']).into();
            }
            if words.last().is_some_and(|last| texts.contains_key(&last.text)) {
                return Err(usage(line, "<<END DESTINATION"));
            }
        }
        Ok(texts)
    }

    pub(super) fn run(&mut self, line: &Instruction) -> Result<Step> {
        let mut cursor = Cursor::new(line);
        let network = match self.flags(line, &mut cursor, &["network"])?.get("network") {
            Some(flag) if !["none", "host", "default"].contains(&flag.text.as_str()) => {
                return Err(flag.place.error("--network is none, host or default"));
            }
            flag => flag.is_none_or(|flag| flag.text != "none"),
        };
        let command = match (cursor.json()?, cursor.rest().text) {
            (Some(words), _) if !words.is_empty() => texts(words),
            (None, text) if !text.is_empty() => [&self.shell[..], &[script(line, text)]].concat(),
            _ => return Err(usage(line, "COMMAND")),
        };
        let mut env = self.variables.args.clone();
        env.extend(self.variables.env.clone());
        let size = env.iter().map(|(name, value)| 64 + name.len() + value.len()).sum();
        line.place.blame(self.variables.spend(size))?;
        let machine_programs = self.compiler.reading.dialect.map(|d| d == Dialect::Old);
        Ok(Step::Run(Run { command, env, folder: self.folder.clone(), network, machine_programs }))
    }

    pub(super) fn packages(&mut self, line: &Instruction) -> Result<Step> {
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
}

/// The shell text of a RUN. A here-document that stands alone is the script itself.
fn script(line: &Instruction, command: String) -> String {
    let is_alone = |name: &str| {
        command.starts_with("<<") && command.trim_matches(['<', '-', ' ', '"', '\'']) == name
    };
    match &line.heredocs[..] {
        [only] if is_alone(&only.name) => {
            match only.text.lines().next().and_then(|it| it.strip_prefix("#!")) {
                // On a descriptor of its own, so that the script's commands do not read it as input.
                Some(program) => {
                    format!("{program} /proc/self/fd/3 3<<'{0}'\n{1}{0}", only.name, only.text)
                }
                None => only.text.clone(),
            }
        }
        all => all.iter().fold(command, |script, it| format!("{script}\n{}{}", it.text, it.name)),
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
