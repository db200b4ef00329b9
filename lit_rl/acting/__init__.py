"""From observations to actions: the actor, exploration, action codecs, queries and export."""
