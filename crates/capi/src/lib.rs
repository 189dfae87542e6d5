//! `libmpi_abi.so.1`: Weft's C interfaces. They check arguments and map handles; the engine does the work.

mod mpi;
mod shmem;
