//! OpenSHMEM: symmetric memory, and the operations on it.

mod access;
mod barrier;
mod heap;
mod settings;
mod team;
mod watch;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use weft_osc_shmem::statics::{self, Image};
use weft_osc_shmem::{Memory, Window};
use weft_transport::Piece;

pub use access::Elements;
pub use team::Team;
pub use watch::{Comparison, Watch};
pub use weft_osc_shmem::{Amo, AmoOp};

use crate::comm::Reserved;
use crate::osc::{Atomics, set_dumped};
use crate::{Comm, Engine, Face, Result, error};

/// Symmetric addresses of this PE, and the window that leads to their likes.
struct Region {
    addresses: Range<usize>,
    window: Window,
}

impl Region {
    /// # Safety
    /// `memory` shows the bytes at `start`, and lasts as long as the process.
    unsafe fn open(engine: &Engine, world: &Comm, start: usize, memory: Memory) -> Result<Rc<Self>> {
        // SAFETY: the caller's promise.
        let window = unsafe { engine.open_window(world, memory, Atomics::Words) }?;
        Ok(Rc::new(Self { addresses: start..start + window.size_at(world.rank() as usize), window }))
    }
}

/// Whether nothing else can write `variables` now, or holds their pages: no thread of the program, no MPI
/// window, and no message under way. Such a write would be lost if they moved.
fn is_undisturbed(engine: &Engine, variables: &[Range<usize>]) -> bool {
    let core = engine.core();
    let has_mpi = engine.is_open(Face::World) || engine.is_open(Face::Session);
    (!has_mpi || (core.pml.is_idle() && core.link.is_idle() && core.osc.is_idle()))
        && !variables.iter().any(|range| core.osc.registry().may_expose(range))
        && !statics::has_other_threads()
}

/// Symmetric memory that can be reached with no call into the engine.
pub struct Shortcut {
    /// Its addresses on this PE.
    pub addresses: Range<usize>,
    /// By PE: where the same memory of that PE starts in this process, or null if it is not mapped.
    pub bases: Vec<*mut u8>,
}

/// The OpenSHMEM state of a PE. Once it is open it must never be dropped, since peers keep its addresses.
pub struct Shmem {
    world: Team,
    heap: heap::Symmetric,
    /// An address belongs to the last region that holds it.
    regions: RefCell<Vec<Rc<Region>>>,
    constants: Vec<Range<usize>>,
    flags: Option<barrier::Flags>,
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
        let heap = heap::Symmetric::reserve(engine, &comm, settings.symmetric_size)?;
        if comm.rank() == 0 {
            settings.announce(heap.memory().len);
        }

        let in_place = |range: &Range<usize>| Piece {
            ptr: std::ptr::with_exposed_provenance_mut(range.start),
            len: range.len(),
        };
        // Variables that stay are reached as any private memory is: more slowly.
        let moves =
            comm.size() > 1 && !image.variables.is_empty() && is_undisturbed(engine, &image.variables);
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
        // A core dump would touch every page of every heap. The allocated part of this PE's is put back.
        for start in (0..comm.size()).filter_map(|pe| regions[0].window.mapped(pe)) {
            set_dumped(Piece { ptr: start.as_ptr(), ..heap.memory() }, false);
        }
        Ok(Self {
            flags: barrier::Flags::open(engine, &comm)?,
            world: Team::new(comm),
            heap,
            regions: regions.into(),
            constants: image.constants,
            active_sets: RefCell::default(),
        })
    }

    /// The team of all PEs.
    pub fn world(&self) -> &Team {
        &self.world
    }

    /// The heap, and the largest range of variables.
    pub fn shortcuts(&self) -> impl Iterator<Item = Shortcut> {
        let regions: Vec<_> = self.regions.borrow().iter().take(2).cloned().collect();
        regions.into_iter().map(|region| {
            let (start, len) = (region.addresses.start, region.addresses.len());
            let base = |pe| self.pointer(start, pe as i32).filter(|_| region.window.size_at(pe) >= len);
            let bases = (0..self.world.size()).map(|pe| base(pe).unwrap_or_default()).collect();
            Shortcut { addresses: region.addresses.clone(), bases }
        })
    }

    /// Whether every PE maps all symmetric memory of every other, so that no operation is ever under way.
    pub fn is_all_mapped(&self) -> bool {
        let mapped =
            |region: &Rc<Region>| (0..self.world.size()).all(|pe| region.window.mapped(pe).is_some());
        self.regions.borrow().iter().all(mapped)
    }

    fn region_of(&self, address: usize) -> Option<Rc<Region>> {
        self.regions.borrow().iter().rfind(|region| region.addresses.contains(&address)).cloned()
    }

    /// Whether `address` names an object on every PE.
    pub fn is_symmetric(&self, address: usize) -> bool {
        self.region_of(address).is_some() || self.constants.iter().any(|range| range.contains(&address))
    }

    /// Where `pe`'s like of `address` is in this process, if it is mapped.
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
