//! Spreads heat along a band that is cut into a strip for each rank. The halos are columns.

use weft::{Op, Strided};

const ROWS: usize = 16;
/// With a halo at each side.
const COLUMNS: usize = 18;
const STEPS: usize = 100;

fn main() -> weft::Result {
    let world = weft::init()?;
    let (rank, size) = (world.rank(), world.size());
    let (right, left) = ((rank + 1) % size, (rank + size - 1) % size);
    let mut heat = vec![0.0; ROWS * COLUMNS];
    if rank == 0 {
        heat.chunks_mut(COLUMNS).for_each(|row| row[COLUMNS - 2] = 1.0);
    }

    for _ in 0..STEPS {
        let mut old = heat.clone();
        for (edge, dest, halo, source) in [(COLUMNS - 2, right, 0, left), (1, left, COLUMNS - 1, right)] {
            let edge = Strided::new(&heat[edge..], ROWS, 1, COLUMNS)?;
            let mut halo = Strided::new_mut(&mut old[halo..], ROWS, 1, COLUMNS)?;
            world.send_receive(&edge, dest, &mut halo, source, 0)?;
        }
        for (new, old) in heat.chunks_mut(COLUMNS).zip(old.chunks(COLUMNS)) {
            (1..COLUMNS - 1).for_each(|at| new[at] = (old[at - 1] + old[at] + old[at + 1]) / 3.0);
        }
    }

    let own: f64 = heat.iter().sum();
    let mut sums = [0.0; 2];
    world.reduce(&[own, if rank == size - 1 { own } else { 0.0 }][..], &mut sums[..], Op::Sum, 0)?;
    if rank == 0 {
        let [total, last] = sums;
        println!(
            "the heat is {total:.3} after {STEPS} steps, and {:.4} of it has reached the last rank",
            last / total
        );
    }
    Ok(())
}
