//! The queue pairs for unreliable datagrams (UD).
//!
//! A pair either receives or sends. A send that fails stops its pair, as any send with no route does on soft-RoCE, and
//! irdma cannot start a pair again. So the pair that sends is replaced, and those whose numbers peers know never stop.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use weft_nic::Secret;
use weft_transport::Result;

use crate::device::Device;
use crate::ibv::{AddressHandle, Buffers, Chain, CompletionQueue, QueuePair, ReceiveQueue, Request, zeroed};
use crate::path::PortAddress;
use crate::receives::Receives;
use crate::sys::*;

/// The NIC drops datagrams that carry another key.
const QUEUE_KEY: u32 = u32::from_be_bytes(*b"Weft");
/// Every datagram arrives behind room for a global header.
pub const GLOBAL_HEADER: usize = 40;
/// The most datagrams for one doorbell. The NIC is idle until it rings.
const CHAIN: usize = 16;
/// The NIC takes microseconds to make room in a send queue, and wakes nobody when it has.
const RETRY_WHEN_FULL: Duration = Duration::from_micros(500);
/// While a congested link holds the NIC up, the pauses grow to this.
const LONGEST_RETRY: Duration = Duration::from_millis(100);
/// Finding that a port has no route can block for a second, so it is not tried again at once.
const RETRY_ROUTE: Duration = Duration::from_millis(200);

/// The start of every datagram.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Envelope {
    /// The receiver's secret.
    pub proof: Secret,
    /// The bits of the sender's [name](weft_transport::Name).
    pub from: u64,
}

/// Reads a `T` off the front of `bytes`.
pub fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    bytes.split_at_checked(size_of::<T>()).map(|(head, rest)| (bytemuck::pod_read_unaligned(head), rest))
}

/// The bytes of an MTU, as verbs codes it.
pub fn mtu_bytes(code: u8) -> usize {
    128 << code
}

/// A pair that is ready to send and to receive.
fn open_pair(device: &Device, room: ibv_qp_cap, completions: &Arc<CompletionQueue>) -> Result<QueuePair> {
    let attributes =
        ibv_qp_attr { pkey_index: device.partition, port_num: device.port, qkey: QUEUE_KEY, ..zeroed() };
    let open = || {
        let pair = QueuePair::new(IBV_QPT_UD, room, completions, None)?;
        pair.enter(IBV_QPS_INIT, &attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)?;
        pair.enter(IBV_QPS_RTR, &attributes, 0)?;
        pair.enter(IBV_QPS_RTS, &attributes, IBV_QP_SQ_PSN).map(|()| pair)
    };
    open().map_err(|why| device.context.cannot("create a datagram queue pair", &why))
}

const SMALLEST: ibv_qp_cap =
    ibv_qp_cap { max_send_wr: 1, max_recv_wr: 1, max_send_sge: 1, max_recv_sge: 1, max_inline_data: 0 };

/// Opens a pair that receives into `count` buffers, and returns its number too.
pub fn open_receiver(
    device: &Device,
    completions: &Arc<CompletionQueue>,
    count: u32,
) -> Result<(u32, Receives)> {
    let pair = Arc::new(open_pair(device, ibv_qp_cap { max_recv_wr: count, ..SMALLEST }, completions)?);
    // There is room for any datagram, since one that is too long would stop the pair.
    let (number, len) = (pair.number, GLOBAL_HEADER + mtu_bytes(device.mtu));
    Ok((number, Receives::new(&device.context, ReceiveQueue::Own(pair), count, len)?))
}

/// The way to one port, which all its endpoints share.
#[derive(Clone, Copy)]
pub struct Route(usize);

/// Sends the datagrams of an endpoint and of its connecting thread.
pub struct Sender(Mutex<SendQueue>);

pub struct SendQueue {
    /// Made for the first datagram, and again after a failure. It goes before the handles and buffers that it uses.
    pair: Option<(QueuePair, Arc<CompletionQueue>)>,
    buffers: Buffers,
    slots: u64,
    handles: Vec<AddressHandle>,
    /// By the bytes of a port's address: its route, or else the error number and when to try again.
    routes: FxHashMap<Vec<u8>, std::result::Result<Route, (i32, Instant)>>,
    chain: Chain,
    /// The buffers are used in turn. The identifier of a request is the count of those taken, its own included.
    taken: u64,
    freed: u64,
    /// When a wait for the NIC began, if it has freed no buffer since.
    stalled_at: Option<Instant>,
    device: Arc<Device>,
}

impl Sender {
    pub fn new(device: &Arc<Device>, slots: u32) -> Result<Arc<Self>> {
        Ok(Arc::new(Self(Mutex::new(SendQueue {
            pair: None,
            buffers: Buffers::new(&device.context, slots, mtu_bytes(device.mtu), 0)?,
            slots: slots.into(),
            handles: Vec::new(),
            routes: FxHashMap::default(),
            chain: Chain::default(),
            taken: 0,
            freed: 0,
            stalled_at: None,
            device: device.clone(),
        }))))
    }

