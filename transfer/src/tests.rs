//! Both ways of delivering, and activation, on a folder of this machine. The agent is driven
//! by a script of requests here; `tests/cli` has it behind real SSH servers.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{Cursor, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sealift_image::delta::{self, Effort, HeldFile, Library, Packer};
use sealift_image::layer::{Compression, LayerWriter};
use sealift_image::{Digest, LinkTarget, Node, Platform, Result, Store, Tree, TreePath};

use crate::listing::{Item, Listing};
use crate::protocol::{self, Extent, Reply, Request};
use crate::*;

#[derive(Debug, Clone, PartialEq)]
enum Thing {
    Folder(u32),
    File(u32, Vec<u8>),
    Link(Vec<u8>),
}

type Things = BTreeMap<Vec<u8>, Thing>;
type Script = Vec<(Request, Vec<u8>)>;

struct Site {
    folder: tempfile::TempDir,
    store: Store,
    runtime: tokio::runtime::Runtime,
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path().join("store")).unwrap();
        Self { folder, store, runtime: tokio::runtime::Runtime::new().unwrap() }
    }

    fn path(&self, link: &str) -> PathBuf {
        self.folder.path().join("a root/slots/base").join(link)
    }

    /// For a host whose platform has no sealift.
    fn target(&self, tree: &Tree) -> Target {
        Target {
            host: Host::unprivileged(Platform::linux("other")).unwrap(),
            root: format!("{}/a root", self.folder.path().display()),
            slot: "base".into(),
            tree: Arc::new(tree.clone()),
        }
    }

    fn tree(&self, things: &Things) -> Tree {
        let transaction = self.store.begin().unwrap();
        let mut layer = LayerWriter::new(&transaction, Compression::Zstd).unwrap();
        for (path, thing) in things {
            let path = TreePath::new(path).unwrap();
            match thing {
                Thing::Folder(mode) => layer.add_folder(&path, *mode),
                Thing::Link(target) => layer.add_link(&path, &LinkTarget::new(target).unwrap()),
                Thing::File(mode, bytes) => {
                    layer.add_file(&path, *mode, bytes.len() as u64, &bytes[..]).map(drop)
                }
            }
            .unwrap();
        }
        let mut tree = Tree::default();
        tree.apply(transaction.view(), &layer.finish().unwrap()).unwrap();
        tree
    }

    /// What an operator says to a host that has `old`.
    fn script(&self, old: &Tree, new: &Tree) -> Script {
        let listing = Listing::of(new);
        let packed = listing.pack(&Listing::default()).unwrap();
        let mut script = vec![(Request::Listing { base: None }, packed)];
        let pieces = delta::plan(new, &HeldFile::all_of(old).collect::<Vec<_>>(), |_| 0);
        let position = |digest| listing.files().find(|it| it.2.digest == digest).unwrap().0 as u32;
        let add = |piece: &delta::Piece, body: Vec<u8>| {
            let extent = Extent { offset: (script.len() as u64) << 24, size: body.len() as u32 };
            let spans = piece.spans().iter().map(|&(file, span)| (position(file), span)).collect();
            script.push((Request::Put { offset: extent.offset }, body));
            script.push((Request::Piece { spans, extent, keep: false }, vec![]));
            Ok(())
        };
        let library = Library::of_tree(old);
        Packer::new(&self.store, &library).pack(&pieces, |_| Some(Effort::Fast), add).unwrap();
        script.push((Request::Finish, vec![]));
        script
    }

    fn run_agent(&self, release: Digest, script: &Script) -> (Result<()>, Vec<Reply>) {
        let framed = |(request, bytes): &(Request, Vec<u8>)| {
            [protocol::head(request, bytes.len()).unwrap(), bytes.clone()].concat()
        };
        let input = Cursor::new(script.iter().flat_map(framed).collect::<Vec<u8>>());
        let root = self.folder.path().join("a root");
        let order = agent::Order { root, slot: "base".into(), release, verify: false };
        let mut output = tempfile::tempfile().unwrap();
        let result = agent::receive(&order, input, output.try_clone().unwrap());
        output.rewind().unwrap();
        (result, std::iter::from_fn(|| Some(protocol::read(&mut output).ok()?.0)).collect())
    }

    fn stage(&self, old: &Tree, new: &Tree, by_agent: bool) {
        if by_agent {
            return self.run_agent(new.digest(), &self.script(old, new)).0.unwrap();
        }
        let (options, reporter) = Default::default();
        let delivery = deliver(&self.store, vec![self.target(new)], &options, &reporter);
        assert_eq!(self.runtime.block_on(delivery).remove(0).unwrap().program, None);
    }

    fn activate(&self, tree: &Tree) {
        let Target { host, root, slot, .. } = self.target(tree);
        self.runtime.block_on(activate(&host, &root, &slot, tree.digest())).unwrap();
    }

    fn changed_files(&self) -> Vec<String> {
        let changed = self.runtime.block_on(changed_files(&self.target(&Tree::default()), false));
        changed.unwrap().iter().map(TreePath::to_string).collect()
    }
}

