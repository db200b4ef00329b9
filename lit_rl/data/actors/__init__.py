"""Collection in processes beside the learner."""
