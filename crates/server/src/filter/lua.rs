//! Runs the script, with the `slurm` table that it expects.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use mlua::{Function, HookTriggers, IntoLuaMulti, Lua, Table, Value, VmState};
use muster_slurm::job_desc::{CONSTANTS, Field, Fields};

use tokio::sync::{mpsc, oneshot};

const TIME_LIMIT: Duration = Duration::from_secs(2);
const MEMORY_LIMIT_BYTES: usize = 256 << 20;
const MAX_MESSAGES: usize = 100;
const MAX_MESSAGE_CHARACTERS: usize = 2000;
const SUBMIT: &str = "slurm_job_submit";
const MODIFY: &str = "slurm_job_modify";

/// Reads `slurm.jobs` or `slurm.reservations`, which is done only for a script that asks.
pub(crate) type LookUp = mpsc::UnboundedSender<(String, oneshot::Sender<Option<Fields>>)>;

pub(crate) struct Call {
    pub description: Fields,
    /// The job that is to be changed. None for a new one.
    pub record: Option<Fields>,
    pub partitions: Fields,
    pub uid: u32,
}

#[derive(Clone)]
pub(crate) struct Verdict {
    pub code: i32,
    pub messages: Vec<String>,
    /// The fields that the script has changed. None is nil.
    pub changed: Changes,
}

type Changes = Vec<(String, Option<Field>)>;

pub(super) struct Interpreter {
    lua: Lua,
    deadline: Rc<Cell<Instant>>,
    messages: Rc<RefCell<Vec<String>>>,
    look_up: Rc<RefCell<Option<LookUp>>>,
}

impl Interpreter {
    pub(super) fn load(name: &str, text: &[u8]) -> Result<Self, String> {
        let interpreter = Self {
            lua: Lua::new(),
            deadline: Rc::new(Cell::new(Instant::now() + TIME_LIMIT)),
            messages: Rc::default(),
            look_up: Rc::default(),
        };
        interpreter.prepare().map_err(explain)?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        // Lua passes over such a first line only in a file that it opens itself.
        let text = if text.starts_with(b"#") {
            &[b"--", text].concat()
        } else {
            text
        };
        interpreter
            .lua
            .load(text)
            .set_name(format!("@{name}"))
            .exec()
            .map_err(explain)?;
        match [SUBMIT, MODIFY]
            .into_iter()
            .find(|name| interpreter.lua.globals().get::<Function>(*name).is_err())
        {
            Some(missing) => Err(format!("{name} has no function {missing}")),
            None => Ok(interpreter),
        }
    }

    fn prepare(&self) -> mlua::Result<()> {
        let lua = &self.lua;
        lua.set_memory_limit(MEMORY_LIMIT_BYTES)?;
        let deadline = self.deadline.clone();
        lua.set_global_hook(HookTriggers::new().every_nth_instruction(10_000), move |_, _| {
            check_time(&deadline).map(|()| VmState::Continue)
        })?;
        let deadline = self.deadline.clone();
        let check_time = lua.create_function(move |_, ()| check_time(&deadline))?;
        let slurm = lua.create_table()?;
        for (name, value) in CONSTANTS {
            slurm.set(*name, to_lua(lua, value)?)?;
        }
        let messages = self.messages.clone();
        let tell = lua.create_function(move |_, text: mlua::LuaString| {
            let mut messages = messages.borrow_mut();
            messages.extend(
                text.to_string_lossy()
                    .lines()
                    .map(|line| line.chars().take(MAX_MESSAGE_CHARACTERS).collect()),
            );
            messages.truncate(MAX_MESSAGES);
            Ok(())
        })?;
        let log = lua.create_function(|_, (level, text): (i32, mlua::LuaString)| {
            match level {
                ..0 => tracing::error!("job filter: {:?}", text.to_string_lossy()),
                0 => tracing::info!("job filter: {:?}", text.to_string_lossy()),
                1.. => tracing::debug!("job filter: {:?}", text.to_string_lossy()),
            }
            Ok(())
        })?;
        let look_up = self.look_up.clone();
        let read = lua.create_function(move |lua, name: String| {
            let (reply, found) = oneshot::channel();
            // If no one hears the question, the reply is dropped with it.
            drop(
                look_up
                    .borrow()
                    .as_ref()
                    .map(move |look_up| look_up.send((name, reply))),
            );
            found
                .blocking_recv()
                .ok()
                .flatten()
                .map(|fields| table_of(lua, &fields))
                .transpose()
        })?;
        let minutes = lua.create_function(|_, text: String| Ok(muster_slurm::job_desc::minutes_in(&text)))?;
        slurm.set("time_str2mins", minutes)?;
        lua.load(include_str!("prelude.lua"))
            .set_name("=prelude")
            .call((slurm, tell, log, read, check_time))
    }

