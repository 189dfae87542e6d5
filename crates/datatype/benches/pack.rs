//! Packing and unpacking four common layouts, by the convertor and by a loop written for each.
//!
//! Both go through one frame-sized buffer, a fragment at a time, as a transfer does.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use weft_datatype::{Basic, Buffer, Constructor, Datatype, Order, Subarray};

const FRAGMENT: usize = 16 << 10;

/// Moves `len` bytes between the memory and the frame.
///
/// # Safety
/// Both hold that many bytes.
#[inline(always)]
unsafe fn shift<const PACK: bool>(memory: *mut u8, frame: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if PACK {
            frame.copy_from_nonoverlapping(memory, len)
        } else {
            memory.copy_from_nonoverlapping(frame, len)
        }
    }
}

/// A layout of `ITEMS` items, with the code that a programmer would write for it.
trait Case {
    const NAME: &str;
    const ITEMS: usize;
    const MEAN_ITEM: usize;

    fn datatype(&self) -> Datatype;

    /// Moves one item, and returns its packed size.
    ///
    /// # Safety
    /// The memory holds the layout, and the frame has room for the item.
    unsafe fn item<const PACK: bool>(&self, index: usize, memory: *mut u8, frame: *mut u8) -> usize;
}

fn double() -> Datatype {
    Datatype::basic(Basic::Double).clone()
}

struct Column;

impl Case for Column {
    const NAME: &str = "column";
    const ITEMS: usize = 32768;
    const MEAN_ITEM: usize = 8;

    fn datatype(&self) -> Datatype {
        double().vector(Self::ITEMS, 1, 4).unwrap()
    }

    unsafe fn item<const PACK: bool>(&self, index: usize, memory: *mut u8, frame: *mut u8) -> usize {
        // SAFETY: the caller's promise.
        unsafe { shift::<PACK>(memory.add(32 * index), frame, 8) };
        8
    }
}

struct Face;

impl Case for Face {
    const NAME: &str = "face";
    const ITEMS: usize = 130;
    const MEAN_ITEM: usize = 8 * Self::ITEMS;

    fn datatype(&self) -> Datatype {
        let edge = Self::ITEMS;
        let array = Subarray {
            sizes: vec![edge; 3],
            subsizes: vec![edge, 1, edge],
            starts: vec![0, 1, 0],
            order: Order::C,
        };
        Datatype::new(Constructor::Subarray { array, inner: double() }).unwrap()
    }

    unsafe fn item<const PACK: bool>(&self, index: usize, memory: *mut u8, frame: *mut u8) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            shift::<PACK>(memory.add((index * Self::ITEMS + 1) * Self::MEAN_ITEM), frame, Self::MEAN_ITEM)
        };
        Self::MEAN_ITEM
    }
}

struct Particles;

impl Case for Particles {
    const NAME: &str = "struct";
    const ITEMS: usize = 16384;
    const MEAN_ITEM: usize = 28;

    fn datatype(&self) -> Datatype {
        let types = vec![double(), Datatype::basic(Basic::Int).clone()];
        let fields =
            Datatype::new(Constructor::Struct { lengths: vec![3, 1], displacements: vec![0, 48], types });
        fields.unwrap().resized(0, 56).unwrap().contiguous(Self::ITEMS).unwrap()
    }

    unsafe fn item<const PACK: bool>(&self, index: usize, memory: *mut u8, frame: *mut u8) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            shift::<PACK>(memory.add(56 * index), frame, 24);
            shift::<PACK>(memory.add(56 * index + 48), frame.add(24), 4);
        }
        28
    }
}

/// The start and length of each block, in doubles.
struct Blocks(Vec<(u32, u32)>);

impl Case for Blocks {
    const NAME: &str = "indexed";
    const ITEMS: usize = 16384;
    const MEAN_ITEM: usize = 28;

    fn datatype(&self) -> Datatype {
        let (displacements, lengths) =
            self.0.iter().map(|&(start, len)| (start as isize, len as usize)).unzip();
        Datatype::new(Constructor::Indexed { lengths, displacements, inner: double() }).unwrap()
    }

    unsafe fn item<const PACK: bool>(&self, index: usize, memory: *mut u8, frame: *mut u8) -> usize {
        let (start, len) = (8 * self.0[index].0 as usize, 8 * self.0[index].1 as usize);
        // SAFETY: the caller's promise.
        unsafe { shift::<PACK>(memory.add(start), frame, len) };
        len
    }
}

fn compare<C: Case, const PACK: bool>(criterion: &mut Criterion, case: &C) {
    let datatype = case.datatype();
    let (mut memory, mut frame) = (vec![1u8; datatype.extent() as usize], vec![2u8; 2 * FRAGMENT]);
    let memory = memory.as_mut_ptr();
    // SAFETY: the memory holds one instance.
    let buffer = unsafe { Buffer::new(memory, 1, &datatype) }.unwrap();
    let mut group =
        criterion.benchmark_group(format!("{}/{}", if PACK { "pack" } else { "unpack" }, C::NAME));
    group.throughput(Throughput::Bytes(buffer.len() as u64));
    group.bench_function("convertor", |bencher| {
        bencher.iter(|| {
            for offset in (0..buffer.len()).step_by(FRAGMENT) {
                let fragment = black_box(&mut frame[..FRAGMENT.min(buffer.len() - offset)]);
                if PACK { buffer.pack(offset, fragment) } else { buffer.unpack(offset, fragment) }
            }
        })
    });
    group.bench_function("by hand", |bencher| {
        bencher.iter(|| {
            let items = FRAGMENT / C::MEAN_ITEM;
            for first in (0..C::ITEMS).step_by(items) {
                let mut next = black_box(frame.as_mut_ptr());
                for index in first..C::ITEMS.min(first + items) {
                    // SAFETY: no item is twice the mean size, so the frame has room.
                    next = unsafe { next.add(case.item::<PACK>(index, memory, next)) };
                }
            }
        })
    });
}

fn both_ways(criterion: &mut Criterion, case: impl Case) {
    compare::<_, true>(criterion, &case);
    compare::<_, false>(criterion, &case);
}

fn layouts(criterion: &mut Criterion) {
    both_ways(criterion, Column);
    both_ways(criterion, Face);
    both_ways(criterion, Particles);
    let mut rng = fastrand::Rng::with_seed(1);
    both_ways(
        criterion,
        Blocks((0..Blocks::ITEMS as u32).map(|block| (8 * block, rng.u32(1..=6))).collect()),
    );
}

criterion_group!(benches, layouts);
criterion_main!(benches);
