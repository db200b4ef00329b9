"""Options as plain data, which a run can store and compare."""
