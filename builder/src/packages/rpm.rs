//! RPM files, and the repository that dnf and yum read.

use std::io::{self, Read};

use sealift_image::rpm::{Header, Identity};
use sealift_image::{Digest, Error, Result};

use super::Package;

const LEAD: usize = 96;

const INSTALLED_SIZE: u32 = 1009;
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

/// `None` for a source package.
pub(super) fn read(mut content: impl Read, digest: Digest, size: u64) -> Result<Option<Package>> {
    skip(&mut content, LEAD)?;
    let signature = Header::read(&mut content)?;
    let start = LEAD + signature.length().next_multiple_of(8);
    skip(&mut content, start - LEAD - signature.length())?;
    if signature
        .numbers(SIGNED_SIZE)
        .first()
        .is_some_and(|&rest| start as u64 + u64::from(rest) > size)
    {
        return Err(Error::damaged("it is cut off"));
    }
    let header = Header::read(&mut content)?;
    let Identity { name, epoch, version, release, architecture, source } = header.identity();
    if source.is_empty() {
        return Ok(None);
    }
    let epoch = epoch.unwrap_or(0);
    let installed = header.numbers(INSTALLED_SIZE).first().copied().unwrap_or(0);
    let file_name = format!("{name}-{version}-{release}.{architecture}.rpm");
    let (digest, end) = (digest.hex(), start + header.length());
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

fn skip(content: &mut impl Read, count: usize) -> Result<()> {
    match io::copy(&mut content.take(count as u64), &mut io::sink())? == count as u64 {
        true => Ok(()),
        false => Err(Error::damaged("it is cut off")),
    }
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
