//! Finding and bundling container images.

use sealift_image::oci::{self, Index, Manifest};
use serde_json::json;

use super::*;
use crate::support::{Message, Registry, Server, noise};

impl User {
    /// Makes the container image `name` in a store of its own, as `then` finds it there.
    fn container(&self, name: &str, content: &[u8], platforms: &str, then: &str) {
        self.write("../maker/file", content)
            .write("../maker/Kubefile", "FROM scratch\nCOPY file .");
        let build =
            format!("sealift build ../maker -t {name} --compression gzip --platform {platforms}");
        self.shell(&format!("export SEALIFT_HOME=$HOME/maker-home; {build}; {then}")).succeeds();
    }

    pub(super) fn archive(&self, file: &str, content: &[u8]) {
        self.container(
            "made:1",
            content,
            "linux/amd64,linux/arm64",
            &format!("sealift save made:1 -o {file}"),
        );
    }

    pub(super) fn publish(&self, name: &str, content: &str) {
        self.container(
            name,
            content.as_bytes(),
            "linux/amd64,linux/arm64",
            &format!("sealift push --plain-http {name}"),
        );
    }

    fn bundled_document<T: serde::de::DeserializeOwned>(&self, blob: &oci::Descriptor) -> T {
        let text = self.built_file(&format!("container-images/blobs/sha256/{}", blob.digest.hex()));
        serde_json::from_str(&text).unwrap()
    }

    /// What a build of `kubefile` would bundle, and what it warns of.
    #[track_caller]
    pub(super) fn finds(&self, kubefile: &str) -> (Vec<String>, String) {
        let ran = self.write("Kubefile", kubefile).types("sealift validate Kubefile").succeeds();
        let names = ran.stdout.lines().filter_map(|line| line.strip_prefix("  bundles "));
        (names.map(Into::into).collect(), ran.stderr)
    }
}

#[test]
fn an_image_by_tag_is_kept_as_plain_tar_under_its_qualified_name() {
    let user = User::new();
    user.archive("web.tar", b"web");
    user.write("manifests/web.yaml", pod(&["web:1"]));
    user.builds(
        "FROM scratch\nIMAGE --from=oci-archive:web.tar web:1\nCOPY manifests manifests",
        "",
    )
    .succeeds();
    let Index { manifests, .. } =
        serde_json::from_str(&user.built_file("container-images/index.json")).unwrap();
    let name = "docker.io/library/web:1";
    assert_eq!(
        json!(manifests[0].annotations),
        json!({"io.containerd.image.name": name, oci::REF_NAME: name})
    );
    let manifest: Manifest = user.bundled_document(&manifests[0]);
    let config: oci::Config = user.bundled_document(&manifest.config);
    assert_eq!(
        (manifest.layers[0].media_type.as_str(), manifest.layers[0].digest),
        (oci::LAYER, config.rootfs.diff_ids[0])
    );
    let shown = user.types("sealift inspect built:v1").succeeds().stdout;
    assert!(shown.contains("from IMAGE") && shown.contains("from manifests/web.yaml"), "{shown}");
}

#[test]
fn an_image_by_digest_stays_byte_for_byte_with_its_index() {
    let user = User::new();
    user.archive("web.tar", b"web");
    let digest = user.shell("tar xOf web.tar index.json").json()["manifests"][0]["digest"].take();
    let digest = digest.as_str().unwrap();
    for (name, flag) in [(format!("web@{digest}"), ""), ("web:1".into(), "--keep-digests")] {
        user.builds(&format!("FROM scratch\nIMAGE --from=oci-archive:web.tar {name}"), flag)
            .succeeds();
        let root = user.built().description.container_images[0].manifest.clone();
        assert!(root.is_index() && root.digest.to_string() == digest);
        // The index, and one platform's manifest, config and layer.
        assert_eq!(user.built_tree().below("container-images/blobs/sha256").count(), 4);
    }
    let other =
        format!("FROM scratch\nIMAGE --from=oci-archive:web.tar web@sha256:{}", "0".repeat(64));
    user.builds(&other, "").fails(2, &["Kubefile:2", digest]);
}

