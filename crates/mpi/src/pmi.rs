//! One node's server for PMI-1 and PMI-2, without I/O: a task's bytes go in, and replies and messages for the other
//! nodes come out.
//!
//! PMI-1 is lines of `key=value` words. A task that opens with `pmi_version=2` goes on in frames: six characters of
//! length, and then `key=value;` fields, in which a semicolon is doubled.

use std::collections::HashMap;

use bstr::{BString, ByteSlice};
use muster_proto::tasks::{Dialect, MpiOut};

use crate::World;

const MAX_VALUE_BYTES: usize = 1024;
const MAX_REQUEST_BYTES: usize = 64 << 10;
/// The supervisor may be root and is outside the job's limits, so a task cannot make it hold more than this.
const MAX_PUT_BYTES_PER_TASK: usize = 1 << 20;
const MAPPING_KEY: &str = "PMI_process_mapping";

type Fields = HashMap<BString, BString>;

#[derive(Default)]
struct Task {
    framed: bool,
    finalised: bool,
    put_bytes: usize,
    /// The request that it waits on: a fence, or a node attribute that has yet to be put.
    waiting: Option<Fields>,
    replies: Vec<u8>,
}

pub struct Pmi {
    world: World,
    tasks: Vec<Task>,
    values: Fields,
    node_values: Fields,
    /// Pairs that the other nodes have not seen, each key and value ending in a zero byte.
    unshared: Vec<u8>,
    at_fence: usize,
    out: Vec<MpiOut>,
}

impl Pmi {
    pub fn new(world: World) -> Self {
        let tasks = world.local_ranks().iter().map(|_| Task::default()).collect();
        Self {
            world,
            tasks,
            values: Fields::new(),
            node_values: Fields::new(),
            unshared: Vec::new(),
            at_fence: 0,
            out: Vec::new(),
        }
    }

    /// Serves the whole requests at the front of `bytes`. An error means that the task does not speak PMI.
    pub fn serve(&mut self, task: usize, bytes: &mut Vec<u8>) -> Result<(), String> {
        while let Some(request) = if self.tasks[task].framed {
            take_frame(bytes)?
        } else {
            take_line(bytes)
        } {
            if self.tasks[task].waiting.is_some() && field(&request, "cmd") != b"abort" {
                return Err("it made a request while another was unanswered".into());
            }
            self.answer(task, request)?;
        }
        if bytes.len() > MAX_REQUEST_BYTES {
            Err("a request is too long".into())
        } else {
            Ok(())
        }
    }

    pub fn take_replies(&mut self, task: usize) -> Vec<u8> {
        std::mem::take(&mut self.tasks[task].replies)
    }

    pub fn take_messages(&mut self) -> Vec<MpiOut> {
        std::mem::take(&mut self.out)
    }

    pub fn has_finalised(&self, task: usize) -> bool {
        self.tasks[task].finalised
    }

    /// Every node has reached the fence, and brought these pairs.
    pub fn fence_done(&mut self, pairs: &[u8]) {
        let mut parts = pairs.split_str(b"\0").map(BString::from);
        self.values
            .extend(std::iter::from_fn(|| parts.next().zip(parts.next())));
        self.at_fence = 0;
        for task in 0..self.tasks.len() {
            if let Some(request) = self.tasks[task].waiting.take() {
                self.reply(task, &request, "barrier_out", 0, &[]);
            }
        }
    }

    fn answer(&mut self, task: usize, request: Fields) -> Result<(), String> {
        let rank = self.world.local_ranks()[task];
        let size = self.world.size().to_string();
        let name = self.world.name.clone();
        let mut reply = |command, fields: &[(&str, &str)]| {
            let fields: Vec<_> = fields.iter().map(|(key, value)| (*key, value.as_bytes())).collect();
            self.reply(task, &request, command, 0, &fields);
        };
        match field(&request, "cmd") {
            b"init" => {
                let framed = field(&request, "pmi_version") == b"2";
                let (version, subversion) = if framed { ("2", "0") } else { ("1", "1") };
                reply(
                    "response_to_init",
                    &[("pmi_version", version), ("pmi_subversion", subversion)],
                );
                self.tasks[task].framed = framed;
                self.tasks[task].finalised = false;
                self.out.push(MpiOut::Started);
            }
            b"fullinit" => {
                let own = [("rank", &*rank.to_string()), ("size", &size), ("appnum", "0")];
                let fixed = [
                    ("pmi-version", "2"),
                    ("pmi-subversion", "0"),
                    ("debugged", "FALSE"),
                    ("pmiverbose", "FALSE"),
                ];
                reply("", &[&fixed[..], &own].concat());
            }
            b"get_maxes" => reply(
                "maxes",
                &[
                    ("kvsname_max", "256"),
                    ("keylen_max", "64"),
                    ("vallen_max", &MAX_VALUE_BYTES.to_string()),
                ],
            ),
            b"get_appnum" => reply("appnum", &[("appnum", "0")]),
            b"get_universe_size" => reply("universe_size", &[("size", &size)]),
            b"get_my_kvsname" => reply("my_kvsname", &[("kvsname", &name)]),
            b"job-getid" => reply("", &[("jobid", &name)]),
            b"finalize" => {
                reply("finalize_ack", &[]);
                self.tasks[task].framed = false;
                self.tasks[task].finalised = true;
            }
            b"put" | b"kvs-put" | b"info-putnodeattr" => self.put(task, &request)?,
            b"get" | b"kvs-get" | b"info-getjobattr" | b"info-getnodeattr" => self.get(task, request),
            b"barrier_in" | b"kvs-fence" => {
                self.tasks[task].waiting = Some(request);
                self.at_fence += 1;
                if self.at_fence == self.tasks.len() {
                    self.out
                        .push(MpiOut::Fence(Dialect::Pmi, std::mem::take(&mut self.unshared).into()));
                }
            }
            b"abort" => {
                let code = field(&request, "exitcode")
                    .to_str()
                    .ok()
                    .and_then(|code| code.parse::<i32>().ok());
                self.out.push(MpiOut::Abort {
                    rank,
                    code: code.unwrap_or(1) as u8,
                });
            }
            _ if self.tasks[task].framed => self.reply(task, &request, "", 1, &[("errmsg", b"not supported")]),
            _ => {
                return Err(format!(
                    "{:?} is not a request that is served",
                    field(&request, "cmd").as_bstr()
                ));
            }
        }
        Ok(())
    }

