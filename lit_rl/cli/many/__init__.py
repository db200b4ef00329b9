"""Many runs at once: what `lit-rl sweep` and `lit-rl tune` share."""
