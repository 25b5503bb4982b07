use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use tempfile::TempDir;

use crate::faults::{Fault, Faulty};
use crate::{Disk, FileSystem, Native, parse_mountinfo};

fn disk() -> (TempDir, Disk) {
    let root = tempfile::tempdir().unwrap();
    let disk = Disk::at(root.path()).unwrap();
    (root, disk)
}

/// Runs `test` on a thread whose mounts end with it.
fn with_own_mounts(test: impl FnOnce(&Path, &Disk) + Send) {
    let root = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            #[allow(deprecated, reason = "it is unsafe only with CLONE_FILES")]
            rustix::thread::unshare(rustix::thread::UnshareFlags::NEWNS).unwrap();
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
            test(root.path(), &Disk::at(root.path()).unwrap());
        });
    });
}

#[test]
fn a_file_with_the_right_content_and_a_wrong_mode_is_written_again() {
    let (root, disk) = disk();
    assert!(disk.write("/a/key", b"secret", 0o600).unwrap());
    assert!(!disk.write("/a/key", b"secret", 0o600).unwrap());
    fs::set_permissions(root.path().join("a/key"), fs::Permissions::from_mode(0o644)).unwrap();
    assert!(disk.write("/a/key", b"secret", 0o600).unwrap());
    assert_eq!(disk.stat("/a/key").unwrap().unwrap().mode, 0o600);
}

#[test]
fn no_symlink_leads_out_of_the_root() {
    let (root, disk) = disk();
    fs::create_dir(root.path().join("tmp")).unwrap();
    symlink("/tmp", root.path().join("absolute")).unwrap();
    symlink("../../../tmp", root.path().join("relative")).unwrap();
    symlink("loop", root.path().join("loop")).unwrap();
    for link in ["/absolute", "/relative"] {
        assert_eq!(disk.resolve(format!("{link}/new/../x")).unwrap(), Path::new("/tmp/x"));
    }
    assert!(disk.read("/loop").unwrap_err().to_string().contains("symbolic links"));
}

#[test]
fn a_failure_at_any_point_leaves_the_old_file_or_the_new() {
    for (fault, at) in [Fault::NoSpace, Fault::ReadOnly, Fault::Killed]
        .into_iter()
        .flat_map(|fault| (0..8).map(move |at| (fault, at)))
    {
        let (root, disk) = disk();
        disk.write("/real", b"old\n", 0o640).unwrap();
        disk.link("/hosts", "real").unwrap();
        let faulty = Faulty::new(Native::new(root.path()).unwrap(), Some((fault, at)));
        let edited = Disk::new(faulty.clone()).edit("/hosts", b"old\nnew\n");
        let found = disk.read_text("/hosts").unwrap();
        assert!(found == "old\nnew\n" || (edited.is_err() && found == "old\n"), "{fault:?} {at}");
        assert!(edited.is_err() || faulty.unsynced().is_empty());

        disk.edit("/hosts", b"old\nnew\n").unwrap();
        assert_eq!(disk.list("/").unwrap().len(), 2);
        assert_eq!(disk.read_link("/hosts").unwrap(), Some("real".into()));
        assert_eq!(disk.stat("/real").unwrap().unwrap().mode, 0o640);
    }
}

#[test]
fn lines_are_taken_out_on_a_full_disk_and_nothing_stays_unsynced() {
    let (root, disk) = disk();
    disk.write("/hosts", b"old\nours\n", 0o644).unwrap();
    let full = Faulty::new(Native::new(root.path()).unwrap(), Some((Fault::NoSpace, 0)));
    Disk::new(full.clone()).edit("/hosts", b"old\n").unwrap();
    assert_eq!((disk.read_text("/hosts").unwrap(), full.unsynced()), ("old\n".into(), vec![]));
}

