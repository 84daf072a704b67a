//! The command line's contract: its commands, flags, arguments, defaults and variables.

use clap::Command;

use super::{Contract, assert_kept};

/// The `--help` of a command and of all below it, each under the line that would print it.
fn pages(name: &str, command: &Command) -> String {
    let help = command.clone().mut_args(|it| it.hide_env_values(true)).render_help();
    let below = command.get_subcommands().filter(|it| it.get_name() != "help" && !it.is_hide_set());
    let below = below.map(|it| pages(&format!("{name} {}", it.get_name()), it));
    format!("$ {name} --help\n{help}\n{}", below.collect::<String>())
}

fn current() -> String {
    let mut command = caisson_cli::command();
    command.build();
    pages("caisson", &command)
}

fn read(pages: &str) -> Contract {
    let (mut contract, mut command, mut section) = (Contract::default(), "", "");
    let mut arguments = 0;
    for line in pages.lines().filter(|line| !line.is_empty()) {
        let (spelling, text) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
        let mut names = Vec::new();
        if let Some(name) = line.strip_prefix("$ ").and_then(|it| it.strip_suffix(" --help")) {
            (command, arguments) = (name, 0);
            contract.offers.insert(command.into());
        } else if let Some(usage) = line.strip_prefix("Usage: ") {
            let required = usage.split(' ').filter(|word| word.starts_with("--") && *word != "--");
            contract.demands.extend(required.map(|flag| (command.into(), format!("needs {flag}"))));
        } else if !line.starts_with(' ') {
            section = line;
        } else if section == "Arguments:" {
            arguments += 1;
            names.push(format!("argument {arguments}"));
            if spelling.starts_with('<') {
                contract.demands.insert((command.into(), format!("needs argument {arguments}")));
            }
        } else if section.to_lowercase().ends_with("options:") {
            let value = if spelling.contains('<') { " VALUE" } else { "" };
            let flags = spelling.split([' ', ',']).filter(|word| word.starts_with('-'));
            names.extend(flags.map(|flag| format!("{flag}{value}")));
        }
        let notes = text.split('[').filter_map(|it| Some(it.split_once(']')?.0));
        let notes = notes.filter(|it| it.starts_with("default: ") || it.starts_with("env: "));
        for name in names {
            contract.offers.insert(format!("{command} {name}"));
            contract.offers.extend(notes.clone().map(|note| format!("{command} {name}, {note}")));
        }
    }
    contract
}

#[test]
fn the_command_line_keeps_its_contract() {
    assert_kept("help.txt", &current(), read);
}

#[test]
fn each_kind_of_break_is_found_and_an_addition_is_none() {
    let old = "$ c --help\nCopy\n\nUsage: c [OPTIONS] [TO]\n\nArguments:\n  [TO]  Where\n\n\
               Options:\n  -n, --count <N>  How often [default: 1] [env: COUNT]\n      --all  All\n";
    for (before, after, breaks) in [
        ("How often", "Times", &[][..]),
        ("--all  All", "--all  All\n      --new <X>  New", &[]),
        ("--all  All", "--all  All\n$ c d --help\nUsage: c d --to <TO>", &[]),
        ("--all ", "--every ", &["gone: c --all"]),
        ("--all ", "--all <X> ", &["gone: c --all"]),
        (
            "[env: COUNT]",
            "",
            &["gone: c --count VALUE, env: COUNT", "gone: c -n VALUE, env: COUNT"],
        ),
        (": 1]", ": 2]", &["gone: c --count VALUE, default: 1", "gone: c -n VALUE, default: 1"]),
        ("  [TO]  Where\n", "", &["gone: c argument 1"]),
        ("[TO]", "<TO>", &["new: c needs argument 1"]),
        ("[OPTIONS]", "--count <N>", &["new: c needs --count"]),
    ] {
        assert_eq!(read(old).breaks(&read(&old.replace(before, after))), breaks, "{after}");
    }
}
