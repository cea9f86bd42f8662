//! Reads a shell script into the commands that it would run, and runs none of them.
//!
//! Words are expanded as far as plain assignments allow. What cannot be known keeps its `$`.

use std::collections::{HashMap, HashSet};

use tree_sitter::{Node, Parser};

use crate::words::base_name;

/// A script that nests deeper, or a word that grows longer, is not followed.
const MAX_DEPTH: usize = 100;
const MAX_WORD_BYTES: usize = 4096;
const UNKNOWN: &str = "$?";
/// Commands that end at once.
const BRIEF: &str = "echo printf date exit true : cd pwd hostname ls seq basename dirname mkdir disown";

/// Where in the script's flow something stands.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    pub line: usize,
    pub byte: usize,
    /// The command is in a branch or a function, so that it may never run.
    pub is_uncertain: bool,
    pub in_loop: bool,
    pub in_background: bool,
    /// Its input is the one from which a `while read` loop around it takes its lines.
    pub has_loop_input: bool,
}

#[derive(Debug)]
pub(crate) struct Command {
    pub at: Place,
    /// Where its text begins. `at` has where it ends.
    pub first_byte: usize,
    /// There is at least one.
    pub words: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Assignment {
    pub at: Place,
    pub name: String,
    pub value: String,
}

#[derive(Debug, Default)]
pub(crate) struct Shell {
    pub commands: Vec<Command>,
    /// The variables that programs get to see.
    pub exports: Vec<Assignment>,
    /// Variables that are read with no default.
    pub reads: Vec<(Place, String)>,
    /// Variables that the script sets, tests or gives a default, and so knows may be missing.
    pub guarded: HashSet<String>,
    /// Files that `>` empties.
    pub overwrites: Vec<(Place, String)>,
    /// Syntax that only bash and its like have.
    pub bashisms: Vec<(Place, &'static str)>,
    pub functions: HashSet<String>,
    pub comment_lines: HashSet<usize>,
    /// Part of it could not be parsed, and nothing from there on is listed.
    pub is_cut_short: bool,
}

pub(crate) fn is_known(word: &str) -> bool {
    !word.contains('$')
}

impl Command {
    pub(crate) fn name(&self) -> &str {
        base_name(&self.words[0])
    }

    pub(crate) fn is(&self, names: &str) -> bool {
        names
            .split(' ')
            .any(|name| name == self.name() || name == self.words[0])
    }

    /// Whether it may define functions or variables that cannot be seen here.
    pub(crate) fn is_opaque(&self) -> bool {
        self.is("source . eval") || self.words[0].starts_with('$')
    }
}

impl Shell {
    pub(crate) fn read(text: &str, variables: HashMap<String, String>) -> Self {
        let mut parser = Parser::new();
        let tree = parser
            .set_language(&tree_sitter_bash::LANGUAGE.into())
            .ok()
            .and_then(|()| parser.parse(text, None));
        let mut reader = Reader {
            text,
            variables,
            shell: Self {
                is_cut_short: tree.is_none(),
                ..Self::default()
            },
        };
        for tree in tree.iter() {
            reader.visit(tree.root_node(), Place::default(), 0);
        }
        reader.shell
    }

    pub(crate) fn before(&self, at: Place) -> impl Iterator<Item = &Command> {
        self.commands.iter().filter(move |command| command.at.byte < at.byte)
    }

    /// The background command, if any, after which the script neither waits nor works.
    pub(crate) fn left_running(&self) -> Option<&Command> {
        let is_work = |command: &&Command| {
            !command.is(BRIEF) && (!command.is("sleep") || !command.at.in_loop || command.at.in_background)
        };
        let is_plain = !self.is_cut_short && !self.commands.iter().any(|command| command.is("trap"));
        self.commands
            .iter()
            .rfind(is_work)
            .filter(|last| is_plain && last.at.in_background && !last.at.is_uncertain)
    }

    /// Whether it has `set -e`.
    pub(crate) fn stops_at_failure(&self) -> bool {
        let is_option = |word: &String| word == "errexit" || (word.starts_with('-') && word.contains('e'));
        self.commands
            .iter()
            .any(|command| command.is("set") && command.words.iter().any(is_option))
    }

