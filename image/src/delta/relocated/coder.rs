//! A binary range coder with adaptive probabilities.
//!
//! Both directions have one interface, so that a model is written once: it passes the value that
//! it has, which a decoder ignores, and goes on with the value that it gets back.

/// The probability that a bit is set, in the upper 22 bits, and how often it was seen.
#[derive(Clone, Copy)]
pub(super) struct Probability(u32);

impl Default for Probability {
    fn default() -> Self {
        Self(1 << 31)
    }
}

/// A probability moves by a share that falls with each bit, down to one in this many.
const MEMORY: usize = 127;
const SHARES: [i64; MEMORY + 1] = {
    let (mut shares, mut seen) = ([0; MEMORY + 1], 0);
    while seen <= MEMORY {
        shares[seen] = (2 << 16) / (2 * seen as i64 + 3);
        seen += 1;
    }
    shares
};

impl Probability {
    #[inline(always)]
    fn learn(&mut self, bit: bool) {
        let (probability, seen) = (i64::from(self.0 >> 10), self.0 as usize & MEMORY);
        let goal = if bit { (1 << 22) - 1 } else { 0 };
        let probability = probability + (((goal - probability) * SHARES[seen]) >> 16);
        self.0 = (probability as u32) << 10 | (seen + usize::from(seen < MEMORY)) as u32;
    }
}

pub(super) trait Coder {
    /// `probability` is that of a set bit, of 65,536.
    fn code(&mut self, probability: u32, bit: bool) -> bool;

    #[inline(always)]
    fn bit(&mut self, probability: &mut Probability, bit: bool) -> bool {
        let bit = self.code(probability.0 >> 16, bit);
        probability.learn(bit);
        bit
    }

    /// A number below the length of `tree`, which is a power of two.
    #[inline(always)]
    fn symbol(&mut self, tree: &mut [Probability], value: u32) -> u32 {
        let mut node = 1;
        for shift in (0..tree.len().ilog2()).rev() {
            node = node * 2 + usize::from(self.bit(&mut tree[node], value >> shift & 1 == 1));
        }
        (node - tree.len()) as u32
    }
}

struct Range {
    low: u32,
    high: u32,
}

impl Range {
    const WHOLE: Self = Self { low: 0, high: u32::MAX };

    #[inline(always)]
    fn middle(&self, probability: u32) -> u32 {
        self.low + ((u64::from(self.high - self.low) * u64::from(probability.max(1))) >> 16) as u32
    }

    /// Keeps the half for `bit`, and hands `settled` each byte on which both ends then agree.
    #[inline(always)]
    fn narrow(&mut self, middle: u32, bit: bool, mut settled: impl FnMut(u8)) {
        (self.low, self.high) = if bit { (self.low, middle) } else { (middle + 1, self.high) };
        while (self.low ^ self.high) >> 24 == 0 {
            settled((self.low >> 24) as u8);
            (self.low, self.high) = (self.low << 8, self.high << 8 | 0xff);
        }
    }
}

pub(super) struct Encoder {
    range: Range,
    bytes: Vec<u8>,
}

impl Encoder {
    pub(super) fn new() -> Self {
        Self { range: Range::WHOLE, bytes: Vec::new() }
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.bytes.extend(self.range.low.to_be_bytes());
        self.bytes
    }
}

impl Coder for Encoder {
    #[inline(always)]
    fn code(&mut self, probability: u32, bit: bool) -> bool {
        self.range.narrow(self.range.middle(probability), bit, |byte| self.bytes.push(byte));
        bit
    }
}

pub(super) struct Decoder<'a> {
    range: Range,
    value: u32,
    bytes: &'a [u8],
    /// May go past the end, where zeros are read.
    read: usize,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        let value = bytes.first_chunk().map_or(0, |four| u32::from_be_bytes(*four));
        Self { range: Range::WHOLE, value, bytes, read: 4 }
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.read == self.bytes.len()
    }
}

impl Coder for Decoder<'_> {
    #[inline(always)]
    fn code(&mut self, probability: u32, _: bool) -> bool {
        let middle = self.range.middle(probability);
        let bit = self.value <= middle;
        self.range.narrow(middle, bit, |_| {
            self.value = self.value << 8 | self.bytes.get(self.read).map_or(0, |&byte| byte.into());
            self.read += 1;
        });
        bit
    }
}

/// The probabilities for one kind of number: of its length in bits, and of the bits after the first.
#[derive(Clone)]
pub(super) struct Numbers {
    /// Lengths in groups of four, and within each group.
    groups: [Probability; 8],
    lengths: [[Probability; 4]; 8],
    leading: [[Probability; 16]; 33],
    trailing: [Probability; 32],
}

impl Default for Numbers {
    fn default() -> Self {
        Self {
            groups: Default::default(),
            lengths: Default::default(),
            leading: [Default::default(); 33],
            trailing: Default::default(),
        }
    }
}

impl Numbers {
    pub(super) fn code(&mut self, coder: &mut impl Coder, value: u32) -> u32 {
        let length = u32::BITS - value.leading_zeros();
        let mut group = 0;
        while group < 8 && coder.bit(&mut self.groups[group as usize], length / 4 > group) {
            group += 1;
        }
        let within = self.lengths.get_mut(group as usize).map(|tree| coder.symbol(tree, length));
        let length = group * 4 + within.unwrap_or(0);
        let Some(rest) = length.checked_sub(1) else { return 0 };
        let leading = rest.min(4);
        let tree = &mut self.leading[length as usize][..1 << leading];
        let mut number = 1 << leading | coder.symbol(tree, value >> (rest - leading));
        for shift in (0..rest - leading).rev() {
            let bit = coder.bit(&mut self.trailing[shift as usize], value >> shift & 1 == 1);
            number = number << 1 | u32::from(bit);
        }
        number
    }
}

/// The same for differences, which are often multiples of an alignment.
#[derive(Clone, Default)]
pub(super) struct Differences {
    negative: Probability,
    twos: [Probability; 6],
    sizes: [Numbers; 3],
}

impl Differences {
    pub(super) fn code(&mut self, coder: &mut impl Coder, value: i32) -> i32 {
        let (is_negative, size) = (coder.bit(&mut self.negative, value < 0), value.unsigned_abs());
        let mut twos = 0;
        while twos < 5 && coder.bit(&mut self.twos[twos], size >> twos & 1 == 0) {
            twos += 1;
        }
        let size = match twos {
            5 => self.sizes[2].code(coder, size >> 5) << 5,
            _ => (self.sizes[twos / 3].code(coder, size >> (twos + 1)) << 1 | 1) << twos,
        } as i32;
        if is_negative { size.wrapping_neg() } else { size }
    }
}
