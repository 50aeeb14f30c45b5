//! The bytes of a segment: a header, then frames of blobs and records.

use crate::durable::cipher::{Cipher, DataKey};
use crate::message::mix64;
use crate::shard::Position;
use crc32fast::Hasher;
use std::ops::Range;

const MAGIC: &[u8; 8] = b"inqueueS";
const CHECKSUM: usize = 4;

/// A random value that makes a segment's checksums and key differ from those of any other.
pub(super) type Salt = [u8; 16];

/// The length of one copy of a segment's header.
const HEADER_COPY: usize = MAGIC.len() + 2 + 2 + 8 + 2 * size_of::<Salt>() + CHECKSUM;

/// The length of a segment's header. It is stored twice, as nothing else in the segment can be
/// read without it.
pub(super) const HEADER: usize = 2 * HEADER_COPY;

/// The length of a frame's header: five 32-bit fields, in the order of [`FrameHeader`]'s, and then
/// a check of those.
pub(super) const FRAME_HEADER: usize = 20;

/// The part of a frame's header that encryption authenticates.
const AUTHENTICATED: usize = 12;

/// The most bytes that sealing adds to a blob or to a frame's records.
pub(super) const SEAL: usize = 16;

/// One file of the log.
pub(super) struct Segment {
    /// The position of the file's first byte in the log. It is also the file's name.
    pub(super) start: Position,
    pub(super) salt: Salt,
    seed: u64,
    cipher: Option<Cipher>,
}

/// What a segment's header says.
pub(super) struct Header {
    pub(super) salt: Salt,
    /// The salt of the segment before it, which shows that the two belong to the same history.
    pub(super) previous: Salt,
    pub(super) is_encrypted: bool,
}

#[derive(Clone, Copy)]
struct FrameHeader {
    blobs: u32,
    records: u32,
    /// How many bytes of the log just before the frame were not known to be synced.
    unsynced: u32,
    checksum: u32,
}

/// A frame whose header is intact.
pub(super) struct Frame {
    pub(super) start: Position,
    header: FrameHeader,
}

/// Why a blob or a frame cannot be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Corruption {
    Checksum,
    Authentication,
}

impl Segment {
    pub(super) fn new(start: Position, salt: Salt, key: Option<&DataKey>) -> Self {
        let bits = u128::from_le_bytes(salt);
        let seed = mix64(mix64(bits as u64) ^ (bits >> 64) as u64);
        let cipher = key.map(|key| key.cipher(&[&salt[..], &start.0.to_le_bytes()].concat()));
        Self { start, salt, seed, cipher }
    }

    pub(super) fn name(&self) -> String {
        file_name(self.start)
    }

    /// The offset of `position` in the file.
    #[inline]
    pub(super) fn offset(&self, position: Position) -> u64 {
        position.0 - self.start.0
    }

    pub(super) fn header(&self, previous: Salt) -> Vec<u8> {
        let version = crate::durable::VERSION.to_le_bytes();
        let flags = u16::from(self.cipher.is_some()).to_le_bytes();
        let start = self.start.0.to_le_bytes();
        let mut copy = [&MAGIC[..], &version, &flags, &start, &self.salt, &previous].concat();
        copy.extend(crc32fast::hash(&copy).to_le_bytes());
        copy.repeat(2)
    }

    /// Checksums or encrypts the blob that `buffer` holds from `from` on, for storing at `position`.
    #[inline]
    pub(super) fn seal_blob(&self, position: Position, buffer: &mut Vec<u8>, from: usize) {
        match &self.cipher {
            Some(cipher) => {
                let tag = cipher.seal(self.offset(position), &[], &mut buffer[from..]);
                buffer.extend_from_slice(tag.as_ref());
            }
            None => buffer.extend(self.checksum(position, &buffer[from..]).to_le_bytes()),
        }
    }

    /// Checks and decrypts the blob that was stored at `position`, leaving only its contents.
    #[inline]
    pub(super) fn open_blob(
        &self,
        position: Position,
        blob: &mut Vec<u8>,
    ) -> Result<(), Corruption> {
        let length = match &self.cipher {
            Some(cipher) => {
                let contents = cipher.open(self.offset(position), &[], blob);
                contents.ok_or(Corruption::Authentication)?.len()
            }
            None => match blob.split_last_chunk() {
                Some((contents, &check))
                    if self.checksum(position, contents) == u32::from_le_bytes(check) =>
                {
                    contents.len()
                }
                _ => return Err(Corruption::Checksum),
            },
        };
        blob.truncate(length);
        Ok(())
    }

    /// Completes the frame that starts at `from` in `buffer`, where it has a blank header and its
    /// blobs, by adding `records`. The log is known to be synced up to `synced`.
    #[inline]
    pub(super) fn seal_frame(
        &self,
        position: Position,
        buffer: &mut Vec<u8>,
        from: usize,
        records: &[u8],
        synced: Position,
    ) {
        let records_at = buffer.len();
        let blobs = (records_at - from - FRAME_HEADER) as u32;
        let stored = (records.len() + if self.cipher.is_some() { SEAL } else { 0 }) as u32;
        let unsynced = u32::try_from(position.0.saturating_sub(synced.0)).unwrap_or(u32::MAX);
        let mut header = FrameHeader { blobs, records: stored, unsynced, checksum: 0 };
        buffer.extend_from_slice(records);
        if let Some(cipher) = &self.cipher {
            let authenticated = &header.to_bytes(0)[..AUTHENTICATED];
            let tag = cipher.seal(self.offset(position), authenticated, &mut buffer[records_at..]);
            buffer.extend_from_slice(tag.as_ref());
        }
        let (blank, payload) = buffer[from..].split_at_mut(FRAME_HEADER);
        header.checksum = self.checksum(position, payload);
        blank.copy_from_slice(&header.to_bytes(self.header_check(position, header)));
    }

