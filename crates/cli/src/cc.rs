//! `weft cc`: the system's compiler, with the flags that find Weft.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{VERSION, fail, print};

const LIBRARY: &str = "libmpi_abi.so.1";

const USAGE: &str = "\
Runs the system's compiler with the flags that find Weft's headers and library.

Usage: mpicc [COMPILER ARGUMENTS]
       oshcc and `weft cc` are the same; mpicxx, mpic++, oshc++ and `weft c++` are for C++.

  -show, --showme             Print the command rather than run it
  -compile-info, -link-info   Print the command for compiling alone, or for linking
  --showme:compile, :link     Print only Weft's flags; also :incdirs, :libdirs, :libs, :version
  -cc=COMPILER, -cxx=COMPILER Use this compiler [default: WEFT_CC or cc, WEFT_CXX or c++]

Programs find the library through their run path, so they need no LD_LIBRARY_PATH.";

#[derive(Clone, Copy)]
pub(crate) enum Language {
    C,
    Cxx,
}

impl Language {
    /// The compiler and any words after it, as in `ccache gcc`.
    fn compiler(self, chosen: Option<String>) -> Vec<OsString> {
        let (setting, default) = match self {
            Self::C => ("WEFT_CC", "cc"),
            Self::Cxx => ("WEFT_CXX", "c++"),
        };
        let words = chosen.or_else(|| env::var(setting).ok()).filter(|words| !words.trim().is_empty());
        words.as_deref().unwrap_or(default).split_whitespace().map(Into::into).collect()
    }
}

/// The installation that this executable is part of.
struct Prefix {
    include: PathBuf,
    lib: PathBuf,
}

impl Prefix {
    fn find() -> Result<Self, String> {
        let executable = env::current_exe().map_err(|error| format!("cannot find my own path: {error}"))?;
        let root = executable.ancestors().nth(2).unwrap_or(Path::new("/"));
        let prefix = Self { include: root.join("include"), lib: root.join("lib") };
        match [prefix.include.join("mpi.h"), prefix.lib.join(LIBRARY)].iter().find(|file| !file.exists()) {
            None => Ok(prefix),
            Some(file) => Err(format!(
                "{} is missing; to compile C, install all of Weft with `make install PREFIX=DIR` and use DIR/bin/mpicc",
                file.display()
            )),
        }
    }

    fn compile_flags(&self) -> Vec<OsString> {
        vec![joined("-I", &self.include)]
    }

    fn link_flags(&self) -> Vec<OsString> {
        let run_path = match self.lib.as_os_str().as_encoded_bytes().contains(&b',') {
            true => vec!["-Xlinker".into(), joined("-rpath=", &self.lib)],
            false => vec![joined("-Wl,-rpath,", &self.lib)],
        };
        [vec![joined("-L", &self.lib)], run_path, vec!["-lmpi_abi".into()]].concat()
    }
}

fn joined(flag: &str, path: &Path) -> OsString {
    [OsStr::new(flag), path.as_os_str()].into_iter().collect()
}

pub(crate) fn run(language: Language, mut args: Vec<OsString>) -> u8 {
    if args.is_empty() {
        return fail(2, format!("nothing to compile\n\n{USAGE}"));
    }
    if args == ["--help"] || args == ["-h"] {
        return print(USAGE);
    }
    let (mut query, mut chosen) = (None, None);
    args.retain(|arg| {
        let Some(name) = arg.to_str().and_then(|arg| arg.strip_prefix('-')) else { return true };
        match name.trim_start_matches('-').replace('_', "-").as_str() {
            name @ ("show" | "showme" | "compile-info" | "link-info") => query = Some(name.to_owned()),
            name if name.starts_with("showme:") => query = Some(name.to_owned()),
            _ => match name.split_once('=') {
                Some(("cc" | "cxx", compiler)) => chosen = Some(compiler.to_owned()),
                _ => return true,
            },
        }
        false
    });
    let prefix = match Prefix::find() {
        Ok(prefix) => prefix,
        Err(message) => return fail(1, message),
    };

    let stops_early = args
        .iter()
        .any(|arg| ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"].iter().any(|flag| arg == flag));
    // A library on the command line would turn `mpicc -v` into an attempt to link.
    let links = !stops_early && args != ["-v"] && query.as_deref() != Some("compile-info");
    let link_flags = if links { prefix.link_flags() } else { Vec::new() };
    let line = [language.compiler(chosen), prefix.compile_flags(), args, link_flags].concat();
    let shown = match query.as_deref().map(|query| query.strip_prefix("showme:")) {
        None => {
            let error = Command::new(&line[0]).args(&line[1..]).exec();
            let remedy = "install it, or name another in WEFT_CC (for C++, WEFT_CXX)";
            return fail(127, format!("cannot run the compiler {}: {error}; {remedy}", line[0].display()));
        }
        Some(None) => line,
        Some(Some("compile")) => prefix.compile_flags(),
        Some(Some("link")) => prefix.link_flags(),
        Some(Some("command")) => line[..1].to_vec(),
        Some(Some("incdirs")) => vec![prefix.include.into()],
        Some(Some("libdirs")) => vec![prefix.lib.into()],
        Some(Some("libs")) => vec!["mpi_abi".into()],
        Some(Some("version")) => return print(VERSION),
        Some(Some(other)) => return fail(2, format!("--showme:{other} is not known; see --help")),
    };
    print(shown.iter().map(|word| quoted(&word.to_string_lossy())).collect::<Vec<_>>().join(" "))
}

/// Quotes a word for a shell. The flag stays outside the quotes, where CMake looks for it.
fn quoted(word: &str) -> String {
    if word.chars().all(|letter| letter.is_alphanumeric() || "-_+=/.,:@%".contains(letter))
        && !word.is_empty()
    {
        return word.to_owned();
    }
    let flag =
        ["-I", "-L", "-Wl,-rpath,"].into_iter().find(|flag| word.starts_with(flag)).unwrap_or_default();
    let escaped = ["\\", "\"", "$", "`"]
        .iter()
        .fold(word[flag.len()..].to_owned(), |text, special| text.replace(special, &format!("\\{special}")));
    format!("{flag}\"{escaped}\"")
}
