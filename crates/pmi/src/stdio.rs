//! The C library's output buffers, which a rank loses when it is killed.

use std::io::Write;
use std::ptr;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Makes `printf` behave on the launcher's pipe as on a terminal, so no finished line is held back.
pub(crate) fn buffer_by_line() {
    // SAFETY: `stdout` is the C library's own stream. With no buffer given, glibc and musl only
    // change the stream's mode, which they allow at any time.
    unsafe {
        libc::setvbuf(stdout, ptr::null_mut(), libc::_IOLBF, 0);
        libc::fflush(stdout);
    }
}

/// Writes out what the program has printed, from C or from Rust.
pub(crate) fn flush() {
    let _ = std::io::stdout().flush();
    // SAFETY: a null stream means all open streams.
    unsafe { libc::fflush(ptr::null_mut()) };
}
