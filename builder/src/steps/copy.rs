//! COPY and ADD, by old sealer's rules and by Docker's.

use sealift_image::{Context, Error, Result, TreePath};

use crate::fetch::{self, git};
use crate::files::{AUTH_LIST, File, Files, Item, Reader, Source, join, name_of};
use crate::gaps::Gap;
use crate::kubefile::{Checksum, Copy, Rules, Word};
use crate::session::Session;
use crate::stage::Stage;
use crate::unpack;

/// What a copy put into the tree for one of its sources.
pub(super) type Placed = Vec<TreePath>;

pub(super) fn apply(
    session: &Session,
    stage: &mut Stage,
    from: Option<&Stage>,
    copy: &Copy,
) -> Result<()> {
    each_source(session, stage, from, copy).map(drop)
}

/// As `apply`, and says what each source put into the tree.
pub(super) fn each_source(
    session: &Session,
    stage: &mut Stage,
    from: Option<&Stage>,
    copy: &Copy,
) -> Result<Vec<Placed>> {
    let source: &dyn Source = from.map_or(&session.context, |stage| &stage.files);
    // What was not fetched or run cannot be copied from.
    let unsure = from.is_some_and(|stage| stage.partial);
    stage.partial |= unsure;
    let one = |word: &Word| match unsure && source.matches(&word.text)?.is_empty() {
        true => Ok(Placed::new()),
        false => word.place.blame(one_source(session, stage, source, copy, word)),
    };
    copy.sources.iter().map(one).collect()
}

pub(super) fn make_folder(files: &mut Files, path: &str) -> Result<()> {
    match files.resolve(path.as_bytes())? {
        (path, None) => files.put(TreePath::new(path)?, Item::FOLDER),
        (_, Some(Item::Folder { .. })) => Ok(()),
        (_, Some(_)) => Err(Error::input(format!("{path} is a file, not a directory"))),
    }
}

pub(super) fn one_source(
    session: &Session,
    stage: &mut Stage,
    source: &dyn Source,
    copy: &Copy,
    word: &Word,
) -> Result<Placed> {
    if session.is_validating() && (fetch::is_url(&word.text) || git::is_repository(&word.text)) {
        stage.partial = true;
        return Ok(Placed::new());
    }
    let (files, several) = (&mut stage.files, copy.sources.len() > 1);
    let mut target = Target { session, files, copy, several, word, placed: Vec::new() };
    if let Some(text) = copy.heredocs.get(&word.text) {
        target.file(word.text.as_bytes(), File::bytes(text), false)?;
        return Ok(target.placed);
    }
    if git::is_repository(&word.text) {
        target.folder(b"", &git::files(session, &word.text)?, b"")?;
        return Ok(target.placed);
    }
    if fetch::is_url(&word.text) {
        let file = fetch::download(session, &word.text, copy.checksum.as_ref())?;
        target.file(&fetch::file_name(&word.text), file, copy.unpack.unwrap_or(false))?;
        return Ok(target.placed);
    }
    let matches = source.matches(&word.text)?;
    if matches.is_empty() && !copy.optional {
        return Err(source.missing(&word.text));
    }
    target.several |= matches.len() > 1;
    for path in matches {
        if copy.rules == Rules::Old && path != word.text.as_bytes() && target.link(source, &path)? {
            continue;
        }
        // To old sealer `d/.` is `d`, and to Docker the name of a folder means nothing.
        let path = path.strip_suffix(b"/.").unwrap_or(&path).to_vec();
        match source.find(&path)? {
            Some((real, Item::File(file))) if name_of(&real) != AUTH_LIST.as_bytes() => {
                let is_known = |sum: &&Checksum| {
                    matches!(sum, Checksum::Digest(_)) || !session.is_validating()
                };
                if let Some(checksum) = copy.checksum.as_ref().filter(is_known) {
                    let expected = fetch::expected(session, checksum, name_of(&path))?;
                    fetch::verify(Reader::default().digest(&file)?, expected)
                        .with_context(|| format!("cannot add {}", word.text))?;
                }
                target.file(name_of(&path), file, copy.unpack.unwrap_or(true))?;
            }
            Some((_, Item::File(_))) => target.withhold(),
            Some((real, _)) => target.folder(name_of(&path), source, &real)?,
            None => {}
        }
    }
    Ok(target.placed)
}

struct Target<'a> {
    session: &'a Session<'a>,
    files: &'a mut Files,
    copy: &'a Copy,
    several: bool,
    word: &'a Word,
    placed: Placed,
}

