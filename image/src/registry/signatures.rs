//! Where cosign keeps signatures in a registry: version 2 as the layers of the tag
//! `sha256-HEX.sig`, version 3 as manifests that refer to the image.

use serde_json::json;

use super::Repository;
use super::http::header_text;
use crate::oci::{self, Descriptor, Index, Manifest};
use crate::signature::{BUNDLE, SIGN_PREDICATE, SIMPLE_SIGNING, Signature};
use crate::{Digest, Error, Result, Source};

const MAX_SIGNATURES: usize = 100;
const MAX_SIGNATURE: u64 = 1 << 20;
const EMPTY: &str = "application/vnd.oci.empty.v1+json";
const PREDICATE_ANNOTATION: &str = "dev.sigstore.bundle.predicateType";

/// The tag that lists an image's referrers, in a registry that cannot list them itself.
fn referrers_tag(subject: Digest) -> String {
    format!("sha256-{}", subject.hex())
}

fn signatures_tag(subject: Digest) -> String {
    format!("{}.sig", referrers_tag(subject))
}

impl Repository {
    pub(super) fn fetch_signatures(&self, subject: Digest) -> Result<Vec<Signature>> {
        let mut layers = self.simple_signatures(subject)?;
        // Registries that lack this route say so in many ways.
        let answer = self.document(&format!("referrers/{subject}")).ok().flatten();
        let listed =
            match answer.and_then(|(_, bytes)| serde_json::from_slice::<Index>(&bytes).ok()) {
                Some(index) => index.manifests,
                None => self.referrers_by_tag(subject)?,
            };
        // Some clients list a referrer by its config's type, which is empty for a bundle.
        let may_sign = |entry: &&Descriptor| {
            entry.is_manifest()
                && entry.artifact_type.as_deref().is_none_or(|t| t == BUNDLE || t == EMPTY)
        };
        for entry in listed.iter().filter(may_sign).take(MAX_SIGNATURES) {
            // Nothing takes a deleted referrer off the tag's list.
            let Some((_, bytes)) = self.manifest(&entry.digest.to_string())? else { continue };
            let manifest: Manifest = oci::parse(&bytes, "a referrer")?;
            if manifest.annotations.get(PREDICATE_ANNOTATION).is_none_or(|p| p == SIGN_PREDICATE) {
                layers.extend(manifest.layers);
            }
        }
        layers.retain(|layer| {
            [SIMPLE_SIGNING, BUNDLE].contains(&layer.media_type.as_str())
                && layer.size <= MAX_SIGNATURE
        });
        let fetch = |layer: Descriptor| {
            let content = String::from_utf8(self.read_bytes(&layer)?)
                .map_err(|_| Error::damaged("a signature is not JSON"))?;
            Ok(Signature { media_type: layer.media_type, content, annotations: layer.annotations })
        };
        layers.into_iter().take(MAX_SIGNATURES).map(fetch).collect()
    }

    fn simple_signatures(&self, subject: Digest) -> Result<Vec<Descriptor>> {
        let found = self.manifest(&signatures_tag(subject))?;
        found.map_or(Ok(Vec::new()), |(manifest, _)| Ok(self.read_manifest(&manifest)?.layers))
    }

    fn referrers_by_tag(&self, subject: Digest) -> Result<Vec<Descriptor>> {
        let found = self.manifest(&referrers_tag(subject))?;
        found.map_or(Ok(Vec::new()), |(index, _)| Ok(self.read_index(&index)?.manifests))
    }

    /// Adds to the signatures that the repository has, and removes none.
    pub(super) fn push_signatures(
        &self,
        subject: &Descriptor,
        signatures: &[Signature],
    ) -> Result<()> {
        let known = self.fetch_signatures(subject.digest)?;
        let mut simple = Vec::new();
        for signature in signatures.iter().filter(|signature| !known.contains(signature)) {
            let layer = self.put_bytes(&signature.media_type, signature.content.as_bytes())?;
            let layer = Descriptor { annotations: signature.annotations.clone(), ..layer };
            if signature.media_type == BUNDLE {
                self.add_referrer(subject, layer)?;
            } else {
                simple.push(layer);
            }
        }
        if simple.is_empty() {
            return Ok(());
        }
        let layers = [self.simple_signatures(subject.digest)?, simple].concat();
        let diff_ids: Vec<Digest> = layers.iter().map(|layer| layer.digest).collect();
        let rootfs = json!({ "type": "layers", "diff_ids": diff_ids });
        let config = json!({ "architecture": "", "os": "", "config": {}, "rootfs": rootfs });
        let config = self.put_bytes(oci::CONFIG, config.to_string().as_bytes())?;
        let bytes = oci::to_bytes(&Manifest::new(config, layers))?;
        let tag = signatures_tag(subject.digest);
        self.put_manifest(&Descriptor::of(oci::MANIFEST, &bytes), bytes, Some(&tag)).map(drop)
    }

    fn add_referrer(&self, subject: &Descriptor, bundle: Descriptor) -> Result<()> {
        let mut manifest = Manifest::new(self.put_bytes(EMPTY, b"{}")?, vec![bundle]);
        manifest.annotations = [
            ("dev.sigstore.bundle.content".into(), "dsse-envelope".into()),
            (PREDICATE_ANNOTATION.into(), SIGN_PREDICATE.into()),
        ]
        .into();
        let mut document = json!(manifest);
        document["artifactType"] = BUNDLE.into();
        document["subject"] =
            json!(Descriptor::new(&subject.media_type, subject.digest, subject.size));
        let bytes = oci::to_bytes(&document)?;
        let entry = Descriptor {
            artifact_type: Some(BUNDLE.into()),
            annotations: manifest.annotations,
            ..Descriptor::of(oci::MANIFEST, &bytes)
        };
        if header_text(&self.put_manifest(&entry, bytes, None)?, "oci-subject").is_some() {
            return Ok(());
        }
        let mut entries = self.referrers_by_tag(subject.digest)?;
        entries.retain(|known| known.digest != entry.digest);
        entries.push(entry);
        let (bytes, tag) = (oci::to_bytes(&Index::new(entries))?, referrers_tag(subject.digest));
        self.put_manifest(&Descriptor::of(oci::INDEX, &bytes), bytes, Some(&tag)).map(drop)
    }
}
