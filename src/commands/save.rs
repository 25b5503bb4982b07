//! `sealift save`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use sealift_image::bundle::{self, Inventory, Output};
use sealift_image::report::Size;
use sealift_image::{Context, Error, Platform, Reference, Result, Source, Store};

use crate::app::App;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sealift save shop:v1 -o shop.tar\n  \
    sealift save shop:v2 --since shop:v1 -o update.tar\n  \
    sealift save shop:v1 --installer -o shop.run\n  \
    sealift save shop:v1 tools:v3 -o /media/stick/site.tar --split 4G")]
pub(crate) struct Args {
    /// The images to write
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<Reference>,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Write an update bundle for a site that already has OLD: an image, or a file from `images
    /// --inventory`
    #[arg(long, value_name = "OLD")]
    since: Vec<PathBuf>,
    /// Take longer to make a smaller bundle; loading it needs a sealift newer than 0.1.0
    #[arg(long)]
    effort: Option<Effort>,
    /// Split into FILE.001, FILE.002 ... of at most SIZE (700M, 4G, 2GiB), with checksums in
    /// FILE.sha256
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    split: Option<u64>,
    /// Write an installer: one executable file with the images and the sealift binary
    #[arg(long, conflicts_with = "split")]
    installer: bool,
    /// Save only this platform; the image then has that platform's digest
    #[arg(long)]
    platform: Option<Platform>,
    /// sealer's flag. Docker's formats would lose the digest
    #[arg(long, hide = true, value_parser = ["oci-archive"])]
    format: Option<String>,
    /// sealer's flag. Layers are always compressed
    #[arg(long, hide = true)]
    compress: bool,
    /// sealer's flag. No scratch space is needed
    #[arg(long, hide = true)]
    tmp_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Effort {
    Fast,
    Normal,
    Max,
}

impl From<Effort> for bundle::Effort {
    fn from(effort: Effort) -> Self {
        match effort {
            Effort::Fast => Self::Fast,
            Effort::Normal => Self::Normal,
            Effort::Max => Self::Max,
        }
    }
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (store, mut images) = (app.store()?, Vec::new());
    for typed in &args.images {
        let mut root = store.resolve(typed)?;
        if let Some(platform) = &args.platform {
            root = store.select(&root, platform).with_context(|| format!("cannot save {typed}"))?;
        }
        let name = store.matching(typed)?.into_keys().next().unwrap_or(typed.clone());
        if name.digest().is_some_and(|digest| digest != root.digest) {
            return Err(Error::input(format!("one platform of {name} has another digest"))
                .with_help("give the image a name without a digest, with `sealift tag`"));
        }
        images.push((name, root));
    }
    let since = (!args.since.is_empty()).then(|| inventory(&store, &args.since)).transpose()?;
    let to_stdout = ["-", "/dev/stdout"].map(Path::new).contains(&args.output.as_path());
    let output = match args.split {
        Some(_) if to_stdout => return Err(Error::input("--split needs -o FILE")),
        Some(size) => Output::Split(&args.output, size),
        None if to_stdout && io::stdout().is_terminal() => {
            return Err(Error::input("a bundle is not for a terminal").with_help("pass -o FILE"));
        }
        // Rust's own standard output would look for line ends in all of it.
        None if to_stdout => {
            Output::Stream(Box::new(File::from(io::stdout().as_fd().try_clone_to_owned()?)))
        }
        None => Output::File(&args.output),
    };
    let effort = args.effort.map(Into::into);
    let save = |output: Output<'_>| {
        bundle::save_with_effort(&store, &images, since.as_ref(), effort, output, &app.reporter)
    };
    let saved = match args.installer {
        true => crate::installer::of(&store, &images, &app.reporter)?.write(output, save),
        false => save(output),
    }
    .context("cannot save the bundle")?;
    if to_stdout {
        return Ok(());
    }
    if args.split.is_some() && args.output.exists() {
        app.reporter.warn(format!(
            "{} is an older file, and no part of this bundle",
            args.output.display()
        ));
    }
    app.show(&saved, || match &saved.files[..] {
        [parts @ .., list] if !parts.is_empty() => {
            format!(
                "Saved {} in {} parts, listed in {}",
                Size(saved.size),
                parts.len(),
                list.display()
            )
        }
        _ => format!("Saved {} ({})", args.output.display(), Size(saved.size)),
    })
}

fn inventory(store: &Store, since: &[PathBuf]) -> Result<Inventory> {
    let mut inventory = Inventory::default();
    for old in since {
        let name = old.to_str().and_then(|text| text.parse::<Reference>().ok());
        let is_file = old.exists() && !old.is_dir();
        match name {
            Some(name) if !is_file => inventory.add(store, &name, &store.resolve(&name)?)?,
            Some(name) if store.find(&name)?.is_some() => {
                let old = old.display();
                return Err(Error::input(format!("{old} is both a file and an image"))
                    .with_help(format!("write ./{old} or {}", name.qualified())));
            }
            _ => inventory.add_file(old)?,
        }
    }
    Ok(inventory)
}

/// `G` and `GB` are powers of 1000, as media are sold, so `4G` fits FAT32. `GiB` is of 1024.
fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (unit, base) = unit.strip_suffix('i').map_or((unit, 1000f64), |unit| (unit, 1024.));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    match power
        .zip(number.trim().parse::<f64>().ok())
        .map(|(p, n)| (n * base.powi(p as i32)).round())
    {
        Some(size) if size >= 1000. => Ok(size as u64),
        Some(_) => Err("a part holds at least 1k; give a unit, as in 700M".into()),
        None => Err("a size is a number and a unit, as in 700M, 4.7GB or 2GiB".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, size) in
            [("4G", 4_000_000_000), ("4.7 GB", 4_700_000_000), ("2MiB", 2 << 20), ("1500", 1500)]
        {
            assert_eq!(parse_size(text), Ok(size));
        }
        for text in ["", "4", "-1G", "4,7G", "1e9", "G", "inf"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
