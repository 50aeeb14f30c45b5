//! Reading a directory: creating, migrating, opening, verifying or salvaging the store in it.

use super::disk::Directory;
use super::file_system::{Access, LOCK_FILE};
use super::log::manifest::{self, DRAFT, MANIFEST, MAX_FILE};
use super::log::{self, Log, Loss, Mode, Recovery};
use super::memory_disk::MemoryDisk;
use super::replay::{Image, Replay};
use super::store::StoreOptions;
use super::v1::{self, Migration};
use super::{Result, check};
use crate::clock::Clock;
use crate::error::StoreError;
use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

/// Files that a directory may have and still count as empty.
const IGNORED_FILES: [&str; 4] = [DRAFT, LOCK_FILE, "lost+found", ".DS_Store"];

/// A store that has been read.
pub(super) struct Opened {
    pub(super) log: Log,
    pub(super) image: Image,
    pub(super) was_closed: bool,
}

/// What a salvage found to be damaged.
#[derive(Default)]
pub(super) struct Damage {
    pub(super) losses: Vec<Loss>,
    /// The segments that could not be read at all, and are not part of the log.
    pub(super) unreadable: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Empty,
    Version1,
    Current,
}

/// A locked directory, and the settings for reading it.
pub(super) struct Opener<'o> {
    directory: Directory,
    listing: Vec<(String, u64)>,
    layout: Layout,
    options: &'o StoreOptions,
    clock: &'o Clock,
}

impl<'o> Opener<'o> {
    pub(super) fn new(
        directory: Directory,
        options: &'o StoreOptions,
        clock: &'o Clock,
    ) -> Result<Self> {
        let listing = directory.list()?;
        let layout = layout(&directory, &listing)?;
        Ok(Self { directory, listing, layout, options, clock })
    }

    /// Looks at `directory` with the same settings.
    fn at(&self, directory: &Directory) -> Result<Self> {
        Self::new(directory.clone(), self.options, self.clock)
    }

    pub(super) fn open(&self, access: Access) -> Result<Opened> {
        match (self.layout, access) {
            (Layout::Empty, Access::Create) => self.create(),
            (Layout::Empty, _) => Err(self.not_found()),
            (Layout::Version1, Access::ReadOnly) => {
                let copy =
                    Directory::new(Arc::new(MemoryDisk::of(&self.directory)), &self.directory.path);
                self.read_version_1(Mode::Strict)?.copy_to(copy.clone(), self.options.of_log())?;
                self.at(&copy)?.open(access)
            }
            (Layout::Version1, _) => {
                self.migrate(Mode::Strict)?;
                self.at(&self.directory)?.open(access)
            }
            (Layout::Current, _) => {
                let (recovery, image) = self.replay()?;
                let was_closed = recovery.was_closed();
                if access == Access::ReadOnly {
                    return Ok(Opened { log: recovery.into_read_only(), image, was_closed });
                }
                let log = recovery.resume()?;
                // A migration may have crashed after saving the new manifest, and before removing
                // the old segments.
                self.remove_files(v1::is_segment)?;
                Ok(Opened { log, image, was_closed })
            }
        }
    }

    fn not_found(&self) -> StoreError {
        StoreError::NotFound { dir: self.directory.path.clone() }
    }

    fn create(&self) -> Result<Opened> {
        let provider = self.options.provider.as_ref();
        let key = provider.map(|provider| Log::new_key(&self.directory, provider)).transpose()?;
        self.directory.lock_for_writing()?;
        let log = Log::create(self.directory.clone(), key, self.options.of_log());
        log.publish()?;
        Ok(Opened { log, image: Replay::new(Mode::Strict).finish(self.clock), was_closed: true })
    }

    fn recovery(&self, mode: Mode) -> Result<Recovery> {
        let (provider, options) = (self.options.provider.as_ref(), self.options.of_log());
        Recovery::new(self.directory.clone(), &self.listing, provider, mode, options)
    }

    fn replay(&self) -> Result<(Recovery, Image)> {
        let (mut recovery, mut replay) = (self.recovery(Mode::Strict)?, Replay::new(Mode::Strict));
        recovery.replay(|log, records| replay.apply(log, records))?;
        Ok((recovery, replay.finish(self.clock)))
    }

    /// Checks every byte that is in use, and changes nothing.
    pub(super) fn verify(&self) -> Result<()> {
        match self.layout {
            Layout::Empty => return Err(self.not_found()),
            Layout::Version1 => return self.read_version_1(Mode::Strict).map(drop),
            Layout::Current => {}
        }
        let (recovery, mut image) = self.replay()?;
        let mut losses = recovery.damaged_copies()?;
        losses.extend(check::remove_damaged(&recovery, &mut image.queues)?);
        losses.first().map_or(Ok(()), |loss| Err(loss.to_error()))
    }

