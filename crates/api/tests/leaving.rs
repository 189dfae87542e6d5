//! What outlives the `World`. This process is a job of one rank, and can join only once.

#[test]
fn a_scope_ends_its_requests_and_a_communicator_then_refuses_calls() -> weft::Result {
    let world = weft::init()?;
    let (comm, mut arrived) = (world.duplicate()?, 0);
    weft::scope(|scope| {
        scope.receive(&comm, &mut arrived, 0, 0)?;
        scope.send(&comm, &7, 0, 0)?;
        drop(world);
        Ok(())
    })?;
    assert_eq!(arrived, 7);
    assert!(comm.barrier().unwrap_err().to_string().contains("the World has been dropped"));
    Ok(())
}
