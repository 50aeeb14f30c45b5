//! Encryption at rest.
//!
//! The application's key wraps one random *data key*. That signs the manifest, and gives each
//! segment a key of its own, under which a frame's number is its nonce. No segment is written
//! again after a crash, so no nonce is used twice.

use aes_gcm::aead::{Aead, AeadInOut, Generate, KeyInit};
use aes_gcm::{Aes256Gcm, Nonce};
use hmac::{Hmac, Mac};
use sha2::Sha256;
use std::fmt;
use std::sync::Arc;
use zeroize::Zeroizing;

const KEY: usize = 32;
const NONCE: usize = 12;
const TAG: usize = 16;

/// Why a [`KeyProvider`] failed.
pub type KeyError = Box<dyn std::error::Error + Send + Sync>;

/// Guards a store's data key. [`EncryptionKey`] is one; a client of a key service is another.
///
/// It is called only when a store is created or opened and when its key is rotated, and may block.
pub trait KeyProvider: Send + Sync + 'static {
    /// Encrypts a data key. The result is stored as it is, and may have any length.
    fn wrap(&self, data_key: &[u8]) -> Result<Vec<u8>, KeyError>;

    /// Decrypts what [`wrap`](Self::wrap) returned.
    fn unwrap(&self, wrapped: &[u8]) -> Result<Vec<u8>, KeyError>;
}

/// A 256-bit key that the application holds itself. It is wiped from memory when dropped.
#[derive(Clone)]
pub struct EncryptionKey(Zeroizing<[u8; KEY]>);

impl EncryptionKey {
    /// A key of these bytes, which must be random: a password will not do.
    pub fn new(bytes: [u8; KEY]) -> Self {
        Self(Zeroizing::new(bytes))
    }

    fn cipher(&self) -> Aes256Gcm {
        Aes256Gcm::new((&*self.0).into())
    }
}

impl fmt::Debug for EncryptionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EncryptionKey").finish_non_exhaustive()
    }
}

impl KeyProvider for EncryptionKey {
    fn wrap(&self, data_key: &[u8]) -> Result<Vec<u8>, KeyError> {
        let nonce = <[u8; NONCE]>::try_generate()?;
        Ok([&nonce, &self.cipher().encrypt(&nonce.into(), data_key)?[..]].concat())
    }

    fn unwrap(&self, wrapped: &[u8]) -> Result<Vec<u8>, KeyError> {
        let parts = wrapped.split_first_chunk::<NONCE>();
        let key = parts.and_then(|(nonce, key)| self.cipher().decrypt(nonce.into(), key).ok());
        Ok(key.ok_or("the store was encrypted with another key")?)
    }
}

#[derive(Clone)]
pub(crate) struct Provider(pub(crate) Arc<dyn KeyProvider>);

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyProvider").finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(super) struct DataKey(EncryptionKey);

impl DataKey {
    pub(super) fn generate(_: &Provider) -> Result<Self, KeyError> {
        Ok(Self(EncryptionKey::new(Generate::try_generate()?)))
    }

    /// Also tries the way back, since a store whose key cannot be unwrapped is lost.
    pub(super) fn wrap(&self, provider: &Provider) -> Result<Vec<u8>, KeyError> {
        let key = &*self.0.0;
        let wrapped = provider.0.wrap(key)?;
        if wrapped.windows(KEY).any(|window| window == key) {
            return Err("the provider left the data key in the clear".into());
        }
        if *Self::unwrap(&wrapped, provider)?.0.0 != *key {
            return Err("the provider does not unwrap the data key that it wrapped".into());
        }
        Ok(wrapped)
    }

    pub(super) fn unwrap(wrapped: &[u8], provider: &Provider) -> Result<Self, KeyError> {
        let key = Zeroizing::new(provider.0.unwrap(wrapped)?);
        let key = key[..].try_into().map_err(|_| "the provider's data key is not 32 bytes long")?;
        Ok(Self(EncryptionKey::new(key)))
    }

    pub(super) fn sign(&self, manifest: &[u8]) -> Vec<u8> {
        self.mac(b"manifest", manifest).finalize().into_bytes().to_vec()
    }

    pub(super) fn has_signed(&self, manifest: &[u8], signature: &[u8]) -> bool {
        self.mac(b"manifest", manifest).verify_slice(signature).is_ok()
    }

    pub(super) fn cipher(&self, salt: &[u8]) -> Cipher {
        Cipher(Aes256Gcm::new(self.mac(b"segment", salt).finalize().as_bytes()))
    }

    fn mac(&self, purpose: &[u8], bytes: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&*self.0.0).expect("HMAC takes a key of any length");
        Mac::chain_update(mac, purpose).chain_update(bytes)
    }
}

/// The cipher of one segment.
pub(super) struct Cipher(Aes256Gcm);

impl Cipher {
    pub(super) const OVERHEAD: usize = TAG;

    /// Encrypts `records` where they lie, and returns the tag. `None` past 64 GiB.
    pub(super) fn seal(&self, frame: u64, header: &[u8], records: &mut [u8]) -> Option<[u8; TAG]> {
        self.0.encrypt_inout_detached(&nonce(frame), header, records.into()).ok().map(Into::into)
    }

    /// Decrypts a payload where it lies, and returns its records if they are authentic.
    pub(super) fn open<'a>(
        &self,
        frame: u64,
        header: &[u8],
        payload: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        let (records, tag) = payload.split_last_chunk_mut::<TAG>()?;
        let tag = (*tag).into();
        self.0.decrypt_inout_detached(&nonce(frame), header, records.into(), &tag).ok()?;
        Some(records)
    }
}

fn nonce(frame: u64) -> Nonce<aes_gcm::aead::consts::U12> {
    let mut nonce = [0; NONCE];
    nonce[..8].copy_from_slice(&frame.to_le_bytes());
    nonce.into()
}