    pub(crate) fn exported<'a>(&'a self, names: &'a str) -> impl Iterator<Item = &'a Assignment> {
        self.exports
            .iter()
            .filter(move |set| names.split(' ').any(|name| name == set.name))
    }
}

struct Reader<'a> {
    text: &'a str,
    variables: HashMap<String, String>,
    shell: Shell,
}

fn children(node: Node) -> Vec<Node> {
    node.children(&mut node.walk()).collect()
}

impl<'a> Reader<'a> {
    fn text(&self, node: Node) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    fn field(&self, node: Node, name: &str) -> &'a str {
        node.child_by_field_name(name).map_or("", |child| self.text(child))
    }

    fn visit(&mut self, node: Node, outer: Place, depth: usize) {
        let is_garbled = node.is_error() || (node.kind() == "command" && node.has_error());
        self.shell.is_cut_short |= is_garbled || node.is_missing() || depth > MAX_DEPTH;
        if self.shell.is_cut_short {
            return;
        }
        let mut at = Place {
            line: node.start_position().row + 1,
            byte: node.start_byte(),
            ..outer
        };
        self.shell.bashisms.extend(self.bashism(node).map(|what| (at, what)));
        match node.kind() {
            "for_statement" | "while_statement" | "c_style_for_statement" => at.in_loop = true,
            "if_statement" | "case_statement" | "function_definition" => at.is_uncertain = true,
            "comment" => drop(self.shell.comment_lines.insert(at.line)),
            _ => {}
        }
        if node.kind() == "function_definition" {
            self.shell.functions.insert(self.field(node, "name").to_owned());
        }
        at.has_loop_input = self.has_loop_input(node, at.has_loop_input);
        self.note_variable(node, at);
        let all = children(node);
        for (place, &child) in all.iter().enumerate() {
            let in_background = at.in_background || all.get(place + 1).is_some_and(|next| next.kind() == "&");
            let is_uncertain = at.is_uncertain || (place > 0 && all[place - 1].kind() == "||");
            self.visit(
                child,
                Place {
                    in_background,
                    is_uncertain,
                    ..at
                },
                depth + 1,
            );
        }
        self.note_effect(node, at);
    }

    fn has_loop_input(&self, node: Node, inherited: bool) -> bool {
        if node.kind() == "while_statement" {
            let condition = Vec::from_iter(self.field(node, "condition").split_whitespace());
            let has_own_input = condition
                .iter()
                .any(|word| word.contains('<') || (word.starts_with('-') && word.contains('u')));
            return inherited || (condition.contains(&"read") && !has_own_input);
        }
        let is_input = |part: &Node| {
            part.kind().ends_with("_redirect") && self.text(*part).trim_start_matches('0').starts_with('<')
        };
        let follows_pipe = || node.prev_sibling().is_some_and(|before| before.kind() == "|");
        inherited && !follows_pipe() && !children(node).iter().any(is_input)
    }

    fn note_variable(&mut self, node: Node, at: Place) {
        let parent = node.parent().filter(|_| node.kind() == "variable_name");
        let (Some(parent), name) = (parent, self.text(node).to_owned()) else {
            return;
        };
        let is_expanded = parent.kind() == "simple_expansion" || self.text(parent) == format!("${{{name}}}");
        let mut around = std::iter::successors(Some(parent), Node::parent);
        let is_tested = around.any(|node| node.kind() == "test_command" || self.field(node, "name") == "test");
        if is_expanded && !is_tested {
            self.shell.reads.push((at, name));
            return;
        }
        if matches!(parent.kind(), "for_statement" | "unset_command") {
            self.variables.remove(&name);
        }
        self.shell.guarded.insert(name);
    }

