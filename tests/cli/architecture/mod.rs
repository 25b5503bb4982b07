//! The shape of the source: modules import in one direction, and little shell remains.

mod imports;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

use self::imports::{Crate, Import};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
const MAX_SHELL_LINES: usize = 700;

/// The `src` directory of the program and of each library.
fn sources() -> Vec<PathBuf> {
    let entries = fs::read_dir(REPOSITORY).unwrap().map(|entry| entry.unwrap().path());
    let crates = entries.chain([REPOSITORY.into()]).filter(|path| path.join("Cargo.toml").exists());
    crates.map(|path| path.join("src")).collect()
}

fn read_crate(source: &Path) -> Crate {
    let root = if source.join("lib.rs").exists() { "lib.rs" } else { "main.rs" };
    Crate::read(root, &|file| fs::read_to_string(source.join(file)).ok())
}

fn files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let paths =
        paths.flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] });
    paths.filter(|path| path.extension() == Some(extension.as_ref())).collect()
}

/// The imports that are part of a cycle.
fn cycles(code: &Crate) -> Vec<String> {
    let imports = code.imports();
    let leads_back = |import: &&Import| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![&import.to]);
        while let Some(module) = next.pop() {
            let onward =
                imports.iter().filter(|it| it.parent == import.parent && it.from == *module);
            next.extend(onward.map(|it| &it.to).filter(|to| seen.insert(*to)));
        }
        seen.contains(&import.from)
    };
    imports.iter().filter(leads_back).map(show).collect()
}

fn out_of_order(code: &Crate, order: &str) -> Vec<String> {
    let place = |name: &str| order.split_whitespace().position(|it| it == name);
    let unlisted = code.top_modules().filter(|name| place(name).is_none());
    let imports = code.imports();
    let upward = imports.iter().filter(|it| {
        it.parent.is_empty()
            && place(&it.from).zip(place(&it.to)).is_some_and(|(from, to)| to > from)
    });
    unlisted.map(|name| format!("{name} is not listed")).chain(upward.map(show)).collect()
}

fn show(Import { parent, from, to }: &Import) -> String {
    format!("{parent}{from} -> {parent}{to}")
}

/// Whether a `concat!` in `code` takes in a shell file.
fn joins_scripts(code: TokenStream) -> bool {
    let tokens: Vec<_> = code.into_iter().collect();
    tokens.iter().enumerate().any(|(at, token)| {
        let TokenTree::Group(group) = token else { return false };
        let is_concat =
            at >= 2 && matches!(&tokens[at - 2], TokenTree::Ident(name) if name == "concat");
        let text = if is_concat { group.to_string() } else { String::new() };
        text.contains("include_str") && text.contains(".sh\"") || joins_scripts(group.stream())
    })
}

#[test]
fn no_modules_import_each_other_in_a_cycle() {
    let found = sources().into_iter().map(|source| (cycles(&read_crate(&source)), source));
    let found: Vec<_> = found.filter(|(cycles, _)| !cycles.is_empty()).collect();
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_module_of_the_runtime_imports_only_those_before_it() {
    let source = Path::new(REPOSITORY).join("runtime/src");
    // The order is that of the table in the crate's documentation.
    let page = fs::read_to_string(source.join("lib.rs")).unwrap();
    let rows = page.lines().filter_map(|line| line.strip_prefix("//! | `")?.split('`').next());
    let found = out_of_order(&read_crate(&source), &rows.collect::<Vec<_>>().join(" "));
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn the_crates_hold_little_shell() {
    let scripts = sources().into_iter().flat_map(|source| files(&source, "sh"));
    let counts: Vec<_> =
        scripts.map(|path| (fs::read_to_string(&path).unwrap().lines().count(), path)).collect();
    let lines: usize = counts.iter().map(|(lines, _)| lines).sum();
    assert!(lines < MAX_SHELL_LINES, "{lines} lines: {counts:?}");
}

#[test]
fn no_script_is_joined_from_parts() {
    let mut found: Vec<_> = sources().iter().flat_map(|source| files(source, "rs")).collect();
    found.retain(|path| joins_scripts(fs::read_to_string(path).unwrap().parse().unwrap()));
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn the_checks_find_what_they_are_for() {
    let example = |low: &str| {
        let files = [
            ("lib.rs", "mod low; mod high; pub use high::Exported; struct Shared;"),
            ("low.rs", low),
            ("high/mod.rs", "mod a; mod b { use super::Own; } pub use a::Exported; struct Own;"),
            ("high/a.rs", "use {crate::low::Thing, super::{b, Own}}; pub struct Exported;"),
        ];
        Crate::read("lib.rs", &|name| files.iter().find(|it| it.0 == name).map(|it| it.1.into()))
    };
    for sound in [
        "use crate::Shared; pub(in crate::high) struct Thing; // crate::high::a",
        "#[cfg(test)] mod tests { use crate::high::Own; } #[cfg(test)] use crate::Exported;",
    ] {
        assert_eq!(cycles(&example(sound)), [""; 0], "{sound}");
        assert_eq!(out_of_order(&example(sound), "low high"), [""; 0], "{sound}");
    }
    for upward in [
        "use crate::{Shared, high::{self as other}};",
        "use crate::Exported;",
        "use super::*; fn f(_: Exported) {}",
        "fn f() { println!(\"{}\", super::high::a::Exported::<u8>::new()); }",
    ] {
        assert_eq!(cycles(&example(upward)), ["high -> low", "low -> high"], "{upward}");
        assert_eq!(out_of_order(&example(upward), "low high"), ["low -> high"], "{upward}");
    }
    let nested = example("mod x { use super::Y; } mod y { use super::x::X; } use y::Y;");
    assert_eq!(cycles(&nested), ["low::x -> low::y", "low::y -> low::x"]);
    assert_eq!(out_of_order(&nested, "low"), ["high is not listed"]);

    let joins = |code: &str| joins_scripts(code.parse().unwrap());
    assert!(joins(r#"fn f() { run(concat!(include_str!("a.sh"), include_str!("b.sh"))) }"#));
    assert!(!joins(r#"fn f() { run(include_str!("a.sh"), concat!("a", ".sh")) }"#));
}