    /// Finds the first frame in `bytes`, which were read from `position`, that has an intact header
    /// and ends within them.
    pub(super) fn find_frame(&self, position: Position, bytes: &[u8]) -> Option<Frame> {
        let mut offset = 0;
        while let Some(raw) = bytes.get(offset..).and_then(<[u8]>::first_chunk::<FRAME_HEADER>) {
            let field = |index: usize| u32::from_le_bytes(raw.as_chunks().0[index]);
            let header = FrameHeader {
                blobs: field(0),
                records: field(1),
                unsynced: field(2),
                checksum: field(3),
            };
            let frame = Frame { start: position + offset as u64, header };
            if frame.len() <= bytes.len() - offset
                && field(4) == self.header_check(frame.start, header)
            {
                return Some(frame);
            }
            // A header's check is never zero, so none starts well inside the unused part of a file.
            const ZEROS: [u8; 256] = [0; 256];
            offset +=
                if bytes[offset..].starts_with(&ZEROS) { ZEROS.len() - FRAME_HEADER } else { 1 };
        }
        None
    }

    /// Checks a frame, whose bytes are `bytes`, and returns its records, decrypted in place.
    pub(super) fn open_frame<'b>(
        &self,
        frame: &Frame,
        bytes: &'b mut [u8],
    ) -> Result<&'b [u8], Corruption> {
        let (header, payload) = bytes.split_at_mut(FRAME_HEADER);
        if self.checksum(frame.start, payload) != frame.header.checksum {
            return Err(Corruption::Checksum);
        }
        let records = &mut payload[frame.header.blobs as usize..];
        let Some(cipher) = &self.cipher else { return Ok(records) };
        let records = cipher.open(self.offset(frame.start), &header[..AUTHENTICATED], records);
        records.ok_or(Corruption::Authentication)
    }

    /// Every check depends on the salt and the position. So neither what a reused file held before
    /// nor a message that imitates a frame can pass for one.
    #[inline]
    fn checksum(&self, position: Position, bytes: &[u8]) -> u32 {
        let mut hasher = Hasher::new_with_initial(mix64(self.seed ^ position.0) as u32);
        hasher.update(bytes);
        hasher.finalize()
    }

    #[inline]
    fn header_check(&self, position: Position, header: FrameHeader) -> u32 {
        let pair = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        let check = mix64(mix64(self.seed ^ position.0) ^ pair(header.blobs, header.records));
        (mix64(check ^ pair(header.unsynced, header.checksum)) as u32).max(1)
    }
}

impl Header {
    /// Reads the header of the segment at `start` from the first bytes of its file.
    pub(super) fn parse(start: Position, bytes: &[u8]) -> Option<Self> {
        bytes.as_chunks::<HEADER_COPY>().0.iter().take(2).find_map(|copy| {
            let (checked, check) = copy.split_last_chunk::<CHECKSUM>()?;
            let (_version, rest) = checked.strip_prefix(MAGIC)?.split_first_chunk::<2>()?;
            let (flags, rest) = rest.split_first_chunk::<2>()?;
            let (salt, previous) =
                rest.strip_prefix(&start.0.to_le_bytes())?.split_first_chunk()?;
            let header = Self {
                salt: *salt,
                previous: *previous.first_chunk()?,
                is_encrypted: flags[0] != 0,
            };
            (crc32fast::hash(checked) == u32::from_le_bytes(*check)).then_some(header)
        })
    }
}

impl FrameHeader {
    #[inline]
    fn to_bytes(self, check: u32) -> [u8; FRAME_HEADER] {
        let fields = [self.blobs, self.records, self.unsynced, self.checksum, check];
        let mut bytes = [0; FRAME_HEADER];
        bytes.copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
        bytes
    }
}

impl Frame {
    pub(super) fn len(&self) -> usize {
        FRAME_HEADER + self.header.blobs as usize + self.header.records as usize
    }

    pub(super) fn span(&self) -> Range<Position> {
        self.start..self.start + self.len() as u64
    }

    /// The position up to which the log had been synced when this frame was written.
    pub(super) fn synced(&self) -> Position {
        match self.header.unsynced {
            u32::MAX => Position(0),
            unsynced => Position(self.start.0.saturating_sub(unsynced.into())),
        }
    }
}

pub(super) fn file_name(start: Position) -> String {
    format!("{:016x}.log", start.0)
}

/// Returns the number in a file name of the form `<16 hex digits><suffix>`.
pub(super) fn number_in(name: &str, suffix: &str) -> Option<u64> {
    let number = u64::from_str_radix(name.strip_suffix(suffix)?, 16).ok()?;
    // No log grows this long, and positions beyond it could overflow.
    (number < 1 << 62 && name == format!("{number:016x}{suffix}")).then_some(number)
}