    fn note_effect(&mut self, node: Node, at: Place) {
        let parent = node.parent();
        let is_export = parent.is_some_and(|parent| self.text(parent).starts_with("export"));
        match node.kind() {
            "command" if !self.shell.is_cut_short => {
                let name = node.child_by_field_name("name").and_then(|name| name.child(0));
                let arguments: Vec<_> = node.children_by_field_name("argument", &mut node.walk()).collect();
                let words: Vec<_> = name
                    .into_iter()
                    .chain(arguments)
                    .flat_map(|word| self.split(word))
                    .collect();
                if words.first().is_some_and(|name| name == "read") {
                    for name in words.iter() {
                        self.variables.remove(name);
                    }
                }
                // It runs after what is inside it.
                let at = Place {
                    byte: node.end_byte(),
                    ..at
                };
                if !words.is_empty() {
                    self.shell.commands.push(Command {
                        at,
                        first_byte: node.start_byte(),
                        words,
                    });
                }
            }
            "variable_assignment" => {
                let name = self.field(node, "name").to_owned();
                let is_appended = node.child(1).is_some_and(|sign| sign.kind() == "+=");
                let value = node
                    .child_by_field_name("value")
                    .map(|value| self.expand(value))
                    .unwrap_or_default();
                let value = if is_appended { UNKNOWN.into() } else { value };
                let is_for_one_command = parent.is_some_and(|parent| parent.kind() == "command");
                if is_export || is_for_one_command || self.shell.exported(&name).next().is_some() {
                    self.shell.exports.push(Assignment {
                        at,
                        name: name.clone(),
                        value: value.clone(),
                    });
                }
                if !is_for_one_command {
                    self.variables.insert(
                        name,
                        if at.is_uncertain || at.in_loop {
                            UNKNOWN.into()
                        } else {
                            value
                        },
                    );
                }
            }
            "variable_name" if is_export && parent.is_some_and(|parent| parent.kind() == "declaration_command") => {
                let name = self.text(node).to_owned();
                self.shell.exports.push(Assignment {
                    at,
                    value: self.value_of(&name),
                    name,
                });
            }
            "file_redirect" if children(node).iter().any(|sign| matches!(sign.kind(), ">" | "&>")) => {
                let file = node
                    .child_by_field_name("destination")
                    .map(|file| (at, self.expand(file)));
                self.shell.overwrites.extend(file);
            }
            _ => {}
        }
    }

    fn bashism(&self, node: Node) -> Option<&'static str> {
        Some(match node.kind() {
            "array" => "an array",
            "[[" => "[[ ... ]]",
            "c_style_for_statement" => "for (( ... ))",
            "brace_expression" => "a range in braces",
            "process_substitution" => "process substitution",
            "herestring_redirect" => "<<<",
            "function" => "the word function",
            "declare" => "declare",
            "command_name" if self.text(node) == "source" => "source",
            "word" if self.text(node) == "pipefail" => "pipefail",
            _ => return None,
        })
    }

    fn value_of(&self, name: &str) -> String {
        self.variables.get(name).cloned().unwrap_or_else(|| format!("${name}"))
    }

    /// A variable outside quotes can hold several words, or none.
    fn split(&self, node: Node) -> Vec<String> {
        match node.kind() {
            "simple_expansion" | "expansion" => self.expand(node).split_whitespace().map(Into::into).collect(),
            _ => vec![self.expand(node)],
        }
    }

    fn expand(&self, node: Node) -> String {
        let text = self.text(node);
        let word = match node.kind() {
            _ if self.shell.is_cut_short => UNKNOWN.into(),
            "word" | "number" | "string_content" => text.replace("\\\n", "").replace('\\', ""),
            "\"" => String::new(),
            "raw_string" => text.trim_matches('\'').into(),
            "string" | "concatenation" => children(node).into_iter().map(|part| self.expand(part)).collect(),
            "simple_expansion" | "expansion" => {
                // The grammar counts the space before an expansion in quotes as part of it.
                let (space, name) = text.split_once('$').unwrap_or_default();
                space.to_owned() + &self.value_of(name.trim_matches(['{', '}']))
            }
            "arithmetic_expansion" => self.calculate(node).map_or(UNKNOWN.into(), |number| number.to_string()),
            "command_substitution" => format!("$({})", text.trim_matches(['$', '(', ')', '`'])),
            _ => UNKNOWN.into(),
        };
        if word.len() > MAX_WORD_BYTES {
            UNKNOWN.into()
        } else {
            word
        }
    }

    fn calculate(&self, node: Node) -> Option<i64> {
        let side = |name| self.calculate(node.child_by_field_name(name)?);
        match (node.kind(), self.field(node, "operator")) {
            ("arithmetic_expansion" | "parenthesized_expression", _) => self.calculate(node.named_child(0)?),
            ("binary_expression", "+") => side("left")?.checked_add(side("right")?),
            ("binary_expression", "-") => side("left")?.checked_sub(side("right")?),
            ("binary_expression", "*") => side("left")?.checked_mul(side("right")?),
            ("binary_expression", "/") => side("left")?.checked_div(side("right")?),
            ("variable_name", _) => self.value_of(self.text(node)).parse().ok(),
            _ => self.expand(node).parse().ok(),
        }
    }
}
