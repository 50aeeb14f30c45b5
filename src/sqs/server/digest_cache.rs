//! The digests of recently sent bodies, so that receiving a message does not hash it again.

use crate::message::{Delivery, MessageId, Sent};
use crate::sqs::protocol::Digest;
use parking_lot::Mutex;
use uuid::Uuid;

const SLOTS: usize = 1024;

/// A direct-mapped cache by message id, which always stands for the same body. It is allocated by
/// the first send.
#[derive(Default)]
pub(crate) struct DigestCache(Mutex<Vec<Option<(MessageId, Digest)>>>);

impl DigestCache {
    pub(crate) fn extend(&self, sends: impl IntoIterator<Item = (Sent, Digest)>) {
        let mut slots = self.0.lock();
        slots.resize(SLOTS, None);
        // A duplicate has the original's id, but may have another body.
        for (sent, digest) in sends.into_iter().filter(|(sent, _)| !sent.is_duplicate()) {
            let id = sent.id();
            slots[slot(id)] = Some((id, digest));
        }
    }

    pub(crate) fn get_or_compute(&self, delivery: &Delivery) -> Digest {
        let id = delivery.id();
        let cached = self.0.lock().get(slot(id)).copied().flatten();
        match cached {
            Some((found, digest)) if found == id => digest,
            _ => Digest::of_body(delivery.body()),
        }
    }
}

fn slot(id: MessageId) -> usize {
    Uuid::from(id).as_u128() as usize % SLOTS
}
