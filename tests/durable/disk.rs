//! A disk in memory, which can be copied as a crash would leave it, and made to fail.
#![allow(dead_code, reason = "two test programs share it, and each uses a part")]

use fastrand::Rng;
use inqueue::simulation::{Disk, DiskFile};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Io {
    Create,
    Write,
    Allocate,
    Truncate,
    Sync,
    Rename,
    Remove,
    SyncDirectory,
    Open,
    Read,
}

/// Runs before a call, and may refuse it.
type Hook = Arc<dyn Fn(Io, &FakeDisk) -> io::Result<()> + Send + Sync>;

#[derive(Clone, Default)]
pub struct FakeDisk {
    state: Arc<Mutex<Image>>,
    hook: Arc<Mutex<Option<Hook>>>,
    read_hook: Arc<Mutex<Option<Hook>>>,
}

/// A name, and the file that it leads to.
type Link = (String, usize);

/// Everything on a disk and in its cache, at one moment.
#[derive(Clone, Default)]
pub struct Image {
    files: BTreeMap<usize, File>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// Each unsynced change to the directory: the name that went, and the one that came.
    renamings: Vec<(Option<String>, Option<Link>)>,
    created: usize,
    /// How many more bytes the files may take, if there is a limit.
    free: Option<usize>,
    /// Whether another program takes every byte that is freed.
    has_competitor: bool,
}

#[derive(Clone, Default)]
struct File {
    cached: Vec<u8>,
    synced: Vec<u8>,
    dirty: Vec<Range<usize>>,
}

impl FakeDisk {
    /// Limits how many more bytes the files may take. Removing a file frees its bytes.
    pub fn set_free_space(&self, bytes: Option<usize>) {
        let mut state = self.state();
        (state.free, state.has_competitor) = (bytes, false);
    }

    /// Has another program take all free space, now and whenever some is freed.
    pub fn keep_full(&self) {
        let mut state = self.state();
        (state.free, state.has_competitor) = (Some(0), true);
    }

    /// Sets the hook for opening and reading files.
    pub fn on_read(&self, hook: impl Fn(Io, &FakeDisk) -> io::Result<()> + Send + Sync + 'static) {
        *self.read_hook.lock().unwrap() = Some(Arc::new(hook));
    }

    /// Edits a file behind the back of whoever has it open.
    pub fn corrupt(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut state = self.state();
        let id = state.id(name).unwrap();
        let file = state.files.get_mut(&id).unwrap();
        edit(&mut file.cached);
        file.synced = file.cached.clone();
    }

    /// Sets the hook for the calls that change the disk.
    pub fn on_call(&self, hook: impl Fn(Io, &FakeDisk) -> io::Result<()> + Send + Sync + 'static) {
        *self.hook.lock().unwrap() = Some(Arc::new(hook));
    }

    /// Copies the disk before each call from now on.
    pub fn images(&self) -> mpsc::Receiver<Image> {
        let (images, taken) = mpsc::channel();
        self.on_call(move |_, disk| images.send(disk.image()).map_err(io::Error::other));
        taken
    }

    pub fn clear_hook(&self) {
        *self.hook.lock().unwrap() = None;
        *self.read_hook.lock().unwrap() = None;
    }

    pub fn handle(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    pub fn image(&self) -> Image {
        self.state().clone()
    }

    /// Each file, as a reader sees it.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.state();
        state
            .names
            .iter()
            .map(|(name, id)| (name.clone(), state.files[id].cached.clone()))
            .collect()
    }

    pub fn size(&self) -> usize {
        let state = self.state();
        state.names.values().map(|id| state.files[id].cached.len()).sum()
    }

    pub fn holding(files: BTreeMap<String, Vec<u8>>) -> Self {
        let mut image = Image { created: files.len(), ..Image::default() };
        for (id, (name, bytes)) in files.into_iter().enumerate() {
            image
                .files
                .insert(id, File { cached: bytes.clone(), synced: bytes, dirty: Vec::new() });
            image.names.insert(name, id);
        }
        image.synced_names = image.names.clone();
        image.after_kill()
    }

    fn state(&self) -> MutexGuard<'_, Image> {
        self.state.lock().unwrap()
    }

    fn announce(&self, call: Io) -> io::Result<()> {
        let hook = if matches!(call, Io::Open | Io::Read) { &self.read_hook } else { &self.hook };
        let hook = hook.lock().unwrap().clone();
        hook.map_or(Ok(()), |hook| hook(call, self))
    }
}

impl Image {
    /// The system keeps all that it was given, synced or not.
    pub fn after_kill(&self) -> FakeDisk {
        FakeDisk { state: Arc::new(Mutex::new(self.clone())), ..FakeDisk::default() }
    }

    /// Only what was synced is left.
    pub fn after_total_loss(&self) -> FakeDisk {
        let file = |(name, id): (&String, _)| (name.clone(), self.files[id].synced.clone());
        FakeDisk::holding(self.synced_names.iter().map(file).collect())
    }

    /// Each unsynced change is kept, dropped or garbled, whatever became of the others.
    pub fn after_power_cut(&self, rng: &mut Rng) -> FakeDisk {
        let mut names = self.synced_names.clone();
        for (gone, came) in self.renamings.iter().filter(|_| rng.bool()) {
            gone.iter().for_each(|name| _ = names.remove(name));
            names.extend(came.clone());
        }
        let file = |(name, id)| (name, self.files[&id].after_power_cut(rng));
        FakeDisk::holding(names.into_iter().map(file).collect())
    }

