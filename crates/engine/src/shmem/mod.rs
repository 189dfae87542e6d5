//! OpenSHMEM: symmetric memory, and the operations on it.

mod access;
mod barrier;
mod heap;
mod lock;
mod progress;
mod settings;
mod team;
mod wait_set;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use weft_osc_shmem::statics::{self, Image};
use weft_osc_shmem::{Driver, Memory, Window};
use weft_transport::Piece;

pub use access::{Elements, Mode};
pub use team::{Reach, Team};
pub use wait_set::{Comparison, WaitSet};
pub use weft_osc_shmem::{Amo, AmoOp, Lane};

use crate::comm::Reserved;
use crate::{Comm, Engine, Result, error};

/// Symmetric addresses of this PE, and the window that holds the same objects of every PE.
struct Region {
    addresses: Range<usize>,
    window: Window,
}

impl Region {
    /// # Safety
    /// `memory` is a mapping of the bytes at `start`, and lasts as long as the process.
    unsafe fn open(engine: &Engine, world: &Comm, start: usize, memory: Memory) -> Result<Rc<Self>> {
        // SAFETY: the caller's promise.
        let window = unsafe { engine.open_window(world, memory, None) }?;
        Ok(Rc::new(Self { addresses: start..start + window.size_at(world.rank() as usize), window }))
    }
}

/// Whether `variables` can move to shared memory. A write during or after the move would be lost if it came
/// from another thread of the program, through an MPI window, or from a message under way.
fn can_move(engine: &Engine, variables: &[Range<usize>]) -> bool {
    (!engine.has_mpi() || engine.each_core().all(|core| core.is_idle()))
        && !variables.iter().any(|range| engine.core().osc.registry().may_expose(range))
        && weft_os::thread::program_threads() == Some(1)
}

/// Symmetric memory that the C fast path reaches with no call into the engine.
pub struct MappedRange {
    /// Its addresses on this PE.
    pub addresses: Range<usize>,
    /// By PE: where the same memory of that PE starts in this process, or null if it is not mapped.
    pub bases: Vec<*mut u8>,
}

/// The OpenSHMEM state of a PE. Once it is open it must never be dropped, since peers keep its addresses.
pub struct Shmem {
    world: Team,
    heap: heap::SymmetricHeap,
    /// The heap, then the variables, then ever longer starts of the heap as they are registered with a NIC. An
    /// address belongs to the last region that holds it.
    regions: RefCell<Vec<Rc<Region>>>,
    constants: Vec<Range<usize>>,
    flags: Option<barrier::Flags>,
    locks: lock::Locks,
    polling: progress::Polling,
    active_sets: RefCell<FxHashMap<[i32; 3], Team>>,
}

impl Shmem {
    /// Makes the heap and the program's variables symmetric. Every PE calls it, once.
    pub fn open(engine: &Engine) -> Result<Self> {
        Self::open_with(engine, Image::find())
    }

    /// As [`open`](Self::open), for a program whose variables stay its own.
    pub fn open_heap(engine: &Engine) -> Result<Self> {
        Self::open_with(engine, Image { variables: Vec::new(), constants: Vec::new() })
    }

