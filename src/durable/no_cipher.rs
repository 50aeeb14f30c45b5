//! Replaces `cipher.rs` without the feature `encryption`: types that have no values.

pub(super) type KeyError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug)]
pub(crate) enum Provider {}

#[derive(Clone)]
pub(super) enum DataKey {}

impl DataKey {
    pub(super) fn generate(provider: &Provider) -> Result<Self, KeyError> {
        match *provider {}
    }

    pub(super) fn wrap(&self, _: &Provider) -> Result<Vec<u8>, KeyError> {
        match *self {}
    }

    pub(super) fn unwrap(_: &[u8], provider: &Provider) -> Result<Self, KeyError> {
        match *provider {}
    }

    pub(super) fn sign(&self, _: &[u8]) -> Vec<u8> {
        match *self {}
    }

    pub(super) fn has_signed(&self, _: &[u8], _: &[u8]) -> bool {
        match *self {}
    }

    pub(super) fn cipher(&self, _: &[u8]) -> Cipher {
        match *self {}
    }
}

pub(super) enum Cipher {}

impl Cipher {
    pub(super) fn seal(&self, _: u64, _: &[u8], _: &mut [u8]) -> [u8; 0] {
        match *self {}
    }

    pub(super) fn open<'a>(&self, _: u64, _: &[u8], _: &'a mut [u8]) -> Option<&'a [u8]> {
        match *self {}
    }
}