    /// Opens the store without what is damaged. Until it gets a checkpoint, it stays damaged.
    pub(super) fn salvage(&self) -> Result<(Opened, Damage)> {
        match self.verify() {
            Ok(()) => return Ok((self.open(Access::Existing)?, Damage::default())),
            Err(StoreError::Damaged { .. } | StoreError::Tampered { .. }) => {}
            Err(error) => return Err(error),
        }
        if self.layout == Layout::Version1 {
            let damage = Damage { losses: self.migrate(Mode::Salvage)?, ..Damage::default() };
            return Ok((self.at(&self.directory)?.open(Access::Existing)?, damage));
        }
        let (mut recovery, mut replay) =
            (self.recovery(Mode::Salvage)?, Replay::new(Mode::Salvage));
        recovery.replay(|log, records| replay.apply(log, records))?;
        let indexes = mem::take(&mut replay.damaged_indexes);
        if !recovery.is_checkpoint_intact() || !indexes.is_empty() {
            replay = Replay::new(Mode::Salvage);
            recovery.replay_everything(|log, records| replay.apply(log, records))?;
        }
        let mut image = replay.finish(self.clock);
        let mut losses = recovery.losses();
        losses.extend(recovery.damaged_copies()?);
        let index_losses = indexes.iter().map(|at| recovery.blob_loss(*at, "an index is damaged"));
        for loss in index_losses.chain(check::remove_damaged(&recovery, &mut image.queues)?) {
            // A blob in a damaged frame has been reported with that frame.
            if !losses
                .iter()
                .any(|known| known.file == loss.file && known.bytes.contains(&loss.bytes.start))
            {
                losses.push(loss);
            }
        }
        let (log, mut unreadable) = recovery.resume_after_damage()?;
        unreadable.extend(self.files(v1::is_segment).map(String::from));
        Ok((Opened { log, image, was_closed: false }, Damage { losses, unreadable }))
    }

    fn read_version_1(&self, mode: Mode) -> Result<Migration> {
        Migration::read(self.directory.clone(), &self.listing, self.options.provider.as_ref(), mode)
    }

    /// Converts a version 1 store, and returns what a salvage had to skip.
    fn migrate(&self, mode: Mode) -> Result<Vec<Loss>> {
        let mut migration = self.read_version_1(mode)?;
        let losses = mem::take(&mut migration.losses);
        let is_partial_copy = |name: &str| name == DRAFT || log::is_log_file(name);
        self.directory.lock_for_writing()?;
        self.remove_files(is_partial_copy)?;
        let Err(error) = migration.copy_to(self.directory.clone(), self.options.of_log()) else {
            return v1::remove_segments(&self.directory, &losses).map(|()| losses);
        };
        // The failure may have come after the new manifest took effect.
        if let Some(now) = self.at(&self.directory).ok().filter(|it| it.layout == Layout::Version1)
        {
            // The next attempt removes whatever is left.
            _ = now.remove_files(is_partial_copy);
        }
        let StoreError::DiskFull { .. } = error else { return Err(error) };
        let needed = Some(self.read_version_1(mode)?.space_needed(self.options.of_log())?);
        Err(StoreError::DiskFull { path: self.directory.path.clone(), needed })
    }

    fn files(&self, condition: impl Fn(&str) -> bool) -> impl Iterator<Item = &str> {
        self.listing.iter().map(|(name, _)| &**name).filter(move |name| condition(name))
    }

    fn remove_files(&self, condition: impl Fn(&str) -> bool) -> Result<()> {
        self.files(condition).try_for_each(|name| self.directory.remove(name))
    }
}

/// Finds out which format a directory is in, even if its manifest is damaged or missing.
fn layout(directory: &Directory, listing: &[(String, u64)]) -> Result<Layout> {
    let mut names = listing.iter().map(|(name, _)| name);
    let length = listing.iter().find(|(name, _)| name == MANIFEST).map(|(_, length)| *length);
    let bytes = length.map(|it| directory.open(MANIFEST)?.read(0, it.min(MAX_FILE))).transpose()?;
    let has_old = names.clone().any(|name| v1::is_segment(name));
    let has_new = names.clone().any(|name| log::segment_named(name).is_some());
    let says_old = bytes.as_deref().and_then(manifest::version) == Some(1);
    match &bytes {
        Some(bytes) if manifest::is_current(bytes) => Ok(Layout::Current),
        // A directory has segments of both formats while it is being migrated.
        _ if (has_old && !has_new) || (says_old && (has_old || !has_new)) => Ok(Layout::Version1),
        _ if has_new || bytes.is_some() => Ok(Layout::Current),
        _ => match names.find(|name| !IGNORED_FILES.contains(&name.as_str())) {
            Some(found) => {
                Err(StoreError::NotAStore { dir: directory.path.clone(), found: found.clone() })
            }
            None => Ok(Layout::Empty),
        },
    }
}
