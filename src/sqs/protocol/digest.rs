//! The MD5 digests that some clients use to verify a message.

use crate::message::Attribute;
use md5::{Digest as _, Md5};
use serde::{Serialize, Serializer};
use std::fmt;
use uuid::Uuid;

#[derive(Clone, Copy)]
pub(crate) struct Digest([u8; 16]);

impl Digest {
    pub(crate) fn of_body(body: &[u8]) -> Self {
        Self(Md5::digest(body).into())
    }

    /// Digests attributes, which must be sorted by name. Returns `None` if there are none.
    pub(crate) fn of_attributes<'a>(
        attributes: impl IntoIterator<Item = (&'a str, &'a Attribute)>,
    ) -> Option<Self> {
        fn add(md5: &mut Md5, field: &[u8]) {
            md5.update((field.len() as u32).to_be_bytes());
            md5.update(field);
        }
        let mut md5 = None;
        for (name, attribute) in attributes {
            let md5 = md5.get_or_insert_with(Md5::new);
            add(md5, name.as_bytes());
            add(md5, attribute.data_type().as_bytes());
            md5.update([if attribute.as_str().is_some() { 1 } else { 2 }]);
            add(md5, attribute.as_bytes());
        }
        Some(Self(md5?.finalize().into()))
    }

    fn to_hex(self, buffer: &mut [u8; 32]) -> &str {
        Uuid::from_bytes(self.0).simple().encode_lower(buffer)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_hex(&mut [0; 32]))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.to_hex(&mut [0; 32]))
    }
}