    fn put(&mut self, task: usize, request: &Fields) -> Result<(), String> {
        let key = field(request, "key");
        let value = field(request, "value");
        self.tasks[task].put_bytes += key.len() + value.len() + 2;
        if self.tasks[task].put_bytes > MAX_PUT_BYTES_PER_TASK || key.contains(&0) || value.contains(&0) {
            return Err(format!(
                "it put a zero byte, or more than {MAX_PUT_BYTES_PER_TASK} bytes"
            ));
        }
        self.reply(task, request, "put_result", 0, &[("msg", b"success")]);
        if field(request, "cmd") != b"info-putnodeattr" {
            self.unshared.extend([key, b"\0", value, b"\0"].concat());
            self.values.insert(key.into(), value.into());
            return Ok(());
        }
        self.node_values.insert(key.into(), value.into());
        for waiter in 0..self.tasks.len() {
            if let Some(request) = self.tasks[waiter]
                .waiting
                .take_if(|request| field(request, "cmd") == b"info-getnodeattr")
            {
                self.get(waiter, request);
            }
        }
        Ok(())
    }

    fn get(&mut self, task: usize, request: Fields) {
        let key = field(&request, "key");
        let of_node = field(&request, "cmd") == b"info-getnodeattr";
        let value = match key {
            _ if of_node => self.node_values.get(key.as_bstr()).cloned(),
            // MPICH can do without a mapping that is too long for it.
            _ if key == MAPPING_KEY.as_bytes() => {
                Some(self.world.process_mapping().into()).filter(|text: &BString| text.len() < MAX_VALUE_BYTES)
            }
            b"universeSize" => Some(self.world.size().to_string().into()),
            _ => self.values.get(key.as_bstr()).cloned(),
        };
        match (value, self.tasks[task].framed) {
            (None, _) if of_node && field(&request, "wait") == b"TRUE" => self.tasks[task].waiting = Some(request),
            (Some(value), true) => self.reply(task, &request, "", 0, &[("found", b"TRUE"), ("value", &value)]),
            (None, true) => self.reply(task, &request, "", 0, &[("found", b"FALSE")]),
            (Some(value), false) => self.reply(
                task,
                &request,
                "get_result",
                0,
                &[("msg", b"success"), ("value", &value)],
            ),
            (None, false) => self.reply(
                task,
                &request,
                "get_result",
                -1,
                &[("msg", b"not_found"), ("value", b"unknown")],
            ),
        }
    }

    /// `command` names the reply in PMI-1. In PMI-2 its name follows from the request's.
    fn reply(&mut self, task: usize, request: &Fields, command: &str, status: i32, fields: &[(&str, &[u8])]) {
        let Task { framed, replies, .. } = &mut self.tasks[task];
        let status = status.to_string();
        let status = [("rc", status.as_bytes())];
        if *framed {
            let name = [field(request, "cmd"), b"-response"].concat();
            let thread = request.get(b"thrid".as_bstr()).map(|id| ("thrid", id.as_slice()));
            let all = [("cmd", name.as_slice())]
                .into_iter()
                .chain(thread)
                .chain(fields.iter().copied())
                .chain(status);
            let body =
                bstr::concat(all.map(|(key, value)| [key.as_bytes(), b"=", &value.replace(";", ";;"), b";"].concat()));
            replies.extend([format!("{:<6}", body.len()).as_bytes(), &body].concat());
        } else {
            let all = [("cmd", command.as_bytes())]
                .into_iter()
                .chain(status)
                .chain(fields.iter().copied());
            replies.extend(bstr::join(
                " ",
                all.map(|(key, value)| [key.as_bytes(), b"=", value].concat()),
            ));
            replies.push(b'\n');
        }
    }
}

