//! A layer over one of SQLite's file layers, which seals each page that is written and checks each
//! that is read. It also writes the first page of a checkpoint last.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{ptr, slice};

use rusqlite::ffi::{self, SQLITE_OK, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

use crate::header::Header;
use crate::page;

/// Registers the layer as `name`, over the layer `base` or else over the default one. Call it once
/// for each name. `base` must stay registered.
///
/// # Panics
/// If there is no such base.
pub fn register_checksums(name: &'static CStr, base: Option<&CStr>) {
    // SAFETY: the name is null or a C string.
    let base = unsafe { ffi::sqlite3_vfs_find(base.map_or(ptr::null(), CStr::as_ptr)) };
    assert!(!base.is_null(), "SQLite has the base layer");
    // SAFETY: a registered layer is a valid struct. The copy keeps its data and file size, so its
    // other methods work on the copy as they do on the original.
    let vfs = sqlite3_vfs { zName: name.as_ptr(), xOpen: Some(open), ..unsafe { *base } };
    let layer = Box::into_raw(Box::new(Layer { vfs, base }));
    // SAFETY: a `Layer` begins with its `sqlite3_vfs`, and is never freed.
    let status = unsafe { ffi::sqlite3_vfs_register(layer.cast(), 0) };
    assert_eq!(status, SQLITE_OK);
}

#[repr(C)]
struct Layer {
    vfs: sqlite3_vfs,
    base: *mut sqlite3_vfs,
}

/// The state of an open database or log. The file's `pMethods` points at it in place of the base
/// layer's methods, which go on working on the same `sqlite3_file`.
#[repr(C)]
struct OpenFile {
    methods: sqlite3_io_methods,
    base: sqlite3_io_methods,
    is_log: bool,
    /// Shared by a database and its log. False while the database's header has an earlier format.
    has_checksums: Arc<AtomicBool>,
    /// In a log, what lies before this offset was written before the file was opened.
    written_from: i64,
    is_in_checkpoint: bool,
    /// Held back until the sync that ends a checkpoint. After a kill, the log's tag is then in the
    /// header only if all of the log is in the database.
    first_page: Option<Vec<u8>>,
    /// For sealing, since SQLite's own page must not be changed.
    buffer: Vec<u8>,
}

impl OpenFile {
    /// # Safety
    /// [`open`] must have given `file` its state, and no other reference to that may be in use.
    /// SQLite makes the calls on one connection's files one at a time.
    unsafe fn of<'a>(file: *mut sqlite3_file) -> &'a mut OpenFile {
        // SAFETY: `pMethods` is the pointer that `open` got from `Box::into_raw`.
        unsafe { &mut *(*file).pMethods.cast_mut().cast() }
    }

    /// Takes note of the database's header if these bytes hold it. Gives their page number if they
    /// are a page with a checksum. Anything else that SQLite reads or writes has another size.
    fn page_number(&self, bytes: &[u8], offset: i64, is_write: bool) -> Option<u32> {
        if !self.is_log
            && offset == 0
            && let Some(header) = Header::parse(bytes)
        {
            self.has_checksums.store(header.has_checksums(), Ordering::Relaxed);
        }
        // A migration's first write to the log already has room for a checksum.
        let has_checksum = self.has_checksums.load(Ordering::Relaxed) || self.is_log && is_write;
        let is_page = bytes.len() >= 512 && bytes.len().is_power_of_two();
        (has_checksum && is_page).then(|| match self.is_log {
            true => page::UNNUMBERED,
            false => (offset / bytes.len() as i64 + 1) as u32,
        })
    }
}

fn required<T>(method: Option<T>) -> T {
    method.expect("every file layer has the methods of version 1")
}

unsafe extern "C" fn open(
    vfs: *mut sqlite3_vfs,
    name: ffi::sqlite3_filename,
    file: *mut sqlite3_file,
    flags: c_int,
    granted: *mut c_int,
) -> c_int {
    // SAFETY: only a `Layer` has this method. SQLite's arguments are passed on as they came.
    let status = unsafe {
        let base = (*vfs.cast::<Layer>()).base;
        required((*base).xOpen)(base, name, file, flags, granted)
    };
    let is_log = flags & ffi::SQLITE_OPEN_WAL != 0;
    if status != SQLITE_OK || !is_log && flags & ffi::SQLITE_OPEN_MAIN_DB == 0 {
        return status;
    }
    let has_checksums = if is_log {
        // SAFETY: SQLite finds the database from the name that it gave for the log. It opened that
        // database through this layer, and is making no call on it.
        let database = unsafe { OpenFile::of(ffi::sqlite3_database_file_object(name)) };
        database.has_checksums.clone()
    } else {
        // A backup's pages are written before its header.
        Arc::new(AtomicBool::new(true))
    };
    // SAFETY: an open that succeeded has set the methods.
    let base = unsafe { *(*file).pMethods };
    let methods = sqlite3_io_methods {
        // Version 3 could map pages into memory, past `read`.
        iVersion: base.iVersion.min(2),
        xClose: Some(close),
        xRead: Some(read),
        xWrite: Some(write),
        xSync: Some(sync),
        xFileControl: Some(control),
        xDeviceCharacteristics: Some(characteristics),
        ..base
    };
    let state = OpenFile {
        methods,
        base,
        is_log,
        has_checksums,
        written_from: i64::MAX,
        is_in_checkpoint: false,
        first_page: None,
        buffer: Vec::new(),
    };
    // SAFETY: an `OpenFile` begins with its methods, and lives until `close`.
    unsafe { (*file).pMethods = Box::into_raw(Box::new(state)).cast() };
    SQLITE_OK
}

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    // SAFETY: this is SQLite's last call on the file, so the box from `open` is freed once.
    unsafe {
        let state = Box::from_raw((*file).pMethods.cast_mut().cast::<OpenFile>());
        required(state.base.xClose)(file)
    }
}

