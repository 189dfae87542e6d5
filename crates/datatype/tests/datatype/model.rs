//! Random datatypes, and their typemaps written out entry by entry as the standard defines them.

use fastrand::Rng;
use weft_datatype::{
    Basic, Class, Constructor, Darray, Datatype, Dimension, Distribution, Marker, Order, Subarray,
};

#[derive(Clone, Copy, PartialEq)]
enum Entry {
    Data(Basic),
    Marker(Marker),
    /// The padded end of an inner type.
    End,
}

#[derive(Clone, Default)]
pub struct Model(Vec<(isize, Entry)>);

impl Model {
    pub fn data(&self) -> impl Iterator<Item = (isize, Basic)> + '_ {
        self.0
            .iter()
            .filter_map(|&(at, entry)| if let Entry::Data(basic) = entry { Some((at, basic)) } else { None })
    }

    /// The displacement of every packed byte of `count` instances.
    pub fn bytes(&self, count: usize) -> Vec<isize> {
        self.block(count).data().flat_map(|(at, basic)| at..at + basic.size() as isize).collect()
    }

    fn markers(&self, marker: Marker) -> impl Iterator<Item = isize> + '_ {
        self.0.iter().filter(move |(_, entry)| *entry == Entry::Marker(marker)).map(|&(at, _)| at)
    }

    pub fn lb(&self) -> isize {
        let others = self.data().map(|(at, _)| at).chain(self.markers(Marker::Ub).max());
        self.markers(Marker::Lb).min().or(others.min()).unwrap_or(0)
    }

    pub fn extent(&self) -> isize {
        if let Some(ub) = self.markers(Marker::Ub).max() {
            return ub - self.lb();
        }
        let ends =
            self.data().map(|(at, basic)| at + basic.size() as isize).chain(self.markers(Marker::Lb).min());
        let ends = ends.chain(self.0.iter().filter(|(_, entry)| *entry == Entry::End).map(|&(at, _)| at));
        let alignment = self.data().map(|(_, basic)| basic.alignment()).max().unwrap_or(1);
        ((ends.max().unwrap_or(0) - self.lb()) as usize).next_multiple_of(alignment) as isize
    }

    fn at(&self, places: impl Iterator<Item = isize>) -> Self {
        Self(places.flat_map(|by| self.0.iter().map(move |&(at, entry)| (at + by, entry))).collect())
    }

    fn block(&self, length: usize) -> Self {
        let extent = self.extent();
        self.at((0..length as isize).map(|index| index * extent))
    }

    fn blocks<'a>(blocks: impl Iterator<Item = (usize, isize, &'a Self)>) -> Self {
        Self(blocks.flat_map(|(length, at, inner)| inner.block(length).at([at].into_iter()).0).collect())
    }

    fn resized(&self, lb: isize, extent: isize) -> Self {
        let markers = [(lb, Entry::Marker(Marker::Lb)), (lb + extent, Entry::Marker(Marker::Ub))];
        Self(self.data().map(|(at, basic)| (at, Entry::Data(basic))).chain(markers).collect())
    }

    /// The cells of an array whose index is `chosen` in every dimension.
    fn cells(&self, sizes: &[usize], order: Order, chosen: impl Fn(usize, usize) -> bool) -> Self {
        let (total, extent) = (sizes.iter().product::<usize>(), self.extent());
        let cells = (0..total).filter(|cell| {
            (0..sizes.len()).all(|dimension| {
                let faster = if order == Order::C { &sizes[dimension + 1..] } else { &sizes[..dimension] };
                chosen(dimension, cell / faster.iter().product::<usize>() % sizes[dimension])
            })
        });
        self.at(cells.map(|cell| cell as isize * extent)).resized(0, total as isize * extent)
    }

    pub fn of(datatype: &Datatype) -> Self {
        let mut model = Self::unpadded(datatype);
        if model.data().next().is_some() {
            model.0.push((model.lb() + model.extent(), Entry::End));
        }
        model
    }

    fn unpadded(datatype: &Datatype) -> Self {
        let inners: Vec<_> = datatype.constructor().types().iter().map(Self::of).collect();
        let inner = &inners.first().cloned().unwrap_or_default();
        let unit = match datatype.constructor() {
            Constructor::Vector { .. } | Constructor::Indexed { .. } | Constructor::IndexedBlock { .. } => {
                inner.extent()
            }
            _ => 1,
        };
        match datatype.constructor() {
            Constructor::Named(basic) => Self(match basic.class() {
                Class::Pair(value, index) => {
                    vec![
                        (0, Entry::Data(value)),
                        (value.size().max(index.size()) as isize, Entry::Data(index)),
                    ]
                }
                _ => vec![(0, Entry::Data(*basic))],
            }),
            Constructor::Marker(marker) => Self(vec![(0, Entry::Marker(*marker))]),
            Constructor::Fortran(kind) => Self::of(Datatype::basic(kind.basic().unwrap())),
            Constructor::Dup { .. } => inner.clone(),
            Constructor::Contiguous { count, .. } => inner.block(*count),
            Constructor::Vector { count, length, stride, .. }
            | Constructor::Hvector { count, length, stride, .. } => {
                inner.block(*length).at((0..*count as isize).map(|index| index * stride * unit))
            }
            Constructor::Indexed { lengths, displacements, .. }
            | Constructor::Hindexed { lengths, displacements, .. } => Self::blocks(
                lengths.iter().zip(displacements).map(|(&length, at)| (length, at * unit, inner)),
            ),
            Constructor::IndexedBlock { length, displacements, .. }
            | Constructor::HindexedBlock { length, displacements, .. } => {
                inner.block(*length).at(displacements.iter().map(|at| at * unit))
            }
            Constructor::Struct { lengths, displacements, .. } => {
                Self::blocks((0..lengths.len()).map(|i| (lengths[i], displacements[i], &inners[i])))
            }
            Constructor::Resized { lb, extent, .. } => inner.resized(*lb, *extent),
            Constructor::Subarray { array, .. } => inner.cells(&array.sizes, array.order, |d, index| {
                (array.starts[d]..array.starts[d] + array.subsizes[d]).contains(&index)
            }),
            Constructor::Darray { array, .. } => {
                let sizes: Vec<_> = array.dimensions.iter().map(|along| along.size).collect();
                inner.cells(&sizes, array.order, |d, index| {
                    let along = array.dimensions[d];
                    let later: usize =
                        array.dimensions[d + 1..].iter().map(|along| along.processes).product();
                    let block = match (along.distribution, along.block) {
                        (Distribution::None, _) => along.size,
                        (_, Some(block)) => block as usize,
                        (Distribution::Block, None) => along.size.div_ceil(along.processes),
                        (Distribution::Cyclic, None) => 1,
                    };
                    index / block % along.processes == array.rank / later % along.processes
                })
            }
        }
    }
}

