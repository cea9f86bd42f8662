//! The library's callbacks for what reaches beyond one world: publishing, spawning and connecting.
//!
//! The library calls each with pointers that are valid for the length of the call, and lets its own callback be called
//! once, from any thread.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null;

use bstr::BString;
use muster_proto::tasks::{Call, SpawnedProgram};

use super::library::{
    Done, HOST, NOT_FOUND, NOT_SUPPORTED, Proc, RawData, RawInfo, RawValue, SUCCESS, padded, slice, taken,
};

const FAILED: c_int = -1;
const STRING: u16 = 3;
const BYTES: u16 = 27;
const UNTIL_FIRST_READ: u8 = 1;

/// Ends a call, with its data, or with None if it has failed.
pub(super) type Reply = Box<dyn FnOnce(Option<Vec<u8>>) + Send>;

/// What the library wants back with its callback. It is only handed back, so it may go to another thread.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Context(*mut c_void);

// SAFETY: as its comment says.
unsafe impl Send for Context {}

impl Context {
    fn get(self) -> *mut c_void {
        self.0
    }
}

#[repr(C)]
struct App {
    command: *const c_char,
    argv: Strings,
    variables: Strings,
    work_dir: *const c_char,
    count: c_int,
    infos: *const RawInfo,
    info_count: usize,
}

#[repr(C)]
struct Published {
    by: Proc,
    key: [u8; 512],
    value: RawValue,
}

type Strings = *const *const c_char;
type Found = unsafe extern "C" fn(c_int, *const Published, usize, *mut c_void);
type Spawned = unsafe extern "C" fn(c_int, *const u8, *mut c_void);
type Meet = unsafe extern "C" fn(*const Proc, usize, *const RawInfo, usize, Done, Context) -> c_int;

/// In the order that they have in the library's table.
#[repr(C)]
pub(super) struct Callbacks {
    publish: unsafe extern "C" fn(*const Proc, *const RawInfo, usize, Done, Context) -> c_int,
    look_up: unsafe extern "C" fn(*const Proc, Strings, *const RawInfo, usize, Found, Context) -> c_int,
    unpublish: unsafe extern "C" fn(*const Proc, Strings, *const RawInfo, usize, Done, Context) -> c_int,
    spawn: unsafe extern "C" fn(*const Proc, *const RawInfo, usize, *const App, usize, Spawned, Context) -> c_int,
    connect: Meet,
    disconnect: Meet,
}

pub(super) const CALLBACKS: Callbacks = Callbacks {
    publish,
    look_up,
    unpublish,
    spawn,
    connect: meet,
    disconnect: meet,
};

/// # Safety
/// `start` is null, or a C string.
unsafe fn string(start: *const c_char) -> Option<BString> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_bytes().into())
}

/// # Safety
/// `list` is null, or a list of C strings that ends in a null.
unsafe fn strings(list: Strings) -> Vec<BString> {
    if list.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller's promise.
    (0..).map_while(|place| unsafe { string(*list.add(place)) }).collect()
}

fn key(info: &RawInfo) -> &[u8] {
    CStr::from_bytes_until_nul(&info.key).unwrap_or_default().to_bytes()
}

fn ask(call: Call, done: Done, context: Context) -> c_int {
    // SAFETY: see the top of this file.
    let reply = move |data: Option<_>| unsafe { done(data.map_or(FAILED, |_| SUCCESS), context.get()) };
    taken(HOST.wait().call(call, Box::new(reply)))
}

/// A value's bytes, after one for its kind. A string keeps its final zero. None for another kind.
///
/// # Safety
/// The value is what its kind says.
unsafe fn pack(value: &RawValue) -> Option<BString> {
    // SAFETY: the caller's promise.
    let bytes = unsafe {
        match value.kind {
            STRING => [&string(value.data.pointer.cast())?[..], b"\0"].concat(),
            BYTES => slice(value.data.pointer.cast(), value.data.whole[1]).to_vec(),
            _ => return None,
        }
    };
    Some([vec![value.kind as u8], bytes].concat().into())
}

/// The value points into `packed`.
fn unpack(packed: &[u8]) -> Option<RawValue> {
    let (&kind, bytes) = packed.split_first()?;
    let data = RawData {
        whole: [bytes.as_ptr().expose_provenance(), bytes.len(), 0],
    };
    let kind = u16::from(kind);
    (kind == BYTES || (kind == STRING && bytes.ends_with(b"\0"))).then_some(RawValue { kind, data })
}