    fn open_with(engine: &Engine, image: Image) -> Result<Self> {
        let comm = Rc::new(engine.reserved_comm(Reserved::Shmem));
        let settings = settings::Settings::from_env()?;
        let mut heap = heap::SymmetricHeap::reserve(engine, &comm, settings.symmetric_size)?;
        if comm.rank() == 0 {
            settings.announce(heap.memory().len);
        }

        let in_place = |range: &Range<usize>| Piece {
            ptr: std::ptr::with_exposed_provenance_mut(range.start),
            len: range.len(),
        };
        // Variables that do not move are reached like any private memory, which is slower.
        let moves = comm.size() > 1 && !image.variables.is_empty() && can_move(engine, &image.variables);
        // SAFETY: nothing else writes the program's variables.
        let moved = moves.then(|| unsafe { statics::share(&mut engine.core().link.btl, &image.variables) });
        let views = match moved {
            Some(Ok(views)) => views,
            Some(Err(why)) if !why.is_refusal() => return Err(error!(Other, "{why}")),
            _ => image.variables.iter().map(in_place).collect(),
        };

        let mut regions = Vec::new();
        // PEs that run different programs may have different numbers of ranges.
        let [count] = engine.highest(&comm, [views.len() as u64])?;
        // SAFETY: the heap and the variables last as long as the process.
        unsafe {
            regions.push(Region::open(
                engine,
                &comm,
                heap.memory().ptr.addr(),
                Memory::Sparse(heap.memory()),
            )?);
            for index in 0..count as usize {
                let start = image.variables.get(index).map_or(0, |range| range.start);
                let view = views.get(index).copied().unwrap_or_else(|| in_place(&(0..0)));
                regions.push(Region::open(engine, &comm, start, Memory::Fixed(view))?);
            }
        }
        heap.adopt_mappings(engine, &comm, &regions[0].window)?;
        Ok(Self {
            flags: barrier::Flags::open(engine, &comm)?,
            world: Team::new(comm),
            heap,
            regions: regions.into(),
            constants: image.constants,
            locks: lock::Locks::default(),
            polling: progress::Polling::default(),
            active_sets: RefCell::default(),
        })
    }

    /// Starts again with an empty heap, after the interface was closed. Collective.
    pub fn reopen(&self, engine: &Engine) -> Result {
        self.heap.clear();
        engine.resume_service();
        self.sync_all(engine)
    }

    /// The team of all PEs.
    pub fn world(&self) -> &Team {
        &self.world
    }

    /// The heap, and the largest range of variables.
    pub fn mapped_ranges(&self) -> impl Iterator<Item = MappedRange> {
        let regions: Vec<_> = self.regions.borrow().iter().take(2).cloned().collect();
        regions.into_iter().map(|region| {
            let (start, len) = (region.addresses.start, region.addresses.len());
            let base = |pe| self.pointer(start, pe as i32).filter(|_| region.window.size_at(pe) >= len);
            let bases = (0..self.world.size()).map(|pe| base(pe).unwrap_or_default()).collect();
            MappedRange { addresses: region.addresses.clone(), bases }
        })
    }

    /// Whether every PE maps all symmetric memory of every other, so that no operation is ever under way.
    pub fn is_all_mapped(&self) -> bool {
        let mapped =
            |region: &Rc<Region>| (0..self.world.size()).all(|pe| region.window.mapped(pe).is_some());
        self.regions.borrow().iter().all(mapped)
    }

    /// Whether an atomic on mapped memory may have to go through a NIC, or take a lock, so that it is atomic against
    /// those of other hosts.
    pub fn shares_atomics_with_nic(engine: &Engine) -> bool {
        engine.with_osc(|osc, link| osc.nic_with_atomics(&mut link.btl)).is_some()
    }

    fn region_of(&self, address: usize) -> Option<Rc<Region>> {
        self.regions.borrow().iter().rfind(|region| region.addresses.contains(&address)).cloned()
    }

    /// Whether `address` names an object on every PE.
    pub fn is_symmetric(&self, address: usize) -> bool {
        self.region_of(address).is_some() || self.constants.iter().any(|range| range.contains(&address))
    }

    /// Where `pe`'s object at the symmetric `address` is in this process, if it is mapped.
    pub fn pointer(&self, address: usize, pe: i32) -> Option<*mut u8> {
        let pe = self.world.index(pe).ok().filter(|_| self.is_symmetric(address))?;
        let Some(region) = self.region_of(address).filter(|_| pe != self.world.my_pe()) else {
            return Some(std::ptr::with_exposed_provenance_mut(address));
        };
        let offset = address - region.addresses.start;
        Some(
            region
                .window
                .mapped(pe)
                .filter(|_| offset < region.window.size_at(pe))?
                .as_ptr()
                .wrapping_add(offset),
        )
    }
}
