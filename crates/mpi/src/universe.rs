//! Where the MPI worlds of one `srun` meet: its own, and those that `MPI_Comm_spawn` has added.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use bstr::BString;
use muster_proto::tasks::{Call, MpiIn};

/// Stands for the asking node in a fetch that comes from another world.
pub const OTHER_WORLD: u32 = u32::MAX;

/// One node's share of one world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub world: usize,
    pub node: usize,
}

type Nodes = Vec<(String, Vec<u32>)>;
type Ranks = Vec<(String, Option<u32>)>;
/// A member, and the id of its call.
type Caller = (Member, u64);

#[derive(Default)]
pub struct Universe {
    worlds: Vec<(String, Nodes)>,
    /// Each value, and whether the first look-up takes it away.
    published: HashMap<BString, (BString, bool)>,
    waiting: HashMap<BString, VecDeque<Caller>>,
    /// What each member has brought to fences that others have yet to reach.
    meetings: HashMap<Ranks, BTreeMap<Member, VecDeque<(u64, BString)>>>,
    fetches: HashMap<u64, Caller>,
    last_fetch: u64,
    messages: Vec<(Member, MpiIn)>,
}

impl Universe {
    /// Introduces a world to the others, and returns its number.
    pub fn add(&mut self, name: String, nodes: Nodes) -> usize {
        let new = self.worlds.len();
        for (old, (old_name, old_nodes)) in self.worlds.iter().enumerate() {
            let to_old = (0..old_nodes.len()).map(|node| {
                (
                    Member { world: old, node },
                    MpiIn::OtherWorld(name.clone(), nodes.clone()),
                )
            });
            let to_new = (0..nodes.len()).map(|node| {
                (
                    Member { world: new, node },
                    MpiIn::OtherWorld(old_name.clone(), old_nodes.clone()),
                )
            });
            self.messages.extend(to_old.chain(to_new));
        }
        self.worlds.push((name, nodes));
        new
    }

    pub fn take_messages(&mut self) -> Vec<(Member, MpiIn)> {
        std::mem::take(&mut self.messages)
    }

    pub fn reply(&mut self, (member, id): Caller, data: Option<BString>) {
        self.messages.push((member, MpiIn::Fetched { id, data }));
    }

    /// A spawn is for the client to carry out, and is refused here.
    pub fn call(&mut self, caller: Caller, call: &Call) {
        match call {
            Call::Spawn(_) => self.reply(caller, None),
            Call::Publish { key, value, once } => {
                self.published.insert(key.clone(), (value.clone(), *once));
                for waiter in self.waiting.remove(key).unwrap_or_default() {
                    self.look_up(waiter, key, true);
                }
                self.reply(caller, Some(BString::default()));
            }
            Call::Unpublish(keys) => {
                self.published.retain(|key, _| !keys.contains(key));
                self.reply(caller, Some(BString::default()));
            }
            Call::LookUp { key, waits } => self.look_up(caller, key, *waits),
            Call::Meet { ranks, data } => self.meet(caller, ranks.clone(), data.clone()),
            Call::Fetch { world, rank } => match self.members(world, Some(*rank)).first() {
                Some(&holder) => {
                    self.last_fetch += 1;
                    self.fetches.insert(self.last_fetch, caller);
                    self.messages.push((
                        holder,
                        MpiIn::Fetch {
                            asker: OTHER_WORLD,
                            id: self.last_fetch,
                            rank: *rank,
                        },
                    ));
                }
                None => self.reply(caller, None),
            },
        }
    }

    /// Takes the answer to a fetch that was sent in the name of [`OTHER_WORLD`].
    pub fn fetched(&mut self, id: u64, data: Option<BString>) {
        if let Some(caller) = self.fetches.remove(&id) {
            self.reply(caller, data);
        }
    }

    fn look_up(&mut self, caller: Caller, key: &BString, waits: bool) {
        match self.published.get(key).cloned() {
            Some((value, once)) => {
                if once {
                    self.published.remove(key);
                }
                self.reply(caller, Some(value));
            }
            None if waits => self.waiting.entry(key.clone()).or_default().push_back(caller),
            None => self.reply(caller, None),
        }
    }

