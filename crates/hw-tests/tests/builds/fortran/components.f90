! A component of an array's elements as the buffer of nonblocking calls of mpi_f08, among other kinds of buffer.
program components
  use checks
  use mpi_f08
  implicit none
  type particle
    double precision :: x
    integer :: id
  end type
  type(particle), asynchronous, target :: here(6), there(6)
  integer, pointer, asynchronous :: ids(:)
  character(3), asynchronous :: words(4)
  class(*), allocatable, asynchronous :: anything(:)
  integer, asynchronous :: numbers(3), scalar
  type(MPI_Request) :: requests(2)
  integer :: i

  call MPI_Init()
  here = particle(0, 0)
  there = [(particle(i, 10 * i), i = 1, 6)]
  call MPI_Irecv(here%x, 6, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_SELF, requests(1))
  call MPI_Issend(there%x, 6, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_SELF, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  call check(all(nint(here%x) == [(i, i = 1, 6)]) .and. all(here%id == 0), 'a component')

  ids => here(2::2)%id
  call MPI_Irecv(ids, 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(1))
  call MPI_Send(there(:3)%id, 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF)
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  call check(all(here%id == [0, 10, 0, 20, 0, 30]), 'a pointer to a component')

  words = ['one', 'two', 'six', 'ten']
  call MPI_Irecv(words(::3), 6, MPI_CHARACTER, 0, 0, MPI_COMM_SELF, requests(1))
  call MPI_Isend('abcdef', 6, MPI_CHARACTER, 0, 0, MPI_COMM_SELF, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  call check(all(words == ['abc', 'two', 'six', 'def']), 'strings')

  allocate (anything, source=[7, 8, 9])
  call MPI_Irecv(numbers, 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(1))
  call MPI_Isend(anything, 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  call check(all(numbers == [7, 8, 9]), 'a polymorphic array')
  call reduce_assumed_size(numbers)
  call check(scalar == 7, 'an array of assumed size, and a scalar')
  call MPI_Finalize()
contains
  subroutine reduce_assumed_size(terms)
    integer, asynchronous :: terms(*)
    call MPI_Iallreduce(terms, scalar, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_SELF, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  end subroutine
end program
