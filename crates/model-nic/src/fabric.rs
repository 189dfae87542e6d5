//! A running fabric: its folder, and the thread that serves the libraries of other processes.

use std::fs;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Instant;

use tempfile::TempDir;

use crate::network::{ClientId, Network, Report};
use crate::profile::Profile;
use crate::wire;

/// Stands in for ssh: it runs the command here, on the pretend host that it names.
const REMOTE_SHELL: &str = "#!/bin/sh\nexport MODEL_NIC_HOST=\"$1\"\nshift\nexec sh -c \"exec $*\"\n";

/// Pretend hosts with the same NICs each. A host exists once a process names it.
///
/// The processes must descend from this one, or Yama may keep it out of their memory.
pub struct Fabric {
    network: Arc<Mutex<Network>>,
    /// The thread ends when the pipe is written.
    thread: Option<(PipeWriter, JoinHandle<()>)>,
    folder: TempDir,
}

/// Cargo puts the library in `deps`, which holds the tests and is beside the command.
fn built_library() -> io::Result<PathBuf> {
    let program = std::env::current_exe()?;
    let places =
        ["libweft_model_nic.so", "deps/libweft_model_nic.so"].map(|name| program.with_file_name(name));
    let found = places.into_iter().rfind(|place| place.exists());
    found
        .ok_or_else(|| io::Error::other("libweft_model_nic.so is missing; run cargo build -p weft-model-nic"))
}

/// What programs read of the NICs and the NUMA nodes.
fn write_sysfs(root: &Path, profile: &Profile) -> io::Result<()> {
    let write = |name: String, text: String| {
        let file = root.join(name);
        fs::create_dir_all(file.parent().expect("it is under the root"))?;
        fs::write(file, text + "\n")
    };
    for index in 0..profile.nics {
        let device = format!("class/infiniband/{}", profile.device_name(index));
        write(format!("{device}/node_type"), "1: CA".into())?;
        write(format!("{device}/device/numa_node"), (index % profile.nodes).to_string())?;
    }
    for node in 0..profile.nodes {
        let row: Vec<_> = (0..profile.nodes).map(|other| if other == node { "10" } else { "32" }).collect();
        write(format!("devices/system/node/node{node}/distance"), row.join(" "))?;
    }
    write("devices/system/node/node0/cpulist".into(), "0-1023".into())?;
    write("devices/system/node/online".into(), format!("0-{}", profile.nodes - 1))
}

impl Fabric {
    /// `profile` is one of [`PROFILES`](crate::PROFILES), with any overrides after commas: `irdma,max_qp=64,loss=5`.
    pub fn start(profile: &str) -> io::Result<Self> {
        let parsed: Profile = profile.parse().map_err(io::Error::other)?;
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("model-nic").permissions(private.clone()).tempdir()?;
        let path = folder.path();
        write_sysfs(path, &parsed)?;
        fs::write(path.join("profile"), profile)?;
        fs::write(path.join("ssh"), REMOTE_SHELL)?;
        fs::set_permissions(path.join("ssh"), private)?;
        symlink(built_library()?, path.join("libibverbs.so.1"))?;

        let (listener, (stopped, stop)) = (UnixListener::bind(path.join("socket"))?, io::pipe()?);
        let network = Arc::new(Mutex::new(Network::new(parsed)));
        let served = network.clone();
        let thread = std::thread::Builder::new()
            .name("model-nic".into())
            .spawn(move || serve(&listener, &stopped, &served))?;
        Ok(Self { network, thread: Some((stop, thread)), folder })
    }

    /// The stand-in for `libibverbs.so.1`.
    pub fn library(&self) -> PathBuf {
        self.folder.path().join("libibverbs.so.1")
    }

