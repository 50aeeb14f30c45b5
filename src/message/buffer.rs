//! Keeping a buffer's unused capacity out of the queue, where no size limit would count it.

use bytes::Bytes;

/// The spare bytes that a buffer may have beyond its own length.
const ALLOWANCE: usize = 128;

/// Whether a buffer has more spare room than growing it by doubling would leave.
#[inline]
pub(super) fn is_oversized(length: usize, capacity: usize) -> bool {
    capacity - length > length + ALLOWANCE
}

/// Takes over a buffer, or copies the contents of an oversized one.
#[inline]
pub(super) fn trim_vec(buffer: Vec<u8>) -> Bytes {
    if is_oversized(buffer.len(), buffer.capacity()) { copy(buffer) } else { buffer.into() }
}

/// Like [`trim_vec`]. A buffer that is shared stays as it is, since a copy would free nothing.
pub(super) fn trim_bytes(bytes: Bytes) -> Bytes {
    match bytes.try_into_mut() {
        Ok(buffer) if is_oversized(buffer.len(), buffer.capacity()) => copy(buffer),
        Ok(buffer) => buffer.freeze(),
        Err(shared) => shared,
    }
}

/// Shrinking in place could leave a small block pinning each large gap in the heap.
#[cold]
fn copy(buffer: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(buffer.as_ref())
}
