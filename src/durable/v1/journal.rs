//! Reading the files of a version 1 store: a manifest that lists segments of numbered frames.

use crate::durable::Result;
use crate::durable::cipher::{Cipher, DataKey, Provider};
use crate::durable::disk::Directory;
use crate::durable::log::manifest::{MAGIC, MANIFEST, unwrap_key, version};
use crate::durable::log::{Loss, Mode};
use crate::error::StoreError;
use crc32fast::Hasher;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

/// The length of a segment's header, which ends with its salt.
const SEGMENT_HEADER: usize = 28;
const FRAME_HEADER: usize = 28;
const CHECKSUM: usize = 4;

type Salt = [u8; 16];

#[derive(Default, Deserialize)]
struct Manifest {
    first_frame: u64,
    /// All frames below this number have reached the disk.
    synced: u64,
    /// The number and the salt of each segment, oldest first.
    segments: Vec<(u64, Salt)>,
    wrapped_key: Option<Vec<u8>>,
}

pub(super) struct Journal {
    directory: Directory,
    mode: Mode,
    manifest: Manifest,
    key: Option<DataKey>,
    /// The length of each file in the directory.
    lengths: BTreeMap<String, u64>,
    manifest_loss: Option<Loss>,
}

/// A frame whose header is intact.
struct Frame {
    number: u64,
    /// All frames below this number were on the disk when this one was written.
    synced: u64,
    span: Range<usize>,
}

/// The state of one pass over the frames.
struct Scan {
    /// The number of the frame that should come next.
    expected: u64,
    /// The highest `synced` seen.
    synced: u64,
    /// The file and the offset where the last accepted frame ends.
    end: (String, usize),
    /// What could not be read. Unless this is a salvage, no frame is accepted after the first.
    losses: Vec<Loss>,
    losses_before_end: usize,
}

/// The number of the segment that has this file name.
pub(super) fn segment_number(name: &str) -> Option<u64> {
    name.strip_suffix(".segment")?.parse().ok().filter(|&number| file_name(number) == name)
}

fn file_name(number: u64) -> String {
    format!("{number:016}.segment")
}

fn segment_header(is_encrypted: bool, salt: &Salt) -> Vec<u8> {
    [&b"inqueueS\x01\0"[..], &u16::from(is_encrypted).to_le_bytes(), salt].concat()
}

impl Journal {
    pub(super) fn open(
        directory: Directory,
        listing: &[(String, u64)],
        provider: Option<&Provider>,
        mode: Mode,
    ) -> Result<Self> {
        let lengths = listing.iter().cloned().collect();
        let manifest = Manifest::default();
        let mut journal =
            Self { directory, mode, manifest, key: None, lengths, manifest_loss: None };
        let mut problem = match journal.load_manifest(provider) {
            Ok(()) => None,
            Err(StoreError::Damaged { problem, .. }) if mode == Mode::Salvage => Some(problem),
            Err(error) => return Err(error),
        };
        // A segment is listed before it gets a frame, so no crash leaves frames in an unlisted one.
        let last = journal.manifest.segments.last().map(|&(number, _)| number);
        let numbers = listing.iter().filter_map(|(name, _)| segment_number(name));
        for number in numbers.filter(|&number| Some(number) > last) {
            let file = journal.read(&file_name(number))?.unwrap_or_default();
            let Some((header, frames)) = file.split_at_checked(SEGMENT_HEADER) else { continue };
            let salt = header.last_chunk().copied().unwrap_or_default();
            if journal.key.is_none() && header == segment_header(true, &salt) {
                let problem = "the only copies of the data key are lost";
                return Err(journal.directory.damaged(MANIFEST, 0, problem));
            }
            if frames.iter().any(|&byte| byte != 0) {
                journal.manifest.segments.push((number, salt));
                problem.get_or_insert("it is older than the segments");
            }
        }
        if let Some(problem) = problem {
            if mode == Mode::Strict {
                return Err(journal.directory.damaged(MANIFEST, 0, problem));
            }
            if journal.key.is_none() {
                unwrap_key(&journal.directory, None, provider)?;
            }
            journal.manifest_loss = Some(journal.loss(MANIFEST, 0..0, problem));
        }
        Ok(journal)
    }