    /// Puts a command and its descendants on the fabric. Each is on the host that `MODEL_NIC_HOST` names, which Weft's
    /// launcher sets for the hosts that it is given.
    pub fn attach<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let (folder, inherited) = (self.folder.path(), std::env::var_os("LD_LIBRARY_PATH"));
        let libraries = [folder.into()].into_iter().chain(inherited.iter().flat_map(std::env::split_paths));
        command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).expect("no path holds a colon"));
        command.env(wire::FOLDER, folder).env("SYSFS_PATH", folder).env("WEFT_SSH", folder.join("ssh"));
        // libfabric links to parts of libibverbs that the model lacks.
        command.env("WEFT_BTL", std::env::var_os("WEFT_BTL").unwrap_or("shm,verbs".into()))
    }

    /// What has been counted so far.
    pub fn report(&self) -> Report {
        lock(&self.network).report.clone()
    }

    /// Plugs a host's cable in, or pulls it.
    pub fn set_link(&self, host: &str, up: bool) {
        lock(&self.network).set_link(host, up);
    }

    /// Has a host's NIC fail for good.
    pub fn fail_device(&self, host: &str) {
        lock(&self.network).fail_device(host);
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        let (stop, thread) = self.thread.take().expect("dropped once");
        let _ = (&stop).write(&[0]);
        if thread.join().is_ok() && std::thread::panicking() {
            eprint!("{}", self.report());
        }
    }
}

fn lock(network: &Mutex<Network>) -> MutexGuard<'_, Network> {
    network.lock().expect("the fabric's thread has not panicked")
}

struct Connection {
    id: ClientId,
    socket: UnixStream,
    /// The start of a request whose rest has yet to come.
    unread: Vec<u8>,
}

impl Connection {
    /// Serves all that has come, and says whether the connection is still open.
    fn drain(&mut self, network: &mut Network) -> bool {
        let is_open = self
            .socket
            .read_to_end(&mut self.unread)
            .is_err_and(|why| why.kind() == io::ErrorKind::WouldBlock);
        let (mut rest, now) = (&self.unread[..], Instant::now());
        while let Some((request, tail)) = wire::take_request(&mut rest) {
            if let Some(reply) = network.serve(self.id, request, tail, now) {
                // The library waits for each reply, so there is room. If it has gone, the next read says so.
                let _ = self.socket.write_all(&reply);
            }
        }
        self.unread.drain(..self.unread.len() - rest.len());
        if !is_open {
            network.close(self.id);
        }
        is_open
    }
}

fn serve(listener: &UnixListener, stopped: &PipeReader, network: &Mutex<Network>) {
    // A NIC does not wait for a core behind hundreds of ranks. Without the privilege for this, large jobs are slow.
    // SAFETY: on Linux it changes the priority of this thread, and nothing else.
    unsafe { libc::nice(-20) };
    let (mut connections, mut accepted, mut next_timer) = (Vec::<Connection>::new(), 0, None::<Instant>);
    loop {
        let sockets = connections.iter().map(|connection| connection.socket.as_raw_fd());
        let fds = [stopped.as_raw_fd(), listener.as_raw_fd()].into_iter().chain(sockets);
        let mut fds: Vec<_> = fds.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
        // The network runs only up to the time before the sockets were looked at. So a receive that was posted before
        // a send, by whichever process, is known before that send arrives.
        let now = Instant::now();
        let wait = next_timer.map(|at| at.saturating_duration_since(now));
        let wait = wait
            .map(|wait| libc::timespec { tv_sec: wait.as_secs() as _, tv_nsec: wait.subsec_nanos().into() });
        let wait = wait.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the call is told the length of the list.
        if unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as _, wait, std::ptr::null()) } < 0 {
            continue;
        }
        if fds[0].revents != 0 {
            return;
        }
        let (mut network, mut ready) = (lock(network), fds[2..].iter().map(|fd| fd.revents != 0));
        connections.retain_mut(|connection| ready.next() == Some(false) || connection.drain(&mut network));
        next_timer = network.run(now);
        if fds[1].revents != 0 {
            let (socket, _) = listener.accept().expect("a descriptor for each context; raise ulimit -n");
            socket.set_nonblocking(true).expect("a socket can be made not to block");
            accepted += 1;
            connections.push(Connection { id: accepted, socket, unread: Vec::new() });
        }
    }
}
