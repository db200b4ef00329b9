"""What trains an agent: its base classes, the learner and the optimizer."""
