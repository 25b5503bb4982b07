//! Files of checksums, in the forms that projects publish.

use sealift_image::{Digest, Error, Result};

/// The SHA-256 digest that `text` gives for the file `name`: on a line with that name, or on
/// its own. Other lines, such as those of a PGP signature, are skipped.
pub(super) fn find(text: &str, name: &str) -> Result<Digest> {
    let (mut named, mut bare, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for line in text.lines() {
        let words = line.split([' ', '\t', '(', ')', '*']).filter(|word| !word.is_empty());
        let digest = |word: &str| Digest::from_hex(word.trim_start_matches("sha256:")).ok();
        let Some(found) = words.clone().find_map(digest) else { continue };
        let is_name = |word: &&str| digest(word).is_none() && !["SHA256", "=", "-"].contains(word);
        let path = words.filter(is_name).collect::<Vec<_>>().join(" ");
        match path.rsplit('/').next().unwrap_or_default() {
            "" => bare.push(found),
            file if file == name => named.push(found),
            file => others.push((file.to_owned(), found)),
        }
    }
    named.dedup();
    match (&named[..], &bare[..], &others[..]) {
        // A lone line may name the file as it was called where it was built.
        ([one], ..) | ([], [one], []) | ([], [], [(_, one)]) => Ok(*one),
        ([], [], []) => Err(Error::failed("it holds no SHA-256 checksum")),
        ([], ..) => {
            let names: Vec<&str> = others.iter().take(12).map(|(name, _)| name.as_str()).collect();
            Err(Error::failed(format!("it has no line for {name}, only for {}", names.join(", "))))
        }
        _ => Err(Error::failed(format!("it has several checksums for {name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_published_form_gives_the_right_line() {
        let (right, wrong) = (Digest::of(b"right"), Digest::of(b"wrong").hex());
        let hex = right.hex();
        for text in [
            hex.clone(),
            format!("{hex}  built-as.bin\n"),
            format!("{wrong}  tool.amd64.asc\n{hex} *out/tool.amd64\n"),
            format!("SHA256 (other) = {wrong}\nSHA256 (tool.amd64) = {}", hex.to_uppercase()),
            format!(
                "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{hex}  tool.amd64\n{wrong}  tool.arm64\n"
            ),
        ] {
            assert_eq!(find(&text, "tool.amd64").unwrap(), right, "{text}");
        }
        let error = find(&format!("{hex}  a\n{wrong}  b\n"), "c").unwrap_err();
        assert_eq!(error.message(), "it has no line for c, only for a, b");
        assert!(find("<html>not found</html>", "c").is_err());
    }
}
