//! The file that `sacctmgr dump` writes and `sacctmgr load` reads, in Slurm's format.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{AccountTree, DEFAULT_QOS, IndexSet, Qos, ROOT};

use super::edit::{Membership, account_entry, settle_shares};
use super::in_tree_order;
use super::manager::by_partition;
use super::settings::{self, Setting, Written};
use crate::values::{Parsed, one_of};

fn line(kind: &str, name: &str, settings: Written) -> String {
    let settings: String = settings.iter().map(|(key, value)| format!(":{key}={value}")).collect();
    format!("{kind} - '{name}'{settings}\n")
}

pub fn write(account_tree: &AccountTree, cluster: &str) -> String {
    // Older Slurm reads no line about a qos, so there is none where there is nothing to say.
    let qos = account_tree
        .qos
        .iter()
        .filter(|(name, qos)| *name != DEFAULT_QOS || **qos != Qos::default());
    let mut text: String = qos
        .map(|(name, qos)| line("QOS", name, settings::of_qos(qos)))
        .collect();
    text += &line(
        "Cluster",
        cluster,
        settings::of_association(&account_tree.accounts[ROOT].association),
    );
    for (_, parent) in in_tree_order(account_tree)
        .into_iter()
        .filter(|(user, _)| user.is_none())
    {
        let users = account_tree.users.iter().flat_map(|(name, user)| {
            user.accounts
                .get(parent)
                .into_iter()
                .flat_map(by_partition)
                .map(move |(partition, own)| {
                    let partition =
                        Vec::from_iter((!partition.is_empty()).then(|| ("Partition", format!("'{partition}'"))));
                    line(
                        "User",
                        name,
                        [partition, settings::of_user(user), settings::of_association(own)].concat(),
                    )
                })
        });
        let accounts = account_tree
            .accounts
            .iter()
            .filter(|(_, account)| account.parent.as_deref() == Some(parent));
        let members: String = users
            .chain(accounts.map(|(name, account)| line("Account", name, settings::of_account(account))))
            .collect();
        if !members.is_empty() {
            text += &(line("Parent", parent, Vec::new()) + &members);
        }
    }
    text
}

/// Splits at the colons that are not within quotes, a time or a type of GPU.
fn pieces(text: &str) -> Vec<String> {
    let mut pieces: Vec<String> = Vec::new();
    for piece in text.split(':') {
        let is_open = |last: &str| {
            let value = last.split_once('=').map_or(last, |(_, value)| value).trim();
            let is_in_quotes = value
                .chars()
                .next()
                .is_some_and(|first| "'\"".contains(first) && !value[1..].ends_with(first));
            is_in_quotes || value.ends_with("gres/gpu") || !(piece.contains('=') || piece.trim().is_empty())
        };
        match pieces.last_mut().filter(|last| is_open(last)) {
            Some(last) => *last += &format!(":{piece}"),
            None => pieces.push(piece.into()),
        }
    }
    pieces
}

#[derive(Clone, Copy)]
enum Kind {
    Qos,
    Cluster,
    Parent,
    Account,
    User,
}

const KINDS: [(&str, Kind); 5] = [
    ("QOS", Kind::Qos),
    ("Cluster", Kind::Cluster),
    ("Parent", Kind::Parent),
    ("Account", Kind::Account),
    ("User", Kind::User),
];

/// Adds what the file has to the account tree, and changes what is in both. Returns warnings of what it left out.
pub fn load(text: &str, account_tree: &mut AccountTree) -> Parsed<Vec<String>> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let lines: Vec<_> = lines
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        .collect();
    // With `clean`, a file that is misread as empty would remove everything.
    if text.trim_end().replace("\r\n", "\n").contains('\r') {
        return Err("its lines end in a carriage return alone; save it with Unix (LF) line ends".into());
    } else if lines.is_empty() {
        return Err("it has no entries; make one with sacctmgr dump".into());
    }
    let mut parent = ROOT.to_owned();
    let mut left_out = BTreeMap::<String, IndexSet>::new();
    for (line, number) in lines {
        for why in load_line(line, &mut parent, account_tree).map_err(|why| format!("line {number}: {why}"))? {
            let lines = left_out.entry(why).or_default();
            *lines = lines.union(&IndexSet::one(number));
        }
    }
    let mut warnings: Vec<_> = left_out
        .iter()
        .map(|(why, lines)| format!("line {lines}: left out {why}"))
        .collect();
    let chosen = account_tree.qos_in_use();
    for name in chosen
        .filter(|&name| !account_tree.qos.contains_key(name))
        .cloned()
        .collect::<BTreeSet<_>>()
    {
        warnings.push(format!(
            "the file names the qos {name} and does not define it, so it has no limits or priority yet"
        ));
        account_tree.qos.insert(name, Qos::default());
    }
    settle_shares(account_tree);
    account_tree.check().map(|()| warnings)
}

