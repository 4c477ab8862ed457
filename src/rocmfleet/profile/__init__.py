"""From YAML files to checked, merged, frozen profiles."""
