//! Reading the journal back, and telling a torn tail from damage.
//!
//! A power cut can drop or garble any frame that had not been synced, and keep later ones. So
//! each frame, and the manifest, vouches for how many frames were synced before it. A break in
//! the run of frames is damage if anything vouches for the frame that is missing, and otherwise
//! is where the journal ends.

use super::Result;
use super::cipher::Provider;
use super::disk::Folder;
use super::log::Journal;
use super::manifest::{Catalog, MANIFEST, segment_numbers};
use super::segment::{FrameError, PREAMBLE, Segment};
use crate::error::StoreError;
use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;

/// What to do about damage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Refuse,
    Salvage,
}

/// The reader's answer to records that it cannot decode.
pub(crate) struct Unreadable;

/// A part of a store that a salvage could not read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// The file, under the name that it had. A damaged segment is kept, with `.damaged` added.
    pub file: PathBuf,
    /// The bytes that were skipped. It is empty where bytes are missing.
    pub bytes: Range<u64>,
    /// What was wrong.
    pub problem: &'static str,
}

/// A position in the manifest's segments.
#[derive(Clone, Copy)]
struct Place {
    segment: usize,
    offset: usize,
}

/// A journal that has been read, and not yet changed.
pub(crate) struct Recovery {
    folder: Folder,
    catalog: Catalog,
    mode: Mode,
    /// The number of the frame that should come next.
    expected: u64,
    /// The end of the last frame that was accepted.
    end: Place,
    /// How many frames something vouches for.
    vouched: u64,
    /// The accepted frames that nothing vouches for.
    doubtful: VecDeque<(u64, Place)>,
    /// The first break, unless salvaging.
    broken: Option<StoreError>,
    lengths: Vec<u64>,
    losses: Vec<Loss>,
    losses_before_end: usize,
}

impl Recovery {
    /// Gives each frame's records to `apply`, in order.
    pub(crate) fn read(
        folder: Folder,
        provider: Option<&Provider>,
        mode: Mode,
        mut apply: impl FnMut(&[u8]) -> Result<(), Unreadable>,
    ) -> Result<Self> {
        let mut losses = Vec::new();
        let mut catalog = match Catalog::load(&folder, provider, mode == Mode::Salvage) {
            Err(StoreError::Damaged { problem, .. }) if mode == Mode::Salvage => {
                losses.push(Loss { file: folder.path.join(MANIFEST), bytes: 0..0, problem });
                let inferred = Catalog::infer(&folder)?;
                if provider.is_some() {
                    return Err(StoreError::NotEncrypted { dir: folder.path });
                }
                inferred
            }
            outcome => outcome?,
        };
        if catalog.adopt_later_segments(&folder)? {
            let problem = "it is older than the segments";
            if mode == Mode::Refuse {
                return Err(folder.damaged(MANIFEST, 0, problem));
            }
            losses.push(Loss { file: folder.path.join(MANIFEST), bytes: 0..0, problem });
        }
        let mut recovery = Self {
            expected: catalog.manifest.first_frame,
            vouched: catalog.manifest.synced,
            end: Place { segment: 0, offset: PREAMBLE },
            doubtful: VecDeque::new(),
            broken: None,
            lengths: Vec::new(),
            folder,
            catalog,
            mode,
            losses,
            losses_before_end: 0,
        };
        for index in 0..recovery.catalog.manifest.segments.len() {
            recovery.read_segment(index, &mut apply)?;
        }
        if recovery.vouched > recovery.expected {
            recovery.note_gap();
            recovery.broken.take().map_or(Ok(()), Err)?;
        }
        Ok(recovery)
    }

    fn read_segment(
        &mut self,
        index: usize,
        apply: &mut impl FnMut(&[u8]) -> Result<(), Unreadable>,
    ) -> Result<()> {
        let segment = self.catalog.manifest.segments[index];
        let file = self.folder.read(&segment.name())?;
        self.lengths.push(file.as_ref().map_or(0, Vec::len) as u64);
        let Some(mut file) = file else { return self.damage(index, 0..0, "the file is missing") };
        let preamble = segment.preamble(self.catalog.key.is_some());
        if let Some(at) = file.iter().zip(&preamble).position(|(found, due)| found != due) {
            self.damage(index, at..PREAMBLE, "it is not the segment that the manifest lists")?;
        } else if file.len() < PREAMBLE {
            self.note_break(index, file.len()..file.len(), "the file ends early");
        }
        let codec = segment.codec(self.catalog.key.as_ref());
        let mut offset = PREAMBLE;
        while file.iter().skip(offset).any(|&byte| byte != 0) {
            let frame = codec.find(&file, offset);
            let start = frame.as_ref().map_or(file.len(), |frame| frame.span.start);
            if start > offset {
                self.note_break(index, offset..start, "there is no intact frame");
            } else if frame.as_ref().is_some_and(|frame| frame.number != self.expected) {
                self.note_gap();
            }
            let Some(frame) = frame else { break };
            offset = frame.span.end;
            self.vouched = self.vouched.max(frame.synced);
            if self.broken.is_some() {
                continue;
            }
            match codec.open(&mut file, &frame).map(&mut *apply) {
                Ok(Ok(())) => {}
                Ok(Err(Unreadable)) => self.damage(index, frame.span, "a record is malformed")?,
                Err(FrameError::Checksum) => {
                    self.note_break(index, frame.span, "a checksum is wrong")
                }
                Err(FrameError::Forged) if self.mode == Mode::Salvage => {
                    self.note_break(index, frame.span, "a frame fails authentication");
                }
                Err(FrameError::Forged) => {
                    let file = self.folder.path.join(segment.name());
                    return Err(StoreError::Tampered { file, offset: start as u64 });
                }
            }
            if self.broken.is_none() {
                self.accept(frame.number, Place { segment: index, offset: start }, offset);
            }
        }
        Ok(())
    }