    pub(super) fn run(&self, call: Call, look_up: LookUp) -> Result<Verdict, String> {
        self.deadline.set(Instant::now() + TIME_LIMIT);
        let Call {
            description,
            record,
            partitions,
            uid,
        } = call;
        self.look_up.replace(Some(look_up));
        let verdict = self.call(&description, record.as_ref(), &partitions, uid);
        self.look_up.take();
        let messages = self.messages.take();
        let (code, changed) = verdict.map_err(explain)?;
        Ok(Verdict {
            code,
            messages,
            changed,
        })
    }

    fn call(
        &self,
        before: &Fields,
        record: Option<&Fields>,
        partitions: &Fields,
        uid: u32,
    ) -> mlua::Result<(i32, Changes)> {
        let lua = &self.lua;
        let slurm: Table = lua.globals().get("slurm")?;
        for read_before in ["jobs", "reservations"] {
            slurm.raw_remove(read_before)?;
        }
        let (description, partitions) = (table_of(lua, before)?, table_of(lua, partitions)?);
        let (name, arguments) = match record {
            None => (SUBMIT, (&description, partitions, uid).into_lua_multi(lua)?),
            Some(record) => (
                MODIFY,
                (&description, table_of(lua, record)?, partitions, uid).into_lua_multi(lua)?,
            ),
        };
        // As in Slurm, a function that returns no number has no objection.
        let code = match lua.globals().get::<Function>(name)?.call(arguments)? {
            Value::Integer(code) => code as i32,
            Value::Number(code) => code as i32,
            _ => 0,
        };
        let after = fields_of(&description, 1)?;
        let cleared = before
            .keys()
            .filter(|name| !after.contains_key(*name))
            .map(|name| (name.clone(), None));
        let cleared = Vec::from_iter(cleared);
        let set = after
            .into_iter()
            .filter(|(name, value)| before.get(name) != Some(value));
        Ok((
            code,
            set.map(|(name, value)| (name, Some(value))).chain(cleared).collect(),
        ))
    }
}

fn check_time(deadline: &Cell<Instant>) -> mlua::Result<()> {
    if Instant::now() < deadline.get() {
        return Ok(());
    }
    Err(mlua::Error::runtime(format!(
        "it ran for over {} s",
        TIME_LIMIT.as_secs()
    )))
}

/// Without the traceback.
fn explain(error: mlua::Error) -> String {
    match error {
        mlua::Error::CallbackError { cause, .. } => explain((*cause).clone()),
        mlua::Error::MemoryError(_) => format!("it took over {} MB", MEMORY_LIMIT_BYTES >> 20),
        other => other.to_string().lines().next().unwrap_or_default().into(),
    }
}

fn table_of(lua: &Lua, fields: &Fields) -> mlua::Result<Table> {
    let table = lua.create_table()?;
    for (name, value) in fields {
        table.raw_set(name.as_str(), to_lua(lua, value)?)?;
    }
    Ok(table)
}

fn to_lua(lua: &Lua, field: &Field) -> mlua::Result<Value> {
    Ok(match field {
        Field::Flag(flag) => Value::Boolean(*flag),
        Field::Integer(number) => Value::Integer(*number),
        Field::Float(number) => Value::Number(*number),
        Field::Text(text) => Value::String(lua.create_string(text)?),
        Field::Table(fields) => Value::Table(table_of(lua, fields)?),
        Field::List(texts) => {
            let texts: mlua::Result<Vec<_>> = texts.iter().map(|text| lua.create_string(text)).collect();
            Value::Table(lua.create_sequence_from(texts?)?)
        }
    })
}

/// Tables are followed only so deep, since they may hold themselves.
fn fields_of(table: &Table, depth: u32) -> mlua::Result<Fields> {
    let mut fields = Fields::new();
    for pair in table.pairs::<String, Value>() {
        let (name, value) = pair?;
        let field = match value {
            Value::Boolean(flag) => Field::Flag(flag),
            Value::Integer(number) => Field::Integer(number),
            Value::Number(number) => Field::Float(number),
            Value::String(text) => Field::Text(text.as_bytes().to_vec().into()),
            Value::Table(list) if list.raw_len() > 0 => {
                Field::List(list.sequence_values().collect::<mlua::Result<_>>()?)
            }
            Value::Table(inner) if depth > 0 => Field::Table(fields_of(&inner, depth - 1)?),
            other => {
                return Err(mlua::Error::runtime(format!(
                    "job_desc.{name} cannot be a {}",
                    other.type_name()
                )));
            }
        };
        fields.insert(name, field);
    }
    Ok(fields)
}
