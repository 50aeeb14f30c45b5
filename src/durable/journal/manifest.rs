//! The file that says which segments make up the journal, and holds the wrapped data key.

use super::cipher::{DataKey, Provider};
use super::directory::LOCK_FILE;
use super::disk::{File, Folder};
use super::segment::{Codec, FRAME_LIMIT, PREAMBLE, SEGMENT_LIMIT, Segment};
use super::{Result, VERSION};
use crate::error::StoreError;
use serde::{Deserialize, Serialize};
use std::error::Error;
use std::iter;

pub(super) const MANIFEST: &str = "inqueue.manifest";
const DRAFT: &str = "inqueue.manifest.new";
const MAGIC: &[u8; 8] = b"inqueueM";
const CHECKSUM: usize = 4;

/// What a directory may hold and still count as empty.
const CLUTTER: [&str; 4] = [DRAFT, LOCK_FILE, "lost+found", ".DS_Store"];

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The number of the frame that the first segment starts with.
    pub(super) first_frame: u64,
    /// All frames below this number are known to have reached the disk.
    pub(super) synced: u64,
    /// Oldest first.
    pub(super) segments: Vec<Segment>,
    wrapped_key: Option<Vec<u8>>,
}

impl Manifest {
    fn is_possible(&self) -> bool {
        self.first_frame.max(self.synced) < FRAME_LIMIT
            && self.segments.is_sorted_by(|a, b| a.number < b.number)
            && self.segments.last().is_none_or(|last| last.number < SEGMENT_LIMIT)
    }
}

/// The manifest, and the key that signs it.
pub(super) struct Catalog {
    pub(super) manifest: Manifest,
    pub(super) key: Option<DataKey>,
}

impl Catalog {
    /// Reads the catalog or, in an empty directory, makes one. The file holds two copies, since
    /// the data key is in no other place. A `salvage` needs only one of them.
    pub(super) fn load(
        folder: &Folder,
        provider: Option<&Provider>,
        salvage: bool,
    ) -> Result<Self> {
        let Some(file) = folder.read(MANIFEST)? else { return Self::create(folder, provider) };
        let (first, second) = file.split_at(file.len() / 2);
        match Self::decode(folder, first, provider) {
            Err(error) if salvage => {
                let retry = |outcome: Result<Self>, copy| {
                    outcome.or_else(|_| Self::decode(folder, copy, provider))
                };
                intact_copies(&file).fold(Err(error), retry)
            }
            Err(StoreError::NewerFormat { .. })
                if intact_copies(&file).any(|copy| copy.starts_with(&heading())) =>
            {
                Err(folder.damaged(MANIFEST, MAGIC.len(), "its two copies differ"))
            }
            Ok(_) if !salvage && first != second => {
                Err(folder.damaged(MANIFEST, first.len(), "its two copies differ"))
            }
            outcome => outcome,
        }
    }

    /// Makes up a catalog for the segments of a plain store that has lost its manifest.
    pub(super) fn infer(folder: &Folder) -> Result<Self> {
        let mut manifest = Manifest::default();
        for number in segment_numbers(folder)? {
            let file = folder.read(&Segment::new(number).name())?.unwrap_or_default();
            let (segment, encrypted) = Segment::claimed_by(number, &file);
            if encrypted {
                return Err(folder.damaged(
                    MANIFEST,
                    0,
                    "the only copies of the data key are lost",
                ));
            }
            manifest.segments.push(segment);
        }
        Ok(Self { manifest, key: None })
    }

    /// Lists the segments that are newer than the manifest, and returns whether there were any.
    /// A segment is listed before it gets a frame, so no crash leaves one.
    pub(super) fn adopt_later_segments(&mut self, folder: &Folder) -> Result<bool> {
        let segments = &mut self.manifest.segments;
        let (listed, last) = (segments.len(), segments.last().map(|last| last.number));
        for number in segment_numbers(folder)?.into_iter().filter(|&number| Some(number) > last) {
            let file = folder.read(&Segment::new(number).name())?.unwrap_or_default();
            if file.iter().skip(PREAMBLE).any(|&byte| byte != 0) {
                segments.push(Segment::claimed_by(number, &file).0);
            }
        }
        Ok(segments.len() > listed)
    }

    fn create(folder: &Folder, provider: Option<&Provider>) -> Result<Self> {
        if !segment_numbers(folder)?.is_empty() {
            return Err(folder.damaged(MANIFEST, 0, "the file is missing"));
        }
        if let Some(found) = folder.list()?.into_iter().find(|name| !CLUTTER.contains(&&**name)) {
            return Err(StoreError::NotAStore { dir: folder.path.clone(), found });
        }
        let mut catalog = Self { manifest: Manifest::default(), key: None };
        if let Some(provider) = provider {
            let key = DataKey::generate(provider).map_err(refused(folder))?;
            catalog.manifest.wrapped_key = Some(key.wrap(provider).map_err(refused(folder))?);
            catalog.key = Some(key);
        }
        catalog.save(folder)?;
        Ok(catalog)
    }

