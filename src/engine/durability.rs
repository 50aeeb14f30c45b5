//! What a queue's calls do about the disk. For a queue in memory, each is one branch.

use super::registry::Registry;
use super::{Engine, Phase};
use crate::config::invalid_config;
use crate::durable::{Book, Ledger, Particulars, Tether, Vault};
use crate::error::{Error, Result};
use crate::message::{AttributeFault, Claim, Message};
use crate::shard::Store;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

impl Registry<Engine> {
    /// Starts recording a new queue, as it gets its name, with any attachment and its owner.
    pub(crate) fn enrol(
        &self,
        engine: &Engine,
        attachment: impl FnOnce() -> Option<(&'static str, Vec<u8>)>,
    ) {
        if let Some(vault) = &self.vault {
            let attachments = attachment().map(|(owner, bytes)| (owner.into(), bytes.into()));
            let particulars = Particulars {
                created_at: self.clock.now().into(),
                dead_letter_queue: None,
                attachments: attachments.into_iter().collect(),
            };
            engine.enrol(vault, particulars, true);
        }
    }

    /// Makes the changes to all queues survive the process.
    #[cfg(feature = "sqs")]
    pub(crate) fn commit(&self) -> Result<()> {
        self.vault.as_ref().map_or(Ok(()), |vault| vault.commit())
    }
}

impl Engine {
    pub(crate) fn enrol(&self, vault: &Arc<Vault>, mut particulars: Particulars, declared: bool) {
        particulars.dead_letter_queue = self.dead_letter_name();
        let myself = self.myself.clone();
        let halt = move || myself.upgrade().into_iter().for_each(|it| it.end(Phase::ShutDown));
        let (key, name, shards) =
            (self.home.key.identity(), self.name.clone(), self.shards.clone());
        let ledger = self.ledger.get_or_init(|| Ledger {
            vault: vault.clone(),
            book: Arc::new(Book::new(key, name, shards, particulars, halt)),
            is_declared: AtomicBool::new(declared),
        });
        self.with_everything(|shards| vault.enrol(&ledger.book, shards));
    }

    /// Records the queue's deletion. The caller holds the broker's names, so that this comes
    /// before the definition of any successor. No deadline is applied, since that could run a
    /// waker or a destructor under the caller's lock.
    pub(crate) fn strike(&self) {
        if let Some(Ledger { vault, book, .. }) = self.ledger.get() {
            vault.strike(book, self.lock_stores().iter_mut().map(|it| &mut **it));
        }
    }

    #[inline(always)]
    pub(crate) fn is_durable(&self) -> bool {
        self.ledger.get().is_some()
    }

    /// Whether the queue was restored from disk, and no builder has named a setting since.
    pub(crate) fn awaits_declaration(&self) -> bool {
        self.ledger.get().is_some_and(|ledger| !ledger.is_declared.load(Relaxed))
    }

    pub(crate) fn note_declaration(&self) {
        self.ledger.get().into_iter().for_each(|ledger| ledger.is_declared.store(true, Relaxed));
    }

    /// Hands over the changes of stores that are about to be unlocked.
    #[inline(always)]
    pub(crate) fn record<'s>(&self, stores: impl Iterator<Item = &'s mut Store>) {
        if let Some(ledger) = self.ledger.get() {
            ledger.vault.record(stores);
        }
    }

    /// Records new settings, with the changes that they caused in the `first` store.
    pub(super) fn redefine(&self, first: &mut Store) {
        if let Some(Ledger { book, .. }) = self.ledger.get() {
            book.particulars.lock().dead_letter_queue = self.dead_letter_name();
            book.define(first);
        }
    }

    /// Makes a call's changes survive the process. It is called with no lock held.
    #[inline(always)]
    pub(crate) fn commit(&self) -> Result<()> {
        self.ledger.get().map_or(Ok(()), |ledger| ledger.vault.commit())
    }

    #[inline(always)]
    pub(super) fn commit_receive(&self) -> Result<()> {
        self.ledger.get().map_or(Ok(()), |ledger| ledger.vault.commit_receive())
    }

    #[inline(always)]
    pub(super) fn commit_send(&self) -> Result<()> {
        self.ledger.get().map_or(Ok(()), |ledger| ledger.vault.commit_send())
    }

    #[cfg(feature = "tokio")]
    #[inline(always)]
    pub(crate) async fn commit_send_async(&self) -> Result<()> {
        match self.ledger.get() {
            // Boxed, so that a send to a queue in memory has a small future to set up.
            Some(ledger) => Box::pin(ledger.vault.commit_send_async()).await,
            None => Ok(()),
        }
    }

    /// The failure of the disk that shut the queue down, if one did.
    pub(super) fn failure(&self) -> Option<Error> {
        self.ledger.get()?.vault.failure()
    }

    /// Refuses a message that owns something which this store could not keep for it.
    #[inline]
    pub(super) fn require_own_claims(&self, messages: &[Message]) -> Result<()> {
        let Some(ledger) = self.ledger.get() else { return Ok(()) };
        let is_foreign = |claim: &dyn Claim| !claim.belongs_to(&Tether::to(&ledger.vault));
        let mut attributes = messages.iter().flat_map(Message::attributes);
        match attributes.find(|(_, value)| value.claim().is_some_and(is_foreign)) {
            Some((name, _)) => Err(Error::InvalidAttribute {
                name: name.into(),
                fault: AttributeFault::ForeignPayload,
            }),
            None => Ok(()),
        }
    }

    /// A move is all or nothing only within one journal.
    pub(super) fn require_same_store(&self, other: &Engine) -> Result<()> {
        let vault = |engine: &Engine| engine.ledger.get().map(|ledger| Arc::as_ptr(&ledger.vault));
        if vault(self) == vault(other) {
            return Ok(());
        }
        let problem = format!(
            "it is not in the same store as {:?}, so a crash during a redrive could lose messages; \
             receive, send and delete them instead",
            other.name
        );
        Err(invalid_config(&self.name, problem))
    }
}

#[cfg(feature = "sqs")]
impl Engine {
    pub(crate) fn stored_creation(&self) -> Option<std::time::SystemTime> {
        Some(self.ledger.get()?.book.particulars.lock().created_at.into())
    }

    pub(crate) fn stored_attachment(&self, owner: &str) -> Option<Box<[u8]>> {
        self.ledger.get()?.book.particulars.lock().attachments.get(owner).cloned()
    }

    /// Leaves the attachment to be recorded by the caller, who holds the first store's lock.
    pub(crate) fn stage_attachment(&self, owner: &str, bytes: impl FnOnce() -> Vec<u8>) {
        if let Some(Ledger { book, .. }) = self.ledger.get() {
            let bytes = bytes().into();
            book.particulars.lock().attachments.insert(owner.into(), bytes);
        }
    }

    pub(crate) fn store_attachment(&self, owner: &str, bytes: impl FnOnce() -> Vec<u8>) {
        let Some(Ledger { book, .. }) = self.ledger.get() else { return };
        let bytes = bytes();
        if self.stored_attachment(owner).as_deref() != Some(&bytes) {
            // Not through `with_store`, since the caller has a lock that no waker may run under.
            let mut first = self.shards[0].store.lock();
            self.stage_attachment(owner, || bytes);
            book.define(&mut first);
            self.record(std::iter::once(&mut *first));
        }
    }
}
