//! A program written against the public Rust items of sealift 0.1.0 (commit 426fe39).
//! If it stops compiling, users' programs have too: change the libraries, and not this file.
//!
//! Literals name every field and matches name every variant, so that an addition fails here.
//! `Description`, the builder's `Options`, `Cluster` and `Settings` are the exceptions: they gain
//! fields, and a program must end their literals with `..Default::default()`.

use std::collections::BTreeMap;
use std::io::Read;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use sealift_builder::{Built, Dialect, Diff, Difference, LockMode, Valid};
use sealift_image::bundle::{self, Archive, ArchivedImage, Inventory, Saved};
use sealift_image::description::{
    Action, Application, Capability, ContainerImage, HostPart, HostPartKind, Launch, PackageFormat,
    PackageSet,
};
use sealift_image::layer::{Compression, Layer, LayerWriter};
use sealift_image::oci::{self, Descriptor};
use sealift_image::registry::{self, Client, Credentials, Hosts, Pushed, Trust};
use sealift_image::report::{Event, Reporter};
use sealift_image::signature::{self, PrivateKey};
use sealift_image::{
    Context, Description, Digest, Error, ErrorKind, Findings, Freed, Image, ImageContent,
    LinkTarget, Location, Node, Platform, Reference, Result, Source, Store, TreePath, delta, sbom,
};
use sealift_runtime::{
    AppConfig, Backup, Change, Cluster, ClusterFile, Env, Folders, HostAlias, HostSpec, Install,
    LocalRegistry, Operator, Outcome, Plan, Prepared, Protection, ReadOptions, Role, Service,
    Settings, Severity, SiteRegistry, Snapshot, Ssh, Taint,
};
use sealift_transfer::{
    Command, Connector, Delivered, DeliveryOptions, Host, HostAddress, HostKeys, HostLock, Login,
    Output, Target, agent,
};

use crate::support::User;