    fn decode(folder: &Folder, copy: &[u8], provider: Option<&Provider>) -> Result<Self> {
        let damaged = |problem| folder.damaged(MANIFEST, 0, problem);
        let (file, dir) = (folder.path.join(MANIFEST), folder.path.clone());
        let version = copy.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk);
        let version = u16::from_le_bytes(*version.ok_or_else(|| damaged("it is not a manifest"))?);
        if version > VERSION {
            return Err(StoreError::NewerFormat { file, version });
        }
        let (checked, _) = (copy.split_last_chunk())
            .filter(|(checked, check)| crc32fast::hash(checked).to_le_bytes() == **check)
            .ok_or_else(|| damaged("its checksum is wrong"))?;
        let body = checked.get(MAGIC.len() + 2..).unwrap_or_default();
        let (manifest, signature) = postcard::take_from_bytes::<Manifest>(body)
            .ok()
            .filter(|(it, _)| it.is_possible())
            .ok_or_else(|| damaged("it is malformed"))?;
        let key = match (&manifest.wrapped_key, provider) {
            (None, None) => None,
            (None, Some(_)) => return Err(StoreError::NotEncrypted { dir }),
            (Some(_), None) => return Err(StoreError::KeyMissing { dir }),
            (Some(key), Some(provider)) => {
                Some(DataKey::unwrap(key, provider).map_err(refused(folder))?)
            }
        };
        let signed = &checked[..checked.len() - signature.len()];
        if !key.as_ref().map_or(signature.is_empty(), |key| key.has_signed(signed, signature)) {
            return Err(StoreError::Tampered { file, offset: 0 });
        }
        Ok(Self { manifest, key })
    }

    /// Replaces the file in one step.
    pub(super) fn save(&self, folder: &Folder) -> Result<()> {
        let mut copy =
            postcard::to_extend(&self.manifest, heading()).expect("a `Vec` takes any bytes");
        copy.extend(self.key.as_ref().map(|key| key.sign(&copy)).unwrap_or_default());
        copy.extend(crc32fast::hash(&copy).to_le_bytes());
        folder.create(DRAFT, &copy.repeat(2))?;
        folder.rename(DRAFT, MANIFEST)?;
        folder.sync()
    }

    /// Adds an empty segment. Its file is on the disk before the manifest names it.
    pub(super) fn extend(&mut self, folder: &Folder, number: u64) -> Result<(File, Codec)> {
        let segment = Segment::new(number);
        let file = folder.create(&segment.name(), &segment.preamble(self.key.is_some()))?;
        folder.sync()?;
        self.manifest.segments.push(segment);
        self.save(folder)?;
        Ok((file, segment.codec(self.key.as_ref())))
    }

    #[cfg(feature = "encryption")]
    pub(super) fn set_wrapped_key(&mut self, wrapped: Vec<u8>) {
        self.manifest.wrapped_key = Some(wrapped);
    }
}

/// What each copy that this release writes begins with.
fn heading() -> Vec<u8> {
    [MAGIC, &VERSION.to_le_bytes()[..]].concat()
}

/// The copies in a manifest that have good checksums, whatever the file has lost or gained.
fn intact_copies(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    let second = file.windows(MAGIC.len()).rposition(|bytes| bytes == MAGIC);
    iter::once(0).chain(second).filter_map(|start| {
        let (rest, mut hasher) = (&file[start..], crc32fast::Hasher::new());
        let checked = rest.windows(1 + CHECKSUM).position(|bytes| {
            hasher.update(&bytes[..1]);
            bytes[1..] == hasher.clone().finalize().to_le_bytes()
        })?;
        Some(&rest[..checked + 1 + CHECKSUM])
    })
}

/// The segments in the directory, in order, whether or not the manifest lists them.
pub(super) fn segment_numbers(folder: &Folder) -> Result<Vec<u64>> {
    let mut numbers = Vec::from_iter(folder.list()?.iter().filter_map(|it| Segment::number_of(it)));
    numbers.sort_unstable();
    Ok(numbers)
}

pub(super) fn refused(folder: &Folder) -> impl FnOnce(Box<dyn Error + Send + Sync>) -> StoreError {
    |cause| StoreError::KeyRefused { dir: folder.path.clone(), cause: cause.into() }
}
