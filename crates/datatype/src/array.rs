//! Parts of multidimensional arrays.

use crate::typemap::{Typemap, steps};
use crate::{Datatype, Error};

/// Which index of an array varies fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// A box inside an array. The three lists have one entry for each dimension.
#[derive(Clone, Debug)]
pub struct Subarray {
    /// The array's size.
    pub sizes: Vec<usize>,
    /// The box's size.
    pub subsizes: Vec<usize>,
    /// The box's corner.
    pub starts: Vec<usize>,
    /// The array's storage order.
    pub order: Order,
}

/// How one dimension is dealt out to processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// It is not divided.
    None,
    /// One block for each process.
    Block,
    /// Blocks go round the processes in turn.
    Cyclic,
}

/// One dimension of a distributed array.
#[derive(Clone, Copy, Debug)]
pub struct Dimension {
    /// Its global size.
    pub size: usize,
    /// How it is dealt out.
    pub distribution: Distribution,
    /// The block length as the caller gave it, or `None` for the distribution's default.
    pub block: Option<i32>,
    /// The size of the process grid along it.
    pub processes: usize,
}

/// One process's share of an array that is distributed over a row-major grid of processes.
#[derive(Clone, Debug)]
pub struct Darray {
    /// The number of processes.
    pub processes: usize,
    /// The process whose share this is.
    pub rank: usize,
    /// The array's dimensions.
    pub dimensions: Vec<Dimension>,
    /// The array's storage order.
    pub order: Order,
}

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Argument(complaint())) }
}

/// Builds an array from its fastest dimension outwards. `select` gets a dimension's number, the chosen
/// part of one slice across it and the distance between slices, and chooses among the slices.
fn nest(
    sizes: &[usize],
    order: Order,
    element: &Datatype,
    select: impl Fn(usize, &Typemap, isize) -> Result<Typemap, Error>,
) -> Result<Typemap, Error> {
    require(!sizes.is_empty(), || "an array needs at least one dimension".into())?;
    let (mut map, mut stride) = (element.typemap().clone(), element.extent());
    for level in 0..sizes.len() {
        let dimension = if order == Order::C { sizes.len() - 1 - level } else { level };
        map = select(dimension, &map, stride)?;
        stride = steps(sizes[dimension], stride)?;
    }
    map.resize(0, stride)
}

impl Subarray {
    pub(crate) fn typemap(&self, element: &Datatype) -> Result<Typemap, Error> {
        require(self.subsizes.len() == self.sizes.len() && self.starts.len() == self.sizes.len(), || {
            "sizes, subsizes and starts must have one entry for each dimension".into()
        })?;
        nest(&self.sizes, self.order, element, |dimension, slice, stride| {
            let (size, subsize, start) =
                (self.sizes[dimension], self.subsizes[dimension], self.starts[dimension]);
            require(subsize <= size && start <= size - subsize, || {
                format!(
                    "in dimension {dimension}, start {start} plus subsize {subsize} exceeds the size {size}"
                )
            })?;
            slice.repeat(subsize, stride)?.shift(steps(start, stride)?)
        })
    }
}

impl Dimension {
    /// Every distribution is a cyclic one with some block length.
    fn block_length(&self, dimension: usize) -> Result<usize, Error> {
        let Self { size, processes, .. } = *self;
        match (self.distribution, self.block) {
            (Distribution::None, _) => Ok(size.max(1)),
            (Distribution::Block, None) => Ok(size.div_ceil(processes).max(1)),
            (Distribution::Cyclic, None) => Ok(1),
            (distribution, Some(block)) => {
                require(block > 0, || {
                    format!("the block length {block} of dimension {dimension} must be positive")
                })?;
                require(
                    distribution == Distribution::Cyclic || block as usize >= size.div_ceil(processes),
                    || {
                        format!(
                            "{processes} blocks of {block} do not cover the size {size} of dimension {dimension}"
                        )
                    },
                )?;
                Ok(block as usize)
            }
        }
    }
}

impl Darray {
    pub(crate) fn typemap(&self, element: &Datatype) -> Result<Typemap, Error> {
        let Self { processes, rank, ref dimensions, order } = *self;
        require(rank < processes, || format!("rank {rank} is not one of {processes} processes"))?;
        let grid = dimensions.iter().try_fold(1usize, |grid, along| grid.checked_mul(along.processes));
        require(grid == Some(processes), || {
            format!("the sizes of the process grid must multiply to the number of processes, {processes}")
        })?;
        let (mut coordinates, mut rest) = (vec![0; dimensions.len()], rank);
        for (coordinate, along) in coordinates.iter_mut().zip(dimensions).rev() {
            (*coordinate, rest) = (rest % along.processes, rest / along.processes);
        }
        let sizes: Vec<_> = dimensions.iter().map(|along| along.size).collect();
        nest(&sizes, order, element, |dimension, slice, stride| {
            let (along, me) = (dimensions[dimension], coordinates[dimension]);
            let length = along.block_length(dimension)?;
            let (whole, remainder) = (along.size / length, along.size % length);
            let mine = whole.saturating_sub(me).div_ceil(along.processes);
            let mut parts = Vec::new();
            if mine > 0 {
                let cycle = if mine > 1 { steps(along.processes * length, stride)? } else { 0 };
                parts.push(
                    slice.repeat(length, stride)?.repeat(mine, cycle)?.shift(steps(me * length, stride)?),
                );
            }
            if whole % along.processes == me {
                parts.push(slice.repeat(remainder, stride)?.shift(steps(whole * length, stride)?));
            }
            Typemap::join(parts)
        })
    }
}
