//! The little of libpmix that Muster calls, declared by hand so that the build needs no headers. The layouts are the
//! same in versions 3 to 6.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use muster_proto::tasks::Call;

use super::Version;
use super::calls::{self, Reply};

pub(super) const SUCCESS: c_int = 0;
pub(super) const NOT_FOUND: c_int = -46;
pub(super) const NOT_SUPPORTED: c_int = -47;
/// Success, with no callback to come.
const DONE_AT_ONCE: c_int = -157;
const EVERY_RANK: u32 = u32::MAX - 1;

/// What the library asks of the process that hosts it. It calls from a thread of its own, and must not be kept waiting
/// for its own work.
pub(super) trait Host: Sync {
    fn finalised(&self, rank: u32);
    fn abort(&self, rank: u32, status: i32);
    /// Those that return false have not taken the call on, and will not reply.
    fn fence(&self, ranks: Vec<(String, Option<u32>)>, data: &[u8], reply: Reply) -> bool;
    fn fetch(&self, world: String, rank: u32, reply: Reply) -> bool;
    fn call(&self, call: Call, reply: Reply) -> bool;
    /// The answer to [`Library::fetch`].
    fn fetched(&self, asker: (u32, u64), data: Option<&[u8]>);
}

pub(super) static HOST: OnceLock<&'static dyn Host> = OnceLock::new();

