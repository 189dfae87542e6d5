//! The `weft` command.

fn main() -> std::process::ExitCode {
    weft_cli::main(std::env::args_os().collect()).into()
}