fn field<'a>(fields: &'a Fields, key: &str) -> &'a [u8] {
    fields.get(key.as_bytes().as_bstr()).map_or(&[], |value| value)
}

fn pair(word: &[u8]) -> Option<(BString, BString)> {
    word.split_once_str("=").map(|(key, value)| (key.into(), value.into()))
}

fn take_line(bytes: &mut Vec<u8>) -> Option<Fields> {
    let line: Vec<_> = bytes.drain(..=bytes.find_byte(b'\n')?).collect();
    Some(line.split(u8::is_ascii_whitespace).filter_map(pair).collect())
}

fn take_frame(bytes: &mut Vec<u8>) -> Result<Option<Fields>, String> {
    let Some((header, rest)) = bytes.split_at_checked(6) else {
        return Ok(None);
    };
    let length = header
        .to_str()
        .ok()
        .and_then(|digits| digits.trim().parse().ok())
        .ok_or("a frame has no length")?;
    let Some(body) = rest.get(..length) else {
        return Ok(None);
    };
    let mut fields = Fields::new();
    let mut word = Vec::new();
    let mut body = body.iter().peekable();
    while let Some(&byte) = body.next() {
        if byte == b';' && body.next_if_eq(&&b';').is_none() {
            fields.extend(pair(&std::mem::take(&mut word)));
        } else {
            word.push(byte);
        }
    }
    bytes.drain(..6 + length);
    Ok(Some(fields))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::world::world;
    use crate::{Answer, Hub};

    fn ask(pmi: &mut Pmi, task: usize, request: &str) -> String {
        pmi.serve(task, &mut request.into()).unwrap();
        String::from_utf8(pmi.take_replies(task)).unwrap()
    }

    fn framed(body: &str) -> String {
        format!("{:<6}{body}", body.len())
    }

    #[test]
    fn a_value_crosses_nodes_and_versions_at_a_fence() {
        let mut nodes = [0, 1].map(|node| Pmi::new(world(&[&[0], &[1]], node)));
        ask(&mut nodes[0], 0, "cmd=init pmi_version=1\ncmd=put key=k value=a=b;c\n");
        ask(&mut nodes[1], 0, "cmd=init pmi_version=2\n");
        assert_eq!(ask(&mut nodes[0], 0, "cmd=barrier_in\n"), "");
        assert_eq!(ask(&mut nodes[1], 0, &framed("cmd=kvs-fence;thrid=7;")), "");

        let mut hub = Hub::new(&[vec![0], vec![1]]);
        for from in 0..2 {
            for answer in nodes[from]
                .take_messages()
                .into_iter()
                .flat_map(|message| hub.take(from, message))
            {
                let Answer::Fence(Dialect::Pmi, pairs) = answer else {
                    panic!("{answer:?}")
                };
                for node in nodes.iter_mut() {
                    node.fence_done(&pairs);
                }
            }
        }
        assert_eq!(ask(&mut nodes[0], 0, ""), "cmd=barrier_out rc=0\n");
        assert_eq!(
            ask(&mut nodes[1], 0, ""),
            framed("cmd=kvs-fence-response;thrid=7;rc=0;")
        );
        assert_eq!(
            ask(&mut nodes[1], 0, &framed("cmd=kvs-get;key=k;")),
            framed("cmd=kvs-get-response;found=TRUE;value=a=b;;c;rc=0;")
        );
    }

    #[test]
    fn a_task_can_wait_for_a_neighbours_attribute() {
        let mut pmi = Pmi::new(world(&[&[0, 1]], 0));
        for task in 0..2 {
            ask(&mut pmi, task, "cmd=init pmi_version=2\n");
        }
        assert_eq!(ask(&mut pmi, 1, &framed("cmd=info-getnodeattr;key=shm;wait=TRUE;")), "");
        ask(&mut pmi, 0, &framed("cmd=info-putnodeattr;key=shm;value=x;"));
        assert_eq!(
            ask(&mut pmi, 1, ""),
            framed("cmd=info-getnodeattr-response;found=TRUE;value=x;rc=0;")
        );
    }

    proptest! {
        #[test]
        fn replies_do_not_depend_on_how_bytes_are_split(
            text in "(cmd=(init pmi_version=[12]|put key=a value=b|get key=a|finalize)\n|13    cmd=finalize;|[ -~]{0,3}){0,8}",
        ) {
            let (mut whole, mut piecemeal) = (Pmi::new(world(&[&[0]], 0)), Pmi::new(world(&[&[0]], 0)));
            let at_once = whole.serve(0, &mut text.clone().into_bytes());
            let mut buffer = Vec::new();
            let in_pieces = text.bytes().try_for_each(|byte| {
                buffer.push(byte);
                piecemeal.serve(0, &mut buffer)
            });
            prop_assert_eq!((at_once, whole.take_replies(0)), (in_pieces, piecemeal.take_replies(0)));
        }
    }
}
