//! RPM headers, and the repository that dnf and yum read.

use std::collections::BTreeMap;
use std::io::Read;

use sealift_image::{Digest, Error, Result};

use super::Package;

const LEAD: usize = 96;
const MAX_HEADER: usize = 64 << 20;

const NAME: u32 = 1000;
const VERSION: u32 = 1001;
const RELEASE: u32 = 1002;
const EPOCH: u32 = 1003;
const INSTALLED_SIZE: u32 = 1009;
const ARCHITECTURE: u32 = 1022;
const SOURCE_PACKAGE: u32 = 1044;
const FOLDER_NUMBERS: u32 = 1116;
const FILE_NAMES: u32 = 1117;
const FOLDER_NAMES: u32 = 1118;
/// In the signature: the size of all that follows it.
const SIGNED_SIZE: u32 = 1000;
/// Each kind of relation, and the tags of its names, flags and versions.
const RELATIONS: [(&str, [u32; 3]); 4] = [
    ("provides", [1047, 1112, 1113]),
    ("requires", [1049, 1048, 1050]),
    ("conflicts", [1054, 1053, 1055]),
    ("obsoletes", [1090, 1114, 1115]),
];
/// A requirement of a script that runs while the package is installed.
const EARLY: u32 = 1 << 6 | 1 << 9 | 1 << 10;

struct Header {
    /// Where each tag's values start, and how many there are.
    tags: BTreeMap<u32, (usize, usize)>,
    data: Vec<u8>,
    length: usize,
}

impl Header {
    fn read(content: &mut impl Read) -> Result<Self> {
        let start = exactly(content, 16)?;
        let [_, _, count, size] = words(&start).map(|word| word as usize);
        if !start.starts_with(&[0x8e, 0xad, 0xe8]) || count * 16 + size > MAX_HEADER {
            return Err(Error::damaged("its header is damaged"));
        }
        let table = exactly(content, count * 16)?;
        let rows = table.chunks_exact(16).map(words);
        let tags = rows.map(|[tag, _, offset, count]| (tag, (offset as usize, count as usize)));
        Ok(Self {
            tags: tags.collect(),
            data: exactly(content, size)?,
            length: 16 + count * 16 + size,
        })
    }

    fn values(&self, tag: u32) -> (&[u8], usize) {
        let (offset, count) = self.tags.get(&tag).copied().unwrap_or_default();
        (self.data.get(offset..).unwrap_or_default(), count)
    }

    fn texts(&self, tag: u32) -> Vec<String> {
        let (data, count) = self.values(tag);
        data.split(|&b| b == 0)
            .take(count)
            .map(|text| String::from_utf8_lossy(text).into())
            .collect()
    }

    fn numbers(&self, tag: u32) -> Vec<u32> {
        let (data, count) = self.values(tag);
        data.as_chunks().0.iter().take(count).map(|&word| u32::from_be_bytes(word)).collect()
    }
}

fn exactly(content: &mut impl Read, count: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if content.take(count as u64).read_to_end(&mut bytes)? < count {
        return Err(Error::damaged("it is cut off"));
    }
    Ok(bytes)
}

fn words(row: &[u8]) -> [u32; 4] {
    std::array::from_fn(|number| u32::from_be_bytes(row.as_chunks().0[number]))
}

