//! The `weft` command, which is also `mpiexec`, `mpicc` and their kin. Internal to Weft.

mod cc;
mod completions;
mod doctor;
mod run;
mod status;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use clap::{CommandFactory, Parser, Subcommand};

use self::cc::Language;

/// MPI and OpenSHMEM over shared memory, InfiniBand, RoCE and libfabric.
#[derive(Parser)]
#[command(name = "weft", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start the ranks of a job (also mpiexec, mpirun, oshrun)
    #[command(override_help = weft_launch::USAGE)]
    Run(Verbatim),
    /// Compile and link C with Weft (also mpicc, oshcc)
    Cc(Verbatim),
    /// Compile and link C++ with Weft (also mpicxx, mpic++, oshc++)
    #[command(name = "c++")]
    Cxx(Verbatim),
    /// Measure latency, bandwidth, one-sided operations and collectives
    Bench(weft_bench::Bench),
    /// Check this host, or the network between hosts, and say what to fix
    Doctor(doctor::Doctor),
    /// Show what each rank of a running job waits for
    Status(status::Status),
    /// Print the script that completes this command in a shell
    #[command(after_help = "For bash, put this in ~/.bashrc:  source <(weft completions bash)\n\
                            For zsh, put this in ~/.zshrc:    source <(weft completions zsh)")]
    Completions { shell: clap_complete::Shell },
}

/// Arguments that follow another program's conventions.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct Verbatim {
    /// See this command's own --help
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_hint = clap::ValueHint::AnyPath)]
    args: Vec<OsString>,
}

/// Runs a command line, which starts with the command's own name, and returns the exit status.
pub fn main(args: Vec<OsString>) -> u8 {
    let word = |index: usize| args.get(index).and_then(|word| Path::new(word).file_name()?.to_str());
    let verbatim = |skip| Verbatim { args: args[skip..].to_vec() };
    // The launcher is picked out by hand, since building clap's tables would show in its start-up time.
    let command = match (word(0), args.get(1).and_then(|word| word.to_str())) {
        (_, Some(weft_launch::AGENT_FLAG)) => return run::agent(),
        (Some("mpiexec" | "mpirun" | "oshrun"), _) => Command::Run(verbatim(1)),
        (Some("mpicc" | "oshcc"), _) => Command::Cc(verbatim(1)),
        // Meson tries mpiCC too, and would prefer another MPI's further down the path.
        (Some("mpicxx" | "mpic++" | "mpiCC" | "oshc++"), _) => Command::Cxx(verbatim(1)),
        (_, Some("run")) => Command::Run(verbatim(2)),
        // Users of mpiexec write this one with a single dash.
        _ => {
            Cli::parse_from(
                args.iter().map(|arg| if arg == "-host" { "--host".as_ref() } else { arg.as_os_str() }),
            )
            .command
        }
    };
    match command {
        Command::Run(Verbatim { args }) => run::run(args),
        Command::Cc(Verbatim { args }) => cc::run(Language::C, args),
        Command::Cxx(Verbatim { args }) => cc::run(Language::Cxx, args),
        Command::Bench(bench) => bench.run().map_or_else(|why| fail(1, why), |()| 0),
        Command::Doctor(doctor) => doctor.run(),
        Command::Status(status) => status.run(),
        Command::Completions { shell } => print(completions::script(shell, &Cli::command()).trim_end()),
    }
}

/// Prints a line and returns the status for it. Unlike `println!`, it bears a reader that has gone.
fn print(text: impl Display) -> u8 {
    writeln!(std::io::stdout(), "{text}").map_or(1, |()| 0)
}

/// Prints an error and returns `status`.
fn fail(status: u8, error: impl Display) -> u8 {
    let _ = writeln!(std::io::stderr(), "weft: {error}");
    status
}

const VERSION: &str = concat!("Weft ", env!("CARGO_PKG_VERSION"));