fn dimension(rng: &mut Rng) -> Dimension {
    let (size, processes) = (rng.usize(1..7), rng.usize(1..4));
    let (distribution, block, processes) = match rng.u8(..3) {
        0 => (Distribution::None, 1, 1),
        1 => (Distribution::Block, size.div_ceil(processes) + rng.usize(..2), processes),
        _ => (Distribution::Cyclic, rng.usize(1..4), processes),
    };
    Dimension { size, distribution, block: rng.bool().then_some(block as i32), processes }
}

/// Displacements in steps of about `unit`: at random, periodic, or in ascending order.
fn displacements(rng: &mut Rng, count: usize, unit: isize) -> Vec<isize> {
    let (style, period, stride) = (rng.u8(..3), rng.isize(1..4), rng.isize(-20..20));
    let places = (0..count as isize).map(|index| match style {
        0 => rng.isize(-30 * unit..30 * unit),
        1 => (index / period * stride + index % period * 3) * unit,
        _ => (4 * index + rng.isize(0..2)) * unit,
    });
    places.collect()
}

pub fn random(rng: &mut Rng, depth: usize) -> Datatype {
    if depth == 0 {
        return Datatype::basic(Basic::ALL[rng.usize(..Basic::ALL.len())]).clone();
    }
    let below = if rng.bool() { depth - 1 } else { rng.usize(..depth) };
    let inner = random(rng, below);
    let many = inner.size() < 100 && rng.u8(..3) == 0;
    let count = rng.usize(..if many { 70 } else { 6 });
    let (length, longest) = (rng.usize(..4), rng.usize(1..if many { 12 } else { 4 }));
    let uniform = rng.bool();
    let lengths: Vec<_> = (0..count).map(|_| if uniform { longest } else { rng.usize(..=longest) }).collect();
    let order = if rng.bool() { Order::C } else { Order::Fortran };
    let constructor = match rng.u8(..12) {
        0 => Constructor::Dup { inner },
        1 => Constructor::Contiguous { count, inner },
        2 => Constructor::Vector { count, length, stride: rng.isize(-5..6), inner },
        3 => Constructor::Hvector { count, length, stride: rng.isize(-90..90), inner },
        4 => Constructor::Indexed { lengths, displacements: displacements(rng, count, 1), inner },
        5 => Constructor::Hindexed { lengths, displacements: displacements(rng, count, 23), inner },
        6 => Constructor::IndexedBlock { length, displacements: displacements(rng, count, 1), inner },
        7 => Constructor::HindexedBlock { length, displacements: displacements(rng, count, 16), inner },
        8 => Constructor::Resized { lb: rng.isize(-20..20), extent: rng.isize(-40..120), inner },
        9 => {
            let field = |_| match rng.u8(..12) {
                0 => Datatype::marker(Marker::Lb).clone(),
                1 => Datatype::marker(Marker::Ub).clone(),
                2..6 => inner.clone(),
                _ => random(rng, if many { 0 } else { below }),
            };
            let types = (0..count).map(field).collect();
            Constructor::Struct { lengths, displacements: displacements(rng, count, 12), types }
        }
        10 => {
            let sizes: Vec<_> = (0..rng.usize(1..4)).map(|_| rng.usize(1..6)).collect();
            let subsizes: Vec<_> = sizes.iter().map(|&size| rng.usize(1..=size)).collect();
            let starts =
                sizes.iter().zip(&subsizes).map(|(size, subsize)| rng.usize(..=size - subsize)).collect();
            Constructor::Subarray { array: Subarray { sizes, subsizes, starts, order }, inner }
        }
        _ => {
            let dimensions: Vec<_> = (0..rng.usize(1..4)).map(|_| dimension(rng)).collect();
            let processes = dimensions.iter().map(|along| along.processes).product();
            Constructor::Darray {
                array: Darray { processes, rank: rng.usize(..processes), dimensions, order },
                inner,
            }
        }
    };
    Datatype::new(constructor).unwrap()
}
