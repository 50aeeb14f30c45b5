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
use smallvec::SmallVec;
use std::cmp::Ordering;
use std::ops::Range;
use std::sync::OnceLock;
use std::{fmt, iter, slice};

/// Enough for about three typical attributes, which then need no allocation of their own.
const INLINE_LEN: usize = 96;

pub(super) struct PackedAttributes {
    /// The entries take the first `len` bytes. The rest is initialized, so that an insert can use
    /// slice operations alone.
    buffer: SmallVec<[u8; INLINE_LEN]>,
    len: usize,
    /// The offset of the last entry, so that adding names in order needs no scan.
    last: usize,
    count: usize,
    /// The bytes that count towards the message's size.
    size: usize,
    /// Set if an attribute may break SQS's rules, so that a send must check them all.
    needs_check: bool,
    /// The values, in order. The first read fills it, because the public API returns `&Attribute`.
    unpacked: OnceLock<Vec<Attribute>>,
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
        let (buffer, last) = (SmallVec::from_slice(bytes), last.map_or(0, |last| last.start));
        Some(Self {
            buffer,
            len: bytes.len(),
            last,
            count,
            size,
            needs_check: true,
            ..Self::default()
        })
    }

    #[inline]
    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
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
        self.position(name).is_some()
    }

    pub(super) fn get(&self, name: &str) -> Option<&Attribute> {
        let index = self.position(name)?;
        self.unpacked.get_or_init(|| self.unpack(str::from_utf8(self.as_bytes()).ok())).get(index)
    }

    #[inline]
    fn position(&self, name: &str) -> Option<usize> {
        let bytes = self.as_bytes();
        entries(bytes).position(|entry| {
            let other = entry.name(bytes);
            other.len() == name.len() && compare(other, name.as_bytes()).is_eq()
        })
    }

    pub(super) fn iter(&self) -> Iter<'_> {
        let bytes = self.as_bytes();
        let whole = str::from_utf8(bytes).ok();
        let values = self.unpacked.get_or_init(|| self.unpack(whole)).iter();
        Iter { bytes, whole, start: 0, values }
    }

    fn unpack(&self, whole: Option<&str>) -> Vec<Attribute> {
        let bytes = self.as_bytes();
        let mut values = Vec::with_capacity(self.count);
        for entry in entries(bytes) {
            // `insert` and `parse` admit only known types and valid text, so no default is used.
            let text = |range| text_at(bytes, whole, range).unwrap_or_default();
            values.push(match BaseType::from_code(entry.type_code) {
                Some(BaseType::String) => Attribute::string(text(entry.value..entry.end)),
                Some(BaseType::Number) => Attribute::number_text(text(entry.value..entry.end)),
                _ => Attribute::from(&bytes[entry.value..entry.end]),
            });
            if entry.suffix < entry.value
                && let Some(value) = values.pop()
            {
                values.push(value.label(text(entry.suffix + 1..entry.value)));
            }
        }
        values
    }

    /// Adds an attribute, or replaces the one with this name.
    #[inline(always)]
    pub(super) fn insert(&mut self, name: &str, attribute: &Attribute) {
        self.needs_check |= attribute.check(name).is_err();
        self.insert_parts(name, attribute.base(), attribute.suffix(), attribute.as_bytes());
    }

    fn insert_parts(&mut self, name: &str, base: BaseType, suffix: &str, value: &[u8]) {
        let start = self.remove(name);
        let header = [name.len(), suffix.len() << 2 | base as usize, value.len()];
        let contents = name.len() + suffix.len() + value.len();
        let is_short = (header[0] | header[1] | header[2]) < 0x80;
        let header_len = if is_short { 3 } else { header.into_iter().map(varint_len).sum() };

        let (head, rest) = self.open_gap(start, header_len + contents).split_at_mut(header_len);
        if is_short {
            head.copy_from_slice(&header.map(|number| number as u8));
        } else {
            write_long_header(head, header);
        }
        let (name_part, rest) = rest.split_at_mut(name.len());
        let (suffix_part, value_part) = rest.split_at_mut(suffix.len());
        name_part.copy_from_slice(name.as_bytes());
        if !suffix.is_empty() {
            suffix_part.copy_from_slice(suffix.as_bytes());
        }
        value_part.copy_from_slice(value);
        self.count += 1;
        self.size += base.name().len() + contents;
    }

    /// Removes the attribute with this name, if there is one. Returns the offset at which an entry
    /// with the name belongs.
    #[inline(always)]
    pub(super) fn remove(&mut self, name: &str) -> usize {
        if self.unpacked.get().is_some() {
            self.unpacked = OnceLock::new();
        }
        let bytes = self.as_bytes();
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
        self.buffer.copy_within(entry.end..self.len, entry.start);
        self.len -= length;
        self.count -= 1;
        self.size -= entry.size();
        entry.start
    }

    /// Makes room for an entry of `length` bytes at `start`, and returns that room.
    #[inline(always)]
    fn open_gap(&mut self, start: usize, length: usize) -> &mut [u8] {
        let old_len = self.len;
        if old_len + length > self.buffer.len() {
            self.grow(old_len + length);
        }
        self.len += length;
        let buffer = &mut self.buffer[..];
        if start < old_len {
            buffer.copy_within(start..old_len, start + length);
            self.last += length;
        } else {
            self.last = start;
        }
        &mut buffer[start..][..length]
    }

    #[inline(never)]
    fn grow(&mut self, needed: usize) {
        let capacity = needed.max(3 * INLINE_LEN).max(self.len / 2 * 3);
        let mut buffer = Vec::with_capacity(capacity);
        buffer.extend_from_slice(self.as_bytes());
        buffer.resize(capacity, 0);
        self.buffer = SmallVec::from_vec(buffer);
    }
}