#[test]
fn emptying_keeps_what_it_is_told_to_and_follows_no_symlink() {
    let (_root, disk) = disk();
    for file in ["/d/a/kept", "/d/a/gone", "/d/a-b/gone", "/outside/file"] {
        disk.write(file, b"x", 0o644).unwrap();
    }
    disk.link("/d/link", "/outside").unwrap();
    disk.empty("/d", &["/d/a/kept".into()]).unwrap();
    let left: Vec<PathBuf> = disk.walk("/").unwrap().into_iter().map(|(path, _)| path).collect();
    assert_eq!(left, ["/d", "/outside", "/d/a", "/outside/file", "/d/a/kept"].map(PathBuf::from));
}

#[test]
fn a_tree_deeper_than_a_path_can_be_is_removed() {
    let (root, disk) = disk();
    let (files, mut path) = (Native::new(root.path()).unwrap(), PathBuf::from("/"));
    for _ in 0..1100 {
        path.push("deep");
        files.create_directory(&path, 0o755).unwrap();
    }
    disk.write(path.join("file"), b"x", 0o644).unwrap();
    disk.remove("/deep").unwrap();
    assert_eq!(disk.list("/").unwrap(), []);
}

#[test]
fn mount_points_are_read_with_their_odd_characters() {
    let text = b"1 0 8:1 / / rw\n2 1 0:5 / /r/a\\040b\\134c\\012 rw - tmpfs t rw\n";
    assert_eq!(parse_mountinfo(text, Path::new("/r")), [PathBuf::from("/a b\\c\n")]);
}

#[test]
#[ignore = "needs root"]
fn a_bind_mount_is_neither_emptied_nor_copied() {
    with_own_mounts(|root, disk| {
        disk.write("/disk/orders.db", b"precious", 0o600).unwrap();
        disk.write("/release/sub/file", b"ours", 0o644).unwrap();
        disk.create_directories("/release/sub/my data", 0o755).unwrap();
        mount_bind(root.join("disk"), root.join("release/sub/my data")).unwrap();

        disk.copy_tree("/release", "/copy").unwrap();
        assert_eq!(disk.list("/copy/sub/my data").unwrap(), []);
        // As if it was mounted after the list of mounts was read.
        let error = Native::new(root).unwrap().remove_tree(Path::new("/release")).unwrap_err();
        assert_eq!(error.to_string(), "my data is a mount point");
        assert_eq!(disk.remove("/release").unwrap(), [PathBuf::from("/release/sub/my data")]);
        assert_eq!(disk.read_text("/disk/orders.db").unwrap(), "precious");
    });
}

#[test]
#[ignore = "needs root"]
fn a_file_that_is_a_bind_mount_is_edited_in_place() {
    with_own_mounts(|root, disk| {
        disk.write("/real", b"one\n", 0o644).unwrap();
        disk.write("/hosts", b"", 0o644).unwrap();
        mount_bind(root.join("real"), root.join("hosts")).unwrap();
        for content in ["one\ntwo\n", "two\n"] {
            disk.edit("/hosts", content.as_bytes()).unwrap();
            assert_eq!(disk.read_text("/real").unwrap(), content);
        }
    });
}

#[test]
#[ignore = "needs extended attributes in the temporary directory"]
fn a_copy_keeps_labels_and_a_file_written_from_another_does_not() {
    let (root, disk) = disk();
    disk.write("/from", b"x", 0o644).unwrap();
    let flags = rustix::fs::XattrFlags::empty();
    rustix::fs::setxattr(root.path().join("from"), "user.label", b"a", flags).unwrap();
    disk.copy("/from", "/copy").unwrap();
    disk.write_copy("/written".as_ref(), "/from".as_ref(), 0o755).unwrap();
    let label = |name| rustix::fs::getxattr(root.path().join(name), "user.label", &mut [0; 1][..]);
    assert_eq!((label("copy").is_ok(), label("written").is_ok()), (true, false));
    assert!(disk.holds("/written", b"x", 0o755).unwrap());
}
