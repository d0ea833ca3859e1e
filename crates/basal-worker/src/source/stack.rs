//! Room for the parser, which recurses with no limit of its own.
//!
//! Only a parser can tell how deep a text nests, but each level takes at least one word or sign.
//! So the parser gets a stack that is enough for all of them, and touches only what it needs.
#![allow(unsafe_code)]

use super::{Flaw, TOO_DEEP};

/// Several times what the deepest-reaching token takes in a build without optimisation.
const TOKEN_BYTES: usize = 16 << 10;

/// So many fit in the stack that an engine is promised.
const FEW_TOKENS: usize = 64;

/// A whole number of pages, whatever their size.
const GUARD_BYTES: usize = 64 << 10;

/// Far more than QuickJS compiles, since brackets in strings are counted too.
const MAX_OPEN_BRACKETS: usize = 10_000;

pub fn with_room_for<T: Send>(
    source: &str,
    work: impl FnOnce() -> Result<T, Flaw> + Send,
) -> Result<T, Flaw> {
    let tokens = count_tokens(source)?;
    if tokens <= FEW_TOKENS {
        return work();
    }
    let bytes = (tokens * TOKEN_BYTES).next_multiple_of(GUARD_BYTES);
    on_stack(bytes, work).unwrap_or_else(|| Err(Flaw::new(0, "the script is too long to parse")))
}

/// A thread's stack is only reserved, where a fiber's would be committed.
#[cfg(windows)]
fn on_stack<T: Send>(bytes: usize, work: impl FnOnce() -> T + Send) -> Option<T> {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(bytes).spawn_scoped(scope, work).ok()?;
        Some(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Not with `stacker`, which calls `mprotect`.
#[cfg(unix)]
fn on_stack<T>(bytes: usize, work: impl FnOnce() -> T) -> Option<T> {
    use std::panic::{self, AssertUnwindSafe};

    let stack = Stack::map(GUARD_BYTES + bytes)?;
    // SAFETY: above its guard the mapping is `bytes` of writable, page-aligned memory that outlives
    // the call, and no panic unwinds out of it.
    let outcome = unsafe {
        let base = stack.start.cast::<u8>().add(GUARD_BYTES);
        psm::on_stack(base, bytes, || panic::catch_unwind(AssertUnwindSafe(work)))
    };
    Some(outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)))
}

/// At least as many as the tokens that can open a level.
fn count_tokens(source: &str) -> Result<usize, Flaw> {
    let (mut tokens, mut open, mut in_word) = (0, 0usize, false);
    for (at, byte) in source.bytes().enumerate() {
        let is_letter = byte.is_ascii_alphabetic();
        tokens += usize::from(if is_letter { !in_word } else { byte.is_ascii_punctuation() });
        in_word = is_letter;
        match byte {
            b'(' | b'[' | b'{' => open += 1,
            b')' | b']' | b'}' => open = open.saturating_sub(1),
            _ => {}
        }
        if open > MAX_OPEN_BRACKETS {
            return Err(Flaw::new(at as u32, TOO_DEEP));
        }
    }
    Ok(tokens)
}

/// A mapping whose lowest pages fault.
#[cfg(unix)]
struct Stack {
    start: *mut libc::c_void,
    bytes: usize,
}

#[cfg(unix)]
impl Stack {
    fn map(bytes: usize) -> Option<Self> {
        let flags = libc::MAP_ANONYMOUS | libc::MAP_PRIVATE | libc::MAP_NORESERVE;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks an address that nothing uses.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0) };
        let stack = (start != libc::MAP_FAILED).then(|| Self { start, bytes })?;
        // A confined worker may not call `mprotect`.
        // SAFETY: this replaces the start of the mapping just made.
        let guard = unsafe {
            libc::mmap(start, GUARD_BYTES, libc::PROT_NONE, flags | libc::MAP_FIXED, -1, 0)
        };
        (guard == start).then_some(stack)
    }
}

#[cfg(unix)]
impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing runs on it any more.
        unsafe { libc::munmap(self.start, self.bytes) };
    }
}
