# Overlay: compile each update, and make many in one of Lightning's batches. It needs a C++ compiler, or CUDA.
model:
  init_args:
    fast: true
data:
  updates_per_batch: 64
