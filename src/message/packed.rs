//! A message's attributes, packed into one buffer that serves both memory and disk.
//!
//! The layout is part of the store format, so it can never change. The buffer is a sequence of
//! entries in strictly ascending byte order of their names. It has no header, and is empty for a
//! message with no attributes. Each entry is:
//!
//! | Field | Encoding |
//! |---|---|
//! | Name length | varint |
//! | Suffix length × 4 + base type | varint. The type is 0 for `String`, 1 for `Number` and 2 for `Binary` |
//! | Value length | varint |
//! | Name | UTF-8 |
//! | Suffix | UTF-8. The rest of the data type: a dot and the label, or empty if there is no label |
//! | Value | UTF-8 for a string or a number, and any bytes for a binary value |
//!
//! Lengths are in bytes. A varint is an unsigned LEB128 number in its shortest form.

use super::attribute::{Attribute, BaseType};
use compact_str::CompactString;
use smallvec::SmallVec;
use std::cmp::Ordering;
use std::ops::Range;
use std::sync::OnceLock;
use std::{fmt, iter};

/// Enough for about three typical attributes, which then need no allocation of their own.
const INLINE_LEN: usize = 96;

#[derive(Default)]
pub(super) struct PackedAttributes {
    bytes: SmallVec<[u8; INLINE_LEN]>,
    /// The offset of the last entry, so that adding names in order needs no scan.
    last: usize,
    count: usize,
    /// The bytes that count towards the message's size.
    size: usize,
    /// Set if an attribute may break SQS's rules, so that a send must check them all.
    needs_check: bool,
    /// Filled by the first read, because the public API returns `&Attribute`.
    unpacked: OnceLock<Vec<(CompactString, Attribute)>>,
}

/// The positions of one attribute's parts in the buffer.
#[derive(Clone, Copy)]
struct Entry {
    start: usize,
    name: usize,
    suffix: usize,
    value: usize,
    end: usize,
    type_code: usize,
}

