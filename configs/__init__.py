"""Packaged run configs: `<task>/<agent>.yaml`, and overlays. Installed as `lit_rl.configs`."""
