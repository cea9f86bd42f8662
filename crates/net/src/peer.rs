//! Who is at the other end of a connection, and the name that its certificate has.

const SERVER_NAME: &str = "server.muster";
const AGENT_DOMAIN: &str = ".agent.muster";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    Server,
    Agent(String),
    /// A host that has no certificate yet.
    Stranger,
}

impl Peer {
    pub(crate) fn certified_name(&self) -> String {
        match self {
            Self::Server => SERVER_NAME.to_owned(),
            Self::Agent(name) => format!("{name}{AGENT_DOMAIN}"),
            Self::Stranger => String::new(),
        }
    }

    pub(crate) fn certified_as(name: &str) -> Self {
        match name.strip_suffix(AGENT_DOMAIN) {
            Some(agent) => Self::Agent(agent.to_owned()),
            None if name == SERVER_NAME => Self::Server,
            None => Self::Stranger,
        }
    }
}
