//! Every pretend host's kernel and NIC, and the switch between them. It never blocks, and is told the time.

mod memory;
mod objects;
mod report;
mod requester;
mod responder;
mod states;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

pub use report::{Counters, Report};

use crate::profile::{Host, Profile};
use crate::ring::Ring;
use crate::sys::*;
use crate::wire::{
    self, Completion, Errno, Event, Frees, Handle, Object, PairSetup, Request, SendWork, encode,
};

/// Names one open device of one process.
pub type ClientId = usize;

struct Client {
    pid: i32,
    host: Host,
    memlock: u64,
    events: File,
}

#[derive(Default)]
struct Nic {
    name: String,
    is_down: bool,
    pairs: HashMap<u32, Handle>,
    /// The numbers of destroyed pairs. The latest is used first, so that a stale packet is likely to meet a new pair.
    free_numbers: Vec<u32>,
    regions: u32,
    shared_queues: u32,
}

/// What every object has.
struct Entry {
    client: ClientId,
    object: Object,
    /// The objects that were made from it, and that must be destroyed first.
    children: u32,
    pinned: u64,
}

struct CompletionQueue {
    ring: Ring,
    channel: Option<Handle>,
}

struct Receive {
    id: u64,
    scatter: Vec<ibv_sge>,
}

#[derive(Default)]
struct ReceiveQueue {
    posted: VecDeque<Receive>,
    /// A shared queue raises an event when fewer than this are left.
    limit: u32,
}

/// A request in a send queue.
struct Send {
    work: SendWork,
    /// The inline data or the gather list.
    tail: Vec<u8>,
    /// When it next moves: to the responder, or from there to its completion.
    due: Instant,
    status: ibv_wc_status,
    /// What an atomic found.
    fetched: u64,
    /// Whether the responder must still be there for it to complete: it is a read, or its acknowledgement was lost.
    needs_responder: bool,
    timeouts: u8,
    not_ready_replies: u32,
}

/// What is known of a queue pair apart from its queues.
#[derive(Clone, Copy)]
struct End {
    handle: Handle,
    pid: i32,
    host: Host,
    number: u32,
    setup: PairSetup,
    /// Its state and its sequence numbers are the current ones.
    attr: ibv_qp_attr,
    resets: u32,
}

struct Pair {
    end: End,
    unsent: VecDeque<Send>,
    unacknowledged: VecDeque<Send>,
    /// RDMA writes that this end has acknowledged, and that have yet to cross the bus: each one's address and bytes.
    unplaced: Vec<(u64, Vec<u8>)>,
    /// The first request that has succeeded since the last completion.
    oldest_unreported: Option<u64>,
    has_received: bool,
    /// Whether its hardware can never leave the error state.
    is_spent: bool,
}

struct Datagram {
    from: End,
    route: ibv_ah_attr,
    work: SendWork,
    payload: Vec<u8>,
}

enum Timer {
    Advance(Handle),
    Place(Handle),
    Deliver(Box<Datagram>),
}

pub struct Network {
    profile: Profile,
    random: fastrand::Rng,
    now: Instant,
    /// The second part of a key keeps timers of one instant in order.
    timers: BTreeMap<(Instant, u64), Timer>,
    timers_set: u64,
    nics: Vec<Nic>,
    clients: HashMap<ClientId, Client>,
    last_handle: Handle,
    objects: BTreeMap<Handle, Entry>,
    channels: HashMap<Handle, File>,
    completion_queues: HashMap<Handle, CompletionQueue>,
    /// By the handle of the shared queue, or of the pair that has its own.
    receive_queues: HashMap<Handle, ReceiveQueue>,
    pairs: HashMap<Handle, Pair>,
    pub report: Report,
}

