//! Reaches another host through a remote shell.
//!
//! The command line names only the agent. The programs, the environment and all else go over the link.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::AGENT_FLAG;
use crate::link::{Broken, Link};
use crate::node::spawn::is_an_outer_launchers;
use crate::sys::signals;

/// With these options ssh gives up on a host that has stopped answering, rather than wait for hours.
const SSH: &str = "ssh -x -T -o ConnectTimeout=30 -o ServerAliveInterval=15";

/// Variables that describe the launcher's host or login, and would be wrong on another.
const THIS_HOSTS: [&str; 8] =
    ["HOSTNAME", "HOST", "DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR", "KRB5CCNAME", "USER", "LOGNAME"];

fn shell() -> String {
    env::var("WEFT_SSH").ok().filter(|shell| !shell.trim().is_empty()).unwrap_or_else(|| SSH.to_owned())
}

/// Starts an agent. It does not wait for an answer, so all hosts start at once.
pub(super) fn connect(login: &str) -> Result<Link, String> {
    let shell = shell();
    let mut words = shell.split_whitespace();
    let program = words.next().unwrap_or_default();
    let start = || {
        let mut command = Command::new(program);
        command.args(words).arg(login).arg(quote(env::current_exe()?.as_os_str())).arg(AGENT_FLAG);
        let prepare = || {
            // After Ctrl-C the link must last until the ranks' final output has come.
            signals::ignore_terminal();
            signals::unblock_all();
            Ok(())
        };
        // SAFETY: `prepare` only makes async-signal-safe calls.
        let mut child =
            unsafe { command.pre_exec(prepare) }.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
        Link::new(input.into(), output.into())
    };
    start().map_err(|error| {
        format!("cannot run {program} to reach {login}: {error}; install it, or set WEFT_SSH")
    })
}

/// Says why a host is lost, and what to check.
pub(super) fn explain(login: &str, broken: &Broken, greeted: bool) -> String {
    match broken {
        Broken::Closed if greeted => {
            format!("lost host {login}: its agent was killed, or the connection broke")
        }
        Broken::Closed => format!("cannot start ranks on {login}: {}", advice(login)),
        _ => format!("cannot use host {login}: {broken}"),
    }
}

pub(super) fn advice(login: &str) -> String {
    let (shell, weft) = (shell(), env::current_exe().unwrap_or_default());
    let shell = if shell == SSH { "ssh" } else { &shell };
    format!("check that `{shell} {login} {} --version` works and asks for no password", weft.display())
}

/// The launcher's variables that ranks on other hosts get.
pub(super) fn environment() -> impl Iterator<Item = (OsString, OsString)> {
    let stays =
        |name: &OsStr| name.as_bytes().starts_with(b"SSH_") || THIS_HOSTS.iter().any(|own| name == *own);
    env::vars_os().filter(move |(name, _)| !stays(name) && !is_an_outer_launchers(name))
}

/// Makes one word of a path for the shell at the other end.
fn quote(word: &OsStr) -> OsString {
    let parts: Vec<&[u8]> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    OsString::from_vec([b"'", parts.join(br"'\''".as_slice()).as_slice(), b"'"].concat())
}
