//! Passes a token around a ring of ranks.

fn main() -> weft::Result {
    let world = weft::init()?;
    let (rank, size) = (world.rank(), world.size());
    let (next, last) = ((rank + 1) % size, (rank + size - 1) % size);

    let mut token = 0u32;
    if rank != 0 {
        world.receive(&mut token, last, 0)?;
    }
    world.send(&(token + 1), next, 0)?;
    if rank == 0 {
        world.receive(&mut token, last, 0)?;
        println!("the token passed {token} ranks");
    }
    Ok(())
}