    fn accept(&mut self, frame: u64, start: Place, end: usize) {
        self.expected = self.expected.max(frame + 1);
        self.end = Place { offset: end, ..start };
        self.losses_before_end = self.losses.len();
        self.doubtful.push_back((frame, start));
        while self.doubtful.front().is_some_and(|&(frame, _)| frame < self.vouched) {
            self.doubtful.pop_front();
        }
    }

    /// Notes something that a crash cannot have caused.
    fn damage(&mut self, segment: usize, bytes: Range<usize>, problem: &'static str) -> Result<()> {
        self.note_break(segment, bytes, problem);
        self.broken.take().map_or(Ok(()), Err)
    }

    /// Notes that frames are missing after the last one, unless a loss there already explains it.
    fn note_gap(&mut self) {
        let Place { segment, offset } = self.end;
        if self.losses.len() == self.losses_before_end {
            self.note_break(segment, offset..offset, "frames are missing");
        }
    }

    /// Notes something that may be a torn tail.
    fn note_break(&mut self, segment: usize, bytes: Range<usize>, problem: &'static str) {
        let name = self.name(segment);
        if self.mode == Mode::Salvage {
            let bytes = bytes.start as u64..bytes.end as u64;
            self.losses.push(Loss { file: self.folder.path.join(name), bytes, problem });
        } else if self.broken.is_none() {
            self.broken = Some(self.folder.damaged(&name, bytes.start, problem));
        }
    }

    fn name(&self, segment: usize) -> String {
        self.catalog.manifest.segments.get(segment).map_or(MANIFEST.into(), |found| found.name())
    }

    /// What a salvage skipped.
    pub(crate) fn losses(&self) -> &[Loss] {
        &self.losses
    }

    /// Cuts any torn tail, and starts a new segment. After a salvage the damage is still there,
    /// until the caller has restated everything and reclaimed what came before.
    pub(crate) fn resume(mut self, segment_size: u64) -> Result<Journal> {
        let present = segment_numbers(&self.folder)?;
        let listed = self.catalog.manifest.segments.iter().map(|segment| segment.number);
        let number = listed.chain(present.iter().copied()).max().unwrap_or(0) + 1;
        if self.mode == Mode::Refuse {
            self.settle_tail()?;
        }
        let Self { folder, mut catalog, expected, vouched, lengths, losses, .. } = self;
        let next_frame = expected.max(vouched);
        catalog.manifest.synced = next_frame;
        let active = catalog.extend(&folder, number)?;
        let segments = &catalog.manifest.segments;
        for stray in present {
            if segments.binary_search_by_key(&stray, |segment| segment.number).is_err() {
                folder.remove(&Segment::new(stray).name())?;
            }
        }
        let damaged = losses.into_iter().map(|loss| loss.file).collect();
        Ok(Journal::new(folder, catalog, lengths, damaged, active, next_frame, segment_size))
    }

    /// Drops what follows the last frame, and makes sure of the doubtful ones. They are written
    /// again, because after a failed sync the system may show bytes that it will never store.
    fn settle_tail(&mut self) -> Result<()> {
        let Place { segment: last, offset: end } = self.end;
        let is_empty = end == PREAMBLE;
        let kept = if is_empty { 0 } else { last + 1 };
        self.catalog.manifest.segments.truncate(kept);
        self.lengths.truncate(kept);
        let from = self.doubtful.front().map_or(self.end, |&(_, place)| place);
        for index in from.segment..kept {
            let name = self.name(index);
            let file = self.folder.read(&name)?.unwrap_or_default();
            let start = if index == from.segment { from.offset } else { PREAMBLE };
            let end = if index == last { end } else { file.len() };
            let changed = || self.folder.damaged(&name, start, "it changed while being read");
            self.folder.replace_end(&name, start, file.get(start..end).ok_or_else(changed)?)?;
            self.lengths[index] = end as u64;
        }
        Ok(())
    }
}
