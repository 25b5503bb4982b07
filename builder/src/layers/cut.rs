//! Which entries share a layer. The cuts depend on the tree alone, and a change to one
//! file moves few of them, so that most layers outlive it and are shared between images.

use std::collections::BTreeMap;

use sealift_image::description::CONTAINER_IMAGES;
use sealift_image::{Digest, TreePath};

/// A file this large has a layer to itself.
const LARGE: u64 = 4 << 20;
/// A folder of small files is cut about this often.
const RUN: u64 = 8 << 20;
/// What an entry weighs beside its content.
const ENTRY: u64 = 1 << 10;

#[derive(Debug, Default)]
pub(super) struct Piece<'a> {
    pub(super) paths: Vec<&'a TreePath>,
    pub(super) weight: u64,
}

/// Cuts sorted `entries`, each a path and a size, into at most `limit` pieces, the heaviest
/// first. `users` names the container images that each of their blobs belongs to.
pub(super) fn cut<'a>(
    entries: &[(&'a TreePath, u64)],
    users: &BTreeMap<TreePath, String>,
    limit: usize,
) -> Vec<Piece<'a>> {
    let mut pieces = group(entries, users, true);
    if pieces.len() > limit {
        pieces = group(entries, users, false);
    }
    if pieces.len() > limit {
        // The lightest share layers, picked by name so that neighbours stay together.
        let shared = limit.div_ceil(3);
        let mut buckets: Vec<Piece> = std::iter::repeat_with(Piece::default).take(shared).collect();
        for piece in pieces.split_off(limit - shared) {
            let bucket = &mut buckets[(dice(piece.paths[0]) % shared as u64) as usize];
            bucket.paths.extend(piece.paths);
            bucket.weight += piece.weight;
        }
        pieces.extend(buckets.into_iter().filter(|bucket| !bucket.paths.is_empty()));
        pieces.iter_mut().for_each(|piece| piece.paths.sort());
        pieces.sort_by_key(|piece| std::cmp::Reverse(piece.weight));
    }
    pieces
}

fn group<'a>(
    entries: &[(&'a TreePath, u64)],
    users: &BTreeMap<TreePath, String>,
    blobs_alone: bool,
) -> Vec<Piece<'a>> {
    let (mut pieces, mut open) = (Vec::new(), BTreeMap::<&[u8], Piece>::new());
    for &(path, size) in entries {
        let (weight, user) = (size + ENTRY, users.get(path));
        if size >= LARGE && (blobs_alone || user.is_none()) {
            pieces.push(Piece { paths: vec![path], weight });
            continue;
        }
        let piece = open.entry(user.map_or_else(|| area(path), String::as_bytes)).or_default();
        piece.paths.push(path);
        piece.weight += weight;
        // Sizes are rounded, so that an edit seldom moves a cut.
        if user.is_none() && dice(path) % RUN < weight.next_power_of_two() && piece.weight > RUN / 8
        {
            pieces.push(std::mem::take(piece));
        }
    }
    pieces.extend(open.into_values().filter(|piece| !piece.paths.is_empty()));
    pieces.sort_by_key(|piece| std::cmp::Reverse(piece.weight));
    pieces
}

/// The top folder, or an application's. Files at the top belong together.
fn area(path: &TreePath) -> &[u8] {
    let depth = if path.starts_with("application/apps") { 2 } else { 0 };
    let bytes = path.as_bytes();
    let mut slashes = (0..bytes.len()).filter(|&at| bytes[at] == b'/');
    let end = slashes.nth(depth).filter(|_| !path.starts_with(CONTAINER_IMAGES));
    &bytes[..end.unwrap_or(0)]
}

fn dice(path: &TreePath) -> u64 {
    let digest = Digest::of(path.as_bytes());
    digest.as_bytes()[..8].iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(count: usize) -> Vec<TreePath> {
        (0..count).map(|n| TreePath::new(format!("data/{n:06}")).unwrap()).collect()
    }

    fn pieces<'a>(entries: &[(&'a TreePath, u64)], limit: usize) -> Vec<Vec<&'a TreePath>> {
        cut(entries, &BTreeMap::new(), limit).into_iter().map(|piece| piece.paths).collect()
    }

    #[test]
    fn a_new_file_changes_one_piece_of_many() {
        let paths = paths(5000);
        let mut entries: Vec<_> = paths.iter().map(|path| (path, 20_000)).collect();
        let after = pieces(&entries, 90);
        entries.remove(2500);
        let before = pieces(&entries, 90);
        assert!(after.len() > 8, "{}", after.len());
        assert_eq!(after.iter().filter(|piece| !before.contains(piece)).count(), 1);
    }

    #[test]
    fn past_the_limit_pieces_share_layers_and_no_path_is_lost() {
        let paths = paths(500);
        let entries: Vec<_> = paths.iter().map(|path| (path, LARGE)).collect();
        for limit in [1, 2, 90] {
            let pieces = pieces(&entries, limit);
            let mut all = pieces.concat();
            all.sort();
            assert!(pieces.len() <= limit);
            assert_eq!(all, paths.iter().collect::<Vec<_>>());
        }
    }
}
