"""Many runs at once: `lit-rl sweep` and `lit-rl tune`."""
