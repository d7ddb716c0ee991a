//! What both programs' command lines share: examples in the help, and shell completions.

use clap::{Args, Command};
use clap_complete::Shell;

/// Ends each command's help with those lines of `examples` that use it, and the program's with a few of them.
pub fn with_examples(program: Command, examples: &'static str) -> Command {
    let of = |command: &Command| -> Vec<&str> {
        examples.lines().filter(|line| line.split(' ').nth(1) == Some(command.get_name())).collect()
    };
    let section = |lines: &[&str]| format!("Examples:\n  {}", lines.join("\n  "));
    let firsts: Vec<&str> = program
        .get_subcommands()
        .take(3)
        .filter_map(|command| of(command).first().copied())
        .collect();
    program.after_help(section(&firsts)).mut_subcommands(|command| {
        let own = section(&of(&command));
        command.after_help(own)
    })
}

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn script(&self, mut program: Command) -> String {
        let name = program.get_name().to_owned();
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, &name, &mut script);
        // For Bash, clap_complete 4.6 spells a hyphen in the program's name in two ways, and then finds no command.
        String::from_utf8_lossy(&script)
            .replace(&name.replace('-', "__subcmd__"), &name.replace('-', "__"))
    }
}