fn on_disk(top: &Path) -> Things {
    let (mut things, mut folders) = (Things::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let about = fs::symlink_metadata(&path).unwrap();
            let mode = about.permissions().mode() & 0o7777;
            let thing = if about.is_symlink() {
                Thing::Link(fs::read_link(&path).unwrap().as_os_str().as_bytes().into())
            } else if about.is_dir() {
                folders.push(path.clone());
                Thing::Folder(mode)
            } else {
                Thing::File(mode, fs::read(&path).unwrap())
            };
            things.insert(path.strip_prefix(top).unwrap().as_os_str().as_bytes().into(), thing);
        }
    }
    things
}

fn in_tree(tree: &Tree) -> Things {
    let thing = |path: &TreePath, node: &Node| match node {
        Node::Folder { mode } => Thing::Folder(*mode),
        Node::Link(target) => Thing::Link(target.as_bytes().into()),
        Node::File(file) => {
            Thing::File(file.mode, tree.reader().read(path, u64::MAX).unwrap().unwrap())
        }
    };
    tree.iter().map(|(path, node)| (path.as_bytes().into(), thing(path, node))).collect()
}

/// Text of which any two are alike.
fn text(from: u32, lines: u32) -> Vec<u8> {
    (from..from + lines)
        .flat_map(|n| format!("{}\n", Digest::of(&n.to_le_bytes())).into_bytes())
        .collect()
}

fn files(names: &[(&str, &[u8])]) -> Things {
    names.iter().map(|&(name, bytes)| (name.into(), Thing::File(0o644, bytes.into()))).collect()
}