#[test]
fn a_container_image_is_stored_once_however_many_images_have_it() {
    let user = User::new();
    user.archive("shared.tar", &noise("shared", 5 << 20));
    user.archive("other.tar", b"other");
    let shared = "FROM scratch\nIMAGE --from=oci-archive:shared.tar a:1\nIMAGE --from=oci-archive:shared.tar b:1\n";
    user.builds(shared, "-t first:v1").succeeds();
    user.builds(&format!("{shared}IMAGE --from=oci-archive:other.tar c:1"), "--no-cache")
        .succeeds();
    let stored: u64 = user.blobs().iter().map(|blob| blob.metadata().unwrap().len()).sum();
    assert!(stored < 6 << 20, "{stored}");
    let diff = user.types("sealift diff first:v1 built:v1 --json").json()["platforms"][0].take();
    assert_eq!(
        (&diff["containerImages"][0]["name"], &diff["workerUpgradeBytes"]),
        (&json!("c:1"), &json!(0))
    );

    user.write("manifests/a.yaml", pod(&["a:1"]));
    user.builds(
        "FROM first:v1\nCOPY manifests manifests\nIMAGE --from=oci-archive:other.tar c:1",
        "",
    )
    .succeeds();
    assert_eq!(user.bundled(), ["a:1", "b:1", "c:1"]);
    assert_eq!(user.built_file("container-images/index.json").matches("containerd").count(), 3);
}

#[test]
fn what_docker_saves_of_an_attested_image_serves_by_any_name_and_by_its_digest() {
    let user = User::new();
    user.archive("web.tar", b"web");
    let root = user.shell("mkdir saved; tar -C saved -xf web.tar; cat saved/index.json").json();
    let mut root = root["manifests"][0].clone();
    let digest = root["digest"].as_str().unwrap().to_owned();
    let blob = |digest: &str| format!("saved/blobs/{}", digest.replace(':', "/"));
    let platforms = user.shell(&format!("cat {}", blob(&digest))).json()["manifests"].take();
    root["annotations"] = json!({"io.containerd.image.name": "docker.io/library/made:1"});
    let mut attestation = platforms[0].clone();
    attestation["annotations"] = json!({"io.containerd.manifest.subject": digest});
    let index = json!({"schemaVersion": 2, "manifests": [attestation, root]});
    user.write("saved/index.json", index.to_string()).write("saved/manifest.json", "[]");
    let arm64 = blob(platforms[1]["digest"].as_str().unwrap());
    user.shell(&format!("rm {arm64} saved/sealift.json")).succeeds();
    for name in ["web:1".into(), format!("web@{digest}")] {
        let file = format!("FROM scratch\nIMAGE --from=oci:saved {name}");
        user.builds(&file, "--platform linux/amd64").succeeds();
    }
}

#[test]
fn an_index_outweighs_a_config_on_the_platform_with_a_warning() {
    let user = User::new();
    user.container("made:1", b"x", "linux/amd64", "sealift save made:1 -o web.tar");
    let listed =
        user.shell("mkdir web; tar -C web -xf web.tar; rm web/sealift.json; cat web/index.json");
    let mut inner = listed.json();
    inner["manifests"][0]["platform"] = json!({"os": "linux", "architecture": "arm64"});
    let root = oci::Descriptor::of(oci::INDEX, inner.to_string().as_bytes());
    user.write(format!("web/blobs/sha256/{}", root.digest.hex()), inner.to_string());
    user.write("web/index.json", json!({"schemaVersion": 2, "manifests": [root]}).to_string());
    user.builds("FROM scratch\nIMAGE --from=oci:web web:1", "--platform linux/arm64")
        .warns(&["web:1 is listed for linux/arm64, but says it is for linux/amd64"]);
}

#[test]
fn an_image_that_lacks_a_platform_fails_by_name() {
    let user = User::new();
    user.container("made:1", b"x", "linux/amd64", "sealift save made:1 -o web.tar");
    user.builds(
        "FROM scratch\nIMAGE --from=oci-archive:web.tar web:1",
        "--platform linux/amd64,linux/arm64",
    )
    .fails(1, &["cannot bundle web:1", "not made for linux/arm64, only for linux/amd64"]);
}

#[test]
fn images_are_found_wherever_the_image_installs_from() {
    let user = User::new();
    user.write("manifests/imageList", "\u{feff}# note\r\n  listed:1  # why\r\n\r\n");
    user.write("manifests/deep/a.yml", pod(&["deep:1"])).write("web.yaml", pod(&["app:1"]));
    user.write("manifests/t.yaml.tmpl", pod(&["templated:{{ .TAG }}", "{{ .OTHER }}"]));
    user.write("extra/applied.yaml", pod(&["applied:1"]))
        .write("extra/example.yaml", pod(&["example:1"]));
    user.write("extra/run.sh", "kubectl run x --image=scripted:1");
    let (found, warnings) = user.finds(
        "FROM scratch\nENV TAG=2\nCOPY manifests manifests\nCOPY extra extra\nAPP web web.yaml\n\
         LAUNCH web\nCMD cd extra && kubectl apply -f applied.yaml",
    );
    assert_eq!(found, ["app:1", "applied:1", "deep:1", "listed:1", "templated:2"]);
    for words in
        ["not bundled: example:1", "not bundled: scripted:1", "cannot tell which image \"{{...}}\""]
    {
        assert!(warnings.contains(words), "{warnings}");
    }
    user.write("manifests/imageList", "a:1\nNot A Name")
        .types("sealift validate Kubefile")
        .fails(2, &["manifests/imageList:2:1"]);
}