pub(super) struct Info(pub &'static str, pub Value);

pub(super) enum Value {
    Flag(bool),
    Text(String),
    U16(u16),
    U32(u32),
    Rank(u32),
    Map(Map),
    List(Vec<Info>),
}

/// The library's own encoding of a list of nodes, or of their ranks. It is never freed.
pub(super) struct Map {
    bytes: *const c_char,
    /// It is compressed, and so has NULs in it.
    is_binary: bool,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

impl Proc {
    pub(super) fn member(&self) -> (String, Option<u32>) {
        let world = CStr::from_bytes_until_nul(&self.namespace).unwrap_or_default();
        (
            world.to_string_lossy().into(),
            Some(self.rank).filter(|&rank| rank != EVERY_RANK),
        )
    }
}

#[repr(C)]
pub(super) struct RawInfo {
    pub key: [u8; 512],
    flags: u32,
    pub value: RawValue,
}

#[repr(C)]
pub(super) struct RawValue {
    pub kind: u16,
    pub data: RawData,
}

#[repr(C)]
pub(super) union RawData {
    flag: bool,
    pub byte: u8,
    short: u16,
    long: u32,
    pub pointer: *const c_void,
    pub whole: [usize; 3],
}

#[repr(C)]
struct RawArray {
    kind: u16,
    size: usize,
    items: *const RawInfo,
}

pub(super) type Done = unsafe extern "C" fn(c_int, *mut c_void);
type Release = unsafe extern "C" fn(*mut c_void);
type DoneWithData = unsafe extern "C" fn(c_int, *const u8, usize, *mut c_void, Option<Release>, *mut c_void);
type Fetched = unsafe extern "C" fn(c_int, *const u8, usize, *mut c_void);

/// The library's table of callbacks grows at its end from version to version, so there is room to spare.
#[repr(C)]
struct Module {
    connected: extern "C" fn() -> c_int,
    finalised: unsafe extern "C" fn(*const Proc) -> c_int,
    abort: unsafe extern "C" fn(
        *const Proc,
        *mut c_void,
        c_int,
        *const c_char,
        *const Proc,
        usize,
        Option<Done>,
        *mut c_void,
    ) -> c_int,
    fence: unsafe extern "C" fn(
        *const Proc,
        usize,
        *const RawInfo,
        usize,
        *mut u8,
        usize,
        DoneWithData,
        *mut c_void,
    ) -> c_int,
    fetch: unsafe extern "C" fn(*const Proc, *const RawInfo, usize, DoneWithData, *mut c_void) -> c_int,
    calls: calls::Callbacks,
    unserved: [usize; 53],
}

static MODULE: Module = Module {
    connected,
    finalised,
    abort,
    fence,
    fetch,
    calls: calls::CALLBACKS,
    unserved: [0; 53],
};

pub(super) fn padded<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = [0; N];
    for (slot, byte) in bytes[..N - 1].iter_mut().zip(text.bytes()) {
        *slot = byte;
    }
    bytes
}

/// The memory is never freed: the library may keep pointers into it, and the process lasts for only one step.
fn leak(infos: &[Info]) -> *const RawInfo {
    let raw = |Info(key, value): &Info| {
        let mut data = RawData { whole: [0; 3] };
        match value {
            Value::Flag(flag) => data.flag = *flag,
            Value::Text(text) => data.pointer = CString::new(text.as_str()).unwrap_or_default().into_raw().cast(),
            Value::Map(map) => data.pointer = map.bytes.cast(),
            Value::U16(number) => data.short = *number,
            Value::U32(number) | Value::Rank(number) => data.long = *number,
            Value::List(items) => {
                data.pointer = Box::into_raw(Box::new(RawArray {
                    kind: 24,
                    size: items.len(),
                    items: leak(items),
                }))
                .cast();
            }
        }
        let kind = match value {
            Value::Flag(_) => 1,
            Value::Text(_) | Value::Map(Map { is_binary: false, .. }) => 3,
            Value::Map(_) => 49,
            Value::U16(_) => 13,
            Value::U32(_) => 14,
            Value::List(_) => 39,
            Value::Rank(_) => 40,
        };
        RawInfo {
            key: padded(key),
            flags: 0,
            value: RawValue { kind, data },
        }
    };
    infos.iter().map(raw).collect::<Vec<_>>().leak().as_ptr()
}

pub(super) struct Library {
    handle: libloading::Library,
    namespace: [u8; 256],
}

fn check(what: &str, status: c_int) -> Result<()> {
    ensure!(
        status == SUCCESS || status == DONE_AT_ONCE,
        "the PMIx library's {what} failed with status {status}"
    );
    Ok(())
}

/// Loads the library, to ask which release it is. None if there is none.
pub fn version(path: &Path) -> Option<Version> {
    // SAFETY: the site chose the library. The signature is that of pmix.h, and the string is the library's own.
    let text = unsafe {
        let library = libloading::Library::new(path).ok()?;
        let text = library
            .get::<unsafe extern "C" fn() -> *const c_char>(b"PMIx_Get_version")
            .ok()?();
        CStr::from_ptr(text).to_string_lossy().into_owned()
    };
    Version::parse(&text)
}

impl Library {
    pub(super) fn start(path: &Path, host: &'static dyn Host, namespace: &str, settings: &[Info]) -> Result<Self> {
        HOST.get_or_init(|| host);
        // SAFETY: the site chose the library, and this process has no rights but the job's user's.
        let handle = unsafe { libloading::Library::new(path) }.context(
            "an MPI program needs PMIx, which this node lacks; install the package libpmix2 (Debian, Ubuntu) or pmix \
             (Red Hat, SUSE)",
        )?;
        // SAFETY: the signature is that of pmix_server.h, and the module and the settings last for ever.
        let status = unsafe {
            let init = handle
                .get::<unsafe extern "C" fn(*const Module, *const RawInfo, usize) -> c_int>(b"PMIx_server_init")?;
            init(&MODULE, leak(settings), settings.len())
        };
        check("start", status)?;
        Ok(Self {
            handle,
            namespace: padded(namespace),
        })
    }

    fn proc(&self, rank: u32) -> Proc {
        Proc {
            namespace: self.namespace,
            rank,
        }
    }

    /// `names` has commas between them. Before version 3.2, the library takes no plain list.
    pub(super) fn node_map(&self, names: &str) -> Result<Map> {
        self.generate(b"PMIx_generate_regex", names)
    }

    /// `ranks` has commas between those of a node, and semicolons between nodes.
    pub(super) fn rank_map(&self, ranks: &str) -> Result<Map> {
        self.generate(b"PMIx_generate_ppn", ranks)
    }

    fn generate(&self, generator: &[u8], list: &str) -> Result<Map> {
        type Call = unsafe extern "C" fn(*const c_char, *mut *const c_char) -> c_int;
        let list = CString::new(list)?;
        let mut bytes = null();
        // SAFETY: the signature is that of pmix_server.h, and on success it leaves something that starts with a C string.
        unsafe {
            check(
                "map generator",
                self.handle.get::<Call>(generator)?(list.as_ptr(), &mut bytes),
            )?;
            let is_binary = CStr::from_ptr(bytes).to_bytes().starts_with(b"blob:");
            Ok(Map { bytes, is_binary })
        }
    }

    pub(super) fn register_world(&self, name: &str, local_tasks: usize, job: &[Info]) -> Result<()> {
        let name: [u8; 256] = padded(name);
        type Call = unsafe extern "C" fn(*const u8, c_int, *const RawInfo, usize, Option<Done>, *mut c_void) -> c_int;
        // SAFETY: the signature is that of pmix_server.h. With no callback, the call returns only when it is done.
        let status = unsafe {
            let register = self.handle.get::<Call>(b"PMIx_server_register_nspace")?;
            register(
                name.as_ptr(),
                local_tasks as c_int,
                leak(job),
                job.len(),
                None,
                null_mut(),
            )
        };
        check("registration of the step", status)
    }

    pub(super) fn register_task(&self, rank: u32, uid: u32, gid: u32) -> Result<()> {
        type Call = unsafe extern "C" fn(*const Proc, u32, u32, *const c_void, Option<Done>, *mut c_void) -> c_int;
        // SAFETY: as in `register_world`.
        let status = unsafe {
            self.handle.get::<Call>(b"PMIx_server_register_client")?(
                &self.proc(rank),
                uid,
                gid,
                null(),
                None,
                null_mut(),
            )
        };
        check("registration of a task", status)
    }

    /// A task's variables, as `NAME=value`.
    pub(super) fn task_variables(&self, rank: u32) -> Result<Vec<String>> {
        type Call = unsafe extern "C" fn(*const Proc, *mut *mut *mut c_char) -> c_int;
        let mut list = null_mut();
        let mut variables = Vec::new();
        // SAFETY: the signature is that of pmix_server.h, and it leaves a list of C strings that ends in a null.
        unsafe {
            check(
                "set-up of a task",
                self.handle.get::<Call>(b"PMIx_server_setup_fork")?(&self.proc(rank), &mut list),
            )?;
            while !list.is_null() && !(*list).is_null() {
                variables.push(CStr::from_ptr(*list).to_string_lossy().into_owned());
                list = list.add(1);
            }
        }
        Ok(variables)
    }

    /// Asks what a local rank has published. [`Host::fetched`] gets the answer.
    pub(super) fn fetch(&self, rank: u32, asker: (u32, u64)) {
        type Call = unsafe extern "C" fn(*const Proc, Fetched, *mut c_void) -> c_int;
        let asker = Box::into_raw(Box::new(asker)).cast();
        // SAFETY: the signature is that of pmix_server.h. Either the library or this calls `fetched`, and only once.
        unsafe {
            let request = self.handle.get::<Call>(b"PMIx_server_dmodex_request");
            if request.map_or(NOT_SUPPORTED, |request| request(&self.proc(rank), fetched, asker)) != SUCCESS {
                fetched(NOT_FOUND, null(), 0, asker);
            }
        }
    }
}

/// A call of the library's that awaits data.
struct Completion {
    callback: DoneWithData,
    context: *mut c_void,
}

// SAFETY: the library lets its callbacks be called from any thread, and the context is only handed back to it.
unsafe impl Send for Completion {}

impl Completion {
    fn into_reply(self) -> Reply {
        Box::new(move |data| self.complete(data))
    }

    fn complete(self, data: Option<Vec<u8>>) {
        unsafe extern "C" fn release(data: *mut c_void) {
            // SAFETY: this is the box that `complete` made, and the library releases it once.
            drop(unsafe { Box::<Vec<u8>>::from_raw(data.cast()) });
        }
        let status = if data.is_some() { SUCCESS } else { NOT_FOUND };
        let data = Box::new(data.unwrap_or_default());
        let start = if data.is_empty() { null() } else { data.as_ptr() };
        let length = data.len();
        // SAFETY: taking `self` means that it is called once, and the data lasts until `release`.
        unsafe {
            (self.callback)(
                status,
                start,
                length,
                self.context,
                Some(release),
                Box::into_raw(data).cast(),
            )
        }
    }
}

/// # Safety
/// `start` is null, or points at `length` items that outlast the slice.
pub(super) unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    if start.is_null() {
        &[]
    } else {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(start, length) }
    }
}