/// MPI publishes one string or run of bytes at a time, and nothing else is served.
unsafe extern "C" fn publish(
    _: *const Proc,
    infos: *const RawInfo,
    count: usize,
    done: Done,
    context: Context,
) -> c_int {
    // SAFETY: see the top of this file.
    let infos = unsafe { slice(infos, count) };
    let (directives, data): (Vec<_>, Vec<_>) = infos.iter().partition(|info| key(info).starts_with(b"pmix."));
    let &[datum] = &data[..] else { return NOT_SUPPORTED };
    // SAFETY: see the top of this file.
    let Some(value) = (unsafe { pack(&datum.value) }) else {
        return NOT_SUPPORTED;
    };
    // SAFETY: that directive's value is one byte.
    let once = directives
        .iter()
        .any(|info| key(info) == b"pmix.persist" && unsafe { info.value.data.byte } == UNTIL_FIRST_READ);
    ask(
        Call::Publish {
            key: key(datum).into(),
            value,
            once,
        },
        done,
        context,
    )
}

unsafe extern "C" fn look_up(
    task: *const Proc,
    keys: Strings,
    infos: *const RawInfo,
    count: usize,
    found: Found,
    context: Context,
) -> c_int {
    // SAFETY: see the top of this file.
    let (by, keys, infos) = unsafe { (*task, strings(keys), slice(infos, count)) };
    let [wanted] = &keys[..] else { return NOT_SUPPORTED };
    let padded_key = padded(&wanted.to_string());
    let reply = move |value: Option<Vec<u8>>| match value.as_deref().and_then(unpack) {
        Some(value) => {
            // SAFETY: see the top of this file. The library packs the data before it returns.
            unsafe {
                found(
                    SUCCESS,
                    &Published {
                        by,
                        key: padded_key,
                        value,
                    },
                    1,
                    context.get(),
                )
            }
        }
        // SAFETY: see the top of this file.
        None => unsafe { found(NOT_FOUND, null(), 0, context.get()) },
    };
    let waits = infos.iter().any(|info| key(info) == b"pmix.wait");
    taken(HOST.wait().call(
        Call::LookUp {
            key: wanted.clone(),
            waits,
        },
        Box::new(reply),
    ))
}

unsafe extern "C" fn unpublish(
    _: *const Proc,
    keys: Strings,
    _: *const RawInfo,
    _: usize,
    done: Done,
    context: Context,
) -> c_int {
    // SAFETY: see the top of this file.
    ask(Call::Unpublish(unsafe { strings(keys) }), done, context)
}

unsafe extern "C" fn spawn(
    _: *const Proc,
    _: *const RawInfo,
    _: usize,
    apps: *const App,
    count: usize,
    spawned: Spawned,
    context: Context,
) -> c_int {
    let program = |app: &App| {
        // SAFETY: see the top of this file.
        let (command, argv, variables, work_dir) = unsafe {
            (
                string(app.command),
                strings(app.argv),
                strings(app.variables),
                string(app.work_dir),
            )
        };
        let skipped = usize::from(command.is_some());
        SpawnedProgram {
            argv: command.into_iter().chain(argv.into_iter().skip(skipped)).collect(),
            variables,
            work_dir,
            count: app.count.max(1) as u32,
        }
    };
    // SAFETY: see the top of this file.
    let programs = unsafe { slice(apps, count) }.iter().map(program).collect();
    let reply = move |name: Option<Vec<u8>>| {
        let status = name.as_ref().map_or(FAILED, |_| SUCCESS);
        let name: [u8; 256] = padded(&String::from_utf8_lossy(&name.unwrap_or_default()));
        // SAFETY: see the top of this file. The library copies the name.
        unsafe { spawned(status, name.as_ptr(), context.get()) }
    };
    taken(HOST.wait().call(Call::Spawn(programs), Box::new(reply)))
}

unsafe extern "C" fn meet(
    tasks: *const Proc,
    count: usize,
    _: *const RawInfo,
    _: usize,
    done: Done,
    context: Context,
) -> c_int {
    // SAFETY: see the top of this file.
    let ranks = unsafe { slice(tasks, count) }.iter().map(Proc::member).collect();
    ask(
        Call::Meet {
            ranks,
            data: BString::default(),
        },
        done,
        context,
    )
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<App>() == 56 && size_of::<Published>() == 808);
