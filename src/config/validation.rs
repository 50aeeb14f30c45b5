//! The rules that a message must meet to be sent.

use super::limits::{self, check_name, out_of_range};
use super::{Config, Dedup, Kind};
use crate::error::{Error, NameKind, Quantity, Result};
use crate::message::{Delay, Message};
use crate::util::text::{excerpt, hex};
use sha2::{Digest, Sha256};

impl Message {
    /// Runs the checks that do not depend on the queue's settings. They may read every attribute, so
    /// they run before any lock is taken.
    #[inline]
    pub(crate) fn check_form(&self, kind: Kind) -> Result<()> {
        if self.stored.body.is_empty() {
            return Err(Error::EmptyBody);
        }
        if self.stored.metadata.is_empty() && kind == Kind::Standard {
            return Ok(());
        }
        self.check_metadata(kind)
    }

    fn check_metadata(&self, kind: Kind) -> Result<()> {
        if let Some(scheduling) = self.stored.metadata.scheduling() {
            let key = scheduling.unique_key.as_deref();
            if kind == Kind::Fifo {
                let option = if key.is_some() { "`unique_key`" } else { "`deliver_at`" };
                return Err(Error::UnsupportedOption { option, queue_kind: "a FIFO queue" });
            }
            key.map_or(Ok(()), |key| check_name(NameKind::UniqueKey, key))?;
        }
        match self.stored.metadata.group() {
            Some(group) => check_name(NameKind::Group, group)?,
            None if kind == Kind::Fifo => return Err(Error::MissingGroup),
            None => {}
        }
        match self.stored.metadata.dedup_id() {
            Some(id) if kind == Kind::Fifo => check_name(NameKind::DedupId, id)?,
            Some(id) => return Err(Error::DedupIdOnStandard { id: excerpt(id) }),
            None => {}
        }
        if let Some(delay) = self.get_delay().filter(|delay| kind == Kind::Fifo && !delay.is_zero())
        {
            let allowed = "0, since it would break the order; set a delay on the whole queue";
            return Err(out_of_range(Quantity::FifoMessageDelay, delay, allowed));
        }
        if let Some(header) = self.stored.metadata.trace_header() {
            check_name(NameKind::TraceHeader, header)?;
        }
        if !self.stored.metadata.attributes_need_check() {
            return Ok(());
        }
        self.attributes().try_for_each(|(name, value)| {
            let refuse = |fault| Error::InvalidAttribute { name: excerpt(name), fault };
            value.check(name).map_err(refuse)
        })
    }

    /// Makes the body's SHA-256 the deduplication id, unless the message has one. For an exported
    /// pointer, that is the body that it replaced.
    pub(crate) fn set_content_dedup_id(&mut self) {
        if self.stored.metadata.dedup_id().is_none() {
            let digest =
                self.exported_digest().unwrap_or_else(|| Sha256::digest(self.body()).into());
            self.stored.metadata.fields_mut().dedup_id = Some(hex(&digest, &mut [0; 64]).into());
        }
    }

    pub(crate) fn exported_digest(&self) -> Option<[u8; 32]> {
        self.stored.metadata.rare()?.content_digest.as_deref().copied()
    }
}

impl Config {
    /// Checks the messages of one send against the queue's settings.
    #[inline(always)]
    pub(crate) fn check_messages(&self, messages: &[Message]) -> Result<()> {
        let mut total = 0usize;
        for message in messages {
            let size = message.size();
            if size > self.max_message_size {
                return Err(Error::MessageTooLarge { size, limit: self.max_message_size });
            }
            if !message.stored.metadata.is_empty() || message.get_delay().is_some() {
                self.check_message_metadata(message)?;
            }
            total = total.saturating_add(size);
        }
        if messages.len() > 1 { limits::BATCH_SIZE.check(self.limits, total) } else { Ok(()) }
    }

    fn check_message_metadata(&self, message: &Message) -> Result<()> {
        limits::ATTRIBUTE_COUNT.check(self.limits, message.stored.metadata.attribute_count())?;
        if self.dedup == Dedup::ById && message.stored.metadata.dedup_id().is_none() {
            return Err(Error::MissingDedupId);
        }
        match message.delay {
            Delay::Own(delay) if message.stored.metadata.deliver_at().is_none() => {
                self.check_delay(delay)
            }
            _ => Ok(()),
        }
    }
}
