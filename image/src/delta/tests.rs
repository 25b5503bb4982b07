use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::layer::{Compression, LayerWriter};
use crate::testing::noise;
use crate::{Digest, Result, Store, Tree};

type Files = HashMap<Digest, Vec<u8>>;

/// Compresses by half, as programs roughly do.
fn code(seed: u64, size: usize) -> Vec<u8> {
    noise(seed, size).into_iter().map(|byte| byte & 0x3c).collect()
}

/// As a linker would: every 64th byte starts an address, and all have moved.
fn relinked(mut code: Vec<u8>) -> Vec<u8> {
    code.iter_mut().step_by(64).for_each(|byte| *byte += 1);
    code
}

const ENCODINGS: [Encoding; 2] = [Encoding::Plain, Encoding::Relocated];

/// Functions that call each other and load data, then a table of them. If it `has_more`, every
/// 50th function is longer.
fn binary(arm: bool, functions: usize, has_more: bool) -> Vec<u8> {
    let calls = |function: usize| {
        8 + function * 7 % 11 + usize::from(has_more && function.is_multiple_of(50))
    };
    let starts: Vec<u32> =
        (0..=functions).map(|end| (0..end).map(calls).sum::<usize>() as u32 * 32).collect();
    let mut bytes = Vec::new();
    for (function, random) in noise(1, functions * 160).chunks(160).enumerate() {
        for random in random.chunks(8).take(calls(function)) {
            let (here, [a, b, c]) = (bytes.len() as u32, [2, 3, 4].map(|at| u32::from(random[at])));
            let callee =
                starts[usize::from(u16::from_le_bytes([random[0], random[1]])) % functions];
            let (call, data) = (callee.wrapping_sub(here), starts[functions] + 64 * a);
            let pages = (data >> 12) - (here >> 12);
            let words = match arm {
                true => [
                    0x9400_0000 | call >> 2 & 0x03ff_ffff,
                    0x9000_0000 | (pages & 3) << 29 | pages >> 2 << 5,
                    0x9100_0000 | (data & 0xfff) << 10,
                    0xf940_0000 | a << 10,
                    0xf900_0000 | b << 10,
                    0xf940_0000 | c << 10,
                    0xaa00_03e0,
                    0xaa01_03e0,
                ],
                false => [
                    0xe890_9090,
                    call.wrapping_sub(8),
                    0x058d_4890,
                    data - here - 16,
                    0x0044_8b48 | a << 24,
                    0x0044_8948 | b << 24,
                    0x004c_8b48 | c << 24,
                    0x90c3_8948,
                ],
            };
            bytes.extend(words.map(u32::to_le_bytes).as_flattened());
        }
    }
    bytes.resize(bytes.len().next_multiple_of(4096), 0);
    bytes.extend(
        starts
            .iter()
            .zip(0u32..)
            .flat_map(|(start, line)| [*start, line * line % 251])
            .flat_map(u32::to_le_bytes),
    );
    bytes
}

struct Sender {
    store: Store,
    _folder: tempfile::TempDir,
}

impl Sender {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { store: Store::open(folder.path()).unwrap(), _folder: folder }
    }

    fn tree(&self, prefix: &str, files: &[Vec<u8>]) -> Tree {
        let transaction = self.store.begin().unwrap();
        let mut layer = LayerWriter::new(&transaction, Compression::Zstd).unwrap();
        for (index, content) in files.iter().enumerate() {
            let path = format!("{prefix}{index}").parse().unwrap();
            layer.add_file(&path, 0o644, content.len() as u64, &content[..]).unwrap();
        }
        let mut tree = Tree::default();
        tree.apply(transaction.view(), &layer.finish().unwrap()).unwrap();
        tree
    }

    /// The pieces from `old` to `new`, which has other names, each with its patch.
    fn patches(
        &self,
        encoding: Encoding,
        old: &[Vec<u8>],
        new: &[Vec<u8>],
    ) -> Vec<(Piece, Vec<u8>)> {
        let (old, new) = (self.tree("old", old), self.tree("new", new));
        let pieces = plan(&new, &HeldFile::all_of(&old).collect::<Vec<_>>(), |_| 0);
        let mut bodies = Vec::new();
        let keep = |piece: &Piece, body| {
            bodies.push((piece.clone(), body));
            Ok(())
        };
        let library = Library::of_tree(&old);
        let packer = Packer::new(&self.store, &library).with_encoding(encoding);
        packer.pack(&pieces, |_| Some(Effort::Fast), keep).unwrap();
        bodies
    }
}

fn by_digest(files: &[Vec<u8>]) -> Files {
    files.iter().map(|content| (Digest::of(content), content.clone())).collect()
}

fn receive(files: &mut Files, piece: &Piece, body: &[u8]) -> Result<()> {
    let unpacked = Unpacked::new(body)?;
    let source = |digest| files.get(digest).map_or(&[][..], Vec::as_slice);
    let sources: Vec<&[u8]> = unpacked.sources().iter().map(source).collect();
    let spans: Vec<Span> = piece.spans().iter().map(|(_, span)| *span).collect();
    let content = unpacked.content(&spans, &sources)?;
    let mut rest = &content[..];
    for (file, span) in piece.spans() {
        files.entry(*file).or_default().extend(rest.split_off(..span.size as usize).unwrap());
    }
    Ok(())
}

fn assert_has(files: &Files, wanted: &[Vec<u8>]) {
    for content in wanted.iter().filter(|content| !content.is_empty()) {
        assert!(files.get(&Digest::of(content)) == Some(content));
    }
}