#[test]
fn an_image_is_written_signed_saved_and_loaded() -> Result<()> {
    let user = User::new();
    let events = Arc::new(Mutex::new(Vec::new()));
    let sink = events.clone();
    let reporter = Reporter::new(move |event| sink.lock().unwrap().push(text_of(event)));
    let (maker, site) = (Store::open(user.path("maker"))?, Store::open(user.path("site"))?);
    let name: Reference = "registry.example/shop:v1".parse()?;

    let transaction = maker.begin()?;
    let mut writer = LayerWriter::new(&transaction, Compression::Zstd)?;
    let script = TreePath::new("app")?.join("run.sh")?;
    writer.add_folder(&"app".parse()?, 0o755)?;
    let digest: Digest = writer.add_file(&script, 0o755, 4, &b"true"[..])?;
    writer.add_link(&"run".parse()?, &LinkTarget::new("app/run.sh")?)?;
    let Layer { blob, diff_id, index } = writer.finish()?;
    let content = ImageContent {
        platform: Platform { architecture: "amd64".into(), os: "linux".into(), variant: None },
        layers: vec![Layer { blob, diff_id, index }],
        env: BTreeMap::new(),
        labels: BTreeMap::from([("team".into(), "shop".into())]),
        annotations: BTreeMap::new(),
        description: Description {
            applications: vec![Application {
                name: "app".into(),
                folder: "app".parse()?,
                actions: vec![Action::Script(script.clone())],
                env: BTreeMap::new(),
                namespace: None,
                provides: Some(Capability::Csi),
            }],
            launch: vec![Launch::Application("app".into())],
            ..Default::default()
        },
    };
    let root: Descriptor = content.write(&transaction)?;
    transaction.commit([(name.clone(), root.clone())])?;

    let (key, file) = (PrivateKey::generate()?, user.path("shop.tar"));
    signature::sign(&maker, &name, &root, &key)?;
    let images = [(name.clone(), root.clone())];
    let Saved { size, files } =
        bundle::save(&maker, &images, None, bundle::Output::File(&file), &reporter)?;
    assert_eq!(size, std::fs::metadata(&files[0]).context("cannot find the bundle")?.len());
    let ArchivedImage { name: _, root: archived } =
        Archive::open(&file, &site, &reporter)?.images()[0].clone();
    assert_eq!(archived.digest, root.digest);
    bundle::load_from(&site, bundle::Input::Path(&file), None, Some(&key.public()), &reporter)?;
    signature::verify(&site, &site.resolve(&name)?, &key.public())?;

    let image = Image::open(&site, &root, &Platform::linux("x86_64"))?;
    assert_eq!(summary(&image.description), ["app/run.sh", "csi", "app"]);
    let tree = image.tree()?;
    let nodes = tree.iter().map(|(_, node)| match node {
        Node::Folder { mode } => format!("{mode:o}"),
        Node::File(file) => file.digest.to_string(),
        Node::Link(target) => target.as_path().display().to_string(),
    });
    assert_eq!(Vec::from_iter(nodes), ["755".into(), digest.to_string(), "app/run.sh".into()]);
    assert_eq!(tree.reader().read("app/run.sh", 100)?, Some(b"true".to_vec()));
    assert_eq!(delta::estimate(&tree, &tree), 0);

    let oci::Manifest { schema_version, media_type: _, config, layers, annotations: _ } =
        site.read_manifest(&root)?;
    let oci::Config { platform, config: settings, rootfs: oci::RootFs { kind: _, diff_ids } } =
        oci::parse(&site.read_bytes(&config)?, "the config")?;
    let oci::Settings { env: _, labels, entrypoint: _, cmd: _ } = settings;
    assert_eq!((schema_version, layers.len(), diff_ids), (2, 1, vec![diff_id]));
    assert_eq!((platform.to_string(), &*labels["team"]), ("linux/amd64".into(), "shop"));

    let task = reporter.task(&name, "inspect");
    let bill = sbom::Bill::of(&name, &image, &task)?;
    assert_eq!(bill.to_cyclonedx()["bomFormat"], "CycloneDX");
    assert_eq!(bill.to_spdx(SystemTime::UNIX_EPOCH)["SPDXID"], "SPDXRef-DOCUMENT");
    let Findings { checked_bytes, damaged_files, broken_images, recovered_images } =
        site.check(true, &task)?;
    assert!(checked_bytes > 0 && damaged_files.is_empty());
    assert_eq!((broken_images, recovered_images), (vec![], vec![]));
    task.finish("inspected");
    assert!(events.lock().unwrap().iter().any(|text| text == "inspected"));

    let Freed { bytes: _, in_use: _ } = site.remove(std::slice::from_ref(&name))?;
    assert_eq!(site.find(&name)?, None);
    Ok(())
}

fn text_of(event: Event) -> String {
    match event {
        Event::Started { task: _, subject, title } => format!("{subject}: {title}"),
        Event::Sized { task: _, bytes } | Event::Advanced { task: _, bytes } => bytes.to_string(),
        Event::Ended { task: _, outcome } => outcome.unwrap_or_default(),
        Event::Note { message } | Event::Warning { message } => message,
    }
}

fn summary(description: &Description) -> Vec<String> {
    let mut words = Vec::new();
    for application in &description.applications {
        words.extend(application.actions.iter().map(|action| match action {
            Action::Manifest(path) | Action::Chart(path) | Action::Script(path) => {
                path.as_path().display().to_string()
            }
            Action::Command(command) => command.clone(),
        }));
        words.extend(application.provides.map(|capability| match capability {
            Capability::Cni => "cni".to_owned(),
            Capability::Csi => "csi".to_owned(),
        }));
    }
    for Launch::Application(text) | Launch::Command(text) in &description.launch {
        words.push(text.clone());
    }
    for ContainerImage { name, manifest: _, reasons: _ } in &description.container_images {
        words.push(name.qualified());
    }
    for PackageSet { systems: _, format, folder: _, install } in &description.packages {
        let (PackageFormat::Deb | PackageFormat::Rpm) = format;
        words.extend(install.iter().cloned());
    }
    for part in &description.host_parts {
        let HostPart { name, kind, folder: _, file: _, roles: _, after_launch: _ } = part;
        let (HostPartKind::StaticPod | HostPartKind::Service) = kind;
        words.push(name.clone());
    }
    words
}

