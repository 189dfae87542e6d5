#[derive(Clone, Copy, weft::Datatype)]
struct Named {
    name: &'static str,
}

fn main() {}
