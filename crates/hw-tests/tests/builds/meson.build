project('ring', 'cpp')
executable('ring', 'ring.cpp', dependencies: dependency('mpi', language: 'cpp', method: 'config-tool'))
