//! Starts one rank.

use std::env;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::io::{fcntl_dupfd_cloexec, ioctl_fionbio};
use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::topology::Cpus;
use super::{Input, Rank};
use crate::Program;
use crate::protocol::{Assignment, Event};
use crate::sys::signals;

/// A rank finds its PMI socket at or above this number, clear of those that shell scripts redirect.
const PMI_FD: i32 = 40;

/// Variables through which an outer launcher would claim our ranks as its own.
const OUTER_LAUNCHER: [&str; 3] = ["PMI_", "PMIX_", "OMPI_COMM_WORLD_"];

pub(super) struct Spawner<'a> {
    share: &'a Assignment,
    input: Input,
    /// The ranks' limit on open files.
    files: Rlimit,
}

impl<'a> Spawner<'a> {
    /// Raises the limit on open files: ours as far as it goes, the ranks' by what their peers may take.
    pub(super) fn new(share: &'a Assignment, input: Input) -> Self {
        let Rlimit { current, maximum } = process::getrlimit(Resource::Nofile);
        let _ = process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let raised = |files: u64| (files + 4 * u64::from(share.size)).min(maximum.unwrap_or(u64::MAX));
        Self { share, input, files: Rlimit { current: current.map(raised), maximum } }
    }

    /// Starts the host's nth rank, and returns it with the pipe to its input, if it has one.
    pub(super) fn spawn(&self, index: usize, cpus: &Cpus) -> Result<(Rank, Option<OwnedFd>), Event> {
        let (rank, program) = self.share.ranks[index];
        let trouble = |status, what| Event::Trouble { rank, status, what };
        let program =
            self.share.programs.get(program as usize).ok_or(trouble(1, "has no program".to_owned()))?;
        let home = Path::new(&self.share.directory);
        let directory = home.join(program.directory.as_deref().unwrap_or_default());
        if !directory.as_os_str().is_empty() && !directory.is_dir() {
            let what = format!(
                "has no directory {}; create it there, or choose one with -wdir",
                directory.display()
            );
            return Err(trouble(1, what));
        }

        let attempt = |path: &OsStr| self.try_spawn(index, program, path, &directory, cpus);
        let mut started = attempt(&program.path);
        let mut found: Option<PathBuf> = None;
        // Other launchers also look in the rank's directory and in their own, and scripts rely on it.
        if started.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            let nearby = [&directory, home]
                .into_iter()
                .filter_map(|base| std::path::absolute(base.join(&program.path)).ok());
            found = nearby.into_iter().find(|path| path.is_file());
            started = found.as_ref().map_or(started, |path| attempt(path.as_os_str()));
        }
        started.map_err(|error| {
            let (status, remedy) = match error.kind() {
                ErrorKind::NotFound if found.is_some() => (127, "the file is there, but not its interpreter"),
                ErrorKind::NotFound => (127, "check the path, which must be valid on that host"),
                ErrorKind::PermissionDenied => (126, "check that it is an executable file"),
                _ if error.raw_os_error() == Some(libc::EMFILE) => {
                    (1, "raise the hard limit, ulimit -Hn, to 4 a rank")
                }
                ErrorKind::WouldBlock | ErrorKind::OutOfMemory => {
                    (1, "start fewer ranks, or raise ulimit -u")
                }
                _ => (126, "check that it was built for that host"),
            };
            trouble(status, format!("cannot run {}: {error}; {remedy}", program.path.display()))
        })
    }

    fn try_spawn(
        &self,
        index: usize,
        program: &Program,
        path: &OsStr,
        directory: &Path,
        cpus: &Cpus,
    ) -> io::Result<(Rank, Option<OwnedFd>)> {
        let rank = self.share.ranks[index].0;
        let (ours, theirs) = UnixStream::pair()?;
        let theirs = fcntl_dupfd_cloexec(&theirs, PMI_FD).unwrap_or_else(|_| theirs.into());

        let mut command = Command::new(path);
        command.args(&program.args).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.stdin(match self.input {
            _ if rank != 0 => Stdio::null(),
            Input::Inherited => Stdio::inherit(),
            Input::Relayed => Stdio::piped(),
        });
        if !directory.as_os_str().is_empty() {
            command.current_dir(directory).env("PWD", std::path::absolute(directory)?.components().as_path());
        }
        for (name, _) in env::vars_os().filter(|(name, _)| is_an_outer_launchers(name)) {
            command.env_remove(name);
        }
        command.envs(
            self.share.environment.iter().chain(&program.environment).map(|(name, value)| (name, value)),
        );
        // Wrapper scripts know these under Hydra's names or Open MPI's.
        for (names, value) in [
            (["PMI_RANK", "OMPI_COMM_WORLD_RANK"], rank as usize),
            (["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"], self.share.size as usize),
            (["MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"], index),
            (["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"], self.share.ranks.len()),
        ] {
            command.envs(names.map(|name| (name, value.to_string())));
        }
        command.env("PMI_FD", theirs.as_raw_fd().to_string());

        let (parent, files) = (process::getpid(), self.files);
        let mut mask = CpuSet::new();
        cpus.iter().for_each(|&cpu| mask.set(cpu));
        let prepare = move || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(parent) {
                return Err(ErrorKind::BrokenPipe.into());
            }
            signals::unblock_all();
            // A sandbox may forbid these two, and the rank runs all the same.
            let _ = sched_setaffinity(None, &mask);
            let _ = process::setrlimit(Resource::Nofile, files);
            Ok(rustix::io::fcntl_setfd(&theirs, rustix::io::FdFlags::empty())?)
        };
        // SAFETY: `prepare` only makes system calls.
        let mut child = unsafe { command.pre_exec(prepare) }.spawn()?;

        let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
        let (pmi, feed) = (Some(OwnedFd::from(ours)), child.stdin.take().map(OwnedFd::from));
        pipes.iter().chain([&pmi, &feed]).flatten().try_for_each(|fd| ioctl_fionbio(fd, true))?;
        Ok((Rank { rank, pid: Some(Pid::from_child(&child)), prompted: false, pmi, pipes }, feed))
    }
}

pub(crate) fn is_an_outer_launchers(variable: &OsStr) -> bool {
    OUTER_LAUNCHER.iter().any(|prefix| variable.as_encoded_bytes().starts_with(prefix.as_bytes()))
}
