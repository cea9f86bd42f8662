//! Two settings of SQLite's that are usually chosen when it is compiled.
//!
//! Compiler flags can only reach the bundled SQLite through Cargo's configuration, which `cargo install --git` does
//! not read. Choosing at run time gives every build the same behaviour.
//!
//! - SQLite's statistics of memory are off, since they take a global lock for each allocation.
//! - The write-ahead log is synced with `fdatasync`. SQLite's own `fsync` also writes the file's date, which makes a
//!   commit a quarter slower.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::Once;

use rusqlite::ffi::{
    SQLITE_CONFIG_MEMSTATUS, SQLITE_IOERR_FSYNC, SQLITE_MISUSE, SQLITE_OK, SQLITE_OPEN_WAL, sqlite3_config,
    sqlite3_file, sqlite3_filename, sqlite3_io_methods, sqlite3_vfs, sqlite3_vfs_find, sqlite3_vfs_register,
};

/// SQLite's usual file system layer, with another function to open files.
#[repr(C)]
struct Layer {
    layer: sqlite3_vfs,
    usual: *mut sqlite3_vfs,
}

/// An open write-ahead log. SQLite holds a pointer to `methods`, and so to the whole.
#[repr(C)]
struct Log {
    methods: sqlite3_io_methods,
    usual: *const sqlite3_io_methods,
    /// SQLite takes no locks on the log, so closing a second descriptor drops none.
    file: File,
    has_been_synced: bool,
}

/// Call before opening a connection.
pub(crate) fn apply() {
    static DONE: Once = Once::new();
    // SAFETY: every connection is opened after this, so no other thread is in SQLite. The new layer is never freed,
    // and the usual one is static.
    DONE.call_once(|| unsafe {
        sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0 as c_int);
        let usual = sqlite3_vfs_find(ptr::null());
        if !usual.is_null() {
            let layer = sqlite3_vfs {
                zName: c"muster".as_ptr(),
                xOpen: Some(open),
                ..*usual
            };
            let make_default = 1;
            sqlite3_vfs_register(Box::into_raw(Box::new(Layer { layer, usual })).cast(), make_default);
        }
    });
}

unsafe extern "C" fn open(
    layer: *mut sqlite3_vfs,
    name: sqlite3_filename,
    opened: *mut sqlite3_file,
    flags: c_int,
    flags_in_effect: *mut c_int,
) -> c_int {
    // SAFETY: SQLite passes the `Layer` that was registered. A log always has a name, and an open file has methods.
    unsafe {
        let usual = (*layer.cast::<Layer>()).usual;
        let status = (*usual)
            .xOpen
            .map_or(SQLITE_MISUSE, |open| open(usual, name, opened, flags, flags_in_effect));
        if status == SQLITE_OK
            && flags & SQLITE_OPEN_WAL != 0
            && let Ok(file) = File::open(OsStr::from_bytes(CStr::from_ptr(name).to_bytes()))
        {
            let usual = (*opened).pMethods;
            let methods = sqlite3_io_methods {
                xSync: Some(sync),
                xClose: Some(close),
                ..*usual
            };
            (*opened).pMethods = Box::into_raw(Box::new(Log {
                methods,
                usual,
                file,
                has_been_synced: false,
            }))
            .cast();
        }
        status
    }
}

unsafe extern "C" fn sync(opened: *mut sqlite3_file, flags: c_int) -> c_int {
    // SAFETY: only a `Log` has this method, and one thread at a time uses a connection's files.
    unsafe {
        let log = &mut *(*opened).pMethods.cast::<Log>().cast_mut();
        if log.has_been_synced {
            return if log.file.sync_data().is_ok() {
                SQLITE_OK
            } else {
                SQLITE_IOERR_FSYNC
            };
        }
        // SQLite's first sync of a new file also syncs the directory.
        let status = (*log.usual).xSync.map_or(SQLITE_MISUSE, |sync| sync(opened, flags));
        log.has_been_synced = status == SQLITE_OK;
        status
    }
}

unsafe extern "C" fn close(opened: *mut sqlite3_file) -> c_int {
    // SAFETY: only a `Log` has this method. It came from a box, and SQLite closes a file once.
    unsafe {
        let log = Box::from_raw((*opened).pMethods.cast::<Log>().cast_mut());
        (*opened).pMethods = log.usual;
        (*log.usual).xClose.map_or(SQLITE_MISUSE, |close| close(opened))
    }
}
