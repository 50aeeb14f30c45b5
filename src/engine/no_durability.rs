//! What stands in for `durability.rs` without the feature `durable`: every queue is in memory.

use super::Engine;
use super::registry::Registry;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::shard::ShardState;

impl Registry {
    pub(crate) fn register(&self, _: &Engine, _: impl FnOnce() -> Option<(&'static str, Vec<u8>)>) {
    }

    #[cfg(feature = "sqs")]
    pub(crate) fn commit(&self) -> Result<()> {
        Ok(())
    }
}

impl Engine {
    pub(crate) fn log_deleted(&self) {}

    pub(crate) fn is_durable(&self) -> bool {
        false
    }

    pub(crate) fn awaits_declaration(&self) -> bool {
        false
    }

    pub(crate) fn mark_declared(&self) {}

    pub(crate) fn record<'s>(&self, _: impl Iterator<Item = &'s mut ShardState>) {}

    pub(super) fn log_config(&self, _: &mut ShardState) {}

    pub(crate) fn commit(&self) -> Result<()> {
        Ok(())
    }

    pub(super) fn commit_receive(&self) -> Result<()> {
        Ok(())
    }

    pub(super) fn commit_send(&self) -> Result<()> {
        Ok(())
    }

    #[cfg(feature = "tokio")]
    pub(crate) async fn commit_send_async(&self) -> Result<()> {
        Ok(())
    }

    pub(super) fn failure(&self) -> Option<Error> {
        None
    }

    pub(super) fn check_payload_refs(&self, _: &[Message]) -> Result<()> {
        Ok(())
    }

    pub(super) fn require_same_store(&self, _: &Engine) -> Result<()> {
        Ok(())
    }
}

#[cfg(feature = "sqs")]
impl Engine {
    pub(crate) fn stored_creation(&self) -> Option<std::time::SystemTime> {
        None
    }

    pub(crate) fn stored_attachment(&self, _: &str) -> Option<Box<[u8]>> {
        None
    }

    pub(crate) fn stage_attachment(&self, _: &str, _: impl FnOnce() -> Vec<u8>) {}

    pub(crate) fn store_attachment(&self, _: &str, _: impl FnOnce() -> Vec<u8>) {}
}
