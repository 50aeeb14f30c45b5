//! Reading an encryption key from a file.

use crate::Result;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use inqueue::{Broker, BrokerBuilder, EncryptionKey};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use zeroize::Zeroizing;

/// Far more than a key takes in any encoding. Reading stops here, in case the file is endless.
const MAX_LENGTH: usize = 1024;

#[derive(clap::Args)]
pub struct KeyFile {
    /// The file with an encrypted store's key: 32 bytes, as they are or in hex or Base64
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

impl KeyFile {
    /// Returns a builder that has the key, if one was given. Call it once: the file may be a pipe.
    pub fn builder(&self) -> Result<BrokerBuilder> {
        Ok(match &self.key_file {
            Some(path) => Broker::builder().encryption(read(path)?),
            None => Broker::builder(),
        })
    }
}

fn read(path: &Path) -> Result<EncryptionKey> {
    let mut contents = Zeroizing::new(Vec::with_capacity(MAX_LENGTH));
    File::open(path)
        .and_then(|file| file.take(MAX_LENGTH as u64).read_to_end(&mut contents))
        .map_err(|error| format!("cannot read the key file {}: {error}", path.display()))?;
    let key = decode(&contents).map(EncryptionKey::new).ok_or_else(|| {
        format!(
            "{} does not hold a key; it must have only the key's 32 bytes, as they are or in hex or \
             Base64",
            path.display()
        )
    });
    Ok(key?)
}

/// The three encodings have different lengths, so none can be mistaken for another.
fn decode(contents: &[u8]) -> Option<[u8; 32]> {
    if let Some((raw, b"" | b"\n" | b"\r\n")) = contents.split_first_chunk() {
        return Some(*raw);
    }
    // This drops line breaks, quotes, padding, a byte order mark and the zero bytes of UTF-16.
    let is_digit = |byte: &u8| byte.is_ascii_graphic() && !b"\"'=".contains(byte);
    let digits = Zeroizing::new(Vec::from_iter(contents.iter().copied().filter(is_digit)));
    let decoded = hex::decode(digits.strip_prefix(b"0x").unwrap_or(&digits))
        .or_else(|_| STANDARD_NO_PAD.decode(&digits))
        .or_else(|_| URL_SAFE_NO_PAD.decode(&digits));
    Zeroizing::new(decoded.ok()?).as_slice().try_into().ok()
}
