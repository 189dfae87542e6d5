#[derive(Clone, Copy, weft::Datatype)]
enum Choice {
    Only,
}

fn not_valid_for_all_bytes(world: &weft::Comm) {
    let _ = world.receive_vec::<bool>(0, 0);
}

fn main() {}