#[test]
fn two_versions_are_built_compared_and_saved_as_an_update() -> Result<()> {
    let (user, reporter) = (User::new(), Reporter::default());
    let store = Store::open(user.path("store"))?;
    let client = Client::new(registry::Options::default(), &reporter);
    let kubefile = "FROM scratch\nCOPY notes notes\nCMDS [\"true\"]\n";
    assert!(sealift_builder::looks_like_kubefile(kubefile));

    let mut images = Vec::new();
    for version in ["v1", "v2"] {
        user.write("context/Kubefile", kubefile).write("context/notes", version);
        let name: Reference = format!("shop:{version}").parse()?;
        let options = sealift_builder::Options {
            file: user.path("context/Kubefile"),
            context: user.path("context"),
            names: vec![name.clone()],
            dialect: Some(Dialect::New),
            platforms: vec![Platform::local()],
            compression: Compression::Gzip,
            offline: true,
            lock: LockMode::None,
            ..Default::default()
        };
        let (LockMode::Keep | LockMode::Locked | LockMode::Update | LockMode::None) = options.lock;
        sealift_builder::check_syntax(&options)?;
        let Valid { dialect: _, container_images } =
            sealift_builder::validate(&store, &options, &reporter)?;
        assert_eq!(container_images.map(|images| images.len()), Some(0));
        let Built { digest, dialect, layers_written: _, layers_reused: _ } =
            sealift_builder::build(&store, &client, &options, &reporter)?;
        let (None | Some(Dialect::Old | Dialect::New | Dialect::Sealos)) = dialect;
        let root = store.resolve(&name)?;
        assert_eq!(root.digest, digest);
        images.push((name, root));
    }

    let open = |index: usize| Image::open(&store, &images[index].1, &Platform::local());
    let Diff {
        platform: _,
        files,
        container_images: _,
        settings: _,
        upgrade_bytes: _,
        worker_upgrade_bytes: _,
    } = sealift_builder::diff(&open(0)?, &open(1)?)?;
    let changes = files.into_iter().map(|Difference { name, change, old: _, new }| {
        use sealift_builder::{Change, Entry};
        let size = new.map(|entry| match entry {
            Entry::File { mode: _, size, digest: _ } => size,
            Entry::Folder { mode: _ } | Entry::Link { target: _ } => 0,
        });
        match change {
            Change::Added | Change::Removed => None,
            Change::Changed => Some((name, size)),
        }
    });
    assert_eq!(Vec::from_iter(changes), [Some(("notes".to_owned(), Some(2)))]);

    let mut inventory = Inventory::default();
    inventory.add(&store, &images[0].0, &images[0].1)?;
    let inventory = Inventory::parse(&inventory.to_bytes()?[..])?;
    let file = user.path("update.tar");
    bundle::save(&store, &images[1..], Some(&inventory), bundle::Output::File(&file), &reporter)?;
    assert_eq!(bundle::load(&store, &file, &reporter)?[0].1.digest, images[1].1.digest);
    Ok(())
}

#[test]
fn a_cluster_that_is_made_in_code_is_written_and_read_again() -> Result<()> {
    let user = User::new();
    let mut file = ClusterFile::default();
    (file.name, file.images) = (Some("shop".parse()?), vec!["shop:v1".into()]);
    file.cluster = Cluster { hosts: hosts()?, ..Default::default() };
    user.write("Clusterfile", file.to_yaml()?);

    let read = ClusterFile::read(&[user.path("Clusterfile")], &ReadOptions::default())?.usable()?;
    assert_eq!(read.cluster.hosts, hosts()?);
    assert_eq!(read.images, ["shop:v1"]);
    assert_eq!(sealift_runtime::parse_addresses("10.0.0.1-10.0.0.3")?.len(), 3);
    assert_eq!(sealift_runtime::parse_duration("2m")?, Duration::from_secs(120));
    Ok(())
}

fn hosts() -> Result<Vec<HostSpec>> {
    let (key, value, effect) = ("disk".into(), "ssd".into(), "NoSchedule".into());
    let worker = HostSpec {
        address: "10.0.0.2".parse()?,
        role: Role::Node,
        extra_roles: vec!["storage".into()],
        local: false,
        ssh: Ssh {
            user: Some("ops".into()),
            port: Some(2222),
            key_file: None,
            password: None,
            key_text: None,
            key_passphrase: None,
        },
        name: None,
        node_ip: None,
        env: Env::default(),
        labels: BTreeMap::from([("zone".into(), "a".into())]),
        taints: vec![Taint { key, value, effect, absent: false }],
    };
    Ok(vec![HostSpec::new("10.0.0.1".parse()?, Role::Master), worker])
}