impl Target<'_> {
    fn file(&mut self, name: &[u8], mut file: File, unpack: bool) -> Result<()> {
        if unpack {
            match unpack::archive(&self.session.cache, &file)? {
                Some(archive) => {
                    self.name_capabilities(&file)?;
                    return self.folder(b"", &archive, b"");
                }
                None if self.copy.unpack == Some(true) => {
                    let name = String::from_utf8_lossy(name);
                    return Err(Error::input(format!(
                        "cannot unpack {name}: it is no tar archive"
                    )));
                }
                None => {}
            }
        }
        file.mode = self.copy.mode.unwrap_or(file.mode);
        let path = self.path(name, false)?;
        if path.is_empty() || self.files.get(&path).is_some_and(Item::is_folder) && name.is_empty()
        {
            return Err(Error::input(
                "the URL ends in no file name, so the destination must give one",
            ));
        }
        let path = TreePath::new(path)?;
        self.placed.push(path.clone());
        self.files.put(path, Item::File(file))
    }

    fn folder(&mut self, name: &[u8], source: &dyn Source, folder: &[u8]) -> Result<()> {
        if self.copy.checksum.is_some() && source.is_context() {
            return Err(Error::input("--checksum is for a file, and this is a directory"));
        }
        let top = self.path(name, true)?;
        match self.files.get(&top) {
            None if !top.is_empty() => self.files.put(TreePath::new(&top)?, Item::FOLDER)?,
            None | Some(Item::Folder { .. }) => {}
            Some(_) => {
                let top = String::from_utf8_lossy(&top);
                return Err(Error::input(format!("cannot copy a directory onto the file {top}")));
            }
        }
        source.walk(folder, &mut |below, mut item| {
            match &mut item {
                _ if name_of(below) == AUTH_LIST.as_bytes() => {
                    self.withhold();
                    return Ok(());
                }
                Item::File(File { mode, .. }) | Item::Folder { mode } => {
                    *mode = self.copy.mode.unwrap_or(*mode);
                }
                Item::Link(to) if source.is_context() && !to.as_bytes().starts_with(b"/") => {
                    let link = join(folder, below);
                    if source.resolve(&link).is_err() {
                        let link = String::from_utf8_lossy(&link);
                        let message =
                            format!("{link} is copied as a link, and {to} is not in the context");
                        self.session.warn(&self.word.place, message);
                    }
                }
                Item::Link(_) => {}
            }
            let path = TreePath::new(join(&top, below))?;
            if !below.contains(&b'/') {
                self.placed.push(path.clone());
            }
            self.files.put(path, item)
        })
    }

    /// Copies `path` as a link if it is one, as old sealer does with what a wildcard matches.
    fn link(&mut self, source: &dyn Source, path: &[u8]) -> Result<bool> {
        let name = name_of(path);
        let (folder, _) = source.resolve(&path[..path.len() - name.len()])?;
        let Some(link @ Item::Link(_)) = source.item(&join(&folder, name))? else {
            return Ok(false);
        };
        let path = TreePath::new(self.path(name, false)?)?;
        self.files.put(path, link).map(|()| true)
    }

    fn name_capabilities(&self, archive: &File) -> Result<()> {
        let names = unpack::with_capabilities(&self.session.cache, archive)?;
        if !names.is_empty() {
            let problem = format!(
                "an image keeps no file capabilities, so they are dropped from {}",
                names.join(", ")
            );
            let remedy =
                "grant them by AmbientCapabilities= in a unit, or by setcap on a copy on the host";
            let gap = Gap::new(&self.word.place, problem, remedy);
            self.session.gaps.add(gap.then_review(&fetch::public(&self.word.text)));
        }
        Ok(())
    }

    fn withhold(&self) {
        self.session
            .warn(&self.word.place, format!("{AUTH_LIST} holds passwords, and is left out"));
    }

    /// Where the file `name` goes, or the content of the folder `name`.
    fn path(&self, name: &[u8], is_folder: bool) -> Result<Vec<u8>> {
        let written = self.copy.destination.text.as_bytes();
        let (destination, there) = self.files.resolve(written)?;
        let inside = join(&destination, name);
        let is_there = there.is_some_and(|item| item.is_folder());
        let names_a_folder = written.ends_with(b"/") || name_of(written).is_empty();
        let docker = if !is_folder && (is_there || names_a_folder || self.several) {
            &inside
        } else {
            &destination
        };
        let same_name = name == name_of(written) && (is_folder || !is_there);
        let old = if same_name { &destination } else { &inside };
        match self.copy.rules {
            Rules::Old => Ok(old.clone()),
            Rules::Either if old != docker => {
                let [name, old, docker] = [name, old, docker].map(String::from_utf8_lossy);
                let (what, end) = if is_folder { ("the content of ", "/") } else { ("", "") };
                let show =
                    |path: &str| format!("{}{end}", if path.is_empty() { "." } else { path });
                Err(Error::input(format!(
                    "this line has two readings, and nothing in the file says which is meant\n  \
                     old (sealer 0.8):          {what}{name} goes to {}\n  \
                     new (sealer 0.9), sealos:  {what}{name} goes to {}",
                    show(&old),
                    show(&docker)
                ))
                .with_help(
                    "pass --dialect old or --dialect new, or start the file with `# dialect=new`",
                ))
            }
            Rules::Docker | Rules::Either => Ok(docker.clone()),
        }
    }
}
