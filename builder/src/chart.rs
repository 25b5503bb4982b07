//! A Helm chart as files: what tells one, and what it says of itself without being rendered.

use std::collections::BTreeSet;
use std::io::Read;
use std::rc::Rc;

use sealift_image::{Context, Error, Result, TreePath, layer};
use serde_json::Value;

use crate::cache::Cache;
use crate::files::{File, Files, Item, Reader, Source, join, name_of};
use crate::unpack;
use crate::yaml::Yaml;

/// Where a chart that was taken out of its tree lies.
pub(crate) const TOP: &str = "chart";
const MAX_FILES: usize = 100_000;
const MAX_DEPTH: usize = 16;

/// A folder with a `Chart.yaml`, or an archive of one.
pub(crate) fn is_chart(files: &Files, path: &TreePath) -> bool {
    match files.get(path) {
        Some(Item::File(file)) if archive_stem(path.name()).is_some() => {
            is_packed_chart(file).unwrap_or(false)
        }
        _ => files.get([path.as_bytes(), b"/Chart.yaml"].concat()).is_some(),
    }
}

fn is_packed_chart(file: &File) -> Result<bool> {
    let mut reader = Reader::default();
    // helm puts it first, and plain tar may not. Large archives are other things.
    let mut archive = tar::Archive::new(layer::decompress(reader.open(file)?)?.take(16 << 20));
    for entry in archive.entries()? {
        let path = TreePath::new(entry?.path_bytes());
        if path.is_ok_and(|path| path.name() == b"Chart.yaml" && path.as_path().iter().count() == 2)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) fn archive_stem(name: &[u8]) -> Option<&[u8]> {
    name.strip_suffix(b".tgz").or(name.strip_suffix(b".tar.gz"))
}

/// Copies what is at `from` to `to`, with no link left for helm to follow.
pub(crate) fn copy(source: &dyn Source, from: &[u8], into: &mut Files, to: &[u8]) -> Result<()> {
    let (mut left, mut budget) = (vec![(to.to_vec(), from.to_vec())], MAX_FILES);
    while let Some((to, from)) = left.pop() {
        budget = budget.checked_sub(1).ok_or(Error::input("it has too many files"))?;
        match source.find(&from)? {
            Some((_, file @ Item::File(_))) => into.put(TreePath::new(to)?, file)?,
            Some((folder, _)) => {
                TreePath::new(&to).context("its links form a loop")?;
                let held = source.list(&folder)?.into_iter().map(|(path, _)| path);
                left.extend(held.map(|path| (join(&to, name_of(&path)), path)));
            }
            None => {}
        }
    }
    Ok(())
}

/// A chart at [`TOP`], in which every archive of a chart has become a folder.
pub(crate) struct Unpacked {
    pub(crate) files: Files,
    /// [`TOP`], and then the subcharts at any depth.
    pub(crate) charts: Vec<TreePath>,
}

impl Unpacked {
    pub(crate) fn open(cache: &Cache, source: &Files, path: &TreePath) -> Result<Self> {
        let (mut files, mut charts) = (Files::default(), Vec::new());
        copy(source, path.as_bytes(), &mut files, TOP.as_bytes())?;
        let mut left = vec![(TreePath::new(TOP)?, 0)];
        while let Some((mut path, depth)) = left.pop() {
            if depth > MAX_DEPTH || files.iter().count() > MAX_FILES {
                return Err(Error::input(format!(
                    "it has subcharts deeper than {MAX_DEPTH}, or too many files"
                )));
            }
            if let Some(file) = files.get(&path).and_then(Item::file) {
                let archive = unpack::archive(cache, file)?.unwrap_or_default();
                let top = archive
                    .iter()
                    .map(|(path, _)| path)
                    .find(|path| path.parent().is_none() && is_chart(&archive, path));
                let top = top.ok_or_else(|| Error::input(format!("{path} is not a chart")))?;
                files.remove(&path);
                path = TreePath::new(archive_stem(path.as_bytes()).unwrap_or(path.as_bytes()))?;
                copy(&archive, top.as_bytes(), &mut files, path.as_bytes())?;
                // It has done its work, and helm heeds none in an archive.
                files.remove(path.join(".helmignore")?);
            }
            for (inner, _) in files.list(path.join("charts")?.as_bytes())? {
                let inner = TreePath::new(inner)?;
                left.extend(is_chart(&files, &inner).then_some((inner, depth + 1)));
            }
            charts.push(path);
        }
        Ok(Self { files, charts })
    }

    /// The `Chart.yaml` of the chart itself.
    pub(crate) fn about(&self) -> Result<Rc<Yaml>> {
        read(&self.files, &self.charts[0], "Chart.yaml")
    }

    /// Each `values.schema.json` that refers to URLs, which helm fetches whenever it installs.
    pub(crate) fn remote_schemas(&self) -> Result<Vec<(TreePath, BTreeSet<String>)>> {
        let mut found = Vec::new();
        for chart in &self.charts {
            let path = chart.join("values.schema.json")?;
            // helm has the better words for one that is malformed.
            let schema = serde_json::from_str(&self.files.text(&path)?.unwrap_or_default())
                .unwrap_or_default();
            let (mut urls, mut own) = (BTreeSet::new(), BTreeSet::new());
            urls_at(&schema, "$ref", &mut urls);
            urls_at(&schema, "$id", &mut own);
            urls.retain(|url| !own.contains(url) && !url.contains("://json-schema.org/"));
            found.extend((!urls.is_empty()).then_some((path, urls)));
        }
        Ok(found)
    }
}

fn urls_at(schema: &Value, wanted: &str, urls: &mut BTreeSet<String>) {
    schema.as_array().into_iter().flatten().for_each(|item| urls_at(item, wanted, urls));
    for (key, value) in schema.as_object().into_iter().flatten() {
        match value.as_str().filter(|text| key == wanted && text.starts_with("http")) {
            Some(url) => urls.extend(url.split('#').next().map(Into::into)),
            None => urls_at(value, wanted, urls),
        }
    }
}

/// A YAML file of the chart in `folder`. One that is missing is empty.
pub(crate) fn read(files: &Files, folder: &TreePath, name: &str) -> Result<Rc<Yaml>> {
    let text = files.text(folder.join(name)?)?.unwrap_or_default();
    Yaml::parse(&text).with_context(|| format!("cannot read {folder}/{name}"))
}