#[test]
fn an_error_keeps_its_kind_its_help_and_its_location() {
    let location = Location { file: "Kubefile".into(), line: 2, column: 1, text: None };
    let error = Error::input("no source").at(location.clone()).with_help("name one");
    let error = Err::<(), _>(error).context("cannot build").unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Input, "cannot build"));
    assert_eq!((error.help(), error.location()), (Some("name one"), Some(&location)));
    assert_eq!(error.causes(), ["no source"]);
}

#[expect(dead_code, reason = "it needs a registry, so it is only compiled")]
fn mirror(store: &Store, name: &Reference, reporter: &Reporter) -> Result<u64> {
    let options = registry::Options {
        plain_http: Hosts::Only(vec!["registry.example".parse()?]),
        trust: Trust { ca_files: vec![], client: None, folders: vec![], unchecked: Hosts::All },
        credentials: BTreeMap::from([("registry.example".into(), Credentials::password("a", "b"))]),
        auth_files: vec![],
        mirrors: vec![],
    };
    let client = Client::new(options, reporter);
    let (repository, root) = client.resolve(name)?;
    repository.read_blob(&root)?.read_to_end(&mut Vec::new())?;
    client.pull(store, name, Some(&Platform::local()))?;
    client.pull_signed(store, name, None, None)?;
    client.push_container_images(store, &root, &"registry.example/site".parse()?)?;
    let Pushed { sent: _, sent_bytes, mounted: _, present: _ } = client.push(store, &root, name)?;
    Ok(sent_bytes + client.http().download("https://files.example/a")?.size().unwrap_or(0))
}

#[expect(dead_code, reason = "it is only compiled")]
struct InMemory(Vec<u8>);

impl Source for InMemory {
    fn open_unchecked(&self, _: &Descriptor) -> Result<sealift_image::BlobReader> {
        Ok(Box::new(std::io::Cursor::new(self.0.clone())))
    }
}

#[expect(dead_code, reason = "it needs a host, so it is only compiled")]
async fn deliver(store: &Store, image: &Image, address: HostAddress) -> Result<Vec<TreePath>> {
    let keys = HostKeys {
        known_hosts: None,
        record_in: "known_hosts".into(),
        pinned: BTreeMap::new(),
        accepted: BTreeMap::new(),
    };
    let login = Login {
        user: Some("root".into()),
        port: address.port(),
        password: Some("secret".into()),
        key_file: None,
        key_text: None,
        key_passphrase: None,
    };
    let host = match address.ip() {
        Some(ip) if ip.is_loopback() => Host::local(address).await?,
        _ => Connector::new(keys, Reporter::default()).connect(&address, &login).await?,
    };
    let _lock: HostLock = host.lock("/run/shop.lock").await?;
    let command = Command::script("cat").arg("a").env("A", "b").current_dir("/").stdin("input");
    let Output { status: _, stdout: _, stderr: _ } =
        host.try_run(command.timeout(Duration::from_secs(5))).await?;

    let (root, slot) = ("/var/lib/shop", "base");
    let tree = Arc::new(image.tree()?);
    let target = Target { host: host.clone(), root: root.into(), slot: slot.into(), tree };
    let (options, reporter) = (DeliveryOptions { verify: true }, Reporter::default());
    for result in sealift_transfer::deliver(store, vec![target.clone()], &options, &reporter).await
    {
        let Delivered {
            release,
            total_bytes: _,
            sent_bytes: _,
            program_bytes: _,
            relayed_bytes: _,
            sent_files: _,
            changed: _,
            program,
        } = result?;
        sealift_transfer::activate(&host, root, slot, release).await?;
        host.run(Command::new(program.unwrap_or_default()).args(["version"])).await?.text();
    }
    sealift_transfer::changed_files(&target, false).await
}

#[expect(dead_code, reason = "it runs on a host, so it is only compiled")]
async fn be_the_agent(root: PathBuf, release: Digest) -> Result<i32> {
    let order = agent::Order { root, slot: "base".into(), release, verify: false };
    agent::receive(&order, std::io::stdin(), std::io::stdout())?;
    for service in [Service::Node, Service::Mirror, Service::Renew] {
        service.run(&Reporter::default()).await?;
    }
    sealift_builder::confine(&order.root)
}

