//! What both programs' command lines share: examples in the help, and shell completions.

use clap::{Args, Command};
use clap_complete::Shell;

/// The program's own help has an example of this many subcommands.
const TOP_LEVEL_EXAMPLES: usize = 3;

/// Ends each subcommand's help with the lines of `examples` that use it, and the program's help
/// with a few of those.
pub fn with_examples(program: Command, examples: &'static str) -> Command {
    let top_level: Vec<&str> = program
        .get_subcommands()
        .take(TOP_LEVEL_EXAMPLES)
        .filter_map(|command| examples_of(command, examples).first().copied())
        .collect();
    program.after_help(examples_section(&top_level)).mut_subcommands(|command| {
        let section = examples_section(&examples_of(&command, examples));
        command.after_help(section)
    })
}

fn examples_of(subcommand: &Command, examples: &'static str) -> Vec<&'static str> {
    examples.lines().filter(|line| line.split(' ').nth(1) == Some(subcommand.get_name())).collect()
}

fn examples_section(lines: &[&str]) -> String {
    format!("Examples:\n  {}", lines.join("\n  "))
}

/// The arguments of the `completions` subcommand.
#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn script(&self, mut program: Command) -> String {
        let name = program.get_name().to_owned();
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, &name, &mut script);
        // For Bash, clap_complete 4.6 spells a hyphen in the program's name in two ways, and the
        // script then finds no subcommand.
        String::from_utf8_lossy(&script)
            .replace(&name.replace('-', "__subcmd__"), &name.replace('-', "__"))
    }
}