unsafe extern "C" fn read(file: *mut sqlite3_file, to: *mut c_void, len: c_int, at: i64) -> c_int {
    // SAFETY: only a file with a state has this method. The arguments are passed on as they came.
    let status = unsafe { required(OpenFile::of(file).base.xRead)(file, to, len, at) };
    if status != SQLITE_OK && status != ffi::SQLITE_IOERR_SHORT_READ {
        return status;
    }
    // SAFETY: the base layer has filled the buffer, with zeros where the file ended.
    let (state, bytes) =
        unsafe { (OpenFile::of(file), slice::from_raw_parts(to.cast(), len as usize)) };
    let Some(number) = state.page_number(bytes, at, false) else { return status };
    let is_recovered = state.is_log && at < state.written_from;
    let is_sound = page::is_intact(bytes, number) || is_recovered && page::has_trailer(bytes);
    if is_sound { status } else { ffi::SQLITE_IOERR_DATA }
}

unsafe extern "C" fn write(
    file: *mut sqlite3_file,
    from: *const c_void,
    len: c_int,
    at: i64,
) -> c_int {
    // SAFETY: only a file with a state has this method, and SQLite gives `len` bytes to read.
    let (state, mut bytes) =
        unsafe { (OpenFile::of(file), slice::from_raw_parts(from.cast(), len as usize)) };
    if let Some(number) = state.page_number(bytes, at, true) {
        bytes.clone_into(&mut state.buffer);
        page::seal(&mut state.buffer, number);
        (bytes, state.written_from) = (&state.buffer, state.written_from.min(at));
    }
    if state.is_in_checkpoint && at == 0 {
        state.first_page = Some(bytes.to_vec());
        return SQLITE_OK;
    }
    // SAFETY: `bytes` has the length that SQLite gave.
    unsafe { required(state.base.xWrite)(file, bytes.as_ptr().cast(), len, at) }
}

unsafe extern "C" fn sync(file: *mut sqlite3_file, flags: c_int) -> c_int {
    // SAFETY: only a file with a state has this method.
    let OpenFile { base, first_page, .. } = unsafe { OpenFile::of(file) };
    let status = first_page.take().map_or(SQLITE_OK, |page| {
        // SAFETY: the pointer and the length are those of `page`.
        unsafe { required(base.xWrite)(file, page.as_ptr().cast(), page.len() as c_int, 0) }
    });
    // SAFETY: the arguments are passed on as they came.
    if status == SQLITE_OK { unsafe { required(base.xSync)(file, flags) } } else { status }
}

unsafe extern "C" fn control(file: *mut sqlite3_file, op: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: only a file with a state has this method.
    let state = unsafe { OpenFile::of(file) };
    if op == ffi::SQLITE_FCNTL_CKPT_START || op == ffi::SQLITE_FCNTL_CKPT_DONE {
        state.is_in_checkpoint = op == ffi::SQLITE_FCNTL_CKPT_START;
    }
    // SAFETY: the arguments are passed on as they came.
    unsafe { required(state.base.xFileControl)(file, op, argument) }
}

/// Where it may, SQLite reads a long value straight from the file and leaves the trailers out.
unsafe extern "C" fn characteristics(file: *mut sqlite3_file) -> c_int {
    // SAFETY: only a file with a state has this method.
    let all = unsafe { required(OpenFile::of(file).base.xDeviceCharacteristics)(file) };
    all & !ffi::SQLITE_IOCAP_SUBPAGE_READ
}
