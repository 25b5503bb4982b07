//! Rules for operators that have the names of their images compiled in.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sealift_image::{Context, Error, Reference, Result, text};

use super::findings::Findings;
use super::names::is_of;
use crate::gaps::Gap;
use crate::session::Session;
use crate::yaml::{self, Yaml};

/// The user's own, in the context.
pub(super) const FILE: &str = "imageRules.yaml";
const VERSION: &str = "1";

pub(super) struct Rule {
    /// The end of the repository of its image.
    operator: String,
    /// What `{version}` is, by the operator's tag. Empty where it is that tag.
    versions: BTreeMap<String, String>,
    parts: Vec<Part>,
}

struct Part {
    /// Facts, of which one must hold, unless there are none.
    when: Vec<String>,
    /// Facts, of which none may hold.
    unless: Vec<String>,
    images: Vec<String>,
    /// Repositories that the operator's manifests name, and that it does not start.
    unused: Vec<String>,
    warn: Option<String>,
    note: Option<String>,
}

/// sealift's own, as the user's `files` extend them. Each comes with its name.
pub(super) fn read(files: &[(String, String)]) -> Result<Vec<Rule>> {
    let mut all = parse(include_str!("rules.yaml"))?;
    for (name, text) in files {
        for rule in parse(text).with_context(|| format!("cannot read {name}"))? {
            match all.iter_mut().find(|known| known.operator == rule.operator) {
                Some(known) => {
                    known.versions.extend(rule.versions);
                    if !rule.parts.is_empty() {
                        known.parts = rule.parts;
                    }
                }
                None => all.push(rule),
            }
        }
    }
    Ok(all)
}

fn parse(text: &str) -> Result<Vec<Rule>> {
    let mut documents =
        yaml::documents(text).into_iter().map(Yaml::parse).collect::<Result<Vec<_>>>()?;
    documents.retain(|it| !matches!(**it, Yaml::Text(_)) || it.text().is_some());
    let [root] = &documents[..] else { return Err(Error::input("it must be one YAML document")) };
    only(root, &["version", "rules"])?;
    if root.field(&["version"]) != Some(VERSION) {
        return Err(Error::input(format!(
            "it must have `version: {VERSION}`, the only format that this sealift reads"
        )));
    }
    maps(root, "rules")?
        .iter()
        .map(|item| {
            only(item, &["operator", "versions", "parts"])?;
            let operator =
                item.field(&["operator"]).ok_or_else(|| Error::input("a rule has no operator"))?;
            rule(operator, item).with_context(|| format!("the rule for {operator} is wrong"))
        })
        .collect()
}

fn rule(operator: &str, item: &Yaml) -> Result<Rule> {
    let name: Reference = operator.parse()?;
    if operator.rsplit('/').next().is_some_and(|last| last.contains([':', '@'])) {
        return Err(Error::input("operator is a repository, with no tag"));
    }
    let mut versions = BTreeMap::new();
    if let Some(table) = item.get("versions") {
        if !matches!(table, Yaml::Map(_)) {
            return Err(Error::input(
                "versions maps each version to a list of the operator's tags",
            ));
        }
        for (version, _) in table.pairs() {
            versions
                .extend(texts(table, version)?.into_iter().map(|tag| (tag, version.to_owned())));
        }
    }
    let part = |item: &Rc<Yaml>| {
        only(item, &["when", "unless", "images", "unused", "warn", "note"])?;
        let images = texts(item, "images")?;
        images
            .iter()
            .try_for_each(|image| image.replace("{version}", "1").parse::<Reference>().map(drop))?;
        let sentence =
            |key| Ok::<_, Error>(Some(texts(item, key)?.join(" ")).filter(|it| !it.is_empty()));
        let (when, unless, unused) =
            (texts(item, "when")?, texts(item, "unless")?, texts(item, "unused")?);
        Ok(Part { when, unless, images, unused, warn: sentence("warn")?, note: sentence("note")? })
    };
    let operator = name.repository().trim_start_matches("library/").into();
    Ok(Rule {
        operator,
        versions,
        parts: maps(item, "parts")?.iter().map(part).collect::<Result<_>>()?,
    })
}

fn only(map: &Yaml, known: &[&str]) -> Result<()> {
    let help = format!("the keys here are {}", known.join(", "));
    if !matches!(map, Yaml::Map(_)) {
        return Err(Error::input("a map is expected, and this is a list or text").with_help(help));
    }
    let mut seen = BTreeSet::new();
    match map.pairs().find(|(key, _)| !known.contains(key) || !seen.insert(*key)) {
        Some((key, _)) if known.contains(&key) => {
            Err(Error::input(format!("{key} is given twice")))
        }
        Some((key, _)) => Err(Error::input(format!("unknown key {key:?}")).with_help(
            text::nearest(key, known).map_or(help, |near| format!("did you mean {near}?")),
        )),
        None => Ok(()),
    }
}

fn maps<'a>(map: &'a Yaml, key: &str) -> Result<&'a [Rc<Yaml>]> {
    match map.get(key) {
        None | Some(Yaml::List(_)) => Ok(map.list(key)),
        Some(_) => Err(Error::input(format!("{key} must be a list"))),
    }
}

