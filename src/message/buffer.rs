//! Trims buffers that are mostly spare capacity, which no size limit would count.

use bytes::Bytes;

/// How far a buffer's spare capacity may exceed its length.
const ALLOWANCE: usize = 128;

/// Returns whether a buffer has more spare capacity than growing it by doubling would leave.
#[inline]
pub(super) fn is_oversized(length: usize, capacity: usize) -> bool {
    capacity - length > length + ALLOWANCE
}

/// Converts a buffer without copying it, unless it is oversized.
#[inline(always)]
pub(super) fn trim_vec(buffer: Vec<u8>) -> Bytes {
    Bytes::from(if is_oversized(buffer.len(), buffer.capacity()) { copy(buffer) } else { buffer })
}

/// Like [`trim_vec`]. A shared buffer is never copied, since that would free nothing.
pub(super) fn trim_bytes(bytes: Bytes) -> Bytes {
    match bytes.try_into_mut() {
        Ok(buffer) if is_oversized(buffer.len(), buffer.capacity()) => copy(buffer).into(),
        Ok(buffer) => buffer.freeze(),
        Err(shared) => shared,
    }
}

/// Copies instead of shrinking in place, which could fragment the heap.
#[cold]
fn copy(buffer: impl AsRef<[u8]>) -> Vec<u8> {
    buffer.as_ref().to_vec()
}
