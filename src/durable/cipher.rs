//! Encryption at rest.
//!
//! The application's key wraps one random *data key*. That signs the manifest, and gives each
//! segment a key of its own, under which the offset of a blob or a frame is its nonce. No segment
//! is appended to again after it has been closed or has crashed, so no nonce is used twice.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, Tag, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use std::fmt;
use std::sync::Arc;
use zeroize::Zeroizing;

const KEY: usize = 32;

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

/// A 256-bit key that the application holds itself.
#[derive(Clone)]
pub struct EncryptionKey(Zeroizing<[u8; KEY]>);

impl EncryptionKey {
    /// A key of these bytes, which must be random: a password will not do.
    pub fn new(bytes: [u8; KEY]) -> Self {
        Self(Zeroizing::new(bytes))
    }
}

impl fmt::Debug for EncryptionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EncryptionKey").finish_non_exhaustive()
    }
}

impl KeyProvider for EncryptionKey {
    fn wrap(&self, data_key: &[u8]) -> Result<Vec<u8>, KeyError> {
        let (nonce, mut sealed) = (random()?, Zeroizing::new(data_key.to_vec()));
        let tag = Cipher::new(&*self.0).encrypt(nonce, &[], &mut sealed);
        Ok([&nonce, &sealed[..], tag.ok_or("the data key is too long")?.as_ref()].concat())
    }

    fn unwrap(&self, wrapped: &[u8]) -> Result<Vec<u8>, KeyError> {
        let mut wrapped = Zeroizing::new(wrapped.to_vec());
        let parts = wrapped.split_first_chunk_mut();
        let key = parts.and_then(|(nonce, key)| Cipher::new(&*self.0).decrypt(*nonce, &[], key));
        Ok(key.ok_or("the store was encrypted with another key")?.to_vec())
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
        Ok(Self(EncryptionKey::new(random()?)))
    }

    /// Also checks that the result unwraps, since a store whose key cannot be unwrapped is lost.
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
        hmac::sign(&self.mac(), &[b"manifest", manifest].concat()).as_ref().to_vec()
    }

    pub(super) fn has_signed(&self, manifest: &[u8], signature: &[u8]) -> bool {
        hmac::verify(&self.mac(), &[b"manifest", manifest].concat(), signature).is_ok()
    }

    pub(super) fn cipher(&self, salt: &[u8]) -> Cipher {
        Cipher::new(hmac::sign(&self.mac(), &[b"segment", salt].concat()).as_ref())
    }

    fn mac(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &*self.0.0)
    }
}

/// AES-256-GCM under one key.
pub(super) struct Cipher(LessSafeKey);

impl Cipher {
    fn new(key: &[u8]) -> Self {
        Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("every key has 32 bytes")))
    }

    /// Encrypts `secret` in place, and returns a tag that also authenticates `header`.
    pub(super) fn seal(&self, offset: u64, header: &[u8], secret: &mut [u8]) -> Tag {
        self.encrypt(nonce(offset), header, secret).expect("only 64 GiB or more is refused")
    }

    /// Decrypts in place, and returns the contents without their tag if they are authentic.
    pub(super) fn open<'a>(
        &self,
        offset: u64,
        header: &[u8],
        sealed: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        self.decrypt(nonce(offset), header, sealed)
    }

    fn encrypt(&self, nonce: [u8; NONCE_LEN], clear: &[u8], secret: &mut [u8]) -> Option<Tag> {
        let nonce = Nonce::assume_unique_for_key(nonce);
        self.0.seal_in_place_separate_tag(nonce, Aad::from(clear), secret).ok()
    }

    fn decrypt<'a>(
        &self,
        nonce: [u8; NONCE_LEN],
        clear: &[u8],
        sealed: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        let nonce = Nonce::assume_unique_for_key(nonce);
        Some(self.0.open_in_place(nonce, Aad::from(clear), sealed).ok()?)
    }
}

fn nonce(offset: u64) -> [u8; NONCE_LEN] {
    let mut nonce = [0; NONCE_LEN];
    nonce[..8].copy_from_slice(&offset.to_le_bytes());
    nonce
}

fn random<const N: usize>() -> Result<[u8; N], KeyError> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| "the system gave no random bytes")?;
    Ok(bytes)
}
