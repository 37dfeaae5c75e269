"""The YAML config, and the key files that it names."""
