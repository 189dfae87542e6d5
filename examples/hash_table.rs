//! A hash set spread over the ranks, which store and find keys with no help from their owners.

const SLOTS: usize = 4096;
const KEYS: u64 = 1000;
const EMPTY: u64 = 0;

/// The rank and the index of each slot that `key` may be in, in order.
fn places(key: u64, ranks: usize) -> impl Iterator<Item = (usize, usize)> {
    let hash = (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize;
    (hash..hash + ranks * SLOTS).map(move |slot| (slot / SLOTS % ranks, slot % SLOTS))
}

fn main() -> weft::Result {
    let world = weft::init()?;
    let table = world.symmetric::<u64>(SLOTS)?;
    let keys_of = |rank: usize| (1..=KEYS).map(move |key| rank as u64 * KEYS + key);

    for key in keys_of(world.rank()) {
        for (rank, index) in places(key, world.size()) {
            if table.compare_and_swap(EMPTY, key, rank, index)? == EMPTY {
                break;
            }
        }
    }
    table.synchronize()?;

    let (mut found, mut total) = (0u64, 0);
    for key in keys_of((world.rank() + 1) % world.size()) {
        for (rank, index) in places(key, world.size()) {
            let stored = table.read(rank, index)?;
            if stored == key || stored == EMPTY {
                found += u64::from(stored == key);
                break;
            }
        }
    }
    world.reduce(&found, &mut total, weft::Op::Sum, 0)?;
    if world.rank() == 0 {
        println!("{total} keys were stored and found");
    }
    Ok(())
}
