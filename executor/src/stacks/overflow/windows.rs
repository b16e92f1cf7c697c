//! An exception handler that goes ahead of std's, which would name the worker instead.

use std::ptr;
// A static, which loom's types cannot be.
use std::sync::Once;

use windows_sys::Win32::Foundation::EXCEPTION_STACK_OVERFLOW;
use windows_sys::Win32::Storage::FileSystem::WriteFile;
use windows_sys::Win32::System::Console::{GetStdHandle, STD_ERROR_HANDLE};
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
};

#[inline]
pub(super) fn watch_this_thread(_: crate::tls::Barrier) {
    watch_this_thread_after_all();
}

pub(super) fn pass_over_this_thread() {}

pub(super) fn restore_this_thread() {}

pub(super) fn watch_this_thread_after_all() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // SAFETY: the handler has the signature that the system calls, and is never removed.
        unsafe { AddVectoredExceptionHandler(1, Some(on_exception)) };
    });
}

pub(super) fn write_to_stderr(message: &[u8]) {
    let mut written = 0;
    // SAFETY: the pointer and the length are those of a slice, and the write is synchronous.
    unsafe {
        WriteFile(
            GetStdHandle(STD_ERROR_HANDLE),
            message.as_ptr(),
            message.len() as u32,
            &raw mut written,
            ptr::null_mut(),
        )
    };
}

unsafe extern "system" fn on_exception(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system passes valid pointers.
    let code = unsafe { (*(*exception).ExceptionRecord).ExceptionCode };
    if code == EXCEPTION_STACK_OVERFLOW {
        // The handler runs on what is left of the stack that overflowed.
        super::abort_if_guard((&raw const code).addr());
    }
    EXCEPTION_CONTINUE_SEARCH
}
