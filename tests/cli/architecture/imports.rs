//! Which module of a crate uses which, read from its source.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module or an item, from the crate's root.
type Path = Vec<String>;

#[derive(Default)]
pub(super) struct Crate {
    modules: BTreeMap<Path, Module>,
}

#[derive(Default)]
struct Module {
    /// What its `use` declarations bring in, by name, as they are written.
    names: BTreeMap<String, Path>,
    /// All paths in it, as they are written.
    paths: Vec<Path>,
    words: BTreeSet<String>,
}

/// `from` uses `to`. Both are children of `parent`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Import {
    pub(super) parent: String,
    pub(super) from: String,
    pub(super) to: String,
}

impl Crate {
    /// `read` gives a file of `src/`, and `root` is `lib.rs` or `main.rs`. Tests are left out.
    pub(super) fn read(root: &str, read: &dyn Fn(&str) -> Option<String>) -> Self {
        let mut this = Self::default();
        this.scan(&[], read(root).unwrap().parse().unwrap(), read);
        this
    }

    fn scan(&mut self, at: &[String], code: TokenStream, read: &dyn Fn(&str) -> Option<String>) {
        self.modules.entry(at.into()).or_default();
        let tokens: Vec<TokenTree> = code.into_iter().collect();
        let mut rest = &tokens[..];
        while let [token, after @ ..] = rest {
            let module = self.modules.get_mut(at).unwrap();
            rest = match (token, after) {
                (_, [TokenTree::Group(attribute), item @ ..])
                    if is(token, "#")
                        && attribute.to_string().replace(' ', "") == "[cfg(test)]" =>
                {
                    let end = item.iter().position(|it| is(it, ";") || is_block(it));
                    &item[end.map_or(item.len(), |end| end + 1)..]
                }
                (_, [TokenTree::Group(_), after @ ..]) if is(token, "pub") => after,
                (_, [TokenTree::Ident(name), body, after @ ..]) if is(token, "mod") => {
                    let child = [at, &[name.to_string()]].concat();
                    let file = |end: &str| read(&(child.join("/") + end));
                    let code = match body {
                        TokenTree::Group(body) => body.stream(),
                        _ => file(".rs").or_else(|| file("/mod.rs")).unwrap().parse().unwrap(),
                    };
                    self.scan(&child, code, read);
                    after
                }
                (_, [next, ..]) if is(token, "use") && !is(next, "<") => {
                    let mut found = Vec::new();
                    let after = paths(after, &[], &mut found);
                    module.paths.extend(found.iter().map(|(_, path)| path.clone()));
                    module.names.extend(found);
                    after
                }
                (TokenTree::Ident(word), _) => {
                    module.words.insert(word.to_string());
                    let mut found = Vec::new();
                    let after = paths(rest, &[], &mut found);
                    module.paths.extend(found.into_iter().map(|it| it.1).filter(|it| it.len() > 1));
                    after
                }
                (TokenTree::Group(group), _) => {
                    self.scan(at, group.stream(), read);
                    after
                }
                _ => after,
            };
        }
    }

    /// The module that defines what `path` names in the module `at`. None if it is another crate's.
    fn resolve(&self, at: &[String], path: &[String]) -> Option<Path> {
        let Some((first, rest)) = path.split_first() else { return Some(at.into()) };
        let child = [at, std::slice::from_ref(first)].concat();
        match first.as_str() {
            "crate" => self.resolve(&[], rest),
            "super" => self.resolve(at.split_last()?.1, rest),
            "self" => self.resolve(at, rest),
            // A function may be exported under the name of its module, which is then the same place.
            _ if self.modules.contains_key(&child) => self.resolve(&child, rest),
            _ => match self.modules[at].names.get(first) {
                Some(origin) if origin[0] == *first => None,
                Some(origin) => self.resolve(at, &[origin, rest].concat()),
                None => Some(at.into()),
            },
        }
    }

    /// Each use of a module by another that is neither above nor below it, where their paths part.
    pub(super) fn imports(&self) -> BTreeSet<Import> {
        let mut imports = BTreeSet::new();
        for (at, module) in &self.modules {
            let paths = module.paths.iter().flat_map(|path| match path.split_last() {
                // A glob may bring in any word of the file.
                Some((last, start)) if last == "*" => module
                    .words
                    .iter()
                    .map(|word| [start, std::slice::from_ref(word)].concat())
                    .collect(),
                _ => vec![path.clone()],
            });
            for target in paths.filter_map(|path| self.resolve(at, &path)) {
                let shared = at.iter().zip(&target).take_while(|(a, b)| a == b).count();
                if let (Some(from), Some(to)) = (at.get(shared), target.get(shared)) {
                    let parent = at[..shared].iter().map(|name| format!("{name}::")).collect();
                    imports.insert(Import { parent, from: from.clone(), to: to.clone() });
                }
            }
        }
        imports
    }

    pub(super) fn top_modules(&self) -> impl Iterator<Item = &str> {
        self.modules.keys().filter(|path| path.len() == 1).map(|path| path[0].as_str())
    }
}

/// Reads `a::b` or `a::{b, c::d as e}` into `found`, each with its name. Gives what follows.
fn paths<'a>(
    tokens: &'a [TokenTree],
    start: &[String],
    found: &mut Vec<(String, Path)>,
) -> &'a [TokenTree] {
    match tokens {
        [TokenTree::Group(group), rest @ ..] if group.delimiter() == Delimiter::Brace => {
            let inside: Vec<_> = group.stream().into_iter().collect();
            for item in inside.split(|token| is(token, ",")) {
                paths(item, start, found);
            }
            rest
        }
        [word, rest @ ..] if matches!(word, TokenTree::Ident(_)) || is(word, "*") => {
            let mut path = start.to_vec();
            path.extend((!is(word, "self") || start.is_empty()).then(|| word.to_string()));
            match rest {
                [a, b, next, ..] if is(a, ":") && is(b, ":") && !is(next, "<") => {
                    return paths(&rest[2..], &path, found);
                }
                [keyword, name, ..] if is(keyword, "as") => found.push((name.to_string(), path)),
                _ => found.push((path.last().unwrap().clone(), path)),
            }
            rest
        }
        _ => tokens,
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn is_block(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}