fn things() -> impl Strategy<Value = Things> {
    let names: [&[u8]; 8] = [b"a", b"b", b"-rf", b"a b", b"new\nline", b"\xff\\", b"'$(x)\"", b"*"];
    let path = prop::collection::vec(prop::sample::select(names.to_vec()), 1..4);
    let of = |modes: &[u32]| prop::sample::select(modes.to_vec());
    let content = (0..3u32, of(&[0, 1, 100, 5000])).prop_map(|(from, lines)| text(from, lines));
    let targets: [&[u8]; 4] = [b"a", b"/nowhere", b"../../..", b"-n\n"];
    let thing = prop_oneof![
        1 => of(&[0o755, 0o700, 0o1777, 0o2750]).prop_map(Thing::Folder),
        1 => prop::sample::select(targets.to_vec()).prop_map(|to| Thing::Link(to.into())),
        4 => (of(&[0o644, 0o400, 0o666, 0o4755]), content).prop_map(|(mode, it)| Thing::File(mode, it)),
    ];
    prop::collection::btree_map(path.prop_map(|names| names.join(&b'/')), thing, 0..10)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 20,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_old_tree_becomes_any_new_tree(old in things(), new in things(), by_agent: [bool; 2]) {
        let site = Site::new();
        let (old, new) = (site.tree(&old), site.tree(&new));
        site.stage(&Tree::default(), &old, by_agent[0]);
        site.activate(&old);
        site.stage(&old, &new, by_agent[1]);
        assert!(on_disk(&site.path("current")) == in_tree(&old));
        site.activate(&new);
        assert!(on_disk(&site.path("current")) == in_tree(&new));
        assert_eq!(site.changed_files(), [""; 0]);
    }

    #[test]
    fn a_damaged_message_gives_the_right_tree_or_none(at: prop::sample::Index, bit in 0..8u8, part in 0..4usize) {
        let site = Site::new();
        let old = site.tree(&files(&[("a", &text(0, 200))]));
        let new = site.tree(&files(&[("a", &text(9, 200)), ("d/b", b"b")]));
        site.stage(&Tree::default(), &old, true);
        let mut script = site.script(&old, &new);
        match &mut script[part.min(2)] {
            (Request::Piece { spans, .. }, _) if part == 2 => spans[0].0 ^= 1 << bit,
            (Request::Piece { spans, .. }, _) => spans[0].1.offset ^= 1 << bit,
            (_, bytes) => *at.get_mut(bytes) ^= 1 << bit,
        }
        let expected = if site.run_agent(new.digest(), &script).0.is_ok() { &new } else { &old };
        assert!(on_disk(&site.path("staged")) == in_tree(expected));
    }
}

#[test]
fn a_listing_cannot_put_a_file_behind_a_link() {
    let entry = |path: &str, item| (TreePath::new(path).unwrap(), item);
    let (link, folder) =
        (Item::Link(LinkTarget::new("/etc").unwrap()), Item::Folder { mode: 0o755 });
    for (entries, is_sound) in [
        (vec![entry("a", folder.clone()), entry("a/b", link.clone())], true),
        (vec![entry("a", link.clone()), entry("a/b", link.clone())], false),
        (vec![entry("a", link.clone()), entry("a", folder), entry("a/b", link)], false),
    ] {
        let (listing, digest) = Listing::unchecked(entries);
        let packed = listing.pack(&Listing::default()).unwrap();
        assert_eq!(Listing::unpack(&packed, &Listing::default(), digest).is_ok(), is_sound);
    }
}

#[test]
fn an_interrupted_copy_stages_nothing_and_goes_on_where_it_stopped() {
    let site = Site::new();
    let tree = site.tree(&files(&[("large", &text(0, 130_000))]));
    let mut script = site.script(&Tree::default(), &tree);
    let rest = script.split_off(3);

    assert!(site.run_agent(tree.digest(), &script).0.is_err());
    assert!(!site.path("staged").exists());

    script.splice(1.., rest);
    let (result, replies) = site.run_agent(tree.digest(), &script);
    result.unwrap();
    assert!(
        replies
            .iter()
            .any(|reply| matches!(reply, Reply::Holdings(it) if it.begun == [(0, 8 << 20)]))
    );
    assert!(on_disk(&site.path("staged")) == in_tree(&tree));
}

#[test]
fn mending_restores_what_was_built_and_follows_no_link() {
    for by_agent in [true, false] {
        let site = Site::new();
        let tree = site.tree(&files(&[
            ("d/e", b"e"),
            ("gone", b"g"),
            ("mode", b"m"),
            ("same", b"1"),
            ("well", b"w"),
        ]));
        site.stage(&Tree::default(), &tree, by_agent);
        site.activate(&tree);
        let (current, outside) = (site.path("current"), site.folder.path().join("outside"));
        let before = fs::metadata(current.join("same")).unwrap().modified().unwrap();
        fs::write(current.join("same"), "2").unwrap();
        fs::File::open(current.join("same")).unwrap().set_modified(before).unwrap();
        fs::set_permissions(current.join("mode"), fs::Permissions::from_mode(0o600)).unwrap();
        fs::remove_file(current.join("gone")).unwrap();
        fs::rename(current.join("d"), &outside).unwrap();
        fs::write(outside.join("e"), "theirs").unwrap();
        symlink(&outside, current.join("d")).unwrap();
        assert_eq!(site.changed_files(), ["d", "d/e", "gone", "mode", "same"]);

        site.stage(&Tree::default(), &tree, by_agent);
        let mut found = on_disk(&current);
        found.retain(|path, _| !path.starts_with(b"d.displaced-"));
        assert_eq!(found, in_tree(&tree));
        assert_eq!(fs::read(outside.join("e")).unwrap(), b"theirs");
        assert!(!site.path("staged").exists());
    }
}