/// One text stands for a list of one.
fn texts(map: &Yaml, key: &str) -> Result<Vec<String>> {
    let all: Option<Vec<&str>> = match map.get(key) {
        None => Some(Vec::new()),
        Some(Yaml::List(items)) => items.iter().map(|item| item.text()).collect(),
        Some(one) => one.text().map(|text| vec![text]),
    };
    let all = all.ok_or_else(|| Error::input(format!("{key} must be text or a list of text")))?;
    Ok(all.into_iter().map(Into::into).collect())
}

impl Part {
    /// `objects` has the facts of each custom resource, and `apis` what definitions add.
    fn counts(&self, objects: &[BTreeSet<String>], apis: &BTreeSet<String>) -> bool {
        let holds =
            |fact: &String| apis.contains(fact) || objects.iter().any(|facts| facts.contains(fact));
        let is_of_kind = |facts: &&BTreeSet<String>| {
            self.unless
                .iter()
                .any(|fact| fact.split(' ').next().is_some_and(|kind| facts.contains(kind)))
        };
        // One resource that names its own image does not speak for the others of its kind.
        let has_exception = self.unused.is_empty()
            && objects
                .iter()
                .filter(is_of_kind)
                .any(|facts| !self.unless.iter().any(|fact| facts.contains(fact)));
        (self.when.is_empty() || self.when.iter().any(holds))
            && (has_exception || !self.unless.iter().any(holds))
    }

    fn is_about(&self, found: &Findings) -> bool {
        found.facts.iter().any(|facts| self.when.iter().any(|fact| facts.contains(fact)))
    }
}

/// Adds to each file's findings what the operators in it start, and what those of the base start
/// for its custom resources. `listed` has the IMAGE lines.
pub(super) fn apply<'a>(
    session: &Session,
    rules: &[Rule],
    files: &mut BTreeMap<String, Findings>,
    listed: &BTreeSet<&Reference>,
    inherited: impl Iterator<Item = &'a Reference>,
) {
    let objects: Vec<BTreeSet<String>> =
        files.values().flat_map(|found| found.facts.clone()).collect();
    let apis: BTreeSet<String> = files.values().flat_map(|found| found.apis.clone()).collect();
    let own = files.iter().flat_map(|(file, found)| {
        found.images.iter().map(|name| (Some(file.clone()), name.clone()))
    });
    let mut operators: Vec<(Option<String>, Reference)> = own.collect();
    // One that this stage names again has replaced the base's.
    let is_replaced =
        |name: &&Reference| operators.iter().any(|(_, own)| own.repository() == name.repository());
    operators.extend(Vec::from_iter(
        inherited.filter(|name| !is_replaced(name)).map(|name| (None, name.clone())),
    ));
    for (home, name) in &operators {
        let gap = |file: &str, problem: &str| {
            let remedy = "add `IMAGE NAME` for each, as `sealift audit` lists them";
            Gap::new(file, format!("{name} is an operator, and {problem}"), remedy)
                .then_review(name.repository())
        };
        let Some(rule) = rules.iter().find(|rule| is_of(name, &rule.operator)) else {
            let is_operator =
                name.repository().rsplit('/').next().is_some_and(|last| last.contains("operator"));
            if let Some(file) = home
                .as_ref()
                .filter(|file| is_operator && files[*file].inferred.iter().all(|it| it == name))
            {
                session.gaps.add(gap(file, "nothing says which images it starts"));
            }
            continue;
        };
        let version = name.tag().and_then(|tag| match rule.versions.is_empty() {
            true => Some(tag),
            false => rule.versions.get(tag).map(String::as_str),
        });
        for part in rule.parts.iter().filter(|part| part.counts(&objects, &apis)) {
            let about =
                files.iter().find(|(_, found)| part.is_about(found)).map(|(file, _)| file.clone());
            let Some(file) = &home.clone().or(about) else { continue };
            let is_unused = |name: &Reference| part.unused.iter().any(|path| is_of(name, path));
            for (other, found) in files.iter_mut() {
                if part.is_about(found) {
                    found.images.retain(|name| !is_unused(name));
                }
                if other == file || part.is_about(found) {
                    found.inferred.retain(|name| !is_unused(name));
                }
            }
            for image in &part.images {
                match version
                    .or((!image.contains("{version}")).then_some(""))
                    .map(|it| image.replace("{version}", it).parse())
                {
                    Some(Ok(name)) => {
                        files.entry(file.clone()).or_default().inferred.extend([name])
                    }
                    _ => session.gaps.add(gap(
                        file,
                        &format!("no rule in sealift or {FILE} knows the images of this version"),
                    )),
                }
            }
            // An IMAGE line in place of what was dropped is the answer to the warning.
            let warning = part.warn.as_ref().filter(|_| !listed.iter().any(|name| is_unused(name)));
            warning.into_iter().for_each(|problem| session.gaps.add(gap(file, problem)));
            part.note.iter().for_each(|note| session.note(file, note));
        }
    }
}
