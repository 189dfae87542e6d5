fn touched_while_receiving(world: &weft::Comm) -> weft::Result {
    let mut word = 0u64;
    weft::scope(|scope| {
        std::mem::forget(scope.receive(world, &mut word, 0, 0)?);
        word = 1;
        Ok(())
    })
}

fn freed_while_sending(world: &weft::Comm) -> weft::Result {
    weft::scope(|scope| {
        let data = vec![0u8; 100];
        scope.send(world, &data, 0, 0).map(drop)
    })
}

fn request_outlives_its_scope(world: &weft::Comm) -> weft::Result {
    weft::scope(|scope| scope.send(world, &0u8, 0, 0))?.wait()
}

fn main() {}
