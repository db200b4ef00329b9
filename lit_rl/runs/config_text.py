"""Writing a config so that it reads back as it was, which its signature depends on."""

import re

import yaml


class ConfigDumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quote text that looks like a number, as our loader and the parser's see more numbers than PyYAML's."""
        needs_quotes = text == "None" or re.fullmatch(r"[-+.\d][-+.\d_:eE]*", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="'" if needs_quotes else None)


ConfigDumper.add_representer(str, ConfigDumper.represent_text)
