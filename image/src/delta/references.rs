//! Finding what may be an address in a binary, by the look of the bytes alone.
//!
//! No header is read, so a binary in a container image's layer, or any part of one, is treated
//! as one on its own. A wrong guess costs bytes, and never changes the result.
//! What is found here is part of the patch format: both ends must find the same.

use std::ops::Range;

/// What a run of bytes looks like.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    /// Aligned 32-bit numbers: pointers, and offsets into other tables.
    Table,
    Amd64,
    Arm64,
}

impl Kind {
    pub(super) const ALL: [Self; 4] = [Self::Plain, Self::Table, Self::Amd64, Self::Arm64];
}

/// Smaller numbers are rarely addresses, and larger ones lie beyond most binaries.
pub(super) const ADDRESSES: Range<u32> = 1 << 8..1 << 28;

/// How an address is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// As it is.
    Word,
    /// amd64: the distance from the instruction's end, to code or to data.
    Call,
    Operand,
    /// arm64: the distance to code in instructions; and ADRP with the instruction after it.
    Branch,
    Page,
}

pub(super) const FORMS: usize = 5;

pub(super) fn word(bytes: &[u8], at: usize) -> u32 {
    bytes[at..].first_chunk().map_or(0, |four| u32::from_le_bytes(*four))
}

fn set_word(bytes: &mut [u8], at: usize, word: u32) {
    bytes[at..at + 4].copy_from_slice(&word.to_le_bytes());
}

fn sign_extended(value: u32, bits: u32) -> u32 {
    ((value << (32 - bits)) as i32 >> (32 - bits)) as u32
}

/// By how many bits an arm64 instruction scales the offset into a page, if it has one.
fn scale(instruction: u32) -> Option<u32> {
    // ADD, then loads and stores.
    match instruction {
        _ if instruction >> 22 == 0x244 => Some(0),
        _ if instruction >> 24 & 0x3b == 0x39 => Some(instruction >> 30),
        _ => None,
    }
}

impl Form {
    /// The address that is written at `at` of `bytes`, which start at `origin` of their file.
    #[inline(always)]
    pub(super) fn read(self, bytes: &[u8], at: usize, origin: u32) -> u32 {
        let (first, here) = (word(bytes, at), origin.wrapping_add(at as u32));
        match self {
            Self::Word => first,
            Self::Call | Self::Operand => here.wrapping_add(first),
            Self::Branch => here.wrapping_add(sign_extended(first, 26) << 2),
            Self::Page => {
                let second = word(bytes, at + 4);
                let within = scale(second).map_or(0, |scale| (second >> 10 & 0xfff) << scale);
                (here & !0xfff).wrapping_add(pages(first) << 12).wrapping_add(within)
            }
        }
    }

    /// Leaves all other bits as they are.
    #[inline(always)]
    pub(super) fn write(self, bytes: &mut [u8], at: usize, origin: u32, address: u32) {
        let (first, here) = (word(bytes, at), origin.wrapping_add(at as u32));
        let first = match self {
            Self::Word => address,
            Self::Call | Self::Operand => address.wrapping_sub(here),
            Self::Branch => first & 0xfc00_0000 | address.wrapping_sub(here) >> 2 & 0x03ff_ffff,
            Self::Page => {
                let second = word(bytes, at + 4);
                if let Some(scale) = scale(second) {
                    let within = (address & 0xfff) >> scale;
                    set_word(bytes, at + 4, second & !(0xfff << 10) | within << 10);
                }
                with_pages(first, (address >> 12).wrapping_sub(here >> 12))
            }
        };
        set_word(bytes, at, first);
    }
}

/// Of amd64: those that usually come before an operand that is relative to the instruction.
const OPCODES: [bool; 256] = {
    let listed = [
        0x03, 0x10, 0x11, 0x28, 0x2b, 0x2e, 0x38, 0x39, 0x3a, 0x3b, 0x58, 0x59, 0x5e, 0x63, 0x6f,
        0x7e, 0x7f, 0x80, 0x81, 0x83, 0x88, 0x89, 0x8b, 0x8d, 0xb6, 0xb7, 0xc6, 0xc7, 0xff,
    ];
    let (mut table, mut index) = ([false; 256], 0);
    while index < listed.len() {
        table[listed[index]] = true;
        index += 1;
    }
    table
};

/// The top bit of each byte of `bytes` that is `value` under `mask`.
fn bytes_like(bytes: u64, mask: u8, value: u8) -> u64 {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    let differing = (bytes & each(mask)) ^ each(value);
    !(((differing & each(0x7f)) + each(0x7f)) | differing) & each(0x80)
}