    fn id(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn rename(&mut self, gone: Option<&str>, came: Option<(&str, usize)>) {
        let came = came.map(|(name, id)| (name.to_owned(), id));
        let removed = gone.and_then(|name| self.names.remove(name));
        let unlinked = came.clone().map_or(removed, |(name, id)| self.names.insert(name, id));
        self.release(unlinked.map_or(0, |id| self.files[&id].cached.len()));
        self.renamings.push((gone.map(Into::into), came));
    }

    fn release(&mut self, bytes: usize) {
        if !self.has_competitor {
            self.free = self.free.map(|free| free + bytes);
        }
    }

    /// Changes a file's length, if the disk has room.
    fn resize(&mut self, id: usize, length: impl FnOnce(usize) -> usize) -> io::Result<()> {
        let Some(File { cached, .. }) = self.files.get_mut(&id) else { return Ok(()) };
        let (old, new) = (cached.len(), length(cached.len()));
        if let Some(free) = &mut self.free {
            *free = free.checked_sub(new.saturating_sub(old)).ok_or(ErrorKind::StorageFull)?;
        }
        set_length(cached, new);
        self.release(old.saturating_sub(new));
        Ok(())
    }
}

/// Like `Vec::resize`, which is slow in a debug build.
fn set_length(bytes: &mut Vec<u8>, length: usize) {
    bytes.truncate(length);
    bytes.extend_from_slice(&vec![0; length - bytes.len()]);
}

impl File {
    fn after_power_cut(&self, rng: &mut Rng) -> Vec<u8> {
        let (old, new) = (self.synced.len(), self.cached.len());
        let length = [old, new, new, rng.usize(old.min(new)..=old.max(new))][rng.usize(..4)];
        let mut bytes = self.synced.clone();
        set_length(&mut bytes, length);
        for write in &self.dirty {
            let (outcome, split) = (rng.u8(..8), rng.usize(write.start..=write.end));
            // A separate generator, since the number of bytes that differ depends on random salts.
            let mut noise = rng.fork();
            // Writing a byte's own value over it cannot harm it.
            let changed = |&at: &usize| self.synced.get(at) != Some(&self.cached[at]);
            for at in (write.start..write.end.min(length).min(new)).filter(changed) {
                match outcome {
                    0 => {}
                    1 if at >= split => {}
                    2 if at >= split => bytes[at] = noise.u8(..),
                    _ => bytes[at] = self.cached[at],
                }
            }
        }
        bytes
    }
}

impl Disk for FakeDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let state = self.state();
        let length = |id| state.files[id].cached.len() as u64;
        Ok(state.names.iter().map(|(name, id)| (name.clone(), length(id))).collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.announce(Io::Create)?;
        let mut state = self.state();
        let id = state.created;
        state.created += 1;
        state.files.insert(id, File::default());
        state.rename(None, Some((name, id)));
        Ok(Box::new(Handle { disk: self.clone(), id }))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.announce(Io::Open)?;
        Ok(Box::new(Handle { disk: self.clone(), id: self.state().id(name)? }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.announce(Io::Rename)?;
        let mut state = self.state();
        state.id(from).map(|id| state.rename(Some(from), Some((to, id))))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.announce(Io::Remove)?;
        let mut state = self.state();
        state.id(name).map(|_| state.rename(Some(name), None))
    }

    fn sync(&self) -> io::Result<()> {
        self.announce(Io::SyncDirectory)?;
        let Image { files, names, synced_names, renamings, .. } = &mut *self.state();
        files.retain(|id, _| names.values().any(|named| named == id));
        *synced_names = names.clone();
        renamings.clear();
        Ok(())
    }
}

struct Handle {
    disk: FakeDisk,
    id: usize,
}

impl Handle {
    fn edit(&self, edit: impl FnOnce(&mut File)) {
        self.disk.state().files.get_mut(&self.id).into_iter().next().map(edit);
    }
}

impl DiskFile for Handle {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.disk.announce(Io::Read)?;
        let state = self.disk.state();
        let contents = &state.files.get(&self.id).ok_or(ErrorKind::NotFound)?.cached;
        io::Read::read(&mut contents.get(offset as usize..).unwrap_or_default(), buffer)
    }

    /// A failed write stores the first half of its bytes.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let outcome = self.disk.announce(Io::Write);
        let bytes = if outcome.is_ok() { bytes } else { &bytes[..bytes.len() / 2] };
        let range = offset as usize..offset as usize + bytes.len();
        self.disk.state().resize(self.id, |old| old.max(range.end))?;
        self.edit(|file| {
            file.cached[range.clone()].copy_from_slice(bytes);
            file.dirty.push(range);
        });
        outcome
    }

    fn allocate(&self, length: u64) -> io::Result<()> {
        self.disk.announce(Io::Allocate)?;
        self.disk.state().resize(self.id, |_| length as usize)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.disk.announce(Io::Truncate)?;
        self.disk.state().resize(self.id, |old| old.min(length as usize))
    }

    /// It covers only what was written before it began. As on Linux, one that fails forgets
    /// those writes, which stay readable but are never stored.
    fn sync(&self) -> io::Result<()> {
        let mut covered = 0;
        self.edit(|file| covered = file.dirty.len());
        let outcome = self.disk.announce(Io::Sync);
        self.edit(|File { cached, synced, dirty }| {
            let writes: Vec<_> = dirty.drain(..covered.min(dirty.len())).collect();
            if outcome.is_ok() {
                set_length(synced, cached.len());
                for write in writes {
                    let write = write.start.min(cached.len())..write.end.min(cached.len());
                    synced[write.clone()].copy_from_slice(&cached[write]);
                }
            }
        });
        outcome
    }
}