#[test]
fn a_base_s_manifest_is_searched_only_once_a_script_of_the_new_image_applies_it() {
    let user = User::new();
    user.write("optional.yaml", pod(&["optional:1"])).write("used.yaml", pod(&["ignored:1"]));
    let base = "FROM scratch\nCOPY *.yaml ./\nCMDS [\"kubectl apply -f used.yaml\"]";
    user.builds(base, "-t base:v1 --ignore-image ignored:1").succeeds();
    assert_eq!(user.finds("FROM base:v1\nENV A=1").0, [""; 0]);
    user.write("go.sh", "bash go.sh\nkubectl apply \\\n -f optional.yaml");
    assert_eq!(user.finds("FROM base:v1\nCOPY go.sh .\nCMD bash go.sh").0, ["optional:1"]);
}

#[test]
fn sealos_lists_count_even_if_they_are_not_copied() {
    let user = User::new();
    user.write("images/shim/list", "shim:1").write("manifests/a.yaml", pod(&["uncopied:1"]));
    user.write("images/skopeo/tar.txt", "oci-archive:a.tar@archived:1")
        .archive("images/skopeo/a.tar", b"a");
    assert_eq!(user.finds("FROM scratch\nCMD [\"a\"]").0, ["archived:1", "shim:1", "uncopied:1"]);
}

#[test]
fn every_missing_image_is_named_and_each_can_be_ignored() {
    let user = User::new();
    user.write("manifests/a.yaml", pod(&["a:1", "b:1"]))
        .write("more", "c:1")
        .write("less", "b:1\nc:1");
    let file = "FROM scratch\nCOPY manifests manifests";
    user.builds(file, "--image-list more")
        .fails(1, &["a:1, named by manifests/a.yaml", "b:1", "3 of 3"]);
    user.builds(file, "--image-list more --ignore-image a:1 --ignored-image-list less").succeeds();
    user.builds(file, "--build-mode lite").succeeds();
    assert!(user.bundled().is_empty());
}

#[test]
#[ignore = "needs docker-registry"]
fn a_tag_stays_pinned_and_a_pinned_build_needs_no_registry() {
    let (user, registry) = (User::new(), Registry::start());
    user.publish(&registry.name("library/web:latest"), "one");
    user.publish(&registry.name("library/base:v1"), "base");
    let (file, mirror) = (
        "FROM base:v1\nIMAGE web",
        format!("--registry-mirror docker.io=http://{}", registry.address),
    );
    let first = user.builds_online(file, &mirror).warns(&["web:latest is a floating tag"]).stdout;

    user.publish(&registry.name("library/web:latest"), "two");
    user.publish(&registry.name("library/base:v1"), "newer base");
    let elsewhere = User::new();
    elsewhere.write("Kubefile.lock", std::fs::read(user.path("Kubefile.lock")).unwrap());
    assert_eq!(
        elsewhere.builds_online(file, &format!("{mirror} --locked")).succeeds().stdout,
        first
    );
    let updated =
        elsewhere.builds_online(file, &format!("{mirror} --update-lock")).succeeds().stdout;
    assert_ne!(updated, first);
    assert_eq!(elsewhere.built_file("file"), "newer base");

    drop(registry);
    assert_eq!(user.builds_online(file, &mirror).succeeds().stdout, first);
    assert_eq!(user.builds(file, "--no-lock").succeeds().stdout, first);
    assert_eq!(elsewhere.builds(file, "--locked").succeeds().stdout, updated);
    user.builds("FROM base:v1\nIMAGE web:2", "--locked")
        .fails(1, &["no pin for docker.io/library/web:2"]);
}