    /// The file holds two identical copies, of which a salvage needs only one.
    fn load_manifest(&mut self, provider: Option<&Provider>) -> Result<()> {
        let damaged = |problem| self.directory.damaged(MANIFEST, 0, problem);
        let path = self.directory.path.join(MANIFEST);
        let file = self.read(MANIFEST)?.ok_or_else(|| damaged("the file is missing"))?;
        let second = file.windows(MAGIC.len()).rposition(|bytes| bytes == MAGIC);
        let mut copies = iter::once(0).chain(second).filter_map(|start| checked(&file[start..]));
        let Some(copy) = copies.find(|copy| version(copy) == Some(1)) else {
            return Err(match version(&file).filter(|&it| it > crate::durable::VERSION) {
                Some(version) => StoreError::NewerFormat { file: path, version },
                None => damaged("its checksum is wrong"),
            });
        };
        let (first, second) = file.split_at(file.len() / 2);
        if self.mode == Mode::Strict && (first != second || first.len() != copy.len() + CHECKSUM) {
            return Err(damaged("its two copies differ"));
        }
        let parsed = postcard::take_from_bytes::<Manifest>(&copy[MAGIC.len() + 2..]);
        let (manifest, signature) = parsed.map_err(|_| damaged("it is malformed"))?;
        let key = unwrap_key(&self.directory, manifest.wrapped_key.as_deref(), provider)?;
        let signed = &copy[..copy.len() - signature.len()];
        if !key.as_ref().map_or(signature.is_empty(), |key| key.has_signed(signed, signature)) {
            return Err(StoreError::Tampered { file: path, offset: 0 });
        }
        (self.manifest, self.key) = (manifest, key);
        Ok(())
    }

    /// The data key, and its wrapped form.
    pub(super) fn key(&self) -> Option<(DataKey, Vec<u8>)> {
        self.key.clone().zip(self.manifest.wrapped_key.clone())
    }