// The library calls what follows with pointers that are valid for the length of the call. C lets a function leave
// out trailing arguments that it does not use.

extern "C" fn connected() -> c_int {
    DONE_AT_ONCE
}

unsafe extern "C" fn finalised(task: *const Proc) -> c_int {
    // SAFETY: see above.
    HOST.wait().finalised(unsafe { (*task).rank });
    DONE_AT_ONCE
}

unsafe extern "C" fn abort(
    task: *const Proc,
    _: *mut c_void,
    status: c_int,
    _: *const c_char,
    _: *const Proc,
    _: usize,
    done: Option<Done>,
    context: *mut c_void,
) -> c_int {
    // SAFETY: see above; `done` is the library's own, with its own context.
    unsafe {
        HOST.wait().abort((*task).rank, status);
        if let Some(done) = done {
            done(SUCCESS, context);
        }
    }
    SUCCESS
}

unsafe extern "C" fn fence(
    tasks: *const Proc,
    task_count: usize,
    _: *const RawInfo,
    _: usize,
    data: *mut u8,
    length: usize,
    callback: DoneWithData,
    context: *mut c_void,
) -> c_int {
    // SAFETY: see above. Versions differ on who frees the data, so it is left, which costs a few bytes for each rank.
    let (tasks, data) = unsafe { (slice(tasks, task_count), slice(data, length)) };
    let ranks = tasks.iter().map(Proc::member).collect();
    taken(
        HOST.wait()
            .fence(ranks, data, Completion { callback, context }.into_reply()),
    )
}

pub(super) fn taken(is_taken: bool) -> c_int {
    if is_taken { SUCCESS } else { NOT_SUPPORTED }
}

unsafe extern "C" fn fetch(
    task: *const Proc,
    _: *const RawInfo,
    _: usize,
    callback: DoneWithData,
    context: *mut c_void,
) -> c_int {
    // SAFETY: see above.
    let task = unsafe { *task };
    taken(HOST.wait().fetch(
        task.member().0,
        task.rank,
        Completion { callback, context }.into_reply(),
    ))
}

unsafe extern "C" fn fetched(status: c_int, data: *const u8, length: usize, asker: *mut c_void) {
    // SAFETY: see above; `asker` is the box that `Library::fetch` made.
    let (asker, data) = unsafe { (*Box::from_raw(asker.cast()), slice(data, length)) };
    HOST.wait().fetched(asker, (status == SUCCESS).then_some(data));
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Proc>() == 260 && size_of::<RawInfo>() == 552 && size_of::<RawArray>() == 24);
