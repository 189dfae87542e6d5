//! `weft completions`.

use clap::{Arg, ArgAction, Command};
use clap_complete::Shell;

/// The script for `weft`, with no hidden option and with the launcher's long ones.
pub(crate) fn script(shell: Shell, weft: &Command) -> String {
    let visible = |command: &Command| {
        let arguments = command.get_arguments().filter(|argument| !argument.is_hide_set()).cloned();
        let options = launcher_options().filter(|_| command.get_name() == "run");
        Command::new(command.get_name().to_owned())
            .about(command.get_about().cloned().unwrap_or_default())
            .args(arguments.chain(options))
    };
    let mut weft = visible(weft).version(crate::VERSION).subcommands(weft.get_subcommands().map(visible));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut weft, "weft", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// The launcher reads its own arguments, so they are taken from its help.
fn launcher_options() -> impl Iterator<Item = Arg> {
    let lines = weft_launch::USAGE.lines().filter(|line| line.starts_with("  -"));
    let words =
        lines.filter_map(|line| line.trim_start().split("  ").next()).flat_map(|line| line.split(' '));
    let names = words.filter(|word| word.starts_with('-')).map(|word| word.trim_matches(['-', ',']));
    names
        .filter(|&name| name.len() > 1 && name != "help")
        .map(|name| Arg::new(name).long(name).action(ArgAction::SetTrue))
}
