//! The manifest: where recovery starts, how far the log is known to be synced, and the data key.
//!
//! The file holds two copies in slots of equal size. A save overwrites one slot, syncs, and then
//! does the same with the other. So a crash always leaves a whole copy, and saving needs no space.

use crate::durable::cipher::{DataKey, KeyError, Provider};
use crate::durable::disk::{Directory, File};
use crate::durable::{Result, VERSION};
use crate::error::StoreError;
use crate::shard::{Location, Position};
use serde::{Deserialize, Serialize};

pub(in crate::durable) const MANIFEST: &str = "inqueue.manifest";
/// The name of a manifest that is not in force yet.
pub(in crate::durable) const DRAFT: &str = "inqueue.manifest.new";
pub(in crate::durable) const MAGIC: &[u8; 8] = b"inqueueM";

/// A slot's size is a multiple of this, so that the two never share a disk block.
const BLOCK: usize = 4096;

/// The largest manifest that is read. It leaves room for any reasonable wrapped key.
pub(in crate::durable) const MAX_FILE: u64 = 16 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// Increases with each save.
    generation: u64,
    /// Where the latest complete checkpoint starts.
    pub(super) checkpoint: Position,
    /// The blob that lists the segments before the checkpoint which are still in use.
    pub(super) segment_table: Option<Location>,
    /// The log has reached the disk up to here.
    pub(super) synced: Position,
    /// Whether the store was closed, in which case the log ends at `synced`.
    pub(super) is_closed: bool,
    pub(super) wrapped_key: Option<Vec<u8>>,
}

/// What a slot holds after its magic number and version.
#[derive(Serialize, Deserialize)]
struct Signed<'a> {
    manifest: &'a [u8],
    /// Empty if the store is not encrypted.
    signature: &'a [u8],
}

pub(super) struct ManifestFile {
    pub(super) manifest: Manifest,
    /// The open file and the size of its slots, unless the file has yet to be written.
    file: Option<(File, usize)>,
    /// A slot that holds an intact copy. A save overwrites it last.
    intact_slot: usize,
    /// The offset of a slot that is not intact.
    pub(super) damaged_slot: Option<u64>,
}

impl ManifestFile {
    /// A manifest for an empty log. Nothing is written until it is saved.
    pub(super) fn new(wrapped_key: Option<Vec<u8>>) -> Self {
        let manifest = Manifest { wrapped_key, ..Manifest::default() };
        Self { manifest, file: None, intact_slot: 0, damaged_slot: None }
    }

    /// Reads the newest intact copy, and unwraps the data key if there is one.
    pub(super) fn load(
        directory: &Directory,
        length: u64,
        provider: Option<&Provider>,
    ) -> Result<(Self, Option<DataKey>)> {
        let file = directory.open(MANIFEST)?;
        let bytes = file.read(0, length.min(MAX_FILE))?;
        // The second slot is searched for, so that it is found in a file whose length has changed.
        let offsets = (0..bytes.len()).step_by(BLOCK);
        let copies: Vec<_> = offsets.filter_map(|at| Some((at, parse(&bytes[at..])?))).collect();
        let newest = copies.iter().max_by_key(|(_, (manifest, _))| manifest.generation);
        let Some((offset, (manifest, signed))) = newest else {
            return Err(match version(&bytes).filter(|&version| version > VERSION) {
                Some(version) => {
                    StoreError::NewerFormat { file: directory.path.join(MANIFEST), version }
                }
                None => directory.damaged(MANIFEST, 0, "neither of its two copies is intact"),
            });
        };
        let key = unwrap_key(directory, manifest.wrapped_key.as_deref(), provider)?;
        let is_authentic = match &key {
            Some(key) => key.has_signed(signed.manifest, signed.signature),
            None => signed.signature.is_empty(),
        };
        if !is_authentic {
            let file = directory.path.join(MANIFEST);
            return Err(StoreError::Tampered { file, offset: *offset as u64 });
        }
        let slot_size = bytes.len() / 2;
        let has_slots = bytes.len() % (2 * BLOCK) == 0 && [0, slot_size].contains(offset);
        let intact_slot = usize::from(*offset > 0);
        let loaded = Self {
            manifest: manifest.clone(),
            file: has_slots.then_some((file, slot_size)),
            intact_slot,
            damaged_slot: (copies.len() < 2).then_some((slot_size * (1 - intact_slot)) as u64),
        };
        Ok((loaded, key))
    }