impl PackedAttributes {
    /// Copies untrusted bytes. Returns `None` if they do not follow the layout.
    #[cfg(feature = "durable")]
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok();
        let (mut start, mut count, mut size) = (0, 0, 0);
        let mut last: Option<Entry> = None;
        while start < bytes.len() {
            let entry = Entry::at(bytes, start)?;
            let base = BaseType::from_code(entry.type_code)?;
            let name = text_at(bytes, text, entry.name..entry.suffix)?;
            let suffix = text_at(bytes, text, entry.suffix..entry.value)?;
            let is_valid = (suffix.is_empty() || suffix.starts_with('.'))
                && last.is_none_or(|last| last.name(bytes) < name.as_bytes())
                && (base == BaseType::Binary
                    || text_at(bytes, text, entry.value..entry.end).is_some());
            if !is_valid {
                return None;
            }
            (start, count, size, last) = (entry.end, count + 1, size + entry.size(), Some(entry));
        }
        let (bytes, last) = (SmallVec::from_slice(bytes), last.map_or(0, |last| last.start));
        Some(Self { bytes, last, count, size, needs_check: true, unpacked: OnceLock::new() })
    }

    #[cfg(feature = "durable")]
    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(super) fn needs_check(&self) -> bool {
        self.needs_check
    }

    /// Returns whether there is an attribute with this name, without unpacking any.
    pub(super) fn contains(&self, name: &str) -> bool {
        entries(&self.bytes).any(|entry| entry.name(&self.bytes) == name.as_bytes())
    }

    pub(super) fn get(&self, name: &str) -> Option<&Attribute> {
        let unpacked = self.unpacked();
        let index =
            unpacked.binary_search_by(|(other, _)| compare(other.as_bytes(), name.as_bytes()));
        Some(&unpacked[index.ok()?].1)
    }

    /// Returns the attributes, sorted by name.
    #[inline]
    pub(super) fn unpacked(&self) -> &[(CompactString, Attribute)] {
        self.unpacked.get_or_init(|| self.unpack())
    }

    fn unpack(&self) -> Vec<(CompactString, Attribute)> {
        let bytes = &self.bytes[..];
        let whole = str::from_utf8(bytes).ok();
        let mut unpacked = Vec::with_capacity(self.count);
        for entry in entries(bytes) {
            // `insert` and `parse` admit only known types and valid text, so no default is used.
            let text = |range| text_at(bytes, whole, range).unwrap_or_default();
            let mut value = match BaseType::from_code(entry.type_code) {
                Some(BaseType::String) => Attribute::string(text(entry.value..entry.end)),
                Some(BaseType::Number) => Attribute::number_text(text(entry.value..entry.end)),
                _ => Attribute::from(&bytes[entry.value..entry.end]),
            };
            if entry.suffix < entry.value {
                value = value.label(text(entry.suffix + 1..entry.value));
            }
            unpacked.push((CompactString::new(text(entry.name..entry.suffix)), value));
        }
        unpacked
    }

    /// Adds an attribute, or replaces the one with this name.
    pub(super) fn insert(&mut self, name: &str, attribute: &Attribute) {
        self.needs_check |= attribute.check(name).is_err();
        let start = self.remove(name);
        let (base, suffix, value) = (attribute.base(), attribute.suffix(), attribute.as_bytes());
        let header = [name.len(), suffix.len() << 2 | base as usize, value.len()];
        let contents = name.len() + suffix.len() + value.len();
        let length = header.into_iter().map(varint_len).sum::<usize>() + contents;

        let old_length = self.bytes.len();
        self.grow(length);
        let bytes = &mut self.bytes[..];
        if start < old_length {
            bytes.copy_within(start..old_length, start + length);
            self.last += length;
        } else {
            self.last = start;
        }
        let mut position = start;
        for number in header {
            write_varint(bytes, &mut position, number);
        }
        for part in [name.as_bytes(), suffix.as_bytes(), value] {
            if !part.is_empty() {
                bytes[position..][..part.len()].copy_from_slice(part);
                position += part.len();
            }
        }
        self.count += 1;
        self.size += base.name().len() + contents;
    }

    /// Removes the attribute with this name, if there is one. Returns the offset at which an entry
    /// with the name belongs.
    #[inline]
    pub(super) fn remove(&mut self, name: &str) -> usize {
        if self.unpacked.get().is_some() {
            self.unpacked = OnceLock::new();
        }
        let bytes = &self.bytes[..];
        let order = |entry: Entry| compare(entry.name(bytes), name.as_bytes());
        if Entry::at(bytes, self.last).is_none_or(|last| order(last).is_lt()) {
            return bytes.len();
        }
        let (mut previous, mut start) = (0, 0);
        while let Some(entry) = Entry::at(bytes, start) {
            match order(entry) {
                Ordering::Less => (previous, start) = (start, entry.end),
                Ordering::Greater => break,
                Ordering::Equal => return self.remove_entry(entry, previous),
            }
        }
        start
    }

    #[cold]
    fn remove_entry(&mut self, entry: Entry, previous: usize) -> usize {
        let length = entry.end - entry.start;
        self.last = if entry.start == self.last { previous } else { self.last - length };
        self.bytes.copy_within(entry.end.., entry.start);
        self.bytes.truncate(self.bytes.len() - length);
        self.count -= 1;
        self.size -= entry.size();
        entry.start
    }

    /// Appends `length` bytes for the caller to overwrite.
    #[inline]
    fn grow(&mut self, length: usize) {
        static ZEROS: [u8; 512] = [0; 512];
        let needed = self.bytes.len() + length;
        if needed > self.bytes.capacity() {
            self.bytes.grow(needed.max(3 * INLINE_LEN).max(self.bytes.capacity() / 2 * 3));
        }
        // `SmallVec::resize` writes one byte at a time.
        while self.bytes.len() < needed {
            self.bytes.extend_from_slice(&ZEROS[..ZEROS.len().min(needed - self.bytes.len())]);
        }
    }
}

