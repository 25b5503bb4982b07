//! Small images to move about, and what a store holds.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use sealift_image::Digest;

use super::User;
use super::user::Ran;

/// A file of this size gets a layer to itself.
pub(crate) const OWN_LAYER: usize = 4 << 20;

/// Bytes that do not compress, the same for the same `seed`.
pub(crate) fn noise(seed: &str, size: usize) -> Vec<u8> {
    let next = |last: &Digest| Some(Digest::of(last.as_bytes()));
    let mut bytes = Vec::with_capacity(size + 32);
    for block in
        std::iter::successors(Some(Digest::of(seed.as_bytes())), next).take(size.div_ceil(32))
    {
        bytes.extend_from_slice(block.as_bytes());
    }
    bytes.truncate(size);
    bytes
}

pub(crate) fn flip_byte(path: &Path, at: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

impl User {
    /// Runs a line whose words are split at blanks. Keys have the password `secret`.
    #[track_caller]
    pub(crate) fn types(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    pub(crate) fn command(&self, line: &str) -> std::process::Command {
        let mut words = line.split(' ').map(|word| match word {
            "sealift" => env!("CARGO_BIN_EXE_sealift"),
            word => word,
        });
        let mut command = self.program(words.next().unwrap());
        command.args(words).env("COSIGN_PASSWORD", "secret");
        command
    }

    /// Runs shell text, in which `sealift` is the program under test.
    #[track_caller]
    pub(crate) fn shell(&self, script: &str) -> Ran {
        let script = format!("sealift() {{ \"$0\" \"$@\"; }}\n{script}");
        Ran::of(self.command("bash -eo pipefail -c").arg(script).arg(env!("CARGO_BIN_EXE_sealift")))
    }

    /// Builds `name` of these files, and gives its digest.
    pub(crate) fn image_of(&self, name: &str, files: &[(&str, &[u8])]) -> String {
        let mut kubefile = String::from("FROM scratch\n");
        for (path, content) in files {
            self.write(format!("context/{path}"), content);
            kubefile += &format!("COPY {path} {path}\n");
        }
        self.write("context/Kubefile", kubefile + "CMDS [\"true\"]\n");
        self.types(&format!("sealift build -f context/Kubefile -t {name} context")).succeeds();
        self.digest_of(name)
    }

    /// Builds `shop:v1`, a large file and a small one, and gives its digest.
    pub(crate) fn shop(&self) -> String {
        self.image_of("shop:v1", &[("program", &noise("shop", 300_000)), ("web.txt", b"v1")])
    }

    #[track_caller]
    pub(crate) fn digest_of(&self, name: &str) -> String {
        self.sealift(&["inspect", name, "--json"]).json()["digest"].as_str().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn image_names(&self) -> Vec<String> {
        self.types("sealift images -q").succeeds().stdout.lines().map(String::from).collect()
    }

    /// The store's blobs, the largest last.
    pub(crate) fn blobs(&self) -> Vec<PathBuf> {
        let list = fs::read_dir(self.home().join("store/blobs/sha256")).unwrap();
        let mut blobs: Vec<_> = list.map(|entry| entry.unwrap().path()).collect();
        blobs.sort_by_key(|path| path.metadata().unwrap().len());
        blobs
    }

    /// Every file of the store, with its content's digest.
    pub(crate) fn store_state(&self) -> BTreeSet<String> {
        let list = "sealift images >/dev/null; cd \"$SEALIFT_HOME\"; find . -type f -size +0 -exec sha256sum {} +";
        self.shell(list).succeeds().stdout.lines().map(String::from).collect()
    }
}
