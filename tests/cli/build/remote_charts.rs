//! Charts from repositories and registries, as the real helm publishes them.

use std::fs;

use super::*;
use crate::support::{Message, Registry, Server};

impl User {
    /// Packs a chart whose one image has the tag `tag`, into the repository in the folder `www`.
    fn release(&self, name: &str, version: &str, tag: &str) {
        self.chart(
            &format!("source/{name}"),
            "",
            &pod(&[&format!("{name}:{tag}{{{{ .Values.more }}}}")]),
        );
        self.shell(&format!(
            "helm package source/{name} --version {version} -d www; helm repo index www"
        ))
        .succeeds();
    }

    /// Serves `www` below `/charts`, to the user `a` with the password `0123`.
    fn repository(&self) -> (Server, String) {
        let folder = self.path("www");
        let server = Server::start(move |request| {
            match fs::read(folder.join(request.target().trim_start_matches("/charts/"))) {
                _ if request.header("authorization") != Some("Basic YTowMTIz") => {
                    Message::answer(401, "")
                }
                Ok(file) => Message::answer(200, file),
                Err(_) => Message::answer(404, ""),
            }
        });
        let url = format!("http://a:0123@{}/charts", server.address);
        (server, url)
    }

    #[track_caller]
    fn builds_lite(&self, kubefile: &str, flags: &str) -> Ran {
        self.builds_online(kubefile, &format!("--build-mode lite --plain-http {flags}"))
    }

    fn lock(&self) -> String {
        fs::read_to_string(self.path("Kubefile.lock")).unwrap()
    }
}

#[test]
#[ignore = "needs helm"]
fn a_range_is_pinned_to_the_newest_release_and_a_changed_archive_is_refused() {
    let user = User::new();
    for version in ["1.2.0", "1.10.0", "1.11.0-rc.1", "2.0.0"] {
        user.release("web", version, version);
    }
    let (server, url) = user.write("web.values.yaml", "more: -beside").repository();
    let file = format!(
        "FROM scratch\nAPP --repo={url} --version=1.x shop web web.values.yaml\nLAUNCH shop"
    );
    let (found, warnings) = user.finds(&file);
    assert!(
        found.is_empty() && warnings.contains("was not checked") && server.seen("", "").is_empty()
    );

    let digest = user.builds_lite(&file, "").succeeds().says_nothing_of("0123").stdout;
    assert_eq!(user.finds(&file).0, ["web:1.10.0-beside"]);
    assert!(
        user.lock().contains(r#""version": 2"#) && !user.lock().contains("a:0123"),
        "{}",
        user.lock()
    );
    user.release("web", "1.12.0", "newer");
    assert_eq!(user.builds_lite(&file, "--locked --no-cache").succeeds().stdout, digest);
    user.release("web", "1.10.0", "changed");
    assert_eq!(user.builds_lite(&file, "--offline").succeeds().stdout, digest);
    user.builds_lite(&file, "--no-cache").fails(1, &["version 1.10.0 is now", "--update-lock"]);
    user.builds_lite(&file, "--update-lock").succeeds();
    assert_eq!(user.finds(&file).0, ["web:newer-beside"]);

    user.builds_lite(&file.replace("shop web ", "shop wbe "), "")
        .fails(2, &["Kubefile:2", "did you mean web?"]);
    user.builds_lite(&file.replace("1.x", "3"), "").fails(2, &["its newest are 2.0.0, 1.12.0"]);
    user.write("www/web-2.0.0.tgz", "cut off")
        .builds_lite(&file.replace("1.x", "2"), "")
        .fails(1, &["its checksum is"]);
}

#[test]
#[ignore = "needs helm and docker-registry"]
fn a_chart_comes_from_a_registry_and_dependencies_from_wherever_they_live() {
    let (user, registry) = (User::new(), Registry::start());
    for (name, version) in [("queue", "1.0.0+a"), ("db", "1.0.0"), ("db", "1.1.0")] {
        user.release(name, version, &version.replace('+', "-"));
    }
    let (oci, (_server, url)) = (format!("oci://{}", registry.name("charts")), user.repository());
    user.types(&format!("helm push --plain-http www/queue-1.0.0+a.tgz {oci}")).succeeds();
    let file = format!("FROM scratch\nAPP queue {oci}/queue:1.0.0+a\nLAUNCH queue");
    user.builds_lite(&file, "").succeeds();
    assert_eq!(user.finds(&file).0, ["queue:1.0.0-a"]);
    user.builds_lite(&file.replace(":1.0.0+a", ""), "").fails(2, &["needs an exact version"]);

    let dependency = |name, version, place: &str| {
        format!("- {{name: {name}, version: '{version}', repository: '{place}'}}\n")
    };
    let own = dependency("db", "^1", &url) + &dependency("near", "1.0.0", "file://../near");
    user.chart("shop", &format!("dependencies:\n{own}"), "");
    user.write("shop/Chart.lock", format!("dependencies:\n{}", dependency("db", "1.0.0", &url)));
    user.chart(
        "near",
        &format!("dependencies:\n{}", dependency("queue", "1.0.0+a", &oci)),
        &pod(&["near:1"]),
    );
    let file = "FROM scratch\nAPP shop shop\nLAUNCH shop";
    assert!(user.finds(file).1.contains("db is not in the cache"));
    let digest = user.builds_lite(file, "").succeeds().stdout;
    assert_eq!(user.finds(file).0, ["db:1.0.0", "near:1", "queue:1.0.0-a"]);
    drop(registry);
    assert_eq!(user.builds_lite(file, "--offline --locked").succeeds().stdout, digest);
}
