//! Measures the heap that a piece of work takes.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static HELD: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

/// An allocator with a counter that is off except while a study measures. Off, it costs one read of a flag.
pub struct Metered<A>(pub A);

#[inline]
fn count(change: isize) {
    if IS_COUNTING.load(Relaxed) {
        record(change);
    }
}

#[cold]
fn record(change: isize) {
    PEAK.fetch_max(HELD.fetch_add(change, Relaxed).wrapping_add(change), Relaxed);
}

// SAFETY: each call goes to `A` unchanged, and counting neither allocates nor panics.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Metered<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller keeps this same method's contract.
        unsafe { self.0.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller keeps this same method's contract.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size as isize - layout.size() as isize);
        // SAFETY: the caller keeps this same method's contract.
        unsafe { self.0.realloc(block, layout, new_size) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller keeps this same method's contract.
        unsafe { self.0.dealloc(block, layout) }
    }
}

/// Runs `work`, and gives the most bytes that the process held meanwhile, above what it held before.
pub fn peak_of<T>(work: impl FnOnce() -> T) -> (T, usize) {
    HELD.store(0, Relaxed);
    PEAK.store(0, Relaxed);
    IS_COUNTING.store(true, Relaxed);
    let result = work();
    IS_COUNTING.store(false, Relaxed);
    (result, PEAK.load(Relaxed) as usize)
}

/// Whether [`Metered`] is the program's allocator.
pub fn is_metered() -> bool {
    peak_of(|| std::hint::black_box(vec![0_u8; 64])).1 >= 64
}
