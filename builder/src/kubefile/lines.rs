//! Lines to instructions: comments, continuations, keywords, and where each byte came from.

use std::fmt;
use std::sync::Arc;

use sealift_image::{Error, Location, Result, text};

use super::Dialect;
use super::heredoc::{self, Heredoc};

macro_rules! keywords {
    ($($name:ident)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(super) enum Keyword { $($name),* }

        const KEYWORDS: &[(&str, Keyword)] = &[$((stringify!($name), Keyword::$name)),*];
    };
}

keywords! {
    From Copy Add Run Arg Env Label Maintainer Cmd Image Packages Input Reviewed Preflight Collect
    App Cni Csi AppCmds AppEnv Launch Cmds KubeVersion StaticPod Service
    Entrypoint Workdir Shell User Expose Volume StopSignal HealthCheck OnBuild
}

impl fmt::Display for Keyword {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

#[derive(Debug)]
struct Source {
    name: String,
    text: String,
}

/// A byte of a Kubefile.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    source: Arc<Source>,
    offset: usize,
    /// The line may hold a password, so errors do not quote it.
    secret: bool,
}

impl Place {
    pub(crate) fn location(&self) -> Location {
        let (before, after) = self.source.text.split_at(self.offset);
        let start = before.rfind('\n').map_or(0, |end| end + 1);
        let line = &self.source.text[start..self.offset + after.find('\n').unwrap_or(after.len())];
        Location {
            file: self.source.name.clone(),
            line: before.matches('\n').count() + 1,
            column: before[start..].chars().count() + 1,
            text: (!self.secret && line.len() <= 500).then(|| line.into()),
        }
    }

    pub(crate) fn error(&self, message: impl Into<String>) -> Error {
        Error::input(message).at(self.location())
    }

    /// Points the error of `result` here, unless it knows a nearer place.
    pub(crate) fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.at(self.location()))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name, self.location().line)
    }
}

/// A keyword and its text, with continuation lines joined.
#[derive(Debug)]
pub(super) struct Instruction {
    pub(super) keyword: Keyword,
    pub(super) place: Place,
    pub(super) escape: char,
    /// Those that follow its line.
    pub(super) heredocs: Vec<Heredoc>,
    joined: Joined,
    /// Where the text after the keyword starts.
    start: usize,
}

#[derive(Debug, Default)]
struct Joined {
    text: String,
    /// Where each line starts, in `text` and in the file.
    pieces: Vec<(usize, usize)>,
}

impl Instruction {
    /// All that follows the keyword.
    pub(super) fn text(&self) -> &str {
        self.joined.text[self.start..].trim_end()
    }

    /// The place of a byte of [`Self::text`].
    pub(super) fn place_of(&self, offset: usize) -> Place {
        let (offset, pieces) = (self.start + offset, &self.joined.pieces);
        let (start, in_file) = pieces[pieces.partition_point(|(start, _)| *start <= offset) - 1];
        Place { offset: in_file + offset - start, ..self.place.clone() }
    }

    fn new(joined: Joined, source: &Arc<Source>, escape: char) -> Result<Self> {
        let text = &joined.text;
        let mut place = Place { source: source.clone(), offset: joined.pieces[0].1, secret: false };
        let word = text.split(char::is_whitespace).next().unwrap_or_default();
        let Some(&(_, keyword)) = KEYWORDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word))
        else {
            place.secret = word.contains('=');
            return Err(unknown(word, &place));
        };
        let has_password = |url: &str| url.split('/').next().is_some_and(|host| host.contains('@'));
        place.secret = matches!(keyword, Keyword::Env | Keyword::AppEnv)
            || keyword == Keyword::Input && text.contains("--secret") && text.contains("--default")
            || text.split("://").skip(1).any(|url| has_password(url) || url.contains('?'));
        let start = text.len() - text[word.len()..].trim_start().len();
        if start == text.len() {
            return Err(place.error(format!("nothing follows {keyword}")));
        }
        Ok(Self { keyword, place, escape, heredocs: Vec::new(), joined, start })
    }

    /// Takes its here-documents off `rest`, which is the text after its line.
    fn read_heredocs(&mut self, rest: &mut &str) -> Result<()> {
        if matches!(self.keyword, Keyword::Run | Keyword::Copy | Keyword::Add) {
            self.heredocs = self.place.blame(heredoc::read(self.text(), rest))?;
        }
        Ok(())
    }
}

fn unknown(word: &str, place: &Place) -> Error {
    let word: String = word.chars().take_while(|&c| c != '=').take(40).collect();
    let names = || KEYWORDS.iter().map(|(name, _)| name.to_uppercase());
    let help = match text::nearest(&word, names()) {
        Some(near) => format!("did you mean {near}?"),
        None if !word.starts_with(char::is_alphabetic) || place.secret => {
            "if this continues the line above, end that line with \\".into()
        }
        None => format!("the instructions are {}", names().collect::<Vec<_>>().join(", ")),
    };
    place.error(format!("unknown instruction {word:?}")).with_help(help)
}

/// What comments such as `# dialect=old` say at the top of a file.
#[derive(Debug, Default)]
pub(super) struct Directives {
    pub(super) dialect: Option<Dialect>,
    pub(super) strict: bool,
}

pub(super) fn parse(name: &str, text: &str) -> Result<(Directives, Vec<Instruction>)> {
    let source = Arc::new(Source { name: name.into(), text: text.into() });
    let (mut escape, mut directives) = ('\\', Directives::default());
    let (mut instructions, mut joined, mut rest) = (Vec::new(), Joined::default(), text);
    while !rest.is_empty() {
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        let end = text.len() - rest.len() + line.len();
        rest = after;
        let bare = line.trim_start();
        let place = || Place { source: source.clone(), offset: end - bare.len(), secret: false };
        if let Some(comment) = bare.strip_prefix('#') {
            let at_top = instructions.is_empty() && joined.pieces.is_empty();
            let (key, value) = comment.split_once('=').filter(|_| at_top).unwrap_or_default();
            if !at_top && comment.replace(' ', "").eq_ignore_ascii_case("strict=true") {
                return Err(place().error("this counts only before the first instruction"));
            }
            match (key.trim().to_lowercase().as_str(), value.trim()) {
                ("escape", "`") => escape = '`',
                ("escape", "\\") => escape = '\\',
                ("escape", _) => return Err(place().error("the escape character is \\ or `")),
                ("dialect", name) => directives.dialect = Some(place().blame(name.parse())?),
                ("strict", value) => {
                    let strict = value.to_lowercase().parse();
                    directives.strict =
                        strict.map_err(|_| place().error("strict is true or false"))?;
                }
                _ => {}
            }
            continue;
        }
        if line.contains('\0') {
            return Err(place().error("this line has a NUL byte in it"));
        }
        let piece = if joined.text.is_empty() { bare } else { line };
        let continued = piece.trim_end().strip_suffix(escape);
        if bare.is_empty() || continued == Some("") {
            continue;
        }
        joined.pieces.push((joined.text.len(), end - piece.len()));
        joined.text.push_str(continued.unwrap_or(piece));
        if continued.is_none() {
            let mut instruction = Instruction::new(std::mem::take(&mut joined), &source, escape)?;
            instruction.read_heredocs(&mut rest)?;
            instructions.push(instruction);
        }
    }
    if !joined.text.is_empty() {
        instructions.push(Instruction::new(joined, &source, escape)?);
    }
    Ok((directives, instructions))
}
