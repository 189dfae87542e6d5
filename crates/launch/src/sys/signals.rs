//! Signals as events on a descriptor.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem, ptr};

use rustix::process::{Pid, Signal};

use super::family;
use crate::protocol::Exit;

/// What the kernel sends a head or an agent when its parent has died. Nobody else has a use for it.
pub(crate) const ORPHANED: Signal = Signal::POWER;

/// What a signal means to a launcher.
pub(crate) enum Notice {
    /// A child has ended, and has been reaped.
    Exited(Pid, Exit),
    /// End the job. A signal from the terminal has reached this host's ranks too.
    Stop {
        signal: i32,
        from_terminal: bool,
    },
    /// A signal that is meant for the ranks.
    Forward(i32),
    Orphaned,
}

pub(crate) struct Signals(OwnedFd);

impl Signals {
    /// Blocks the signals that a launcher handles. Those that it was told to ignore, as by nohup, stay ignored.
    pub(crate) fn catch() -> io::Result<Self> {
        use libc::{SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
        // SAFETY: both structures are valid when zeroed, the calls only write to them, and the new
        // descriptor has no other owner.
        unsafe {
            libc::signal(SIGCHLD, libc::SIG_DFL);
            libc::signal(SIGPIPE, libc::SIG_IGN);
            let mut set: libc::sigset_t = mem::zeroed();
            for signal in [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, ORPHANED.as_raw()] {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut action);
                if action.sa_sigaction != libc::SIG_IGN {
                    libc::sigaddset(&mut set, signal);
                }
            }
            libc::sigprocmask(libc::SIG_BLOCK, &set, ptr::null_mut());
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self(OwnedFd::from_raw_fd(fd))),
            }
        }
    }

    /// All that has happened since the last call.
    pub(crate) fn take(&self) -> Vec<Notice> {
        let mut notices = Vec::new();
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        while rustix::io::read(&self.0, &mut bytes).is_ok() {
            // SAFETY: the structure is all integers, and the bytes are of its size.
            let info: libc::signalfd_siginfo = unsafe { mem::transmute(bytes) };
            match info.ssi_signo as i32 {
                // Pending signals merge, and the first one's sender is kept: that child died first.
                libc::SIGCHLD => {
                    let first = family::reap(Pid::from_raw(info.ssi_pid as i32));
                    let all = first.into_iter().chain(std::iter::from_fn(|| family::reap(None)));
                    notices.extend(all.map(|(pid, exit)| Notice::Exited(pid, exit)));
                }
                signal @ (libc::SIGUSR1 | libc::SIGUSR2) => notices.push(Notice::Forward(signal)),
                signal if signal == ORPHANED.as_raw() => notices.push(Notice::Orphaned),
                signal => {
                    // A hang-up may go to the session's leader alone.
                    let from_terminal = info.ssi_code == libc::SI_KERNEL && signal != libc::SIGHUP;
                    notices.push(Notice::Stop { signal, from_terminal });
                }
            }
        }
        notices
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Undoes [`Signals::catch`] in a child, between fork and exec.
pub(crate) fn unblock_all() {
    // SAFETY: a zeroed set is the empty set, and the call is async-signal-safe.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut()) };
}

/// Makes a child deaf to the terminal's keys, between fork and exec.
pub(crate) fn ignore_terminal() {
    for signal in [libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: no handler is installed, and the call is async-signal-safe.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

pub(crate) fn send(pid: Pid, signal: i32) {
    if let Some(signal) = Signal::from_named_raw(signal) {
        // It fails only if the process has ended or changed its user, and neither can be helped.
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// A signal as messages name it: `signal 11 (Segmentation fault)`.
pub(crate) fn describe(signal: i32) -> String {
    // SAFETY: it returns a C string for any number, which is copied before the next call.
    format!("signal {signal} ({})", unsafe { CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy())
}