#[test]
fn files_that_scripts_made_outlive_upgrades_and_old_releases_go() {
    let site = Site::new();
    let versions = [[("dropped/a", &b"1"[..])], [("later", b"2")], [("later", b"3")]];
    let trees = versions.map(|version| site.tree(&files(&version)));
    let (current, made) = (site.path("current"), OsStr::from_bytes(b"dropped/made\n\xff"));
    for (index, tree) in trees.iter().enumerate() {
        site.stage(&Tree::default(), tree, true);
        (0..2).for_each(|_| site.activate(tree));
        if index == 0 {
            fs::write(current.join(made), "kept").unwrap();
            fs::write(current.join("later"), "replaced").unwrap();
        }
    }
    let mut expected = in_tree(&trees[2]);
    expected.insert(b"dropped".into(), Thing::Folder(0o755));
    expected.insert(made.as_bytes().into(), on_disk(&current)[made.as_bytes()].clone());
    assert_eq!(on_disk(&current), expected);
    assert_eq!(fs::read(current.join(made)).unwrap(), b"kept");
    assert_eq!(fs::read_dir(site.path("../../releases/base")).unwrap().count(), 2 * 4);

    // Back to the previous one.
    fs::write(current.join(made), "newer").unwrap();
    site.activate(&trees[1]);
    assert_eq!(fs::read(current.join(made)).unwrap(), b"newer");
    assert_eq!(fs::read(current.join("later")).unwrap(), b"2");
    assert_eq!(fs::read(site.path("previous/later")).unwrap(), b"3");
}

#[test]
fn a_spare_release_gives_its_untouched_files_and_none_of_a_scripts_writes() {
    use std::os::unix::fs::MetadataExt;

    let site = Site::new();
    let trees = [1, 2, 3, 4, 5].map(|version| {
        let file =
            |number| (format!("d{}/{number}", number % 2).into(), Thing::File(0o644, vec![]));
        let mut things: Things = (0..5000).map(file).collect();
        things.extend(files(&[
            ("version", &[version]),
            ("edited", b"a"),
            ("open", b"b"),
            ("linked", b"c"),
        ]));
        // The fourth has again what only the first had, and a copy of it.
        if version % 3 == 1 {
            things.extend(files(&[("back", b"again")]));
        }
        if version == 4 {
            things.extend(files(&[("copy", b"again")]));
        }
        site.tree(&things)
    });
    let (current, elsewhere) = (site.path("current"), site.folder.path().join("elsewhere"));
    let install = |tree| {
        site.stage(&Tree::default(), tree, true);
        site.activate(tree);
    };
    install(&trees[0]);

    let untouched = current.join("d0/0").metadata().unwrap();

    fs::hard_link(current.join("linked"), site.folder.path().join("link")).unwrap();
    let first = current.canonicalize().unwrap();
    trees[1..3].iter().for_each(install);
    fs::write(first.join("edited"), "A").unwrap();
    fs::write(first.join("stray"), "").unwrap();
    fs::rename(first.join("d1"), &elsewhere).unwrap();
    std::os::unix::fs::symlink(&elsewhere, first.join("d1")).unwrap();

    install(&trees[3]);

    fs::write(site.folder.path().join("link"), "late").unwrap();
    assert!(on_disk(&current) == in_tree(&trees[3]));
    assert_eq!(site.changed_files(), [""; 0]);
    let reused = current.join("d0/0").metadata().unwrap();
    assert_eq!(
        (reused.ino(), reused.modified().unwrap()),
        (untouched.ino(), untouched.modified().unwrap())
    );
    assert_eq!((first.exists(), fs::read_dir(elsewhere).unwrap().count()), (false, 2500));
    fs::write(current.join("d0/0"), "new").unwrap();
    assert!(on_disk(&site.path("previous")) == in_tree(&trees[2]));

    let second = site.path("../../releases/base").join(trees[1].digest().hex());
    let mut open = fs::File::options().append(true).open(second.join("open")).unwrap();
    install(&trees[4]);
    std::io::Write::write_all(&mut open, b"late").unwrap();
    assert!(on_disk(&current) == in_tree(&trees[4]));
}

