//! The system allocator, with a count of bytes that is kept only while memory is being measured.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Off during timed rows, which then pay for one read of a flag that never changes.
static COUNTING: AtomicBool = AtomicBool::new(false);
static BALANCE: AtomicIsize = AtomicIsize::new(0);

/// The bytes that `build` allocates and has not freed while its result is alive.
///
/// These are bytes asked for; the allocator's own overhead is not counted.
pub fn allocated_by<T>(build: impl FnOnce() -> T) -> f64 {
    BALANCE.store(0, Relaxed);
    COUNTING.store(true, Relaxed);
    let _built = black_box(build());
    COUNTING.store(false, Relaxed);
    BALANCE.load(Relaxed) as f64
}

/// Makes the allocator coalesce freed blocks now, so that the next measurement does not pay for it.
///
/// glibc merges small freed blocks only at the next large request, which after millions of
/// messages takes many milliseconds.
pub fn coalesce() {
    black_box(Vec::<u8>::with_capacity(64 * 1024));
}

struct Counting;

#[inline]
fn count(bytes: isize) {
    if COUNTING.load(Relaxed) {
        BALANCE.fetch_add(bytes, Relaxed);
    }
}

// SAFETY: every method hands its arguments unchanged to `System`, whose contract is the same.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size as isize - layout.size() as isize);
        unsafe { System.realloc(block, layout, new_size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(block, layout) }
    }
}
