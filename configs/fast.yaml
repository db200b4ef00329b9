# Overlay: compile the whole update. It needs a C++ compiler, or CUDA.
model:
  init_args:
    fast: true
