"""Action codecs, exploration and action sequences."""
