//! The bytes of a segment: a preamble, then frames, then perhaps zeros.

use super::VERSION;
use super::cipher::{Cipher, DataKey};
use crc32fast::Hasher;
use serde::{Deserialize, Serialize};
use std::ops::Range;

const MAGIC: &[u8; 8] = b"inqueueS";
const SALT: usize = 16;

/// The length of what comes before a segment's first frame.
pub(super) const PREAMBLE: usize = MAGIC.len() + 2 + 2 + SALT;

/// The length of a frame's header, and where its fields lie.
pub(super) const HEADER: usize = 28;
const LENGTH: Range<usize> = 0..8;
const NUMBER: Range<usize> = 8..16;
const UNSYNCED: Range<usize> = 16..20;
const PAYLOAD_CHECK: Range<usize> = 20..24;
const HEADER_CHECK: Range<usize> = 24..28;

/// No journal counts this far, and counting on from here could overflow.
pub(super) const FRAME_LIMIT: u64 = 1 << 62;
pub(super) const SEGMENT_LIMIT: u64 = 10u64.pow(15);

/// A segment, as the manifest lists it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Segment {
    pub(super) number: u64,
    salt: [u8; SALT],
}

impl Segment {
    pub(super) fn new(number: u64) -> Self {
        Self { number, salt: uuid::Uuid::new_v4().into_bytes() }
    }

    /// The segment that a file says it is, and whether it says that it is encrypted.
    pub(super) fn claimed_by(number: u64, file: &[u8]) -> (Self, bool) {
        let salt = file.get(PREAMBLE - SALT..).and_then(<[u8]>::first_chunk);
        let segment = Self { number, salt: salt.copied().unwrap_or_default() };
        (segment, file.starts_with(&segment.preamble(true)))
    }

    pub(super) fn name(self) -> String {
        format!("{:016}.segment", self.number)
    }

    /// The number of the segment that has this file name, if it is a segment's.
    pub(super) fn number_of(name: &str) -> Option<u64> {
        let digits = name.strip_suffix(".segment")?;
        let is_ours = digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_digit());
        digits.parse().ok().filter(|&number| is_ours && number < SEGMENT_LIMIT)
    }

    pub(super) fn preamble(self, encrypted: bool) -> Vec<u8> {
        [MAGIC, &VERSION.to_le_bytes()[..], &u16::from(encrypted).to_le_bytes(), &self.salt]
            .concat()
    }

    pub(super) fn codec(self, key: Option<&DataKey>) -> Codec {
        let salted = Hasher::new_with_initial(crc32fast::hash(&self.salt));
        Codec { salted, cipher: key.map(|key| key.cipher(&self.salt)) }
    }
}

/// Writes and reads the frames of one segment.
pub(super) struct Codec {
    /// A header's checksum covers the salt and its own offset, so that neither a stale block nor
    /// a message that looks like a frame can pass for one.
    salted: Hasher,
    cipher: Option<Cipher>,
}

/// A frame whose header is intact.
pub(super) struct Frame {
    pub(super) number: u64,
    /// All frames below this number were on the disk when this one was written.
    pub(super) synced: u64,
    pub(super) span: Range<usize>,
}

/// Why a [`Frame`]'s records cannot be had.
pub(super) enum FrameError {
    Checksum,
    Forged,
}

impl Codec {
    /// Turns a blank header followed by records into a frame. `None` if it is too long to encrypt.
    pub(super) fn seal(
        &self,
        frame: &mut Vec<u8>,
        offset: u64,
        number: u64,
        synced: u64,
    ) -> Option<()> {
        let (header, records) = frame.split_at_mut(HEADER);
        let length = records.len() + self.cipher.as_ref().map_or(0, |_| Cipher::OVERHEAD);
        let unsynced = u32::try_from(number - synced).unwrap_or(u32::MAX);
        header[LENGTH].copy_from_slice(&(length as u64).to_le_bytes());
        header[NUMBER].copy_from_slice(&number.to_le_bytes());
        header[UNSYNCED].copy_from_slice(&unsynced.to_le_bytes());
        if let Some(cipher) = &self.cipher {
            let tag = cipher.seal(number, &header[..UNSYNCED.end], records)?;
            frame.extend_from_slice(tag.as_ref());
        }
        let (header, payload) = frame.split_at_mut(HEADER);
        header[PAYLOAD_CHECK].copy_from_slice(&self.payload_check(payload));
        let check = self.header_check(header, offset);
        header[HEADER_CHECK].copy_from_slice(&check);
        Some(())
    }

    /// The first frame that starts at `offset` or later, and ends within the file.
    pub(super) fn find(&self, file: &[u8], offset: usize) -> Option<Frame> {
        (offset..file.len()).find_map(|start| {
            let (header, rest) = file[start..].split_first_chunk::<HEADER>()?;
            let (length, number) = (integer(&header[LENGTH]), integer(&header[NUMBER]));
            let is_frame = length <= rest.len() as u64
                && number < FRAME_LIMIT
                && header[HEADER_CHECK] == self.header_check(header, start as u64);
            is_frame.then(|| {
                let synced = number.saturating_sub(integer(&header[UNSYNCED]));
                Frame { number, synced, span: start..start + HEADER + length as usize }
            })
        })
    }

    /// A frame's records, decrypted where they lie.
    pub(super) fn open<'a>(
        &self,
        file: &'a mut [u8],
        frame: &Frame,
    ) -> Result<&'a [u8], FrameError> {
        let (header, payload) = file[frame.span.clone()].split_at_mut(HEADER);
        if header[PAYLOAD_CHECK] != self.payload_check(payload) {
            return Err(FrameError::Checksum);
        }
        let Some(cipher) = &self.cipher else { return Ok(payload) };
        cipher.open(frame.number, &header[..UNSYNCED.end], payload).ok_or(FrameError::Forged)
    }

    fn payload_check(&self, payload: &[u8]) -> [u8; 4] {
        let mut hasher = self.salted.clone();
        hasher.update(payload);
        hasher.finalize().to_le_bytes()
    }

    fn header_check(&self, header: &[u8], offset: u64) -> [u8; 4] {
        let mut covered = [0; HEADER_CHECK.start + 8];
        let (fields, position) = covered.split_at_mut(HEADER_CHECK.start);
        fields.copy_from_slice(&header[..HEADER_CHECK.start]);
        position.copy_from_slice(&offset.to_le_bytes());
        self.payload_check(&covered)
    }
}

/// Up to eight little-endian bytes.
fn integer(bytes: &[u8]) -> u64 {
    let mut padded = [0; 8];
    padded[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(padded)
}