    /// Those that hold this rank, or any.
    fn members(&self, name: &str, rank: Option<u32>) -> Vec<Member> {
        let Some(world) = self.worlds.iter().position(|(known, _)| known == name) else {
            return Vec::new();
        };
        let nodes = self.worlds[world].1.iter().enumerate();
        let holders = nodes.filter(|(_, (_, ranks))| rank.is_none_or(|rank| ranks.contains(&rank)));
        holders.map(|(node, _)| Member { world, node }).collect()
    }

    fn meet(&mut self, (member, id): Caller, mut ranks: Ranks, data: BString) {
        ranks.sort();
        if !self.meetings.contains_key(&ranks) {
            let each = Vec::from_iter(ranks.iter().map(|(world, rank)| self.members(world, *rank)));
            let members = BTreeSet::from_iter(each.iter().flatten().copied());
            if each.iter().any(Vec::is_empty) || !members.contains(&member) {
                return self.reply((member, id), None);
            }
            self.meetings.insert(
                ranks.clone(),
                members.into_iter().map(|member| (member, VecDeque::new())).collect(),
            );
        }
        let brought = self.meetings.entry(ranks.clone()).or_default();
        brought.entry(member).or_default().push_back((id, data));
        if brought.values().any(VecDeque::is_empty) {
            return;
        }
        let calls = Vec::from_iter(
            brought
                .iter_mut()
                .filter_map(|(&member, calls)| Some((member, calls.pop_front()?))),
        );
        if brought.values().all(VecDeque::is_empty) {
            self.meetings.remove(&ranks);
        }
        let all = BString::from(bstr::concat(calls.iter().map(|(_, (_, data))| data)));
        for (member, (id, _)) in calls {
            self.reply((member, id), Some(all.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARENT: Member = Member { world: 0, node: 0 };
    const CHILD: Member = Member { world: 1, node: 1 };

    fn two_worlds() -> Universe {
        let mut universe = Universe::default();
        universe.add("parent".into(), vec![("a".into(), vec![0])]);
        universe.add("child".into(), vec![("a".into(), vec![0]), ("b".into(), vec![1])]);
        assert_eq!(universe.take_messages().len(), 3);
        universe
    }

    fn reply(member: Member, id: u64, data: Option<&str>) -> (Member, MpiIn) {
        (
            member,
            MpiIn::Fetched {
                id,
                data: data.map(Into::into),
            },
        )
    }

    #[test]
    fn a_fence_waits_for_just_the_nodes_of_its_ranks_in_whatever_order_they_are_named() {
        let mut universe = two_worlds();
        let mut ranks = vec![("parent".into(), None), ("child".into(), Some(1))];
        universe.call(
            (PARENT, 1),
            &Call::Meet {
                ranks: ranks.clone(),
                data: "x".into(),
            },
        );
        assert_eq!(universe.take_messages(), []);
        ranks.reverse();
        universe.call(
            (CHILD, 2),
            &Call::Meet {
                ranks,
                data: "y".into(),
            },
        );
        assert_eq!(
            universe.take_messages(),
            [reply(PARENT, 1, Some("xy")), reply(CHILD, 2, Some("xy"))]
        );
    }

    #[test]
    fn a_look_up_may_wait_for_what_is_published_once() {
        let mut universe = two_worlds();
        let look_up = |waits| Call::LookUp {
            key: "port".into(),
            waits,
        };
        universe.call((CHILD, 1), &look_up(true));
        universe.call(
            (PARENT, 2),
            &Call::Publish {
                key: "port".into(),
                value: "7".into(),
                once: true,
            },
        );
        universe.call((CHILD, 3), &look_up(false));
        assert_eq!(
            universe.take_messages(),
            [
                reply(CHILD, 1, Some("7")),
                reply(PARENT, 2, Some("")),
                reply(CHILD, 3, None)
            ]
        );
    }
}
