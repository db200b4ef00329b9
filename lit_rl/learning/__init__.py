"""From a batch to new weights: phases, the learner, optimizers and compilation."""
