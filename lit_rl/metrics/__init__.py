"""Values that are gathered during a run, until a row is logged."""