#[test]
fn a_copy_that_stops_while_it_takes_from_the_spare_is_finished_or_replaced() {
    let site = Site::new();
    let trees = [1, 2, 3, 4].map(|version| {
        let mut things = files(&[("version", &[version]), ("same", b"same")]);
        things.extend((0..5000).map(|it| (format!("{it}").into(), Thing::File(0o644, vec![]))));
        site.tree(&things)
    });
    let install = |tree: &Tree| {
        site.stage(&Tree::default(), tree, true);
        site.activate(tree);
        assert!(on_disk(&site.path("current")) == in_tree(tree));
    };
    let under =
        |name: &str, tree: &Tree| site.path(&format!("../../{name}/base/{}", tree.digest().hex()));
    trees[..3].iter().for_each(install);

    // First the same release follows, and then the one that was being taken apart.
    for (spare, stopped, next) in [(0, 3, 3), (1, 0, 1)] {
        let (spare, stopped) = (under("releases", &trees[spare]), &trees[stopped]);
        let kept = || ["current", "previous"].map(|link| on_disk(&site.path(link)));
        let (before, mut script) = (kept(), site.script(&Tree::default(), stopped));
        script.truncate(1);
        assert!(spare.is_dir() && site.run_agent(stopped.digest(), &script).0.is_err());
        // As a kill leaves it, with some files yet to be moved.
        let gone = spare.with_extension("gone");
        fs::create_dir(&gone).unwrap();
        fs::rename(under("incoming", stopped).join("same"), gone.join("same")).unwrap();
        assert!(!spare.exists() && kept() == before);

        install(&trees[next]);
        assert!(!gone.exists());
        assert_eq!(site.changed_files(), [""; 0]);
    }
}

#[test]
fn a_lost_listing_is_drift_that_a_delivery_repairs() {
    for by_agent in [true, false] {
        let site = Site::new();
        let tree = site.tree(&files(&[("-", b"a")]));
        site.stage(&Tree::default(), &tree, by_agent);
        site.activate(&tree);
        let listing = format!("{}.listing", tree.digest().hex());
        fs::write(site.path("../../releases/base").join(&listing), "").unwrap();
        fs::write(site.path("current/made"), "kept").unwrap();
        assert_eq!(site.changed_files(), [listing]);

        site.stage(&Tree::default(), &tree, by_agent);
        assert_eq!(site.changed_files(), [""; 0]);
        assert_eq!(fs::read(site.path("current/made")).unwrap(), b"kept");
    }
}

#[test]
fn a_path_of_the_greatest_length_is_delivered_without_the_agent_and_is_no_drift() {
    let (site, path) = (Site::new(), vec!["d".repeat(255); 16].join("/"));
    for other in [b"1", b"2"] {
        let tree = site.tree(&files(&[(&path, b"deep"), ("other", other)]));
        site.stage(&Tree::default(), &tree, false);
        site.activate(&tree);
        assert_eq!(site.changed_files(), [""; 0]);
    }
}