/// A clone is made in order to be changed, so it leaves out the unpacked attributes.
impl Clone for PackedAttributes {
    fn clone(&self) -> Self {
        Self { bytes: SmallVec::from_slice(&self.bytes), unpacked: OnceLock::new(), ..*self }
    }
}

impl fmt::Debug for PackedAttributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.unpack().fmt(f)
    }
}

impl Entry {
    /// Reads the entry at `start`. Returns `None` at the end of the buffer, or if the entry does
    /// not fit in it.
    #[inline(always)]
    fn at(bytes: &[u8], start: usize) -> Option<Self> {
        let (header, name) = match *bytes.get(start..)?.first_chunk()? {
            [a, b, c] if (a | b | c) < 0x80 => ([a, b, c].map(usize::from), start + 3),
            _ => read_long_header(bytes, start)?,
        };
        let suffix = name.checked_add(header[0])?;
        let value = suffix.checked_add(header[1] >> 2)?;
        let end = value.checked_add(header[2]).filter(|&end| end <= bytes.len())?;
        Some(Self { start, name, suffix, value, end, type_code: header[1] & 3 })
    }

    #[inline(always)]
    fn name(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.name..self.suffix]
    }

    fn size(self) -> usize {
        let base = BaseType::from_code(self.type_code).map_or(0, |base| base.name().len());
        base + self.end - self.name
    }
}

#[inline(always)]
fn entries(bytes: &[u8]) -> impl Iterator<Item = Entry> {
    let mut start = 0;
    iter::from_fn(
        #[inline(always)]
        move || Entry::at(bytes, start).inspect(|entry| start = entry.end),
    )
}

/// Returns `bytes[range]` as text. `whole` is all of `bytes` if that is valid UTF-8, as it usually
/// is. Validating the buffer once is much faster than validating each short part.
#[inline(always)]
fn text_at<'a>(bytes: &'a [u8], whole: Option<&'a str>, range: Range<usize>) -> Option<&'a str> {
    match whole {
        Some(whole) => whole.get(range),
        None => str::from_utf8(&bytes[range]).ok(),
    }
}

/// Most names differ in their first byte, which is faster to compare than calling `memcmp`.
#[inline(always)]
fn compare(a: &[u8], b: &[u8]) -> Ordering {
    a.first().cmp(&b.first()).then_with(|| a.cmp(b))
}

/// Returns an entry's three numbers, and the offset after them.
#[cold]
fn read_long_header(bytes: &[u8], mut position: usize) -> Option<([usize; 3], usize)> {
    let mut next = || read_varint(bytes, &mut position);
    Some(([next()?, next()?, next()?], position))
}

fn read_varint(bytes: &[u8], position: &mut usize) -> Option<usize> {
    let rest = bytes.get(*position..)?;
    let length = rest.iter().position(|&byte| byte < 0x80)? + 1;
    let number = rest[..length].iter().try_rfold(0usize, |number, byte| {
        Some(number.checked_mul(0x80)? | usize::from(byte & 0x7f))
    })?;
    *position += length;
    (length == varint_len(number)).then_some(number)
}

#[inline]
fn write_varint(bytes: &mut [u8], position: &mut usize, mut number: usize) {
    while number >= 0x80 {
        bytes[*position] = number as u8 | 0x80;
        (*position, number) = (*position + 1, number >> 7);
    }
    bytes[*position] = number as u8;
    *position += 1;
}

#[inline]
fn varint_len(number: usize) -> usize {
    if number < 0x80 { 1 } else { number.ilog2() as usize / 7 + 1 }
}

