//! A build from start to end.

use sealift_image::foreign::Maker;
use sealift_image::oci::{self, Descriptor, Index};
use sealift_image::registry::Client;
use sealift_image::report::Reporter;
use sealift_image::{Digest, Image, Result, Store};
use serde::Serialize;

use crate::kubefile::Reading;
use crate::session::Session;
use crate::{Dialect, Options, discover, fetch, images, kubernetes, layers, steps};

/// A finished build.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Built {
    pub digest: Digest,
    /// `None` where all dialects read the file alike.
    pub dialect: Option<Dialect>,
    pub layers_written: usize,
    pub layers_reused: usize,
}

/// Builds the image and gives it its names in `store`.
pub fn build(
    store: &Store,
    client: &Client,
    options: &Options,
    reporter: &Reporter,
) -> Result<Built> {
    let session = open(store, Some(client), options, reporter)?;
    let transaction = store.begin()?;
    let (mut manifests, mut layers_written, mut layers_reused) = (Vec::new(), 0, 0);
    for platform in &session.platforms() {
        let mut stage = steps::target(&session, platform)?;
        let needs = discover::needs(&session, &stage)?;
        kubernetes::check(&session, &stage, &Vec::from_iter(needs.images.keys()));
        // A strict build fails before it downloads anything.
        session.report_gaps(&stage.reviewed)?;
        let users = images::bundle(&session, &mut stage, needs)?;
        session.report_gaps(&stage.reviewed)?;
        for word in stage.reviewed.iter().filter(|word| !session.gaps.has_used(word)) {
            session.note(&word.place, format!("no warning is about {}", word.text));
        }
        let (written, reused) = layers::write(&session, &transaction, &mut stage, &users)?;
        (layers_written, layers_reused) = (layers_written + written, layers_reused + reused);
        stage.image.labels.extend(options.labels.clone());
        stage.image.annotations.clone_from(&options.annotations);
        manifests.push(stage.image.write(&transaction)?);
    }
    let root: Descriptor = match &manifests[..] {
        [only] => only.clone(),
        _ => transaction.add_bytes(oci::INDEX, &oci::to_bytes(&Index::new(manifests))?)?,
    };
    transaction.commit(options.names.iter().map(|name| (name.clone(), root.clone())))?;
    if let Err(error) = session.lock.save() {
        reporter.warn(format!("{error}; --lock-file names another place"));
    }
    let dialect = session.reading.dialect;
    Ok(Built { digest: root.digest, dialect, layers_written, layers_reused })
}

/// A session whose dialect is settled, which may take a look at the base.
pub(crate) fn open<'a>(
    store: &'a Store,
    client: Option<&'a Client>,
    options: &'a Options,
    reporter: &'a Reporter,
) -> Result<Session<'a>> {
    let mut session = Session::new(store, client, options, reporter)?;
    if let Some(dialect) = dialect_of_base(&session) {
        let reason = "its base was made for that";
        session.reading = Reading { dialect: Some(dialect), stated: false, reason };
    }
    if let Reading { dialect: Some(dialect), stated: false, reason } = session.reading
        && dialect != Dialect::New
    {
        let name = options.file.display();
        reporter.note(format!("reading {name} in the {dialect} dialect, because {reason}"));
    }
    Ok(session)
}

/// Old sealer cannot build on the others' images, so such a base outweighs the file's looks.
/// A base that cannot be had is reported when the stage is built.
fn dialect_of_base(session: &Session) -> Option<Dialect> {
    if session.reading.stated || session.reading.dialect.is_some_and(|it| it != Dialect::Old) {
        return None;
    }
    let platform = session.platforms().pop_first()?;
    let compiler = session.compiler(&platform).ok()?;
    let base = Some(compiler.header(0).ok()?.base).filter(|base| base.text != "scratch")?;
    let root = fetch::base(session, &base.parse().ok()?).ok()?;
    Some(match Image::open(session.store, &root, &platform).ok()?.maker()? {
        Maker::Sealer => Dialect::New,
        Maker::Sealos => Dialect::Sealos,
    })
}
