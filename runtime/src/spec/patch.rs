//! What a site changes in an image's files.

use std::fmt;

use sealift_image::{Error, Result, TreePath};
use serde::{Deserialize, Serialize};

use crate::yaml::{merge, to_yaml, yaml_documents};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileEdit {
    pub(crate) path: TreePath,
    /// The application in whose folder `path` starts, if not at the top of the image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) app_name: Option<String>,
    /// The name of the only image that it is for.
    #[serde(default, rename = "match", skip_serializing_if = "Option::is_none")]
    pub(crate) image: Option<String>,
    pub(crate) strategy: Strategy,
    pub(crate) data: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Strategy {
    Overwrite,
    /// Lay YAML over each document of the file; or, if it names a kind, over those of that kind.
    Merge,
    Insert,
    Append,
}

impl FileEdit {
    pub(crate) fn apply(&self, original: Option<String>) -> Result<String> {
        let (path, data) = (&self.path, &self.data);
        let ended =
            |text: &str| if text.ends_with('\n') { text.into() } else { format!("{text}\n") };
        match (self.strategy, original) {
            (Strategy::Overwrite, _) => Ok(data.clone()),
            (_, None) => Err(Error::input(format!("the image has no {path} to add to"))),
            (Strategy::Insert, Some(original)) => Ok(ended(data) + &original),
            (Strategy::Append, Some(original)) => Ok(ended(&original) + data),
            (Strategy::Merge, Some(original)) => {
                let mut documents = yaml_documents(&original, &path.to_string())?;
                for over in yaml_documents(data, &format!("the data for {path}"))? {
                    let is_meant = |it: &serde_json::Value| it["kind"] == over["kind"];
                    let has_kind = |it: &serde_json::Value| !it["kind"].is_null();
                    let choosy = has_kind(&over) && documents.iter().any(has_kind);
                    if choosy && !documents.iter().any(is_meant) {
                        return Err(Error::input(format!(
                            "{path} has no document of the kind {} to merge into",
                            over["kind"]
                        )));
                    }
                    let chosen = documents.iter_mut().filter(|it| !choosy || is_meant(it));
                    chosen.for_each(|document| merge(document, &over));
                }
                Ok(documents.iter().map(to_yaml).collect::<Result<Vec<_>>>()?.join("---\n"))
            }
        }
    }
}

/// Its data counts as a secret.
impl fmt::Debug for FileEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileEdit").field(&self.path).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(original: &str, data: &str) -> String {
        try_merge(original, data).unwrap()
    }

    fn try_merge(original: &str, data: &str) -> Result<String> {
        let (path, data) = (TreePath::new("f").unwrap(), data.into());
        let edit = FileEdit { path, app_name: None, image: None, strategy: Strategy::Merge, data };
        edit.apply(Some(original.into()))
    }

    #[test]
    fn a_merge_that_names_a_kind_leaves_other_kinds_alone() {
        let file = "kind: A\n---\nkind: B\n";
        assert_eq!(merged(file, "x: 1"), "kind: A\nx: 1\n---\nkind: B\nx: 1\n");
        assert_eq!(merged(file, "kind: B\nx: 1"), "kind: A\n---\nkind: B\nx: 1\n");
        assert!(
            try_merge(file, "kind: C").unwrap_err().message().contains("no document of the kind")
        );
    }

    #[test]
    fn a_merge_keeps_what_kubernetes_reads_in_the_other_values() {
        let file = "a: \"yes\"\nb: \"0644\"\nc: 0644\nd: 1.50\ne: yes\n";
        let values = yaml_documents(&merged(file, "x: 1"), "f").unwrap();
        let wanted =
            serde_json::json!({"a": "yes", "b": "0644", "c": 420, "d": 1.5, "e": true, "x": 1});
        assert_eq!(values, [wanted]);
    }
}