    /// Whether the file has been written. A migration writes it last.
    pub(super) fn is_in_force(&self) -> bool {
        self.file.is_some()
    }

    /// Saves the manifest with the changes that `edit` makes. After a failure the file may hold
    /// either version, and the next save is based on the old one.
    pub(super) fn save(
        &mut self,
        directory: &Directory,
        key: Option<&DataKey>,
        edit: impl FnOnce(&mut Manifest),
    ) -> Result<()> {
        self.manifest.generation += 1;
        let mut manifest = self.manifest.clone();
        edit(&mut manifest);
        let mut slot = encode(&manifest, key);
        match &self.file {
            Some((file, slot_size)) if slot.len() <= *slot_size => {
                // The whole slot is overwritten, so that nothing is left of an earlier key.
                slot.resize(*slot_size, 0);
                for _ in 0..2 {
                    let other = 1 - self.intact_slot;
                    file.write((other * slot_size) as u64, &slot)?;
                    file.sync()?;
                    self.intact_slot = other;
                }
            }
            _ => {
                slot.resize(slot.len().next_multiple_of(BLOCK), 0);
                let mut file = directory.create(DRAFT)?;
                file.write(0, &slot.repeat(2))?;
                file.sync()?;
                directory.rename_open(&mut file, DRAFT, MANIFEST)?;
                self.file = Some((file, slot.len()));
                directory.sync()?;
            }
        }
        self.manifest = manifest;
        Ok(())
    }
}

fn encode(manifest: &Manifest, key: Option<&DataKey>) -> Vec<u8> {
    let manifest = postcard::to_allocvec(manifest).expect("a `Vec` takes any bytes");
    let signature = key.map(|key| key.sign(&manifest)).unwrap_or_default();
    let heading = [MAGIC, &VERSION.to_le_bytes()[..]].concat();
    let signed = Signed { manifest: &manifest, signature: &signature };
    let mut slot = postcard::to_extend(&signed, heading).expect("a `Vec` takes any bytes");
    slot.extend(crc32fast::hash(&slot).to_le_bytes());
    slot
}

fn parse(slot: &[u8]) -> Option<(Manifest, Signed<'_>)> {
    version(slot).filter(|&version| version == VERSION)?;
    let (signed, rest) = postcard::take_from_bytes::<Signed>(&slot[MAGIC.len() + 2..]).ok()?;
    let checked = &slot[..slot.len() - rest.len()];
    rest.strip_prefix(&crc32fast::hash(checked).to_le_bytes())?;
    let manifest: Manifest = postcard::from_bytes(signed.manifest).ok()?;
    let is_valid = manifest.generation.max(manifest.synced.0) < 1 << 62
        && manifest.checkpoint <= manifest.synced;
    is_valid.then_some((manifest, signed))
}

/// Whether `file` has an intact copy of a manifest in this release's format.
pub(in crate::durable) fn is_current(file: &[u8]) -> bool {
    (0..file.len()).step_by(BLOCK).any(|offset| parse(&file[offset..]).is_some())
}

/// The format version that a manifest of any version starts with.
pub(in crate::durable) fn version(manifest: &[u8]) -> Option<u16> {
    Some(u16::from_le_bytes(*manifest.strip_prefix(MAGIC)?.first_chunk()?))
}

/// Returns a store's data key, after checking that a provider is given exactly if it has one.
pub(in crate::durable) fn unwrap_key(
    directory: &Directory,
    wrapped: Option<&[u8]>,
    provider: Option<&Provider>,
) -> Result<Option<DataKey>> {
    let dir = directory.path.clone();
    match (wrapped, provider) {
        (None, None) => Ok(None),
        (None, Some(_)) => Err(StoreError::NotEncrypted { dir }),
        (Some(_), None) => Err(StoreError::KeyMissing { dir }),
        (Some(key), Some(provider)) => {
            DataKey::unwrap(key, provider).map(Some).map_err(key_refused(directory))
        }
    }
}

pub(in crate::durable) fn key_refused(
    directory: &Directory,
) -> impl FnOnce(KeyError) -> StoreError {
    |cause| StoreError::KeyRefused { dir: directory.path.clone(), cause: cause.into() }
}
