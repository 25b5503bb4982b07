use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sealift_disk::{Disk, FileSystem, Native};
use sealift_image::Platform;
use sealift_image::report::waiting_for;
use serde::{Deserialize, Serialize};

use super::*;
use crate::agent::{Machine, serve};

/// Makes every kind of call, and gives all that it saw.
fn exercise(files: impl FileSystem + 'static) -> Vec<String> {
    let odd = Path::new(OsStr::from_bytes(b"/a b/-rf\n'$(x)\"\\*\xff\x81\x88\x01\n"));
    let (file, all_bytes) = (odd.join(".file"), Vec::from_iter((0..=255).cycle().take(200_000)));
    let deep = PathBuf::from(format!("/{}", vec!["d".repeat(250); 20].join("/")));
    let kind = |result: std::io::Result<()>| result.map_err(|error| error.kind());
    assert_eq!(kind(files.create_file(&file, &all_bytes, 0o600)), Err(ErrorKind::NotFound));
    assert_eq!(kind(files.create_file("/f".as_ref(), b"", 0o600)), Ok(()));
    assert_eq!(
        kind(files.create_file("/f".as_ref(), &all_bytes, 0o600)),
        Err(ErrorKind::AlreadyExists)
    );

    let disk = Disk::new(files);
    disk.write(&file, &all_bytes, 0o4750).unwrap();
    disk.link("/absolute", odd).unwrap();
    disk.link(odd.join("up"), "../../../..").unwrap();
    disk.link("/loop", "loop").unwrap();
    disk.copy("/absolute/.file", deep.join("copy")).unwrap();
    disk.edit(deep.join("copy"), b"short").unwrap();
    disk.rename(deep.join("copy"), deep.join("..moved")).unwrap();
    disk.set_permissions(odd, 0o2710, None).unwrap();
    disk.copy_tree("/a b", "/tree").unwrap();
    let lock = disk.try_lock("/lock").unwrap();
    assert!(lock.is_some() && disk.try_lock("/lock").unwrap().is_none());
    assert!(disk.read("/loop").is_err());
    assert!(disk.read("/absolute/.file").unwrap() == Some(all_bytes));

    let mut seen = vec![format!(
        "{:?}",
        (
            disk.resolve("/absolute/up/absolute/new/../x").unwrap(),
            disk.read(deep.join("..moved")).unwrap(),
            disk.digest(&file).unwrap(),
            (
                disk.stat("/f/below").unwrap(),
                disk.read("/none/none").unwrap(),
                disk.list("/f").unwrap()
            ),
        )
    )];
    for (path, kind) in disk.walk("/").unwrap() {
        let mode = disk.stat(&path).unwrap().unwrap().mode;
        seen.push(format!("{path:?} {kind:?} {mode:o} {:?}", disk.read_link(&path).unwrap()));
    }
    disk.empty("/", &[]).unwrap();
    assert_eq!(disk.list("/").unwrap(), []);
    seen
}

fn compare_with_native() {
    let root = tempfile::tempdir().unwrap();
    let native = exercise(Native::new(root.path()).unwrap());
    assert_eq!(exercise(local_shell(root.path()).unwrap()), native);
}

#[test]
fn the_shell_does_what_the_system_calls_do() {
    compare_with_native();
}

#[derive(Serialize, Deserialize)]
struct Greet(PathBuf);

impl Operation for Greet {
    const SUBCOMMAND: &'static str = "greet";

    fn name(&self) -> String {
        "greet".into()
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(60)
    }

    fn run(self, machine: &Machine) -> Result<String> {
        machine.warn("careful");
        waiting_for("the disk");
        tracing::info_span!("step", name = "write").in_scope(|| tracing::debug!(size = 2, "wrote"));
        machine.disk.write(self.0, b"hi", 0o644).map(|_| "greeted".into())
    }
}

#[test]
fn the_agent_tells_what_an_operation_logs_and_answers() {
    let (root, output) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    serve::<Greet>(root.path(), &br#""/file""#[..], output.reopen().unwrap()).unwrap();
    let said = std::fs::read_to_string(output.path()).unwrap();
    assert_eq!(
        said.lines().filter(|line| *line != r#""heartbeat""#).collect::<Vec<_>>(),
        [
            r#"{"warning":"careful"}"#,
            r#"{"waiting":"the disk"}"#,
            r#"{"log":"wrote name=\"write\" size=2"}"#,
            r#"{"done":"greeted"}"#,
        ]
    );
}

#[tokio::test]
async fn a_host_that_cannot_run_sealift_is_served_by_its_shell() {
    let root = tempfile::tempdir().unwrap();
    let (sender, events) = std::sync::mpsc::channel();
    let reporter = Reporter::new(move |event| sender.send(event).unwrap());
    let (host, store) = (
        Host::unprivileged(Platform::linux("other")).unwrap(),
        Store::open(root.path().join("store")).unwrap(),
    );
    let agent = Agent::new(
        host,
        root.path().display().to_string(),
        &store,
        &reporter,
        Duration::from_secs(60),
    );

    // Spawned, since callers need the future to be Send.
    let (clone, file) = (agent.clone(), root.path().join("file"));
    assert_eq!(
        tokio::spawn(async move { clone.run(Greet(file)).await }).await.unwrap().unwrap(),
        "greeted"
    );
    assert_eq!(std::fs::read(root.path().join("file")).unwrap(), b"hi");
    assert_eq!(events.try_recv(), Ok(Event::Warning { message: "localhost: careful".into() }));
    assert_eq!((agent.binary().await.unwrap(), agent.sent_bytes()), (None, 0));
}