/// `None` for a source package.
pub(super) fn read(mut content: impl Read, digest: Digest, size: u64) -> Result<Option<Package>> {
    exactly(&mut content, LEAD)?;
    let signature = Header::read(&mut content)?;
    let start = LEAD + signature.length.next_multiple_of(8);
    exactly(&mut content, start - LEAD - signature.length)?;
    if signature
        .numbers(SIGNED_SIZE)
        .first()
        .is_some_and(|&rest| start as u64 + u64::from(rest) > size)
    {
        return Err(Error::damaged("it is cut off"));
    }
    let header = Header::read(&mut content)?;
    if header.texts(SOURCE_PACKAGE).is_empty() {
        return Ok(None);
    }
    let [name, version, release, architecture] =
        [NAME, VERSION, RELEASE, ARCHITECTURE].map(|tag| header.texts(tag).concat());
    let [epoch, installed] =
        [EPOCH, INSTALLED_SIZE].map(|tag| header.numbers(tag).first().copied().unwrap_or(0));
    let file_name = format!("{name}-{version}-{release}.{architecture}.rpm");
    let (digest, end) = (digest.hex(), start + header.length);
    // What stands here unescaped is part of the file's name, which is checked to be plain.
    let mut entry = format!(
        "<package type=\"rpm\"><name>{name}</name><arch>{architecture}</arch>\n\
         <version epoch=\"{epoch}\" ver=\"{version}\" rel=\"{release}\"/>\n\
         <checksum type=\"sha256\" pkgid=\"YES\">{digest}</checksum><time file=\"0\" build=\"0\"/>\n\
         <size package=\"{size}\" installed=\"{installed}\"/><location href=\"{file_name}\"/>\n\
         <format><rpm:header-range start=\"{start}\" end=\"{end}\"/>\n"
    );
    for (kind, [names, flags, versions]) in RELATIONS {
        let all =
            header.texts(names).into_iter().zip(header.numbers(flags)).zip(header.texts(versions));
        let all = all.filter(|((name, _), _)| !name.starts_with("rpmlib("));
        let lines: String =
            all.map(|((name, flags), version)| relation(&name, flags, &version)).collect();
        entry += &format!("<rpm:{kind}>\n{lines}</rpm:{kind}>\n");
    }
    // These are the files that other packages may require by path.
    let folders = header.texts(FOLDER_NAMES);
    for (file, folder) in header.texts(FILE_NAMES).iter().zip(header.numbers(FOLDER_NUMBERS)) {
        let folder = folders.get(folder as usize).map_or("", String::as_str);
        if folder.starts_with("/etc/") || folder.contains("bin/") || folder.contains("/libexec/") {
            entry += &format!("<file>{}{}</file>\n", escape(folder), escape(file));
        }
    }
    entry += "</format></package>\n";
    Ok(Some(Package { name, architecture, file_name, entry }))
}

fn relation(name: &str, flags: u32, version: &str) -> String {
    let mut attributes = vec![("name", name)];
    let comparison = [(2, "LT"), (4, "GT"), (8, "EQ"), (10, "LE"), (12, "GE")];
    if let Some((_, comparison)) = comparison.iter().find(|(bits, _)| *bits == flags & 14) {
        let (epoch, rest) = version.split_once(':').unwrap_or(("0", version));
        let (version, release) = rest.rsplit_once('-').map_or((rest, None), |(v, r)| (v, Some(r)));
        attributes.extend([("flags", *comparison), ("epoch", epoch), ("ver", version)]);
        attributes.extend(release.map(|release| ("rel", release)));
    }
    attributes.extend((flags & EARLY != 0).then_some(("pre", "1")));
    let text: String =
        attributes.iter().map(|(key, value)| format!(" {key}=\"{}\"", escape(value))).collect();
    format!("<rpm:entry{text}/>\n")
}

fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('"', "&quot;").replace(char::is_control, "?")
}

pub(super) fn index<'a>(
    entries: impl ExactSizeIterator<Item = &'a str>,
) -> Vec<(&'static str, String)> {
    const START: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>";
    const SCHEMAS: &str = "http://linux.duke.edu/metadata";
    let (count, entries) = (entries.len(), entries.collect::<String>());
    let primary = format!(
        "{START}\n<metadata xmlns=\"{SCHEMAS}/common\" xmlns:rpm=\"{SCHEMAS}/rpm\" \
         packages=\"{count}\">\n{entries}</metadata>\n"
    );
    let (digest, size) = (Digest::of(primary.as_bytes()).hex(), primary.len());
    let contents = format!(
        "{START}\n<repomd xmlns=\"{SCHEMAS}/repo\"><data type=\"primary\">\n\
         <checksum type=\"sha256\">{digest}</checksum><location href=\"repodata/primary.xml\"/>\n\
         <timestamp>0</timestamp><size>{size}</size></data></repomd>\n"
    );
    vec![("repodata/primary.xml", primary), ("repodata/repomd.xml", contents)]
}