    /// The whole of a file, if it exists.
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let read = |&length| self.directory.open(name)?.read(0, length);
        self.lengths.get(name).map(read).transpose()
    }

    fn loss(&self, name: &str, bytes: Range<usize>, problem: &'static str) -> Loss {
        let bytes = bytes.start as u64..bytes.end as u64;
        Loss { file: self.directory.path.join(name), bytes, problem }
    }

    /// Passes each frame's records to `apply`, which returns whether they were well formed.
    /// Returns what a salvage skipped. An interrupted write at the end is not an error.
    pub(super) fn replay(&self, mut apply: impl FnMut(&[u8]) -> Result<bool>) -> Result<Vec<Loss>> {
        let first = self.manifest.segments.first();
        let mut scan = Scan {
            expected: self.manifest.first_frame,
            synced: self.manifest.synced,
            end: (first.map_or(MANIFEST.into(), |&(number, _)| file_name(number)), SEGMENT_HEADER),
            losses: Vec::new(),
            losses_before_end: 0,
        };
        for (number, salt) in &self.manifest.segments {
            self.replay_segment(&file_name(*number), salt, &mut scan, &mut apply)?;
        }
        if scan.synced > scan.expected {
            self.note_missing_frames(&mut scan);
            self.refuse(&scan)?;
        }
        let losses = self.manifest_loss.iter().cloned().chain(scan.losses);
        Ok(losses.filter(|_| self.mode == Mode::Salvage).collect())
    }

    fn replay_segment(
        &self,
        name: &str,
        salt: &Salt,
        scan: &mut Scan,
        apply: &mut impl FnMut(&[u8]) -> Result<bool>,
    ) -> Result<()> {
        let Some(mut file) = self.read(name)? else {
            scan.losses.push(self.loss(name, 0..0, "the file is missing"));
            return self.refuse(scan);
        };
        let header = segment_header(self.key.is_some(), salt);
        if let Some(at) = file.iter().zip(&header).position(|(found, expected)| found != expected) {
            let problem = "it is not the segment that the manifest lists";
            scan.losses.push(self.loss(name, at..SEGMENT_HEADER, problem));
            self.refuse(scan)?;
        } else if file.len() < SEGMENT_HEADER {
            scan.losses.push(self.loss(name, file.len()..file.len(), "the file ends early"));
        }
        let (seed, cipher) = (crc32fast::hash(salt), self.key.as_ref().map(|key| key.cipher(salt)));
        let mut offset = SEGMENT_HEADER;
        while file.iter().skip(offset).any(|&byte| byte != 0) {
            let frame = find_frame(seed, &file, offset);
            let start = frame.as_ref().map_or(file.len(), |frame| frame.span.start);
            if start > offset {
                scan.losses.push(self.loss(name, offset..start, "there is no intact frame"));
            } else if frame.as_ref().is_some_and(|frame| frame.number != scan.expected) {
                self.note_missing_frames(scan);
            }
            let Some(frame) = frame else { break };
            offset = frame.span.end;
            scan.synced = scan.synced.max(frame.synced);
            if self.mode == Mode::Strict && !scan.losses.is_empty() {
                continue;
            }
            let (header, payload) = file[frame.span.clone()].split_at_mut(FRAME_HEADER);
            if header[20..24] != checksum(seed, &[payload]) {
                scan.losses.push(self.loss(name, frame.span, "a checksum is wrong"));
                if self.mode == Mode::Strict {
                    continue;
                }
            } else if let Some(records) = decrypt(cipher.as_ref(), &frame, header, payload) {
                if !apply(records)? {
                    scan.losses.push(self.loss(name, frame.span, "a record is malformed"));
                    self.refuse(scan)?;
                }
            } else if self.mode == Mode::Salvage {
                scan.losses.push(self.loss(name, frame.span, "a frame fails authentication"));
            } else {
                let file = self.directory.path.join(name);
                return Err(StoreError::Tampered { file, offset: start as u64 });
            }
            scan.expected = scan.expected.max(frame.number + 1);
            (scan.end, scan.losses_before_end) = ((name.into(), offset), scan.losses.len());
        }
        Ok(())
    }

    /// Notes that frames are missing after the last one, unless a loss there already explains it.
    fn note_missing_frames(&self, scan: &mut Scan) {
        if scan.losses.len() == scan.losses_before_end {
            let (name, offset) = &scan.end;
            scan.losses.push(self.loss(name, *offset..*offset, "frames are missing"));
        }
    }

    /// Fails with the first loss, unless this is a salvage.
    fn refuse(&self, scan: &Scan) -> Result<()> {
        let loss = scan.losses.first().filter(|_| self.mode == Mode::Strict);
        loss.map_or(Ok(()), |loss| Err(loss.to_error()))
    }
}

/// The shortest start of `bytes` that is followed by its own checksum.
fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let mut hasher = Hasher::new();
    let last = bytes.windows(1 + CHECKSUM).position(|window| {
        hasher.update(&window[..1]);
        window[1..] == hasher.clone().finalize().to_le_bytes()
    })?;
    Some(&bytes[..=last])
}

fn checksum(seed: u32, parts: &[&[u8]]) -> [u8; CHECKSUM] {
    let mut hasher = Hasher::new_with_initial(seed);
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize().to_le_bytes()
}

/// The first frame that starts at `offset` or later, and ends within the file.
fn find_frame(seed: u32, file: &[u8], offset: usize) -> Option<Frame> {
    (offset..file.len()).find_map(|start| {
        let (header, rest) = file[start..].split_first_chunk::<FRAME_HEADER>()?;
        let word = |at: usize| u64::from_le_bytes(header.as_chunks().0[at]);
        let (length, number, unsynced) = (word(0), word(1), word(2) as u32);
        let is_frame = length <= rest.len() as u64
            && number < 1 << 62
            && header[24..] == checksum(seed, &[&header[..24], &(start as u64).to_le_bytes()]);
        is_frame.then(|| Frame {
            number,
            synced: number.saturating_sub(unsynced.into()),
            span: start..start + FRAME_HEADER + length as usize,
        })
    })
}

/// A frame's records. `None` if they fail authentication.
fn decrypt<'a>(
    cipher: Option<&Cipher>,
    frame: &Frame,
    header: &[u8],
    payload: &'a mut [u8],
) -> Option<&'a [u8]> {
    match cipher {
        Some(cipher) => cipher.open(frame.number, &header[..20], payload),
        None => Some(payload),
    }
}