#[test]
#[ignore = "needs docker-registry"]
fn each_registry_gets_its_own_credentials_and_no_layer_does() {
    let (user, registry) = (User::new(), Registry::start());
    user.publish(&registry.name("web:1"), "web");
    let guard = |expected: &'static str| {
        let address = registry.address.clone();
        Server::start(move |request| match request.header("authorization") {
            Some(shown) if shown == expected => request.forward(&address),
            _ => Message::answer(401, "").with("www-authenticate", "Basic realm=\"test\""),
        })
    };
    // a:0123 and b:two
    let (first, second) = (guard("Basic YTowMTIz"), guard("Basic Yjp0d28="));
    let entry = |server: &Server, user, password| {
        format!(
            "- registry: {}\n  username: {user}\n  password: {password}\n  images: [web:1]\n",
            server.address
        )
    };
    user.write("imageListWithAuth.yaml", entry(&first, "a", "0123") + &entry(&second, "b", "two"));
    user.builds_online("FROM scratch\nCOPY . .", "--plain-http")
        .succeeds()
        .says_nothing_of("password:");
    assert_eq!(user.bundled().len(), 2);
    assert!(!user.listing().contains("imageListWithAuth"));
    let blobs = first.seen("GET", "/blobs/").len() + second.seen("GET", "/blobs/").len();
    assert_eq!(blobs, 2, "one config and one layer, which both images share");
}

#[test]
#[ignore = "needs skopeo"]
fn skopeo_s_formats_go_in_and_skopeo_reads_what_comes_out() {
    let user = User::new();
    user.archive("web.tar", b"web");
    user.shell("for to in oci:layout:web docker-archive:docker.tar:web:1; do skopeo copy oci-archive:web.tar $to; done").succeeds();
    user.builds(
        "FROM scratch\nIMAGE --from=oci:layout:web a:1\nIMAGE --from=docker-archive:docker.tar b:1",
        "",
    )
    .succeeds();
    let tree = user.built_tree();
    for (path, _) in tree.files() {
        user.write(path.as_path(), tree.reader().read(path, 1 << 20).unwrap().unwrap());
    }
    for name in ["a", "b"] {
        let copy =
            format!("skopeo copy -q oci:container-images:docker.io/library/{name}:1 dir:{name}");
        let read = user
            .shell(&format!("{copy}; for blob in {name}/*; do tar xOf $blob file || true; done"));
        assert_eq!(read.succeeds().stdout, "web");
    }
}

/// Unpacks a saved image into the layout `layout`, and gives its first platform's manifest and
/// one that stands for a note about it.
fn layout_with_a_note(user: &User) -> [Value; 2] {
    user.archive("web.tar", b"web");
    let root = user.shell("mkdir layout; tar -C layout -xf web.tar; rm layout/sealift.json; cat layout/index.json").json();
    let path = root["manifests"][0]["digest"].as_str().unwrap().replace(':', "/");
    let mut platforms = user.shell(&format!("cat layout/blobs/{path}")).json()["manifests"].take();
    [platforms[0].take(), platforms[1].take()]
}

#[test]
fn a_signature_that_hauler_lists_under_an_image_s_name_is_not_taken_for_the_image() {
    let user = User::new();
    let [mut image, mut note] = layout_with_a_note(&user);
    for (entry, kind) in [(&mut image, "dev.hauler/image"), (&mut note, "dev.hauler/sigs")] {
        entry["annotations"] = json!({"kind": kind, "io.containerd.image.name": "r.test/web:1"});
    }
    user.write(
        "layout/index.json",
        json!({"schemaVersion": 2, "manifests": [note, image]}).to_string(),
    );
    user.builds("FROM scratch\nIMAGE --from=oci:layout r.test/web:1", "--platform linux/amd64")
        .succeeds();
}

#[test]
#[ignore = "needs docker-registry"]
fn an_image_pinned_to_an_index_with_an_attestation_reaches_the_site_s_registry() {
    let (user, registry) = (User::new(), Registry::start());
    let [image, mut note] = layout_with_a_note(&user);
    note["platform"] = json!({"os": "unknown", "architecture": "unknown"});
    note["annotations"] = json!({"vnd.docker.reference.digest": image["digest"]});
    let index = json!({"schemaVersion": 2, "mediaType": oci::INDEX, "manifests": [image, note]})
        .to_string();
    let root = oci::Descriptor::of(oci::INDEX, index.as_bytes());
    user.write(format!("layout/blobs/sha256/{}", root.digest.hex()), index);
    user.write("layout/index.json", json!({"schemaVersion": 2, "manifests": [root]}).to_string());
    let file = format!("FROM scratch\nIMAGE --from=oci:layout r.test/web:1@{}", root.digest);
    user.builds(&file, "--platform linux/amd64").succeeds();
    user.types(&format!(
        "sealift push --plain-http built:v1 --container-images {}",
        registry.name("site")
    ))
    .succeeds();
}