#[expect(dead_code, reason = "it needs hosts, so it is only compiled")]
async fn operate(store: Store, name: Reference, backup: &Path) -> Result<Vec<String>> {
    let mut env = Env::default();
    env.set("GREETING=hello")?;
    let config = AppConfig { env: env.clone(), commands: None, values: None, namespace: None };
    let settings = Settings {
        env,
        configs: BTreeMap::from([("web".into(), config)]),
        host_aliases: vec![HostAlias { ip: [10, 0, 0, 9].into(), hostnames: vec!["db".into()] }],
        folders: Folders { containerd: None, kubelet: None, etcd: Some("/data/etcd".parse()?) },
        registry: Some(SiteRegistry {
            location: "registry.example".into(),
            plain_http: false,
            ca: None,
            login: None,
        }),
        local_registry: Some(LocalRegistry {
            domain: None,
            port: Some(5000),
            login: None,
            insecure: false,
            names: vec![],
        }),
        ..Default::default()
    };
    let cluster = Cluster { hosts: hosts()?, settings, ..Default::default() };
    let operator = Operator {
        store: store.clone(),
        home: "home".into(),
        cluster: "shop".parse()?,
        ssh: Ssh::default().or(&cluster.ssh),
        file: cluster.clone(),
        via: vec![],
        known_hosts: None,
        accepted_keys: BTreeMap::new(),
        signing_key: None,
        reporter: Reporter::default(),
    };
    let options = sealift_runtime::Options {
        dry_run: false,
        verify: false,
        drain: true,
        batch: NonZeroUsize::MIN,
        delete_data: false,
        hooks: true,
        timeout: Duration::from_secs(600),
    };

    let (root, mut lines) = (store.resolve(&name)?, Vec::new());
    for staged in operator.stage(&name, &root, &cluster, false).await? {
        lines.push(format!("{}: {}", staged.host, staged.delivered.sent_bytes));
    }
    let install = Box::new(Install {
        images: vec![(name, root)],
        cluster,
        complete: true,
        or_here: false,
        remove_hosts: false,
    });
    operator.backup(std::fs::File::create(backup)?, Protection::Passphrase("a".into())).await?;
    let backup = Backup::open(&store, backup, None, || Ok("a".into()))?;
    for change in [
        Change::Install(install.clone()),
        Change::Adopt(install.clone()),
        Change::Upgrade(install),
        Change::Rollback,
        Change::Join(hosts()?),
        Change::Remove(vec!["10.0.0.2".parse()?]),
        Change::Restore(Snapshot::Here(backup), vec![]),
        Change::Restore(Snapshot::OnHost("daily".into()), vec![]),
        Change::Renew(vec!["api.example".into()]),
        Change::Uninstall(vec!["web".into()]),
        Change::Destroy(vec![]),
    ] {
        let prepared: Prepared = operator.prepare(change, options.clone()).await?;
        let plan: &Plan = prepared.plan();
        lines.extend((!plan.is_empty()).then(|| plan.to_string()));
        lines.extend(prepared.hosts().map(HostAddress::to_string).chain(prepared.loss()));
        lines.extend(prepared.findings().into_iter().map(|finding| match finding.severity {
            Severity::Error => finding.problem,
            Severity::Warning => finding.remedy,
        }));
        prepared.unreachable().and(prepared.check())?;
        let Outcome { cluster, changed, kubeconfig, .. } = prepared.apply().await?;
        lines.push(format!("{cluster} {changed} {kubeconfig:?}"));
    }

    let status = operator.status(false).await?;
    lines.extend(status.applications.into_iter().flat_map(|application| application.problems));
    for host in status.hosts {
        let (Role::Master | Role::Node) = host.role;
        lines.extend(host.certificates.into_iter().map(|certificate| certificate.file));
    }
    let (roles, words) = (["master".to_owned()], ["uptime".to_owned()]);
    for executed in operator.exec(&roles, &[], &words, b"", options.timeout).await? {
        lines.push(executed.stdout);
    }
    operator.support_bundle(std::io::sink()).await?;
    lines.push(operator.kubeconfig().await?);
    Ok(lines)
}