    /// Lets `send` queue some datagrams, and rings the doorbell for them.
    pub fn with<R>(&self, send: impl FnOnce(&mut SendQueue) -> Result<R>) -> Result<R> {
        let mut queue = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        queue.reap()?;
        let result = send(&mut queue)?;
        queue.ring();
        Ok(result)
    }

    /// When to look again whether the NIC has sent more. The pause is half of the time for which it has sent nothing.
    pub fn retry_at(&self, now: Instant) -> Instant {
        let mut queue = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let stalled_at = if queue.is_empty() { now } else { *queue.stalled_at.get_or_insert(now) };
        now + ((now - stalled_at) / 2).clamp(RETRY_WHEN_FULL, LONGEST_RETRY)
    }
}

impl SendQueue {
    pub fn has_room(&self) -> bool {
        self.taken - self.freed < self.slots
    }

    /// Whether every datagram has left the host.
    pub fn is_empty(&self) -> bool {
        self.taken == self.freed
    }

    pub fn route(&mut self, port: &PortAddress) -> io::Result<Route> {
        let key = bytemuck::bytes_of(port);
        let route = match self.routes.get(key) {
            Some(&known) if known.err().is_none_or(|(_, retry)| Instant::now() < retry) => known,
            _ => {
                let path = self.device.address().path_to(port).ok_or(io::ErrorKind::HostUnreachable)?;
                let route = match AddressHandle::new(&self.device.context, self.device.route(path)) {
                    Ok(handle) => {
                        self.handles.push(handle);
                        Ok(Route(self.handles.len() - 1))
                    }
                    Err(why) => Err((why.raw_os_error().unwrap_or(libc::EIO), Instant::now() + RETRY_ROUTE)),
                };
                self.routes.insert(key.to_vec(), route);
                route
            }
        };
        route.map_err(|(code, _)| io::Error::from_raw_os_error(code))
    }

    /// Queues a datagram, for which there [is room](Self::has_room), to the pair numbered `queue`. Like any, it may be lost.
    pub fn send(&mut self, route: Route, queue: u32, envelope: Envelope, parts: [&[u8]; 2]) -> Result<()> {
        let parts = [bytemuck::bytes_of(&envelope), parts[0], parts[1]];
        let (slot, len) = ((self.taken % self.slots) as u32, parts.iter().map(|part| part.len()).sum());
        // SAFETY: the slot is free.
        let mut rest = unsafe { self.buffers.slots.bytes(slot as usize, len) };
        for part in parts {
            rest.split_off_mut(..part.len()).expect("the length is their sum").copy_from_slice(part);
        }
        let flags = if len <= self.pair()?.inline as usize { IBV_SEND_INLINE } else { 0 };
        let request = Request::Datagram { to: &self.handles[route.0], queue, key: QUEUE_KEY };
        self.taken += 1;
        self.chain.push(self.taken, request, self.buffers.entry(slot, len), flags);
        if self.chain.len() == CHAIN {
            self.ring();
        }
        Ok(())
    }

    fn pair(&mut self) -> Result<&QueuePair> {
        if self.pair.is_none() {
            let (device, slots) = (&self.device, self.slots as u32);
            let completions = CompletionQueue::new(&device.context, slots)?;
            let room = ibv_qp_cap { max_send_wr: slots, max_inline_data: device.inline, ..SMALLEST };
            // A datagram's request is longer than a connection's, so it may leave less room for inline data.
            let pair = open_pair(device, room, &completions)
                .or_else(|_| open_pair(device, ibv_qp_cap { max_inline_data: 0, ..room }, &completions))?;
            self.pair = Some((pair, completions));
        }
        Ok(&self.pair.as_ref().expect("just made").0)
    }

    fn ring(&mut self) {
        let Some((pair, _)) = &self.pair else { return };
        self.chain.signal_last();
        // SAFETY: a buffer is taken until a later request has completed, and the handles outlive the pair.
        if unsafe { pair.post_chain(&mut self.chain) }.is_err() {
            // Some providers refuse to post on a pair that has stopped.
            self.replace_pair();
        }
    }

    /// Frees the buffers of the datagrams that have left.
    fn reap(&mut self) -> Result<()> {
        let mut batch = [zeroed(); 4];
        while let Some((_, completions)) = self.pair.as_ref().filter(|_| !self.is_empty()) {
            let count =
                completions.poll(&mut batch).map_err(|why| self.device.context.cannot("poll", &why))?;
            match batch[..count].last() {
                None => break,
                Some(done) if done.status == IBV_WC_SUCCESS => {
                    (self.freed, self.stalled_at) = (done.wr_id, None)
                }
                Some(_) => self.replace_pair(),
            }
        }
        Ok(())
    }

    #[cold]
    fn replace_pair(&mut self) {
        (self.pair, self.freed, self.stalled_at) = (None, self.taken, None);
    }
}