/// An error number, and the rule that was broken.
type Refusal = (Errno, &'static str);

fn require(holds: bool, code: Errno, otherwise: &'static str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err((code, otherwise)) }
}

/// Opens a descriptor of another process.
fn open_descriptor(pid: i32, fd: i32, reads: bool) -> Result<File, Refusal> {
    use std::os::unix::fs::OpenOptionsExt;
    let opened = File::options()
        .read(reads)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(format!("/proc/{pid}/fd/{fd}"));
    opened.map_err(|_| (libc::EIO, "the fabric cannot open a descriptor of the process"))
}

impl Network {
    pub fn new(profile: Profile) -> Self {
        Self {
            profile,
            random: fastrand::Rng::with_seed(profile.seed),
            now: Instant::now(),
            timers: BTreeMap::new(),
            timers_set: 0,
            nics: Vec::new(),
            clients: HashMap::new(),
            last_handle: 0x1000,
            objects: BTreeMap::new(),
            channels: HashMap::new(),
            completion_queues: HashMap::new(),
            receive_queues: HashMap::new(),
            pairs: HashMap::new(),
            report: Report::default(),
        }
    }

    /// Serves a request that arrived `at` that time, and returns the bytes of its reply if it has one.
    pub fn serve(&mut self, client: ClientId, request: Request, tail: &[u8], at: Instant) -> Option<Vec<u8>> {
        let outcome = match request {
            Request::Send { qp, work, rings_doorbell } => {
                let counters = self.counters(client);
                counters.sends += 1;
                counters.doorbells += u64::from(rings_doorbell);
                self.post_send(qp, work, tail, at);
                return None;
            }
            Request::Receive { queue, id, rings_doorbell } => {
                let counters = self.counters(client);
                counters.receives += 1;
                counters.receive_doorbells += u64::from(rings_doorbell);
                self.post_receive(queue, Receive { id, scatter: wire::entries(tail) });
                return None;
            }
            Request::Open { pid, memlock, events, nic } => {
                open_descriptor(pid, events, false).map(|events| {
                    let host = self.host(&String::from_utf8_lossy(tail)) + nic as Host;
                    self.clients.insert(
                        client,
                        Client { pid, host, memlock: memlock.min(self.profile.memlock), events },
                    );
                    encode(host)
                })
            }
            Request::QueryPort => {
                let is_down = self.nics[usize::from(self.clients[&client].host)].is_down;
                Ok(encode(if is_down { IBV_PORT_DOWN } else { IBV_PORT_ACTIVE }))
            }
            Request::Create(object) => self.create(client, object).map(encode),
            Request::QueryQp(qp) => Ok(encode((self.end(qp).attr, self.end(qp).number))),
            Request::ModifyQp { qp, attr, mask } => self.modify(qp, &attr, mask).map(encode),
            Request::ArmSrq { srq, limit } => {
                self.receive_queues.entry(srq).or_default().limit = limit;
                Ok(Vec::new())
            }
            Request::Destroy(handle) => self.destroy(handle).map(encode),
        };
        Some(match outcome {
            Ok(value) => [encode::<Errno>(0), value].concat(),
            Err((code, rule)) => {
                self.note(rule);
                encode(code)
            }
        })
    }

    /// Does all that is due by `now`, and says when more is.
    pub fn run(&mut self, now: Instant) -> Option<Instant> {
        self.now = now;
        while let Some(next) = self.timers.first_entry() {
            if next.key().0 > now {
                return Some(next.key().0);
            }
            match next.remove() {
                Timer::Advance(qp) => self.advance(qp),
                Timer::Place(qp) => self.place_writes(qp),
                Timer::Deliver(datagram) => self.deliver(&datagram),
            }
        }
        None
    }

    /// Plugs a host's cable in, or pulls it.
    pub fn set_link(&mut self, host: &str, up: bool) {
        let host = self.host(host);
        self.nics[usize::from(host)].is_down = !up;
        self.tell_host(host, if up { IBV_EVENT_PORT_ACTIVE } else { IBV_EVENT_PORT_ERR });
    }

    /// Has a host's NIC fail: it says so once, and completes nothing more.
    pub fn fail_device(&mut self, host: &str) {
        let host = self.host(host);
        self.nics[usize::from(host)].is_down = true;
        self.completion_queues.retain(|cq, _| self.clients[&self.objects[cq].client].host != host);
        self.tell_host(host, IBV_EVENT_DEVICE_FATAL);
    }

    /// The first NIC of the host that has this `name`.
    fn host(&mut self, name: &str) -> Host {
        self.nics.iter().position(|nic| nic.name == name).unwrap_or_else(|| {
            self.nics.extend((0..self.profile.nics).map(|_| Nic { name: name.into(), ..Nic::default() }));
            self.nics.len() - self.profile.nics as usize
        }) as Host
    }

    fn end(&self, qp: Handle) -> End {
        self.pairs[&qp].end
    }

    fn pair(&mut self, qp: Handle) -> &mut Pair {
        self.pairs.get_mut(&qp).expect("a live pair")
    }

    fn counters(&mut self, client: ClientId) -> &mut Counters {
        self.report.processes.entry(self.clients[&client].pid).or_default()
    }

    /// Records that something was refused or dropped.
    fn note(&mut self, rule: &'static str) {
        *self.report.refusals.entry(rule).or_default() += 1;
    }

    fn set_timer(&mut self, at: Instant, timer: Timer) {
        self.timers_set += 1;
        self.timers.insert((at, self.timers_set), timer);
    }

    /// The time that a packet takes. One in 64 is ten times as late, as behind a congested port.
    fn delay(&mut self) -> Duration {
        let usual = Duration::from_micros(self.random.u32(..=self.profile.delay).into());
        if self.random.u8(..64) == 0 { 10 * usual } else { usual }
    }

    fn happens(&mut self, percentage: u32) -> bool {
        self.random.u32(..100) < percentage
    }

    /// Queues an asynchronous event. It is dropped if thousands are unread.
    fn raise(&self, object: Handle, kind: ibv_event_type) {
        let _ = (&self.clients[&self.objects[&object].client].events).write(&encode(Event { object, kind }));
    }

    fn tell_host(&self, host: Host, kind: ibv_event_type) {
        for client in self.clients.values().filter(|client| client.host == host) {
            let _ = (&client.events).write(&encode(Event { object: 0, kind }));
        }
    }

    fn complete(&mut self, end: &End, wc: ibv_wc, frees: Frees, is_solicited: bool) {
        let cq = if matches!(frees, Frees::Sends(_)) { end.setup.send_cq } else { end.setup.recv_cq };
        let Some(queue) = self.completion_queues.get(&cq).filter(|queue| !queue.ring.has_overrun()) else {
            return;
        };
        let wc = ibv_wc { qp_num: end.number, ..wc };
        if !queue.ring.push(Completion { wc, qp: end.handle, resets: end.resets, frees }) {
            self.raise(cq, IBV_EVENT_CQ_ERR);
            return self.note("a completion queue overran");
        }
        if queue.ring.fires(is_solicited || wc.status != IBV_WC_SUCCESS)
            && let Some(channel) = queue.channel
        {
            let _ = (&self.channels[&channel]).write(&encode(Event { object: cq, kind: 0 }));
        }
    }

    /// Completes a request with an error. Only its identifier and its pair are valid then, so the rest is nonsense.
    fn complete_in_error(&mut self, end: &End, wr_id: u64, status: ibv_wc_status, frees: Frees) {
        // SAFETY: it is a C structure.
        let wc = ibv_wc { wr_id, status, opcode: 0x7f, byte_len: u32::MAX, ..unsafe { wire::zeroed() } };
        self.complete(end, wc, frees, false);
    }
}