/// The bytes of all patches, once they are shown to give `new`.
fn cost_in(encoding: Encoding, old: &[Vec<u8>], new: &[Vec<u8>]) -> usize {
    let (mut files, patches) = (by_digest(old), Sender::new().patches(encoding, old, new));
    patches.iter().for_each(|(piece, body)| receive(&mut files, piece, body).unwrap());
    assert_has(&files, new);
    patches.iter().map(|(_, body)| body.len()).sum()
}

/// In the worse encoding.
fn cost(old: &[Vec<u8>], new: &[Vec<u8>]) -> usize {
    cost_in(Encoding::Plain, old, new).max(cost_in(Encoding::Relocated, old, new))
}

#[test]
fn a_binary_with_a_function_more_costs_little_once_its_addresses_are_predicted() {
    for arm in [false, true] {
        let (old, new) = ([binary(arm, 2000, false)], [binary(arm, 2000, true)]);
        let [plain, relocated] = ENCODINGS.map(|encoding| cost_in(encoding, &old, &new));
        assert!(relocated < plain / 3, "{arm}: {relocated} and {plain}");
    }
}

#[test]
fn a_renamed_file_costs_nothing() {
    assert_eq!(cost(&[code(1, 9000)], &[code(1, 9000), code(1, 9000)]), 0);
}

#[test]
fn an_insertion_into_noise_costs_about_a_chunk() {
    let old = noise(1, 10 << 20);
    let new = [&old[..5_000_000], &[7; 1024], &old[5_000_000..]].concat();
    assert!(cost(&[old], &[new]) < 400_000);
}

#[test]
fn moved_addresses_cost_next_to_nothing() {
    assert!(cost(&[code(1, 2 << 20)], &[relinked(code(1, 2 << 20))]) < 2000);
}

#[test]
fn a_sibling_sent_a_moment_ago_is_patched_against() {
    let first = code(1, 2 << 20);
    assert!(cost(&[], &[first.clone(), relinked(first.clone())]) < cost(&[], &[first]) + 2000);
}

/// Each repetition once made the matcher look back over all the earlier ones.
#[test]
fn short_patterns_that_repeat_are_patched() {
    let patterns = (0..64).map(|seed| noise(seed << 32, 12 + seed as usize % 20).repeat(10_000));
    let new = [patterns.collect::<Vec<_>>().concat()];
    assert!(cost_in(Encoding::Relocated, &[], &new) < 20_000);
}

#[test]
fn the_estimate_counts_what_is_not_held() {
    let sender = Sender::new();
    let old = sender.tree("a", &[noise(1, 2 << 20)]);
    let new = sender.tree("b", &[noise(1, 2 << 20), noise(2, 3_000_000)]);
    assert_eq!(estimate(&old, &old), 0);
    assert!((3_000_000..3_001_000).contains(&estimate(&old, &new)));
}

/// Files that are made of runs of a few originals, so that they are partly alike.
fn files() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let size = prop_oneof![0..40usize, 0..9000usize, 0..400_000usize];
    let run = (0..2u64, 0..3000usize, size, 0..6).prop_map(|(seed, skip, size, kind)| {
        let mut run = match kind {
            0 => noise(seed, skip + size),
            1 => vec![seed as u8; skip + size],
            2 => relinked(code(seed, skip + size)),
            3 => code(seed, skip + size),
            _ => binary(kind == 4, 10 + (skip + size) / 400, seed == 1),
        };
        run.split_off(skip.min(run.len()))
    });
    prop::collection::vec(prop::collection::vec(run, 0..5).prop_map(|runs| runs.concat()), 0..5)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 20,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_mix_of_bodies_gives_the_new_files(old in files(), new in files(), mix in 0..3usize, encoding in 0..2usize) {
        let mut files = by_digest(&old);
        let patches = Sender::new().patches(ENCODINGS[encoding], &old, &new);
        for (index, (piece, patch)) in patches.into_iter().enumerate() {
            // The plain way is there for a fault, and must not hide one.
            prop_assert!(patch[0] == 1 + encoding as u8 || piece.slice.is_noise());
            let body = match (index * mix) % 3 {
                0 => Body::Made(patch),
                1 => piece.quick().unwrap(),
                _ => piece.stored().unwrap(),
            };
            receive(&mut files, &piece, &body.into_bytes().unwrap()).unwrap();
        }
        assert_has(&files, &new);
    }
}

#[test]
fn a_damaged_patch_is_an_error_or_content_of_the_right_length() {
    let old = [code(1, 300_000)];
    let new = [[code(2, 300), relinked(old[0][1000..].into()), code(1, 5000)].concat()];
    damage_each_byte(Encoding::Plain, old, new);
    for arm in [false, true] {
        damage_each_byte(Encoding::Relocated, [binary(arm, 60, false)], [binary(arm, 60, true)]);
    }
}

fn damage_each_byte(encoding: Encoding, old: [Vec<u8>; 1], new: [Vec<u8>; 1]) {
    let (piece, body) = Sender::new().patches(encoding, &old, &new).remove(0);
    let (old, mut refused) = (by_digest(&old), 0);
    for at in 0..body.len() {
        assert!(receive(&mut old.clone(), &piece, &body[..at]).is_err());
        let (mut damaged, mut files) = (body.clone(), old.clone());
        damaged[at] ^= noise(at as u64, 1)[0] | 1;
        match receive(&mut files, &piece, &damaged) {
            Ok(()) => assert_eq!(files[&Digest::of(&new[0])].len(), new[0].len()),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 32);
}
