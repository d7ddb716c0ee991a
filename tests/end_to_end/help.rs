//! Tests `--help` and shell completions of both programs.

use std::path::PathBuf;

use crate::collector::built;
use crate::program::*;

fn programs() -> [(&'static str, PathBuf); 2] {
    ["slicebook", "slicebook-collector"].map(|name| (name, built(name)))
}

fn output(home: &Home, program: &PathBuf, arguments: &str) -> String {
    let output = home.program(program, arguments).output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_command_has_examples_whose_options_exist() {
    let home = Home::new();
    for (name, program) in programs() {
        let help = output(&home, &program, "--help");
        let listed =
            help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
        let commands = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        for command in commands.filter(|command| !["", "help"].contains(command)) {
            let help = output(&home, &program, &format!("{command} --help"));
            let examples = help.split_once("Examples:").unwrap().1;
            assert_mentions(examples, &[&format!("{name} {command}")]);
            let options: Vec<&str> =
                examples.split_whitespace().filter(|word| word.starts_with("--")).collect();
            let own = if command == "token" {
                output(&home, &program, "token create --help")
            } else {
                help.clone()
            };
            assert_mentions(own.split("Examples:").next().unwrap(), &options);
        }
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let home = Home::new();
    for ((name, program), (words, expected)) in
        programs().into_iter().zip([("report --gro", "--group-by"), ("node --sp", "--spool")])
    {
        home.write("completions", output(&home, &program, "completions bash"));
        let script = format!(
            "source completions; COMP_WORDS=({name} {words}); COMP_CWORD=2; $(complete -p {name} | grep -o ' _[a-z_]*') {name} ${{COMP_WORDS[2]}} ${{COMP_WORDS[1]}}; echo $COMPREPLY"
        );
        let completed = home
            .program("/bin/bash", "-c")
            .arg(script)
            .env("PATH", "/usr/bin:/bin")
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&completed.stdout).trim(), expected, "{completed:?}");
    }
}