fn aligned(bytes: &[u8], origin: u32) -> impl Iterator<Item = usize> + use<> {
    (origin.wrapping_neg() as usize % 4..bytes.len().saturating_sub(3)).step_by(4)
}

fn is_adrp(instruction: u32) -> bool {
    instruction >> 24 & 0x9f == 0x90
}

fn pages(adrp: u32) -> u32 {
    (adrp >> 3 & 0x1f_fffc) | (adrp >> 29 & 3)
}

fn with_pages(adrp: u32, pages: u32) -> u32 {
    adrp & 0x9f00_001f | (pages & 3) << 29 | (pages & 0x1f_fffc) << 3
}

/// Hands `found` each reference in `bytes`, which start at `origin` of their file.
#[inline(always)]
pub(super) fn each(kind: Kind, bytes: &[u8], origin: u32, mut found: impl FnMut(Form, usize)) {
    match kind {
        Kind::Plain => {}
        Kind::Table => {
            for at in aligned(bytes, origin) {
                if ADDRESSES.contains(&word(bytes, at)) {
                    found(Form::Word, at);
                }
            }
        }
        Kind::Arm64 => {
            for at in aligned(bytes, origin) {
                let first = word(bytes, at);
                let is_far = || sign_extended(first, 26).wrapping_add(1 << 10) >= 1 << 11;
                // BL, and a B that leaves its function.
                if first >> 26 == 0x25 || (first >> 26 == 0x05 && is_far()) {
                    found(Form::Branch, at);
                } else if is_adrp(first) && at + 8 <= bytes.len() {
                    found(Form::Page, at);
                }
            }
        }
        Kind::Amd64 => {
            let mut free = 0;
            for start in (0..bytes.len().saturating_sub(4)).step_by(8) {
                let eight = |at: usize| match bytes[at..].first_chunk() {
                    Some(eight) => u64::from_le_bytes(*eight),
                    None => bytes[at..].iter().rev().fold(0, |all, &it| all << 8 | u64::from(it)),
                };
                let (leads, tops) = (eight(start), eight(start + 4));
                // CALL or JMP, or a ModR/M byte for RIP; then a distance of less than 256 MiB.
                let mut likely = (bytes_like(leads, 0xfe, 0xe8) | bytes_like(leads, 0xc7, 0x05))
                    & (bytes_like(tops, 0xf0, 0x00) | bytes_like(tops, 0xf0, 0xf0));
                while likely != 0 {
                    let lead = start + likely.trailing_zeros() as usize / 8;
                    likely &= likely - 1;
                    if lead < free || lead + 5 > bytes.len() {
                        continue;
                    }
                    let form = match bytes[lead] {
                        0xe8 => Form::Call,
                        0xe9 if word(bytes, lead + 1).wrapping_add(1 << 14) >= 1 << 15 => {
                            Form::Call
                        }
                        0xe9 => continue,
                        _ if lead > 0 && OPCODES[usize::from(bytes[lead - 1])] => Form::Operand,
                        _ => continue,
                    };
                    found(form, lead + 1);
                    free = lead + 5;
                }
            }
        }
    }
}

/// Makes relative addresses absolute, so that those of one target compress, or undoes that.
pub(super) fn convert(kind: Kind, bytes: &mut [u8], origin: u32, undo: bool) {
    let moved =
        |value: u32, by: u32| if undo { value.wrapping_sub(by) } else { value.wrapping_add(by) };
    match kind {
        Kind::Amd64 => {
            let mut at = 1;
            while at + 5 <= bytes.len() {
                let lead = bytes[at];
                if lead == 0xe8 || (lead & 0xc7 == 0x05 && OPCODES[usize::from(bytes[at - 1])]) {
                    let value = word(bytes, at + 1);
                    if sign_extended(value, 29) == value {
                        let value = moved(value, origin.wrapping_add(at as u32));
                        set_word(bytes, at + 1, sign_extended(value, 29));
                    }
                    // What decides on the next one must not be a byte that has changed.
                    at += if bytes.get(at + 5) == Some(&0xe8) { 5 } else { 6 };
                } else {
                    at += 1;
                }
            }
        }
        Kind::Arm64 => {
            for at in aligned(bytes, origin) {
                let (first, here) = (word(bytes, at), origin.wrapping_add(at as u32));
                if first >> 26 == 0x25 {
                    set_word(
                        bytes,
                        at,
                        first & 0xfc00_0000 | moved(first, here >> 2) & 0x03ff_ffff,
                    );
                } else if is_adrp(first) {
                    set_word(bytes, at, with_pages(first, moved(pages(first), here >> 12)));
                }
            }
        }
        Kind::Plain | Kind::Table => {}
    }
}
