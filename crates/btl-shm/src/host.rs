//! The file that the ranks of a host share, and how each of them comes by it.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use rustix::mm::{Advice, madvise};
use rustix::process::{Resource, getrlimit};
use rustix::rand::{GetRandomFlags, getrandom};
use weft_transport::{Error, Mapping, Peer, Result, Segment};

use crate::ancestor::{Ancestry, own_lineage};
use crate::index::LocalIndex;
use crate::layout::Layout;
use crate::mapped::ControlBlock;
use crate::socket::{Listener, receive_file};
use crate::sync::MAX_RANKS;

/// Changes with anything that two ranks must agree on, here or in the frames.
const VERSION: u64 = 6;

/// What the first rank of a host tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Address {
    version: u64,
    /// A random number in the names of the job's sockets.
    pub id: u64,
    cores: u64,
    layout: Layout,
}

impl Address {
    pub fn is_this_version(&self) -> bool {
        self.version == VERSION
    }
}

/// The ranks of one host, and their file.
pub struct Host {
    pub(crate) file: Arc<OwnedFd>,
    pub(crate) address: Address,
    /// By local index. Empty for the file of another job.
    peers: Vec<Peer>,
    indices: FxHashMap<Peer, LocalIndex>,
    front: Mapping,
    /// The PID from which all the ranks descend, once they have agreed on one.
    pub(crate) ancestor: Option<u32>,
    /// By this number peers recognise the process. See [`Identity`](crate::single_copy::Identity).
    pub(crate) nonce: u64,
    /// If this is a VCI's part of the file, the main part.
    main: Option<Arc<Host>>,
}

fn random() -> Result<u64> {
    let mut bytes = [0; 8];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .map_err(|why| Error::failed(format_args!("cannot get a random number from the kernel: {why}")))?;
    Ok(u64::from_ne_bytes(bytes))
}

/// Maps a part of `file` that holds queues.
fn map_queues(file: &OwnedFd, part: Range<u64>) -> Result<Mapping> {
    let len = (part.end - part.start) as usize;
    let mapping = Mapping::new(file.as_fd(), part.start, len).map_err(Error::failed)?;
    // Where shared memory gets huge pages by default, one touch would make 2 MiB of queues resident.
    // SAFETY: this advice changes no byte. A kernel without huge pages refuses it.
    let _ = unsafe { madvise(mapping.start().as_ptr().cast(), len, Advice::LinuxNoHugepage) };
    Ok(mapping)
}

impl Host {
    /// Makes the file, as the first rank of a host with so many `cores`.
    ///
    /// `endpoints` has the main and the service endpoint of each rank there, in an order that all agree on.
    pub fn create(endpoints: Vec<[Peer; 2]>, cores: usize) -> Result<Self> {
        let ranks = endpoints.len();
        if ranks > MAX_RANKS {
            return Err(Error::failed(format_args!("{ranks} ranks on one host; use at most {MAX_RANKS}")));
        }
        let layout = Layout::new(ranks, cores, getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX));
        let address = Address { version: VERSION, id: random()?, cores: cores as u64, layout };
        Self::new(Segment::sparse_file(layout.file_len())?, address, endpoints)
    }

    /// Gets the file from the rank that made it, given its [`address`](Self::address). Returns once every rank
    /// has it.
    pub fn join(address: &[u8], endpoints: Vec<[Peer; 2]>) -> Result<Self> {
        let address = bytemuck::try_pod_read_unaligned::<Address>(address).ok();
        let address = address.filter(Address::is_this_version).ok_or_else(|| {
            Error::failed("the ranks of this host run different versions of Weft; link them all to one")
        })?;
        if address.layout.endpoints() != 2 * endpoints.len() {
            return Err(Error::failed(
                "the ranks of this host disagree on their number; give all the same WEFT_BTL",
            ));
        }
        let mut host = Self::new(receive_file(address.id)?, address, endpoints)?;
        host.agree_on_ancestor();
        Ok(host)
    }

    pub(crate) fn new(file: OwnedFd, address: Address, endpoints: Vec<[Peer; 2]>) -> Result<Self> {
        let (front, peers) = (map_queues(&file, address.layout.front())?, endpoints.into_flattened());
        let indices = peers.iter().copied().zip((0..).map(LocalIndex)).collect();
        let (file, nonce) = (Arc::new(file), random()?);
        Ok(Self { file, address, peers, indices, front, ancestor: None, nonce, main: None })
    }

    /// The same ranks, with the queues and the sockets of one VCI.
    pub(crate) fn of_vci(self: &Arc<Self>, vci: usize) -> Result<Self> {
        let (id, layout) = (self.id().wrapping_add(1 + vci as u64), self.layout().of_vci(vci));
        Ok(Self {
            file: self.file.clone(),
            address: Address { id, layout, ..self.address },
            peers: self.peers.clone(),
            indices: self.indices.clone(),
            front: self.map(layout.front())?,
            main: Some(self.clone()),
            ..**self
        })
    }

    /// The part whose control blocks describe the ranks' processes. They are filled in before the job starts, while a
    /// rank may send on a VCI that its peer is yet to open.
    pub(crate) fn main(&self) -> &Self {
        self.main.as_deref().unwrap_or(self)
    }

    /// Starts to listen for the other ranks. This comes before they learn the [`address`](Self::address).
    pub fn listen(&self) -> Result<Listener> {
        self.ancestry().begin(own_lineage());
        Listener::open(self.address.id)
    }

    /// Hands the file to every other rank, as each [joins](Self::join).
    pub fn admit(&mut self, listener: Listener) -> Result<()> {
        listener.hand_out(&self.file, self.peers.len() / 2 - 1)?;
        self.agree_on_ancestor();
        Ok(())
    }

    fn agree_on_ancestor(&mut self) {
        self.ancestor = self.ancestry().agree(self.peers.len() / 2, own_lineage());
    }

    /// What the other ranks need to [`join`](Self::join).
    pub fn address(&self) -> &[u8] {
        bytemuck::bytes_of(&self.address)
    }

    /// The cores that the rank that made the file counted. Another's own estimate may differ.
    pub fn cores(&self) -> usize {
        self.address.cores as usize
    }

    pub(crate) fn id(&self) -> u64 {
        self.address.id
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.address.layout
    }

    pub(crate) fn index_of(&self, peer: Peer) -> LocalIndex {
        *self.indices.get(&peer).expect("only endpoints of this host are routed here")
    }

    pub(crate) fn peer_at(&self, index: LocalIndex) -> Peer {
        self.peers[index.get()]
    }

    fn ancestry(&self) -> &Ancestry {
        // SAFETY: the mapping starts with it, and it is all atomics.
        unsafe { self.front.start().cast().as_ref() }
    }

    #[inline(always)]
    pub(crate) fn control_block(&self, of: LocalIndex) -> &ControlBlock {
        // SAFETY: the mapping holds an aligned block for each endpoint from that offset, and they are all atomics.
        let blocks = unsafe {
            let first = self.front.start().add(Layout::CONTROL_BLOCKS);
            std::slice::from_raw_parts(first.cast().as_ptr(), self.layout().endpoints())
        };
        &blocks[of.get()]
    }

    pub(crate) fn map(&self, part: Range<u64>) -> Result<Mapping> {
        map_queues(&self.file, part)
    }
}
