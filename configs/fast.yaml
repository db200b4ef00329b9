# Overlay: compile, however short the run. That pays over several seeds, as graphs are kept. It needs a C++ compiler.
model:
  init_args:
    fast: true
