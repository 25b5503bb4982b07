//! Reading a Kubefile: text in, one list of [`Step`]s out, whichever [`Dialect`] it is in.
//! Nothing here touches the context, the store or the network.

mod commands;
mod compile;
mod detect;
mod dialect;
mod heredoc;
mod lines;
mod step;
#[cfg(test)]
mod tests;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sealift_image::{Error, Platform, Result, text};

pub(crate) use compile::Compiler;
pub(crate) use detect::{Evidence, Reading};
pub use dialect::Dialect;
pub(crate) use lines::Place;
use lines::{Directives, Instruction, Keyword};
pub(crate) use step::{App, ChartFlags, Checksum, Copy, ImageSource, Part, Rules, Run, Step};
pub(crate) use words::Word;

const MAX_SIZE: u64 = 1 << 20;
const MAX_STAGES: usize = 128;

#[derive(Debug)]
pub(crate) struct Kubefile {
    name: String,
    directives: Directives,
    /// What stands before the first FROM.
    preamble: Vec<Instruction>,
    stages: Vec<Stage>,
    args: BTreeSet<String>,
}

#[derive(Debug)]
struct Stage {
    from: Instruction,
    body: Vec<Instruction>,
}

impl Kubefile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::parse(&path.display().to_string(), &text::read(path, MAX_SIZE)?)
    }

    pub(crate) fn parse(name: &str, text: &str) -> Result<Self> {
        let (directives, instructions) = lines::parse(name, text)?;
        let args = instructions.iter().filter(|line| line.keyword == Keyword::Arg);
        let args = args.flat_map(|line| line.text().split([' ', '\t', ',']));
        let args = args.filter_map(|pair| pair.split('=').next()).map(Into::into).collect();
        let mut file =
            Self { name: name.into(), directives, preamble: vec![], stages: vec![], args };
        for instruction in instructions {
            match (instruction.keyword, file.stages.last_mut()) {
                (Keyword::From, _) => file.stages.push(Stage { from: instruction, body: vec![] }),
                (_, Some(stage)) => stage.body.push(instruction),
                (Keyword::Arg | Keyword::Cmd, None) => file.preamble.push(instruction),
                (keyword, None) => {
                    let error = instruction.place.error(format!("{keyword} comes before FROM"));
                    return Err(error.with_help("start with FROM scratch, or FROM a base image"));
                }
            }
        }
        if let Some(extra) = file.stages.get(MAX_STAGES) {
            return Err(extra.from.place.error(format!("a file has at most {MAX_STAGES} stages")));
        }
        if file.stages.is_empty() {
            return Err(Error::input(format!("{name} has no FROM"))
                .with_help("start with FROM scratch, or FROM a base image"));
        }
        Ok(file)
    }

    /// Compiles every stage, needed or not, for the faults that need no context and no base.
    pub(crate) fn check(&self, reading: &Reading, args: &BTreeMap<String, String>) -> Result<()> {
        Compiler::new(self, reading, args, &[], &Platform::local())?.check()
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.directives.strict
    }

    /// Whether any ARG declares `name`.
    pub(crate) fn declares(&self, name: &str) -> bool {
        self.args.contains(name)
    }

    fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        let stages = self.stages.iter().flat_map(|s| std::iter::once(&s.from).chain(&s.body));
        self.preamble.iter().chain(stages)
    }
}

/// Whether `text` starts as a Kubefile does, and not as YAML or JSON.
pub fn looks_like_kubefile(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default();
    let mut words = first.split_whitespace();
    let (first, second) = (words.next().unwrap_or_default(), words.next());
    !(first.starts_with(['-', '{', '%']) || first.contains(':') || second == Some(":"))
}