#[cfg(all(test, feature = "durable"))]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    fn assert_holds(packed: &PackedAttributes, model: &BTreeMap<String, Attribute>) {
        let found = packed.unpacked().iter().map(|(name, value)| (name.as_str(), value));
        assert!(found.eq(model.iter().map(|(name, value)| (name.as_str(), value))));
        let size = |(name, value): (&String, &Attribute)| {
            name.len() + value.data_type().len() + value.as_bytes().len()
        };
        assert_eq!((packed.count(), packed.size()), (model.len(), model.iter().map(size).sum()));
    }

    #[test]
    fn the_layout_is_the_documented_one() {
        let mut packed = PackedAttributes::default();
        packed.insert("n", &Attribute::number(42).label("eur"));
        packed.insert("b", &Attribute::binary(vec![0xff; 300]));
        packed.insert("s", &"ü".into());
        let binary = [&b"\x01\x02\xac\x02b"[..], &[0xff; 300]].concat();
        let expected = [&binary[..], b"\x01\x11\x02n.eur42", b"\x01\x00\x02s\xc3\xbc"].concat();
        assert_eq!(packed.as_bytes(), expected);
    }

    #[test]
    fn bytes_that_break_the_layout_are_rejected() {
        let malformed: [&[u8]; 11] = [
            b"\x01\x00",
            b"\x01\x00\x02ax",
            b"\x01\x03\x01ax",
            b"\x01\x00\x01\xffx",
            b"\x01\x00\x01a\xff",
            b"\x01\x00\x01\xc3\xbc",
            b"\x01\x04\x01alx",
            b"\x01\x00\x01bx\x01\x00\x01ax",
            b"\x01\x00\x01ax\x01\x00\x01ax",
            b"\x81\x00\x00\x01ax",
            b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x00\x01ax",
        ];
        for bytes in malformed {
            assert!(PackedAttributes::parse(bytes).is_none(), "{}", bytes.escape_ascii());
        }
    }

    #[test]
    fn random_edits_match_a_map_and_survive_parsing() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut packed, mut model) = (PackedAttributes::default(), BTreeMap::new());
            for _ in 0..20 {
                let name =
                    ["a", "b", "ü", "z"][rng.usize(..4)].repeat([0, 1, 2, 200][rng.usize(..4)]);
                let length = [0, 1, 30, 127, 128, 20_000][rng.usize(..6)];
                let value = match rng.u8(..5) {
                    0 => Some(Attribute::string("é".repeat(length))),
                    1 => Some(Attribute::number(length)),
                    2 => Some(Attribute::binary(vec![0xfe; length])),
                    3 => Some(Attribute::string("x").label("l".repeat(length))),
                    _ => None,
                };
                if let Some(value) = value {
                    packed.insert(&name, &value);
                    model.insert(name.clone(), value);
                } else {
                    packed.remove(&name);
                    model.remove(&name);
                }
                assert_eq!(packed.get(&name), model.get(&name));
                assert_eq!(packed.contains(&name), model.contains_key(&name));
                assert_holds(&packed, &model);
                if rng.bool() {
                    packed = PackedAttributes::parse(packed.as_bytes()).unwrap();
                }
            }
        }
    }

    #[test]
    fn whatever_parses_packs_back_to_the_same_bytes() {
        let (mut rng, mut parsed) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..20_000 {
            let mut bytes = b"\x01\x09\x02a.l42\x02\x02\x01bb\xff\x01\x00\x02c\xc3\xbc".to_vec();
            for _ in 0..rng.u8(1..3) {
                let index = rng.usize(..bytes.len());
                bytes[index] = rng.u8(..) >> rng.u8(..8);
            }
            let Some(packed) = PackedAttributes::parse(&bytes) else { continue };
            let mut again = PackedAttributes::default();
            packed.unpacked().iter().for_each(|(name, value)| again.insert(name, value));
            assert_eq!(again.as_bytes(), bytes);
            parsed += 1;
        }
        assert!(parsed > 1000);
    }
}