impl Default for PackedAttributes {
    #[inline]
    fn default() -> Self {
        let (buffer, unpacked) = (SmallVec::from_buf([0; INLINE_LEN]), OnceLock::new());
        Self { buffer, len: 0, last: 0, count: 0, size: 0, needs_check: false, unpacked }
    }
}

/// A clone is made in order to be changed, so it leaves out the unpacked attributes.
impl Clone for PackedAttributes {
    fn clone(&self) -> Self {
        Self { buffer: SmallVec::from_slice(self.as_bytes()), unpacked: OnceLock::new(), ..*self }
    }
}

impl fmt::Debug for PackedAttributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// The names and values of the attributes, sorted by name.
#[derive(Default)]
pub(super) struct Iter<'a> {
    bytes: &'a [u8],
    /// See [`text_at`].
    whole: Option<&'a str>,
    start: usize,
    values: slice::Iter<'a, Attribute>,
}

impl<'a> Iterator for Iter<'a> {
    type Item = (&'a str, &'a Attribute);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (value, entry) = (self.values.next()?, Entry::at(self.bytes, self.start)?);
        self.start = entry.end;
        Some((text_at(self.bytes, self.whole, entry.name..entry.suffix)?, value))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.values.size_hint()
    }
}

impl ExactSizeIterator for Iter<'_> {}

impl Entry {
    /// Reads the entry at `start`. Returns `None` at the end of the buffer, or if the entry does
    /// not fit in it.
    #[inline(always)]
    fn at(bytes: &[u8], start: usize) -> Option<Self> {
        let (header, name) = match *bytes.get(start..)?.first_chunk()? {
            [a, b, c] if (a | b | c) < 0x80 => ([a.into(), b.into(), c.into()], start + 3),
            _ => read_long_header(bytes, start)?,
        };
        let suffix = name + header[0];
        let value = suffix + (header[1] >> 2);
        let end = value + header[2];
        (end <= bytes.len()).then_some(Self {
            start,
            name,
            suffix,
            value,
            end,
            type_code: header[1] & 3,
        })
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
    match (a.first(), b.first()) {
        (Some(a), Some(b)) if a != b => a.cmp(b),
        _ => a.cmp(b),
    }
}

/// Returns an entry's three numbers, and the offset after them. Adding the lengths to that offset
/// cannot overflow.
#[cold]
fn read_long_header(bytes: &[u8], mut position: usize) -> Option<([usize; 3], usize)> {
    let mut next = || read_varint(bytes, &mut position);
    let header = [next()?, next()?, next()?];
    header.into_iter().try_fold(position, usize::checked_add)?;
    Some((header, position))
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

#[cold]
fn write_long_header(bytes: &mut [u8], header: [usize; 3]) {
    let mut position = 0;
    for mut number in header {
        while number >= 0x80 {
            bytes[position] = number as u8 | 0x80;
            (position, number) = (position + 1, number >> 7);
        }
        bytes[position] = number as u8;
        position += 1;
    }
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
        assert!(packed.iter().eq(model.iter().map(|(name, value)| (name.as_str(), value))));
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
            packed.iter().for_each(|(name, value)| again.insert(name, value));
            assert_eq!(again.as_bytes(), bytes);
            parsed += 1;
        }
        assert!(parsed > 1000);
    }
}