/// Returns the settings that Muster cannot follow.
fn load_line(line: &str, parent: &mut String, account_tree: &mut AccountTree) -> Parsed<Vec<String>> {
    if line.contains(|c| matches!(c, '\u{2010}'..='\u{201f}')) && !line.contains("Description") {
        return Err("it has a curly quote or a long dash; retype that as a plain one".into());
    }
    let (kind, rest) = line
        .split_once('-')
        .ok_or("write such as Account - 'name':Fairshare=1")?;
    let kind = one_of(kind.trim(), &KINDS)?;
    let mut pieces = pieces(rest.trim());
    let is_partition =
        |piece: &mut String| matches!(kind, Kind::User) && piece.trim().to_lowercase().starts_with("partition=");
    let partition = pieces.extract_if(1.., is_partition).last().unwrap_or_default();
    let partition = partition
        .split_once('=')
        .map_or("", |(_, name)| name.trim().trim_matches(['\'', '"']));
    let name = pieces[0].trim().trim_matches(['\'', '"']);
    let lower = name.to_lowercase();
    match kind {
        Kind::Parent if !account_tree.accounts.contains_key(&lower) => {
            return Err(format!("no line above has made the account {name}"));
        }
        Kind::Parent => parent.clone_from(&lower),
        Kind::Account if lower != ROOT => account_entry(account_tree, &lower).parent = Some(parent.clone()),
        Kind::User => {
            _ = Membership {
                user: name,
                account: parent,
                partition,
            }
            .entry(account_tree)
        }
        Kind::Qos => drop(account_tree.qos.entry(lower.clone()).or_default()),
        Kind::Cluster | Kind::Account => {}
    }
    let mut left_out = Vec::new();
    for piece in pieces[1..].iter().filter(|piece| !piece.trim().is_empty()) {
        let (key, value) = piece
            .split_once('=')
            .map_or((&**piece, ""), |(key, value)| (key.trim(), value.trim()));
        let Ok(whole) = Setting::parse(key, value) else {
            left_out.push(format!("{key}, which Muster does not have"));
            continue;
        };
        // One resource or flag that is unknown here must not take the others in its list with it.
        for setting in whole.item_by_item() {
            let applied = match kind {
                Kind::Qos => setting.apply_to_qos(account_tree.qos.entry(lower.clone()).or_default()),
                Kind::Cluster => setting.apply_to_account(account_entry(account_tree, ROOT)),
                Kind::Parent | Kind::Account => setting.apply_to_account(account_entry(account_tree, &lower)),
                Kind::User => Membership {
                    user: name,
                    account: parent,
                    partition,
                }
                .set(account_tree, &setting),
            };
            match applied {
                Err(why) if setting.may_be_unsupported() => left_out.push(why),
                applied => applied?,
            }
        }
    }
    Ok(left_out)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::accounts::Statement;

    fn loaded(text: &str) -> Parsed<(AccountTree, Vec<String>)> {
        let mut account_tree = AccountTree::default();
        load(text, &mut account_tree).map(|warnings| (account_tree, warnings))
    }

    #[test]
    fn reads_a_sites_file_and_says_what_it_leaves_out() {
        let text = "\u{feff}# A comment\r\nCluster - 'old':Fairshare=1:QOS='normal'\r\nParent - 'root'\r\n\
            Account - Dept:Description='a: b':GrpTRES=energy=9,gres/gpu:a100=2,mem=4G:MaxWall=1:30:00:MinPrioThresh=5\r\n\r\n\
            Parent - dept\r\nUser - 'u-1':Fairshare=2147483647:QOS='+long':MinPrioThresh=5:\r\n";
        let (account_tree, warnings) = loaded(text).unwrap();
        let expected = "Account - 'dept':Description='a: b':Fairshare=1:GrpTRES=gres/gpu:a100=2,mem=4G:MaxWallDurationPerJob=90\n\
            Parent - 'dept'\nUser - 'u-1':DefaultAccount='dept':Fairshare=2147483647:QOS='+long'\n";
        assert!(
            write(&account_tree, "new").ends_with(expected),
            "{}",
            write(&account_tree, "new")
        );
        assert!(
            warnings[0].starts_with("line 4: left out GrpTRES=energy=9")
                && warnings[1].starts_with("line 4,7: left out MinPrioThresh")
        );
        assert!(warnings[2].contains("qos long") && warnings.len() == 3);
        assert!(
            loaded("# A comment\rAccount - a\r")
                .unwrap_err()
                .contains("carriage return")
                && loaded("").is_err()
        );
        assert!(
            loaded("\nAccount - a:MaxJobs=many")
                .unwrap_err()
                .starts_with("line 2: MaxJobs=many")
        );
    }

    const STATEMENTS: &str = "(add|modify) account [abc] set (Parent=[abc]|Fairshare=(parent|[0-9])|Description=[x:=',]{1,4}|\
        QOS[+-]?=(q|r|normal)|GrpTRES=(cpu|mem|gres/gpu:t4|license/L)=[1-9][0-9]{0,4}|MaxWall=[1-9]:00:00)|\
        (add|modify) user [uv] Account=[abc] (Partition=[pq] )?set (GrpWall=9|GrpTRESMins=billing=7|DefaultWCKey=k|MaxJobs=[0-9]|AdminLevel=Operator|DefaultQOS=q|Priority=3)|\
        (add|modify) qos [qr] set (Preempt=[qr]|MaxTRESPU=node=2|MaxSubmitPA=1|Flags=DenyOnLimit,NoDecay|UsageFactor=2|PreemptMode=(cancel|suspend)|GraceTime=9|PreemptExemptTime=1:30)|\
        add coordinator Account=[abc] Names=u|delete (account [abc]|qos q|user u Account=a)";

    proptest! {
        #[test]
        fn loads_what_it_dumps(statements in prop::collection::vec(STATEMENTS, 0..40)) {
            let mut account_tree = AccountTree::default();
            for words in statements.iter().map(|line| Vec::from_iter(line.split(' ').map(str::to_owned))) {
                let mut changed = account_tree.clone();
                if Statement::parse(&words).unwrap().apply(&mut changed).is_ok() {
                    account_tree = changed;
                }
            }
            prop_assert_eq!(loaded(&write(&account_tree, "c")), Ok((account_tree, Vec::new())));
        }
    }
}
